package accounts

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/scopewire/scopewire/address"
)

const (
	// reconcileInterval is for faults that nothing announces, such as a resolver
	// folder emptied under a running node. Each round checks reconcileSlice accounts.
	reconcileInterval = 10 * time.Second
	reconcileSlice    = 200
	sweepInterval     = 10 * time.Minute
	tombstoneLife     = 30 * 24 * time.Hour
)

// repairs is the work that is waiting for the reconciler and the sweeper.
type repairs struct {
	full    chan struct{} // never closed
	doubted chan struct{} // never closed; open has grown
	earlier chan struct{} // never closed; due has moved

	mu   sync.Mutex
	open map[string]bool // accounts whose latest push did not reach every node
	due  time.Time       // when time alone next changes an account
}

func newRepairs() *repairs {
	return &repairs{full: make(chan struct{}, 1), doubted: make(chan struct{}, 1), earlier: make(chan struct{}, 1), open: map[string]bool{}, due: time.Now()}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (r *repairs) everything() { signal(r.full) }

func (r *repairs) settled(account string, done bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if done {
		delete(r.open, account)
	} else {
		r.open[account] = true
	}
}

// doubt has an account compared on every node at once.
func (r *repairs) doubt(account string) {
	r.settled(key(kindAccount, account), false)
	signal(r.doubted)
}

func (r *repairs) unsettled() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	keys := slices.Collect(maps.Keys(r.open))
	return keys[:min(len(keys), reconcileSlice)]
}

func (r *repairs) sweepBy(when time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if when.Before(r.due) {
		r.due = when
		signal(r.earlier)
	}
}

// reconcile makes the stored JWTs follow from state, and every node hold them.
func (s *Store) reconcile(ctx context.Context) error {
	if err := s.pushServiceAccounts(ctx); err != nil {
		return err
	}
	// The latest changes are those a returning node has missed, so they go first.
	var accounts []*accountRecord
	for _, a := range under[accountRecord](s.State(), kindAccount) {
		accounts = append(accounts, a)
	}
	slices.SortFunc(accounts, func(a, b *accountRecord) int { return cmp.Compare(b.IssuedAt, a.IssuedAt) })
	keys := make([]string, len(accounts))
	for i, a := range accounts {
		keys[i] = key(kindAccount, a.Account)
	}
	if _, err := s.pushAll(ctx, keys, true); err != nil {
		return err
	}
	if err := s.signOutdated(ctx); err != nil {
		return err
	}
	return s.eraseDeleted(ctx)
}

// signOutdated signs and pushes every account that no longer follows from state.
func (s *Store) signOutdated(ctx context.Context) error {
	state, now := s.State(), time.Now()
	var outdated []address.Root
	for _, r := range under[rootRecord](state, kindRoot) {
		if root, err := state.Root(r.Name); err == nil && !state.signed(root, state.accountOf(root, s.keys, now), s.keys) {
			outdated = append(outdated, r.Name)
		}
	}
	signed, err := s.signAll(ctx, outdated)
	if err == nil {
		_, err = s.pushAll(ctx, signed, false)
	}
	return err
}

