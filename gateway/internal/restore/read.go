package restore

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/gateway/internal/codec"
	"github.com/scopewire/scopewire/internal/jstream"
	"github.com/scopewire/scopewire/internal/pause"
)

// A gateway answers at askPrefix+<its id> with an entry as it is now, which may be
// ahead of the stream, or with nothing if it no longer has the entry in memory. The
// question is a record of a purpose, an account, a key digest and a subject.
//
// It does not go through fleet: the first release listens only here, in the store
// account, and a wrong guess from heartbeats would lose a client's subscriptions.
const (
	askPrefix = "restore-ask."
	askTime   = 500 * time.Millisecond
)

// The purposes of a question.
const (
	toResume    = iota // the asker takes over what closed connections left
	toForget           // the same is dropped, unless a live connection holds the key
	toSupersede        // as toResume, and the asker takes the place of the live connections too
)

// found is another entry of the same key.
type found struct {
	snapshot
	subject string
	// owned is set if its gateway may still write the entry. Then no other removes it.
	owned bool
}

func (s *Store) answer(msg *nats.Msg) {
	r := codec.ReadRecord(msg.Data)
	purpose, k := r.Number(), key{account: r.Text()}
	copy(k.digest[:], r.Text())
	subject := r.Text()
	if r.Err != nil {
		return
	}
	var reply []byte
	s.mu.Lock()
	if e := s.entries[k]; e != nil && e.subject() == subject {
		if purpose == toSupersede {
			e.mergeLive()
			reply = e.lastMerged().encode()
			e.supersede(e.records)
		} else {
			reply = e.snapshot().encode()
		}
		if purpose != toForget || e.records == nil {
			e.dropLeft()
		}
	}
	s.mu.Unlock()
	_ = msg.Respond(reply) // without an answer, the asker goes by the stream
}

// examine brings stored entries up to date, newest first. It leaves out own,
// removed ones and those of a newer release. Gateways in silent are not asked, and
// those that do not answer are added.
func (s *Store) examine(ctx context.Context, own *entry, stored []jstream.Entry, purpose uint64, silent map[string]bool) ([]found, error) {
	var all []found
	for _, record := range slices.Backward(stored) {
		snap, ok := decodeSnapshot(record.Data)
		if !ok || record.Subject == own.subject() {
			continue
		}
		f := found{snapshot: snap, subject: record.Subject}
		gateway, _, _ := strings.Cut(strings.TrimPrefix(record.Subject, own.key.prefix()), ".")
		f.owned = f.held && silent[gateway]
		if f.held && !f.owned {
			question := codec.AppendText(codec.NewRecord(purpose), own.key.account, string(own.key.digest[:]), record.Subject)
			askCtx, cancel := context.WithTimeout(ctx, askTime)
			reply, err := s.conn.RequestWithContext(askCtx, askPrefix+gateway, question)
			cancel()
			switch {
			case errors.Is(err, nats.ErrNoResponders):
				f.held = false
			case err != nil:
				f.owned = true
				silent[gateway] = true
			case len(reply.Data) > 0:
				f.snapshot, ok = decodeSnapshot(reply.Data)
				f.owned = true
			default:
				last, err := s.stream.Last(ctx, record.Subject)
				if err != nil {
					return nil, err
				}
				f.snapshot, ok = decodeSnapshot(last.Data)
			}
		}
		if ok {
			all = append(all, f)
		}
	}
	return all, nil
}

