package accounts

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	mathrand "math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/natsauth"
)

const (
	maxRecordBytes = 1000 << 10 // under NATS's default max_payload
	maxBatch       = 900        // under NATS's default max_batch_size
	maxBatchBytes  = 4 << 20
	// commitPatience outlasts the election of a new stream leader.
	commitPatience = 20 * time.Second
)

// tx is a change in the making. Its State shows its own writes.
type tx struct {
	*State
	before *State
	now    time.Time
	keys   *natsauth.Keys
	log    *slog.Logger
	// putsLink is set by an edit that is refused if NATS would refuse its link.
	putsLink bool
	writes   map[string][]byte // nil deletes
	// opened holds the keys of the rooms that the edit put with private: false.
	opened   map[string]bool
	warnings []string
	// err is the first failed put. It fails the transaction.
	err error
}

func (s *Store) beginAt(base *State) *tx {
	return &tx{State: base, before: base, now: time.Now(), keys: s.keys, log: s.log, writes: map[string][]byte{}, opened: map[string]bool{}}
}

// warn adds to what the caller is told beside the answer.
func (t *tx) warn(format string, args ...any) {
	t.warnings = append(t.warnings, fmt.Sprintf(format, args...))
}

// warnIfDeclared is for a record that the API is about to delete.
func (t *tx) warnIfDeclared(what string, tokens ...string) {
	if owner, _ := t.ownerOf(tokens...); owner.Declared != "" {
		t.warn("a document declares this %s: take it out of the document, or the next apply will recreate it", what)
	}
}

// put stores a record, unless the same is stored already. The tree gets what
// other gateways will decode, and so shares no memory with the caller.
func (t *tx) put(value any, tokens ...string) {
	k := key(tokens...)
	data, err := encode(value)
	if err == nil && len(data) > maxRecordBytes {
		err = fault.New(fault.InvalidRequest, "%s would take %d bytes and the most is %d: shorten it", k, len(data), maxRecordBytes)
	}
	if old, _ := t.tree.Get([]byte(k)); err == nil && old.sum == sha256.Sum256(data) {
		return
	}
	var decoded entry
	if err == nil {
		decoded, err = decode(t.keys, k, data)
	}
	if err != nil {
		t.err = cmp.Or(t.err, err)
		return
	}
	t.State, t.writes[k] = t.with(k, decoded), data
}

func (t *tx) delete(tokens ...string) {
	k := key(tokens...)
	if t.record(k) != nil {
		t.State, t.writes[k] = t.with(k, entry{}), nil
	}
}

func (t *tx) deleteUnder(tokens ...string) {
	for k := range under[any](t.State, tokens...) {
		t.delete(k)
	}
}

// written lists the keys of one kind that the transaction has put or deleted.
func (t *tx) written(kind string) []string {
	var keys []string
	for k := range t.writes {
		if strings.HasPrefix(k, kind+".") {
			keys = append(keys, k)
		}
	}
	slices.Sort(keys)
	return keys
}

// transact runs edit on the latest state and commits what it wrote. When another
// gateway commits first, it runs edit again, so edit must have no other effect.
func (s *Store) transact(ctx context.Context, edit func(*tx) error) (*tx, error) {
	t, err := s.transactInTurn(ctx, edit)
	if err == nil && len(t.writes) > 0 {
		s.markHead(context.WithoutCancel(ctx))
	}
	return t, err
}

func (s *Store) transactInTurn(ctx context.Context, edit func(*tx) error) (*tx, error) {
	if err := s.writing.Acquire(ctx, 1); err != nil {
		return nil, unavailable(err)
	}
	defer s.writing.Release(1)
	ctx, cancel := context.WithTimeout(ctx, 3*commitPatience)
	defer cancel()
	for attempt := 1; ; attempt++ {
		syncCtx, stop := context.WithTimeout(ctx, commitPatience)
		err := s.syncSoon(syncCtx)
		stop()
		if err != nil {
			return nil, err
		}
		t := s.beginAt(s.State())
		if err := cmp.Or(edit(t), t.err); err != nil || len(t.writes) == 0 {
			return t, err
		}
		// A caller that goes away must not leave half of a change behind.
		committed, err := s.commit(context.WithoutCancel(ctx), t)
		if committed || err != nil {
			return t, err
		}
		pause(ctx, mathrand.N(time.Duration(min(attempt, 20))*time.Millisecond))
	}
}

