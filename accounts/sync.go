package accounts

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/scopewire/scopewire/address"
)

// abandonedAfter is how long the rest of a large transaction is waited for
// before its writer counts as dead and the part that it wrote is taken as is.
const abandonedAfter = 10 * time.Second

var errUnfinished = errors.New("a large change is still being written")

// touchedAccounts returns the accounts of the roots whose rules, limits, links or
// tokens may differ between two states that differ in these keys.
func touchedAccounts(before, now *State, keys []string) []string {
	accounts, projects := map[string]bool{}, map[string]bool{}
	for _, k := range keys {
		for _, s := range []*State{before, now} {
			// The parts of a large transaction can be read apart from its project's record.
			if shapesRules(s.record(k)) {
				projects[projectOf(k)] = true
			}
			var name address.Root
			switch r := s.record(k).(type) {
			case *projectRecord:
				projects[r.Slug] = true
			case *rootRecord:
				name = r.Name
			case *ledgerRecord:
				name = r.Root
			case *actorRecord:
				name = r.root(projectOf(k))
			case *importRecord:
				if name = r.Root; strings.HasPrefix(k, kindProjectImport) {
					projects[name.Project] = true
				}
			}
			if root := get[rootRecord](s, kindRoot, name.String()); root != nil {
				accounts[root.Account] = true
			}
		}
	}
	for slug := range projects {
		for _, root := range under[rootRecord](now, kindRoot, slug) {
			accounts[root.Account] = true
		}
	}
	return slices.Collect(maps.Keys(accounts))
}

// Sync brings State up to date with every change that has been acknowledged.
// The store does so by itself once a second, and when another gateway asks.
func (s *Store) Sync(ctx context.Context) error {
	if err := s.syncing.Acquire(ctx, 1); err != nil {
		return unavailable(err)
	}
	defer s.syncing.Release(1)
	began, epoch := time.Now(), s.control.Stats().Reconnects
	next, changed, err := s.read(ctx, s.State())
	if err != nil {
		// While a new leader is elected nothing can be committed, so a replica's word
		// is enough to resume after a reconnect. It does not put off going stale.
		if mark := s.synced.Load(); mark.reconnects != epoch && s.journal.replicaHead(ctx) == s.State().seq {
			s.synced.Store(&syncMark{at: mark.at, reconnects: epoch})
		}
		return unavailable(err)
	}
	s.install(next, changed)
	if err := s.behindNodes(); err != nil {
		return unavailable(err)
	}
	s.synced.Store(&syncMark{at: began, reconnects: epoch})
	return nil
}

// install makes next current. The caller holds s.syncing.
func (s *Store) install(next *State, changed []string) {
	before := s.state.Swap(next)
	if len(changed) == 0 {
		return
	}
	if s.hooks.Changed != nil {
		s.hooks.Changed(touchedAccounts(before, next, changed))
	}
	s.noteDeadlines(next, changed)
}

// read returns the state at the journal's head, and the keys that differ from known.
func (s *Store) read(ctx context.Context, known *State) (*State, []string, error) {
	next, seq, store := known, known.seq, known.head.Store
	markersGone := time.Since(s.synced.Load().at) > markerLife/2
	var changed []string
	for {
		top, topSeq, err := s.readHead(ctx)
		switch {
		case err != nil:
			return nil, nil, err
		case topSeq == 0 && known.seq > 0:
			return nil, nil, stateLost("the stream %s has lost its last change, or all of them", stateStream)
		case topSeq == 0:
			return known, nil, nil
		case top.More && !s.abandoned(topSeq):
			return nil, nil, errUnfinished
		case top.Store == store && topSeq < seq:
			return nil, nil, stateLost("the stream %s ends at entry %d, and had reached %d", stateStream, topSeq, seq)
		}
		if top.Store != store || markersGone {
			for k := range after[any](known, "", "") {
				changed = append(changed, k)
			}
			next, seq, store, markersGone = emptyState(), 0, top.Store, false
		}
		records, err := s.journal.between(ctx, seq, topSeq)
		if err != nil {
			return nil, nil, err
		}
		for _, record := range records {
			changed = append(changed, record.key)
		}
		if next, err = next.withStored(s.keys, records); err != nil {
			return nil, nil, err
		}
		// A hole is a record that was overwritten, perhaps by a transaction past
		// this head. Only a head that holds still proves the picture whole.
		if topSeq != seq && uint64(len(records)) != topSeq-seq-1 {
			seq = topSeq
			continue
		}
		if top.Sum != "" && top.Sum != next.sum.String() {
			return nil, nil, stateLost("records are missing from the stream %s, or differ from those that were written", stateStream)
		}
		return next.at(topSeq, top), changed, nil
	}
}

// readHead returns the head record and its sequence, which is 0 if there is none.
func (s *Store) readHead(ctx context.Context) (head, uint64, error) {
	top, err := s.journal.head(ctx)
	if err != nil || top.seq == 0 {
		return head{}, 0, err
	}
	decoded, err := decode(s.keys, headKey, top.data)
	if err != nil {
		return head{}, 0, err
	}
	return *decoded.value.(*head), top.seq, nil
}

func (s *Store) abandoned(seq uint64) bool {
	if s.unfinished.seq != seq {
		s.unfinished.seq, s.unfinished.since = seq, time.Now()
	}
	return time.Since(s.unfinished.since) > abandonedAfter
}

// syncSoon is Sync that waits out elections and large changes until ctx ends.
func (s *Store) syncSoon(ctx context.Context) error {
	for {
		err := s.Sync(ctx)
		if err == nil || errors.Is(err, errUnreadable) || !s.control.IsConnected() || !pause(ctx, 50*time.Millisecond) {
			return err
		}
	}
}

// pause waits for d, and reports false if ctx ended first.
func pause(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
