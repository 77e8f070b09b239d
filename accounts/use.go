package accounts

import (
	"context"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/control/journal"
	"github.com/scopewire/scopewire/internal/control/state"
)

// useRoot returns once the root has its NATS account and the nodes hold it.
func (s *Store) useRoot(ctx context.Context, name address.Root, account string) error {
	done, err := s.lanes.opening.inRoot(name).await(ctx)
	if err != nil {
		return err
	}
	defer done()
	if state.AccountRecord(s.journal.State(), account) == nil {
		if err := s.commitAndPush(ctx, func(t *state.Tx) error { return t.UseRoot(name) }); err != nil {
			return err
		}
	}
	return s.reconciler.EnsureHeld(ctx, account)
}

// reserveConnection is control.Parts.ReserveConnection.
func (s *Store) reserveConnection(ctx context.Context, account string, reserved bool) error {
	latest := s.journal.State()
	name, _ := latest.RootOf(account)
	root, err := latest.Root(name)
	if err != nil || root.Account != account {
		return nil // the root has been deleted, and its reservations with it
	}
	admits := reserved && root.Limits.MaxConnections > 0
	isFirstUse := reserved && state.AccountRecord(latest, account) == nil
	if !isFirstUse && state.AdmitsGateway(root, s.fleet.ID()) == admits {
		return nil
	}
	done, err := s.lanes.opening.inRoot(name).await(ctx)
	if err != nil {
		return err
	}
	defer done()
	return s.commitAndPush(ctx, func(t *state.Tx) error {
		t.SetAdmitsGateway(name, s.fleet.ID(), admits)
		return t.UseRoot(name)
	})
}

// pauseCapture is control.Parts.PauseCapture. It waits in no lane, since the flood hurts others
// until it is done, and a root has only a few such changes a second.
func (s *Store) pauseCapture(ctx context.Context, account string, paused bool) error {
	if name, known := s.journal.State().RootOf(account); known && paused {
		s.log.Warn("a root floods its topics with history, so its direct publishes are not stored for a while", "root", name)
	}
	if err := s.commitAndPush(ctx, func(t *state.Tx) error { return t.PauseCapture(account, paused) }); err != nil || paused {
		return err
	}
	return s.reconciler.Confirm(ctx, account)
}

// commitAndPush is change for an edit that signs what it must and takes no right away. So
// it has no audit entry, and other gateways may hear of it later.
func (s *Store) commitAndPush(ctx context.Context, edit func(*state.Tx) error) error {
	_, err := s.journal.TransactAnd(ctx, edit, func(t journal.Commit) {
		s.reconciler.Enforce(context.WithoutCancel(ctx), t.WrittenAccounts(), nil)
	})
	return err
}
