package accounts

import (
	"context"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"
)

type callerKey struct{}

// WithCaller names who makes the calls that get ctx, for the audit log. If the
// name is an API key's id, its changes also take turns with other tenants'.
func WithCaller(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, callerKey{}, name)
}

// callerOf returns the name that WithCaller was given, or "".
func callerOf(ctx context.Context) string {
	name, _ := ctx.Value(callerKey{}).(string)
	return name
}

// byOperator reports whether the caller is other than an API key. It goes by the
// name, so a key that is deleted during its call does not become the operator.
func byOperator(ctx context.Context) bool { return !strings.HasPrefix(callerOf(ctx), apiKeyPrefix) }

// callerKeyOf returns the API key behind ctx, or the zero Key.
func (s *State) callerKeyOf(ctx context.Context) Key {
	found, _ := s.Key(callerOf(ctx))
	return found
}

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
	caller, l := s.State().callerKeyOf(ctx), &s.lanes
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
		if own.users--; own.users == 0 {
			delete(l.open, name)
		}
	}
	if err := own.turns.Acquire(ctx, 1); err != nil {
		leave()
		return nil, unavailable(err)
	}
	return func() { own.turns.Release(1); leave() }, nil
}
