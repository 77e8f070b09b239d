package journal

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	mathrand "math/rand/v2"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/scopewire/scopewire/internal/control/state"
	"github.com/scopewire/scopewire/internal/pause"
)

const (
	maxBatch      = 900 // under jstream.MaxBatch
	maxBatchBytes = 4 << 20
	// commitPatience outlasts the election of a new stream leader.
	commitPatience = 20 * time.Second
)

// Transact runs edit on the latest state and commits what it wrote. When another
// gateway commits first, it runs edit again, so edit must have no other effect.
func (j *Journal) Transact(ctx context.Context, edit func(*state.Tx) error) (*state.Tx, error) {
	t, err := j.transactInTurn(ctx, edit)
	if err == nil && t.Changed() {
		j.markHead(context.WithoutCancel(ctx))
	}
	return t, err
}

func (j *Journal) transactInTurn(ctx context.Context, edit func(*state.Tx) error) (*state.Tx, error) {
	if err := j.writing.Acquire(ctx, 1); err != nil {
		return nil, Unavailable(err)
	}
	defer j.writing.Release(1)
	ctx, cancel := context.WithTimeout(ctx, 3*commitPatience)
	defer cancel()
	for attempt := 1; ; attempt++ {
		if err := j.syncPatiently(ctx); err != nil {
			return nil, err
		}
		base := j.latest.Load()
		t := state.Begin(base.State, j.cfg.Keys, j.cfg.Log)
		if err := cmp.Or(edit(t), t.Err()); err != nil || !t.Changed() {
			return t, err
		}
		// A caller that goes away must not leave half of a change behind.
		committed, err := j.commit(context.WithoutCancel(ctx), base, t)
		if committed || err != nil {
			return t, err
		}
		pause.For(ctx, mathrand.N(time.Duration(min(attempt, 20))*time.Millisecond))
	}
}

// commit reports false when another transaction came first.
func (j *Journal) commit(ctx context.Context, base *snapshot, t *state.Tx) (bool, error) {
	top, seq := base.head, base.seq
	top.Store = cmp.Or(top.Store, rand.Text())
	if top.Sum == "" {
		top.ExpiringUpTo = seq
	}
	writes := t.Writes()
	for rest := writes; len(rest) > 0; {
		batch := firstBatch(rest)
		rest = rest[len(batch):]
		const remembered = 32
		top.Recent = append([]string{rand.Text()}, top.Recent[:min(len(top.Recent), remembered)]...)
		top.More, top.Sum = len(rest) > 0, batch[len(batch)-1].Checksum
		if stored, err := j.commitBatch(ctx, seq, batch, top); !stored {
			return false, err
		}
		seq += uint64(len(batch)) + 1
	}
	j.installOwn(ctx, base, &snapshot{State: t.State, seq: seq, head: top}, writes)
	if j.Seq() < seq {
		_ = j.Sync(ctx) // a part was read meanwhile; if this fails, the next sync reads the rest
	}
	return true, nil
}

// installOwn makes a committed state current, unless a Sync has moved on from its base.
func (j *Journal) installOwn(ctx context.Context, base, next *snapshot, writes []state.Write) {
	keys := make([]string, len(writes))
	for i, write := range writes {
		keys[i] = write.Key
	}
	_ = j.syncing.Acquire(context.WithoutCancel(ctx), 1) // fails only when its context ends
	defer j.syncing.Release(1)
	if j.Seq() == base.seq {
		j.install(next, keys)
	}
}

func firstBatch(writes []state.Write) []state.Write {
	count := 0
	for size := 0; count < len(writes) && count < maxBatch && size < maxBatchBytes; count++ {
		size += len(writes[count].Data)
	}
	return writes[:count]
}

// commitBatch repeats one batch until its fate is known. It reports false, with no
// error, if another transaction took its place.
func (j *Journal) commitBatch(ctx context.Context, follows uint64, batch []state.Write, top head) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, commitPatience)
	defer cancel()
	for {
		err := j.stream.append(ctx, follows, batch, top)
		if err == nil {
			return true, nil
		}
		latest, seq, headErr := j.stream.head(ctx)
		if errors.Is(headErr, state.ErrUnreadable) {
			return false, headErr
		}
		if seq > follows {
			return slices.Contains(latest.Recent, top.Recent[0]), nil
		}
		wait := 100 * time.Millisecond
		if _, refused := errors.AsType[*jetstream.APIError](err); refused {
			wait = 5 * time.Millisecond // most likely a rival batch that is not applied yet
		}
		if j.cfg.Conn.IsClosed() || !pause.For(ctx, wait) {
			return false, Unavailable(err)
		}
	}
}
