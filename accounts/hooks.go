package accounts

import (
	"context"
	"time"

	"github.com/scopewire/scopewire/internal/control/journal"
	"github.com/scopewire/scopewire/internal/control/state"
	"github.com/scopewire/scopewire/internal/pause"
)

// Hooks tell a gateway what it must act on. Only Erase may block.
type Hooks struct {
	// Changed runs after State has changed, before the change is acknowledged, with
	// the accounts of the roots that may now be served differently.
	Changed func(accounts []string)
	// Recheck runs after Changed, with the same accounts. The change is acknowledged
	// only once it has called done, which it may leave to another goroutine.
	Recheck func(accounts []string, done func())
	// Disturbed runs when messages between NATS nodes may have been lost.
	Disturbed func()
	// Disconnected runs when the connection to NATS breaks.
	Disconnected func()
	// Stale runs each second while state has gone unconfirmed for too long.
	Stale func()
	// Pushed runs after an account update, with whether every node acknowledged.
	Pushed func(complete bool)
	// Erase removes what is kept for a deleted root's account.
	Erase func(ctx context.Context, account string) error
}

func call(hook func()) {
	if hook != nil {
		hook()
	}
}

func (s *Store) changed(before, after *state.State, keys []string, applied func()) {
	var touched []string
	if s.hooks.Changed != nil || s.hooks.Recheck != nil {
		touched = state.TouchedAccounts(before, after, keys)
	}
	if s.hooks.Changed != nil {
		s.hooks.Changed(touched)
	}
	if s.hooks.Recheck != nil {
		s.hooks.Recheck(touched, applied)
	} else {
		applied()
	}
	s.sweep.bringForward(state.NextDeadline(after, keys, time.Now()))
}

func (s *Store) pushed(complete bool) {
	if s.hooks.Pushed != nil {
		s.hooks.Pushed(complete)
	}
}

func (s *Store) erase(ctx context.Context, account string) error {
	if s.hooks.Erase == nil {
		return nil
	}
	return s.hooks.Erase(ctx, account)
}

// watchStaleness has a loop of its own, since a Sync can queue behind any number
// of callers that are each waiting for NATS in vain.
func (s *Store) watchStaleness(ctx context.Context) {
	for pause.For(ctx, journal.SyncInterval) {
		if s.journal.Stale() {
			call(s.hooks.Stale)
		}
	}
}
