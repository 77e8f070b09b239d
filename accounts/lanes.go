package accounts

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/scopewire/scopewire/internal/control/journal"
	"github.com/scopewire/scopewire/internal/control/state"
)

// lanes lets only a few changes from each root's or project's keys run at once.
// All changes are serial, so otherwise one tenant's flood would hold up another's
// revocation for as long as it lasted.
type lanes struct {
	mu   sync.Mutex
	open map[string]*lane
}

type lane struct {
	turns *semaphore.Weighted
	users int
}

// takeTurn waits for the caller's lane. Call the result when the change is done.
func (s *Store) takeTurn(ctx context.Context) (done func(), err error) {
	const perLane = 2
	caller, l := state.CallerKey(ctx, s.journal.State()), &s.lanes
	name := caller.Project + caller.Root
	if name == "" {
		return func() {}, nil // the operator, or the gateway itself
	}
	l.mu.Lock()
	if l.open == nil {
		l.open = map[string]*lane{}
	}
	if l.open[name] == nil {
		l.open[name] = &lane{turns: semaphore.NewWeighted(perLane)}
	}
	own := l.open[name]
	own.users++
	l.mu.Unlock()
	leave := func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		own.users--
		if own.users == 0 {
			delete(l.open, name)
		}
	}
	if err := own.turns.Acquire(ctx, 1); err != nil {
		leave()
		return nil, journal.Unavailable(err)
	}
	return func() { own.turns.Release(1); leave() }, nil
}