func (s *Store) find(ctx context.Context, e *entry, purpose uint64) ([]found, error) {
	select {
	case s.reads <- struct{}{}:
		defer func() { <-s.reads }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	const maxEntries = 64
	var stored []jstream.Entry
	if err := s.stream.Each(ctx, e.key.prefix()+"*.*", 0, func(record jstream.Entry) error {
		stored = slices.DeleteFunc(stored, func(old jstream.Entry) bool { return old.Subject == record.Subject })
		if len(record.Data) > 0 {
			stored = append(stored[max(0, len(stored)+1-maxEntries):], record)
		}
		return nil
	}); err != nil {
		return nil, err
	}
	return s.examine(ctx, e, stored, purpose, map[string]bool{})
}

// resume gives r everything that its key holds, anywhere.
func (s *Store) resume(ctx context.Context, r *Record, purpose uint64) (set, error) {
	ctx, cancel := context.WithTimeout(ctx, jstream.Patience)
	defer cancel()
	e := r.entry
	s.mu.Lock()
	forgetAt, obsolete, known := e.forgetAt, slices.Clone(e.obsolete), e.left != "" || e.count > 1
	s.mu.Unlock()
	others, err := s.find(ctx, e, purpose)
	// The first write of a connection that lived only a moment may be on its way.
	if err == nil && len(others) == 0 && !known && pause.For(ctx, 3*flushInterval) {
		others, err = s.find(ctx, e, purpose)
	}
	if err != nil {
		return "", err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if purpose == toSupersede {
		e.mergeLive() // however many there are, or a set could be superseded without being copied
	}
	sources := []snapshot{e.snapshot()}
	shared := slices.ContainsFunc(others, func(f found) bool { return f.held })
	if shared {
		sources = append(sources, snapshot{left: e.beingForgotten})
		e.beingForgotten = ""
	}
	for _, f := range others {
		if (shared || f.at > forgetAt) && !slices.Contains(obsolete, f.subject) {
			sources = append(sources, f.snapshot)
		}
		if !f.owned && !slices.Contains(e.obsolete, f.subject) {
			e.obsolete = append(e.obsolete, f.subject)
		}
	}
	if purpose == toSupersede {
		r.set = newestFirst(sources)
		e.supersede(r.next)
	} else {
		r.set = closedFirst(sources)
	}
	e.left = ""
	e.since = time.Now().UnixNano()
	if r.set != "" || len(e.obsolete) > 0 {
		e.markDirty()
	}
	return r.set, nil
}

// closedFirst merges the sets of clients that have no id. The one that returns has
// closed a connection, so where sets share a topic, the cursor of a closed one wins.
func closedFirst(sources []snapshot) set {
	var left, live []set
	for _, source := range sources {
		left = append(left, source.left)
		live = append(live, source.live)
	}
	return union(append(left, live...)...)
}

// newestFirst merges the sets of one client, preferring the connection that began last.
// The time of writing would mislead: a gateway that did not hear of a resume can write
// the old connection's set later.
func newestFirst(sources []snapshot) set {
	slices.SortStableFunc(sources, func(a, b snapshot) int { return cmp.Compare(b.since, a.since) })
	var sets []set
	for _, source := range sources {
		sets = append(sets, source.left, source.live)
	}
	return union(sets...)
}

func (s *Store) keepForgetting(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.wakeForgetter:
		}
		if s.forget(ctx) != nil {
			pause.Wake(s.wakeForgetter)
		}
		pause.For(ctx, flushInterval/2)
	}
}

// forget looks up the keys of fresh logins, many to a request, and marks what
// they had for removal.
func (s *Store) forget(ctx context.Context) error {
	s.mu.Lock()
	queue := s.toForget
	s.toForget = nil
	s.mu.Unlock()
	silent := map[string]bool{}
	for size := jstream.PageSize; len(queue) > 0; {
		chunk := queue[:min(size, len(queue))]
		err := s.forgetKeys(ctx, chunk, silent)
		if errors.Is(err, jstream.ErrTooMany) {
			size = max(1, len(chunk)/4)
			continue
		}
		if err != nil {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.toForget = append(queue, s.toForget...)
			s.boundForgettingLocked()
			return err
		}
		queue = queue[len(chunk):]
	}
	return nil
}

// boundForgettingLocked bounds the work that piles up while NATS is away. The oldest keys
// keep their old subscriptions until those expire.
func (s *Store) boundForgettingLocked() {
	const maxWaiting = 100_000
	for ; len(s.toForget) > maxWaiting; s.toForget = s.toForget[1:] {
		s.toForget[0].forgetAt = 0
		s.toForget[0].beingForgotten = ""
		s.toForget[0].release()
	}
}

func (s *Store) forgetKeys(ctx context.Context, chunk []*entry, silent map[string]bool) error {
	filters, asked := make([]string, len(chunk)), make([]int64, len(chunk))
	s.mu.Lock()
	for i, e := range chunk {
		filters[i] = e.key.prefix() + "*.*"
		asked[i] = e.forgetAt
	}
	s.mu.Unlock()
	stored, err := s.stream.Latest(ctx, filters)
	if errors.Is(err, jstream.ErrTooMany) && len(chunk) == 1 {
		err = s.stream.Each(ctx, filters[0], 0, func(record jstream.Entry) error {
			if len(record.Data) > 0 && len(stored) < jstream.PageSize {
				stored = append(stored, record)
			}
			return nil
		})
	}
	if err != nil {
		return err
	}
	byFilter := map[string][]jstream.Entry{}
	for _, record := range stored {
		if tokens := strings.SplitAfterN(record.Subject, ".", 4); len(tokens) == 4 {
			filter := strings.Join(tokens[:3], "") + "*.*"
			byFilter[filter] = append(byFilter[filter], record)
		}
	}
	others := make([][]found, len(chunk))
	for i, e := range chunk {
		var examineErr error
		others[i], examineErr = s.examine(ctx, e, byFilter[filters[i]], toForget, silent)
		err = cmp.Or(err, examineErr)
	}
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, e := range chunk {
		shared := slices.ContainsFunc(others[i], func(f found) bool { return f.held })
		for _, f := range others[i] {
			// A connection that closed just before the login may be written just after it.
			if !shared && !f.owned && f.at < asked[i]+int64(2*flushInterval) {
				e.obsolete = append(e.obsolete, f.subject)
				e.markDirty()
			}
		}
		if shared && e.beingForgotten != "" {
			e.left = union(e.left, e.beingForgotten)
			e.markDirty()
		}
		if e.forgetAt == asked[i] {
			e.forgetAt, e.beingForgotten = 0, ""
			e.release()
		} else {
			s.toForget = append(s.toForget, e)
			pause.Wake(s.wakeForgetter)
		}
	}
	return nil
}
