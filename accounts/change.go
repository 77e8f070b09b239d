package accounts

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/jwt/v2"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/control/journal"
	"github.com/scopewire/scopewire/internal/control/state"
)

// eraseInAnswer is how long a deletion waits for its data to be erased.
const eraseInAnswer = 5 * time.Second

// change commits an edit together with all that follows from it, and waits a few
// seconds at most for the gateways and nodes to enforce it. The outcome names those
// that are still behind. The edit may run more than once.
func (s *Store) change(ctx context.Context, edit func(*state.Tx) error) (Outcome, error) {
	done, err := s.admitChange(ctx)
	if err != nil {
		return Outcome{}, err
	}
	defer done()
	var unsigned []address.Root
	t, err := s.journal.Transact(ctx, func(t *state.Tx) (err error) {
		if err := edit(t); err != nil {
			return err
		}
		unsigned, err = t.Conclude()
		return err
	})
	if err != nil {
		return Outcome{}, err
	}
	return s.enforce(context.WithoutCancel(ctx), t, unsigned), nil
}

// enforce takes a committed transaction to the audit log, the gateways and
// the NATS nodes, side by side.
func (s *Store) enforce(ctx context.Context, t journal.Commit, unsigned []address.Root) Outcome {
	var (
		side   sync.WaitGroup
		behind []string
	)
	side.Go(func() { behind = s.fleet.AwaitAll(ctx, t.Span) })
	accounts := t.WrittenAccounts()
	if t.Changed() {
		side.Go(func() {
			t.ReportChanges()
			s.journal.Audit(ctx, t.Before, t.State, t.Events...)
		})
	} else {
		// A caller that repeats a change must not be told that it is in force
		// everywhere while an earlier push still is not.
		accounts = s.reconciler.Unconfirmed()
	}
	absent := s.reconciler.Enforce(ctx, accounts, unsigned)
	side.Wait()
	pending := slices.Concat(absent, behind)
	slices.Sort(pending)
	outcome := Outcome{Created: t.Created, Pending: slices.Compact(pending), Warnings: t.Warnings}

	if slices.ContainsFunc(accounts, func(account string) bool { return state.AccountRecord(t.State, account).AwaitsErasure() }) {
		ctx, cancel := context.WithTimeout(ctx, eraseInAnswer)
		defer cancel()
		if err := s.reconciler.EraseDeleted(ctx); err != nil {
			s.log.Warn("deleted tenants' data is not all erased yet", "error", err)
			outcome.Warnings = append(outcome.Warnings, "the data is out of reach but not all erased yet: the gateways keep at it")
			s.reconciler.CheckAllSoon()
		}
	}
	return outcome
}

// changeAndGet is change for an edit that has an answer, which to converts.
func changeAndGet[V, T any](ctx context.Context, s *Store, to func(V) T, edit func(*state.Tx) (V, error)) (answer T, outcome Outcome, err error) {
	var inner V
	outcome, err = s.change(ctx, func(t *state.Tx) (err error) {
		inner, err = edit(t)
		return err
	})
	if err != nil {
		return answer, Outcome{}, err
	}
	return to(inner), outcome, nil
}

// accountsOnNodes lets package state check an activation token against its account.
func (s *Store) accountsOnNodes(ctx context.Context) state.AccountLookup {
	return func(account string) (*jwt.AccountClaims, error) { return s.cluster.NewestAccount(ctx, account) }
}

// reserveConnection is control.Parts.ReserveConnection.
func (s *Store) reserveConnection(ctx context.Context, account string, reserved bool) error {
	latest := s.journal.State()
	name, _ := latest.RootOf(account)
	root, err := latest.Root(name)
	if err != nil || root.Account != account {
		return nil //nolint:nilerr // the root has been deleted, and its reservations with it
	}
	admits := reserved && root.Limits.MaxConnections > 0
	if state.AdmitsGateway(root, s.fleet.ID()) == admits {
		return nil
	}
	_, err = s.change(ctx, func(t *state.Tx) error {
		t.SetAdmitsGateway(name, s.fleet.ID(), admits)
		return nil
	})
	return err
}
