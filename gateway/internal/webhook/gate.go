package webhook

import (
	"context"
	"sync"
)

// gates limit how many goroutines work under each key at once. They enter in
// the order in which they came.
type gates struct {
	mu    sync.Mutex
	byKey map[string]*gate
}

type gate struct {
	slots chan struct{}
	users int // inside or waiting
}

func newGates() *gates { return &gates{byKey: map[string]*gate{}} }

// enter waits for one of a key's slots. It fails when ctx ends, and at once if
// maxUsers are inside or waiting.
func (g *gates) enter(ctx context.Context, key string, slots, maxUsers int) (leave func(), ok bool) {
	g.mu.Lock()
	e := g.byKey[key]
	if e == nil {
		e = &gate{slots: make(chan struct{}, slots)}
		g.byKey[key] = e
	}
	if e.users >= maxUsers {
		g.mu.Unlock()
		return nil, false
	}
	e.users++
	g.mu.Unlock()
	forget := func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		e.users--
		if e.users == 0 {
			delete(g.byKey, key)
		}
	}
	select {
	case e.slots <- struct{}{}:
		return func() { <-e.slots; forget() }, true
	case <-ctx.Done():
		forget()
		return nil, false
	}
}
