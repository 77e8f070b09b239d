package accounts

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/scopewire/scopewire/address"
)

const (
	// signBatch keeps a transaction that signs accounts short, so that it is not
	// starved by other gateways' small ones.
	signBatch     = 100
	pushesAtOnce  = 8
	eraseInAnswer = 5 * time.Second
)

// Outcome says how a change went. The change is stored in any case.
type Outcome struct {
	// Created is set when the thing did not exist before.
	Created bool `json:"-"`
	// Pending names the gateways and NATS nodes that have not acknowledged. They
	// catch up when they return.
	Pending []string `json:"pending,omitzero"`
	// Warnings tell of effects that the caller may not expect.
	Warnings []string `json:"warnings,omitzero"`
}

// conclude adds what follows from any edit, and returns the roots whose accounts
// are still to be signed.
func (t *tx) conclude() (unsigned []address.Root, err error) {
	t.keepRoomsPrivate()
	t.renewRules()
	t.revokeWhatIsLost()
	return t.signAccounts(t.rootsToSign())
}

// change commits an edit together with all that follows from it, and waits for
// every gateway and node to enforce it. A non-nil event goes into the audit log.
func (s *Store) change(ctx context.Context, event *Event, edit func(*tx) error) (Outcome, error) {
	return s.changeAudited(ctx, edit, func(*tx) []Event {
		if event == nil {
			return nil
		}
		return []Event{*event}
	})
}

// changeAudited is change for an edit whose events follow from what it committed.
func (s *Store) changeAudited(ctx context.Context, edit func(*tx) error, audit func(committed *tx) []Event) (Outcome, error) {
	done, err := s.takeTurn(ctx)
	if err != nil {
		return Outcome{}, err
	}
	defer done()
	var unsigned []address.Root
	t, err := s.transact(ctx, func(t *tx) (err error) {
		if err := edit(t); err != nil {
			return err
		}
		unsigned, err = t.conclude()
		return err
	})
	if err != nil {
		return Outcome{}, err
	}
	ctx = context.WithoutCancel(ctx)
	var (
		side   sync.WaitGroup
		behind map[gatewayRecord]error
	)
	if len(t.writes) > 0 {
		side.Go(func() { s.record(ctx, t.before, t.State, audit(t)...) })
	}
	side.Go(func() {
		if s.State().seq <= t.before.seq && len(t.writes) > 0 {
			_ = s.Sync(ctx) // commit could not install it; the next sync will, if this one fails
		}
		behind = s.askPeers(ctx, s.State().seq)
	})
	accounts := t.written(kindAccount)
	if len(t.writes) == 0 {
		// A caller that repeats a change must not be told that it is in force
		// everywhere while an earlier push still is not.
		accounts = s.repairs.unsettled()
	}
	pending := s.settle(ctx, accounts, unsigned)
	side.Wait()
	for peer := range behind {
		pending = append(pending, "gateway "+peer.Name)
	}
	if slices.ContainsFunc(accounts, func(k string) bool { a := get[accountRecord](t.State, k); return a != nil && a.Deleted && !a.Erased }) {
		eraseCtx, cancel := context.WithTimeout(ctx, eraseInAnswer)
		defer cancel()
		if err := s.eraseDeleted(eraseCtx); err != nil {
			s.log.Warn("deleted tenants' data is not all erased yet", "error", err)
			t.warn("the data is out of reach but not all erased yet: the gateways keep at it")
			s.repairs.everything()
		}
	}
	slices.Sort(pending)
	return Outcome{Pending: slices.Compact(pending), Warnings: t.warnings}, nil
}

// settle signs the roots that remain, pushes all accounts that have changed and
// names who has not acknowledged. The reconciler finishes what fails here.
func (s *Store) settle(ctx context.Context, accounts []string, unsigned []address.Root) []string {
	signed, signErr := s.signAll(ctx, unsigned)
	absent, pushErr := s.pushAll(ctx, append(accounts, signed...), false)
	if signErr != nil || pushErr != nil {
		s.log.Warn("a stored change has not reached NATS yet", "signing", signErr, "pushing", pushErr)
		s.repairs.everything()
		return s.cluster.absent(nil)
	}
	return absent
}