// commit reports false when another transaction came first.
func (s *Store) commit(ctx context.Context, t *tx) (bool, error) {
	keys := slices.SortedFunc(maps.Keys(t.writes), func(a, b string) int {
		return cmp.Or(t.writeOrder(a)-t.writeOrder(b), strings.Compare(a, b))
	})
	top, seq, sum := t.before.head, t.before.seq, t.before.sum
	top.Store = cmp.Or(top.Store, rand.Text())
	if top.Sum == "" {
		top.ExpiringUpTo = seq
	}
	for rest := keys; len(rest) > 0; {
		var batch []stored
		for size := 0; len(rest) > 0 && len(batch) < maxBatch && size < maxBatchBytes; rest = rest[1:] {
			batch = append(batch, stored{key: rest[0], data: t.writes[rest[0]]})
			size += len(t.writes[rest[0]])
			was, _ := t.before.tree.Get([]byte(rest[0]))
			now, _ := t.tree.Get([]byte(rest[0]))
			sum = sum.toggle(rest[0], was).toggle(rest[0], now)
		}
		const remembered = 32
		top.Recent = append([]string{rand.Text()}, top.Recent[:min(len(top.Recent), remembered)]...)
		top.More, top.Sum = len(rest) > 0, sum.String()
		data, err := encode(top)
		if err != nil {
			return false, err
		}
		if seq, err = s.commitBatch(ctx, seq, append(batch, stored{key: headKey, data: data}), top.Recent[0]); seq == 0 {
			return false, err
		}
	}
	_ = s.syncing.Acquire(ctx, 1) // ctx never ends
	defer s.syncing.Release(1)
	if s.State().seq == t.before.seq {
		s.install(t.at(seq, top), keys)
	}
	return true, nil
}

// writeOrder matters only when a transaction takes several batches and its
// writer dies between them: what takes rights away goes first, and a new project
// appears only when the rest of it is there.
func (t *tx) writeOrder(k string) int {
	kind, _, _ := strings.Cut(k, ".")
	if kind == kindProject && get[projectRecord](t.before, k) == nil {
		kind = kindApplied
	}
	// A room must be closed by its own records before its last member's is changed.
	const closedRoom = "closed room"
	switch r := t.record(k).(type) {
	case nil:
		if kind == kindRoom {
			kind = closedRoom
		}
	case *roomRecord:
		if r.Private || len(r.Room.TypeGrants) > 0 || r.current().Status == statusDisabled {
			kind = closedRoom
		}
	case *appliedRecord:
		if !r.PrivateUntil.IsZero() {
			kind = closedRoom
		}
	}
	return slices.Index([]string{
		kindLedger, kindProject, closedRoom, kindAccount, kindAPIKey, kindCredential, kindActor, kindRoot, kindRoom,
		kindExport, kindImport, kindProjectImport, kindCollector, kindGateway, kindApplied,
	}, kind)
}

// commitBatch repeats one batch until its fate is known. It returns the batch's
// last sequence, or 0 if another transaction took its place.
func (s *Store) commitBatch(ctx context.Context, follows uint64, batch []stored, id string) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, commitPatience)
	defer cancel()
	for {
		seq, err := s.journal.commit(ctx, follows, batch)
		if err == nil {
			return seq, nil
		}
		top, seq, headErr := s.readHead(ctx)
		switch {
		case errors.Is(headErr, errUnreadable):
			return 0, headErr
		case seq > follows && slices.Contains(top.Recent, id):
			return follows + uint64(len(batch)), nil
		case seq > follows:
			return 0, nil
		}
		wait := 100 * time.Millisecond
		if _, refused := errors.AsType[*jetstream.APIError](err); refused {
			wait = 5 * time.Millisecond // most likely a rival batch that is not applied yet
		}
		if s.control.IsClosed() || !pause(ctx, wait) {
			return 0, unavailable(err)
		}
	}
}

// unavailable reports that NATS could not be asked, and keeps the cause.
func unavailable(cause error) error {
	if _, known := errors.AsType[*fault.Error](cause); known || errors.Is(cause, errUnreadable) {
		return cause
	}
	return errors.Join(fault.New(fault.BrokerUnavailable, "NATS did not confirm the request: try again shortly"), cause)
}