func (s *Store) eraseDeleted(ctx context.Context) error {
	var unerased []*accountRecord
	for _, a := range under[accountRecord](s.State(), kindAccount) {
		if a.Deleted && !a.Erased {
			unerased = append(unerased, a)
		}
	}
	for batch := range slices.Chunk(unerased, signBatch) {
		for _, a := range batch {
			if s.hooks.Erase == nil {
				continue
			}
			if err := s.hooks.Erase(ctx, a.Account); err != nil {
				return err
			}
		}
		_, err := s.transact(ctx, func(t *tx) error {
			for _, a := range batch {
				erased := *a
				erased.Erased = true
				t.put(erased, kindAccount, a.Account)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) keepRepairing(ctx context.Context) {
	ticker := time.NewTicker(reconcileInterval)
	defer ticker.Stop()
	for cursor := ""; ; {
		select {
		case <-ctx.Done():
			return
		case <-s.repairs.full:
			if err := s.reconcile(ctx); err != nil && pause(ctx, syncInterval) {
				s.log.Debug("cannot bring NATS up to date yet", "error", err)
				s.repairs.everything()
			}
		case <-s.repairs.doubted:
			if _, err := s.pushAll(ctx, s.repairs.unsettled(), true); err != nil {
				s.repairs.everything()
			}
		case <-ticker.C:
			slice := list(s.State(), Page{After: cursor, Limit: reconcileSlice}, func(a *accountRecord) (string, bool) {
				return key(kindAccount, a.Account), true
			}, kindAccount)
			cursor = slice.Next
			// A failure shows in keepInSync, which asks for a full round afterwards.
			if s.pushServiceAccounts(ctx) == nil {
				_, _ = s.pushAll(ctx, append(s.repairs.unsettled(), slice.Items...), true)
			}
		}
	}
}

// noteDeadlines wakes the sweeper for the times that the records name.
func (s *Store) noteDeadlines(state *State, keys []string) {
	now := time.Now()
	for _, k := range keys {
		var times []time.Time
		switch r := state.record(k).(type) {
		case *exportRecord:
			times = append(times, r.Export.ExpiresAt.Time)
		case *accountRecord:
			if r.Removal != nil {
				times = append(times, r.Removal.Until)
			}
		case *ledgerRecord:
			for _, dead := range r.Dead {
				times = append(times, dead.From)
			}
		}
		for _, when := range times {
			if when.After(now) {
				s.repairs.sweepBy(when)
			}
		}
	}
}

// keepSweeping applies what the passing of time changes: links expire,
// revocations come into force, spent ones are pruned and removed scopes are erased.
func (s *Store) keepSweeping(ctx context.Context) {
	for {
		s.repairs.mu.Lock()
		wait := time.Until(s.repairs.due)
		if wait <= 0 {
			s.repairs.due = time.Now().Add(sweepInterval)
		}
		s.repairs.mu.Unlock()
		if wait > 0 {
			select {
			case <-ctx.Done():
				return
			case <-s.repairs.earlier:
			case <-time.After(wait):
			}
			continue
		}
		var timed []string
		for _, kind := range []string{kindExport, kindLedger, kindAccount} {
			for k := range under[any](s.State(), kind) {
				timed = append(timed, k)
			}
		}
		s.noteDeadlines(s.State(), timed)
		err := s.signOutdated(ctx)
		if err == nil {
			_, err = s.change(ctx, nil, (*tx).prune)
		}
		if err == nil {
			err = s.compact(ctx, time.Now())
		}
		if err != nil {
			s.log.Debug("cannot apply what has fallen due yet", "error", err)
			s.repairs.sweepBy(time.Now().Add(syncInterval))
		}
	}
}

// prune drops the records that no longer decide anything.
func (t *tx) prune() error {
	for _, l := range under[ledgerRecord](t.before, kindLedger) {
		t.putLedger(l.pruned(t.now))
	}
	for k, a := range under[accountRecord](t.before, kindAccount) {
		switch {
		case a.Removal != nil && !a.Removal.Until.After(t.now):
			t.giveUp(a)
		case a.Erased && t.now.Sub(time.Unix(a.IssuedAt, 0)) > tombstoneLife:
			t.delete(k)
		}
	}
	for k, a := range under[appliedRecord](t.before, kindApplied) {
		if !a.PrivateUntil.IsZero() && t.now.After(a.PrivateUntil) {
			t.delete(k)
		}
	}
	live := t.Gateways()
	for _, r := range under[rootRecord](t.before, kindRoot) {
		if seats := slices.DeleteFunc(slices.Clone(r.Seats), func(id string) bool { return !slices.Contains(live, id) }); len(seats) < len(r.Seats) {
			next := *r
			next.Seats = seats
			t.putRoot(next)
		}
	}
	return nil
}