// signAll stores new JWTs for the roots that need one, and returns their keys.
func (s *Store) signAll(ctx context.Context, roots []address.Root) (accounts []string, err error) {
	for len(roots) > 0 {
		var rest []address.Root
		t, err := s.transact(ctx, func(t *tx) (err error) {
			rest, err = t.signAccounts(roots)
			return err
		})
		if err != nil {
			return accounts, err
		}
		accounts, roots = append(accounts, t.written(kindAccount)...), rest
	}
	return accounts, nil
}

// pushAll pushes the stored JWTs of the accounts with these record keys, lower
// ranks first. With compare, it skips those on which the nodes agree already.
func (s *Store) pushAll(ctx context.Context, accounts []string, compare bool) ([]string, error) {
	ranks := map[int][]string{}
	for _, k := range accounts {
		if a := get[accountRecord](s.State(), k); a != nil {
			ranks[a.Rank] = append(ranks[a.Rank], k)
		} else {
			s.repairs.settled(k, true) // pruned, or not a root's
		}
	}
	var mu sync.Mutex
	absent := map[string]bool{}
	for _, rank := range slices.Sorted(maps.Keys(ranks)) {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(pushesAtOnce)
		for _, k := range ranks[rank] {
			group.Go(func() error {
				names, err := s.push(ctx, k, compare)
				mu.Lock()
				defer mu.Unlock()
				for _, name := range names {
					absent[name] = true
				}
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
	}
	return slices.Collect(maps.Keys(absent)), nil
}

// push sends only stored bytes, and again if the record moved meanwhile. A node
// keeps whichever push arrives last, so this is what makes the newest one win.
func (s *Store) push(ctx context.Context, recordKey string, compare bool) (absent []string, err error) {
	account := get[accountRecord](s.State(), recordKey)
	if account == nil || ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if compare {
		held, err := s.cluster.lookup(ctx, account.Account)
		if err != nil {
			return nil, err
		}
		if s.cluster.agrees(held, account.JWT) {
			s.repairs.settled(recordKey, len(held) >= s.cluster.jetStreamSize())
			return nil, nil
		}
		// The nodes may be ahead of this gateway, and must not be rolled back. If all
		// are known to be behind it, the repair need not wait for JetStream.
		newest := newestAccount(held)
		ahead := newest != nil && newest.IssuedAt > account.IssuedAt
		if ahead || newest == nil || len(held) < s.cluster.jetStreamSize() {
			if err := s.Sync(ctx); err != nil {
				return nil, err
			}
		}
		if ahead && get[accountRecord](s.State(), recordKey).olderThan(newest.IssuedAt) {
			s.newer.Store(&newerAccount{store: s.State().head.Store, recordKey: recordKey, issuedAt: newest.IssuedAt})
			return nil, s.behindNodes()
		}
	}
	for pushed := ""; ; {
		if account = get[accountRecord](s.State(), recordKey); account == nil || account.JWT == pushed {
			return absent, err
		}
		absent, err = s.cluster.push(ctx, account.JWT)
		complete := err == nil && len(absent) == 0
		if s.repairs.settled(recordKey, complete); s.hooks.Pushed != nil {
			s.hooks.Pushed(complete)
		}
		if err == nil {
			err = s.Sync(ctx)
		}
		pushed = account.JWT // even after a failure, a newer one that is known goes out
	}
}

// Repair pushes a root's account to any node that lacks it. A gateway calls it
// when NATS refuses its connection to the root.
func (s *Store) Repair(ctx context.Context, root *Root) error {
	if _, err := s.signAll(ctx, []address.Root{root.Name}); err != nil {
		return err
	}
	_, err := s.push(ctx, key(kindAccount, root.Account), true)
	return err
}
