package accounts

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/scopewire/scopewire/internal/control"
	"github.com/scopewire/scopewire/internal/control/journal"
	"github.com/scopewire/scopewire/internal/control/state"
	"github.com/scopewire/scopewire/internal/pause"
)

// Hooks tell a gateway what it must act on. Only Erase may block.
type Hooks struct {
	// Changed runs after State has changed, before the change is acknowledged, with
	// the accounts of the roots that may now be served differently.
	Changed func(accounts []string)
	// Recheck runs after Changed. It gets the same roots: some by account, and all of some
	// projects. The change is acknowledged only once it has called done, which it may
	// leave to another goroutine.
	Recheck func(accounts, projects []string, done func())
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
	var accounts, projects []string
	if s.hooks.Changed != nil || s.hooks.Recheck != nil {
		accounts, projects = state.Touched(before, after, keys)
	}
	if s.hooks.Changed != nil {
		all := slices.Clone(accounts)
		for _, slug := range projects {
			all = append(all, state.AccountsOf(after, slug)...)
		}
		slices.Sort(all)
		s.hooks.Changed(slices.Compact(all))
	}
	if follow := control.Of(&s.partsOwner).FollowGrants; follow != nil {
		regranted := state.LiveGrantsTouched(keys)
		applied = pause.AfterCalls(len(regranted)+1, applied)
		for _, account := range regranted {
			follow(account, applied)
		}
	}
	if s.hooks.Recheck != nil {
		s.hooks.Recheck(accounts, projects, applied)
	} else {
		applied()
	}
	s.sweep.bringForward(state.NextDeadline(after, keys, time.Now()))
	if state.AllowanceMayShrink(after, keys) {
		pause.Wake(s.allowanceLowered)
	}
	if state.ProxiesMayChange(after, keys) {
		pause.Wake(s.proxies.changed)
	}
	// An earlier release needs other accounts, and one that was given up comes back without signing them.
	if !state.EveryGatewayHas(after, state.OwnLevel) && state.EveryGatewayHas(before, state.OwnLevel) {
		s.sweep.bringForward(time.Now())
	}
}

func (s *Store) pushed(complete bool) {
	if s.hooks.Pushed != nil {
		s.hooks.Pushed(complete)
	}
}

func (s *Store) erase(ctx context.Context, account string) error {
	if s.hooks.Erase == nil {
		return s.eraseStreams(ctx, account)
	}
	return errors.Join(s.hooks.Erase(ctx, account), s.eraseStreams(ctx, account))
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

func (s *Store) openSince(account string) (time.Time, bool) {
	if openSince := control.Of(&s.partsOwner).OpenSince; openSince != nil {
		return openSince(account)
	}
	return time.Time{}, false
}
