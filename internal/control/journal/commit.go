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

// Commit is a transaction that has been stored, or that had nothing to store.
type Commit struct {
	*state.Tx
	// Span is what must be applied for the transaction to be in force. For one that
	// changed nothing, that is all that came before it.
	Span Span
}

// Transact runs edit on the latest state and commits what it wrote. When another
// gateway commits first, it runs edit again, so edit must have no other effect.
func (j *Journal) Transact(ctx context.Context, edit func(*state.Tx) error) (Commit, error) {
	done, err := j.transactInTurn(ctx, edit)
	if err == nil && done.Changed() {
		j.markHead(context.WithoutCancel(ctx))
	}
	return done, err
}

func (j *Journal) transactInTurn(ctx context.Context, edit func(*state.Tx) error) (Commit, error) {
	if err := j.writing.Acquire(ctx, 1); err != nil {
		return Commit{}, Unavailable(err)
	}
	defer j.writing.Release(1)
	ctx, cancel := context.WithTimeout(ctx, 3*commitPatience)
	defer cancel()
	for attempt := 1; ; attempt++ {
		if err := j.syncPatiently(ctx); err != nil {
			return Commit{}, err
		}
		base := j.latest.Load()
		t := state.Begin(base.State, j.cfg.Keys, j.cfg.Log)
		if err := cmp.Or(edit(t), t.Err()); err != nil || !t.Changed() {
			return Commit{t, Span{Through: base.seq}}, err
		}
		// A caller that goes away must not leave half of a change behind.
		seq, err := j.commit(context.WithoutCancel(ctx), base, t)
		if seq != 0 || err != nil {
			return Commit{t, Span{After: base.seq, Through: seq}}, err
		}
		pause.For(ctx, mathrand.N(time.Duration(min(attempt, 20))*time.Millisecond))
	}
}

// commit returns the sequence of the new head, or 0 when another transaction came first.
func (j *Journal) commit(ctx context.Context, base *snapshot, t *state.Tx) (uint64, error) {
	top, seq := base.head, base.seq
	top.StreamID = cmp.Or(top.StreamID, rand.Text())
	if top.Sum == "" {
		top.ExpiringUpTo = seq
	}
	writes := t.Writes()
	for rest := writes; len(rest) > 0; {
		batch := firstBatch(rest)
		rest = rest[len(batch):]
		const remembered = 32
		top.Recent = append([]string{rand.Text()}, top.Recent[:min(len(top.Recent), remembered)]...)
		top.More = len(rest) > 0
		top.Sum = batch[len(batch)-1].Checksum
		if stored, err := j.commitBatch(ctx, seq, batch, top); !stored {
			return 0, err
		}
		seq += uint64(len(batch)) + 1
	}
	keys := make([]string, len(writes))
	for i, write := range writes {
		keys[i] = write.Key
	}
	j.install(base, &snapshot{State: t.State, seq: seq, head: top}, keys)
	if j.Seq() < seq {
		_ = j.Sync(ctx) // a part was read meanwhile; if this fails, the next sync reads the rest
	}
	return seq, nil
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
