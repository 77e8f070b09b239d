package root

import (
	"context"
	"sync"
	"time"

	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/pause"
)

func shuttingDown() error {
	return fault.New(fault.ShuttingDown, "this gateway is stopping: connect again")
}

// Ready returns nil while new clients can be served.
func (s *Set) Ready() error {
	if s.draining.Load() {
		return shuttingDown()
	}
	return s.Store.Ready()
}

// Drain refuses new logins and closes the clients evenly over a span of time, so
// that they do not all land on another gateway at once.
func (s *Set) Drain(ctx context.Context, over time.Duration) {
	// A few clients need no spreading.
	const longestStep = 100 * time.Millisecond
	s.draining.Store(true)
	clients, start := s.clients(), time.Now()
	step := min(over/time.Duration(max(len(clients), 1)), longestStep)
	for i, c := range clients {
		pause.For(ctx, time.Until(start.Add(time.Duration(i)*step)))
		c.conn.End(shuttingDown())
	}
}

// EndClients closes every client at once, and makes their calls in progress give up.
// Close the doors next, and then run what Open gave to OnClose.
func (s *Set) EndClients() {
	s.draining.Store(true)
	for _, c := range s.clients() {
		c.conn.End(shuttingDown())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stop()
}

// close closes every root, and waits for the Set's goroutines. A stopped gateway's
// reservations go with its record.
func (s *Set) close() {
	s.EndClients()
	s.tasks.Wait()
	var closing sync.WaitGroup
	for _, r := range s.all() {
		closing.Go(r.close)
	}
	closing.Wait()
}
