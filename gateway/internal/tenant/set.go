// Package tenant holds what one gateway keeps for each root in use: its relay,
// members, claims, presence and usage, and the path that every publish takes.
package tenant

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/gateway/internal/claimbus"
	"github.com/scopewire/scopewire/gateway/internal/history"
	"github.com/scopewire/scopewire/gateway/internal/presence"
	"github.com/scopewire/scopewire/gateway/internal/relay"
	"github.com/scopewire/scopewire/gateway/internal/retained"
	"github.com/scopewire/scopewire/gateway/internal/webhook"
	"github.com/scopewire/scopewire/internal/fault"
)

// idleAfter is how long a root's NATS connection outlives its last use.
const idleAfter = time.Minute

// Services are the gateway-wide parts that every tenant uses.
type Services struct {
	relay.Config
	Claims   *claimbus.Bus
	Presence *presence.Service
	History  *history.Store
	Retained *retained.Store
	Webhooks *webhook.Service
	// EnforceClaims applies to projects that do not say.
	EnforceClaims bool
}

// Set is the roots that are in use on this gateway. It is safe for concurrent use.
type Set struct {
	*Services
	ctx   context.Context // ends at Close
	stop  context.CancelFunc
	tasks sync.WaitGroup

	mu      sync.Mutex
	closed  bool
	tenants map[string]*Tenant   // by account
	usage   map[string]*counters // by account; outlives an idle tenant
	seats   map[string]*seat     // likewise
	// deliveredToDeleted keeps Delivered from falling when a root is deleted.
	deliveredToDeleted int64
}

// NewSet returns an empty set, which must be closed.
func NewSet(services *Services) *Set {
	ctx, stop := context.WithCancel(context.Background())
	return &Set{Services: services, ctx: ctx, stop: stop, tenants: map[string]*Tenant{}, usage: map[string]*counters{}, seats: map[string]*seat{}}
}

// Acquire returns the root's tenant, connected to NATS. Release it afterwards.
func (s *Set) Acquire(ctx context.Context, root *accounts.Root) (*Tenant, error) {
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		return nil, fault.New(fault.ShuttingDown, "this gateway is stopping: connect to another")
	}
	t := s.tenants[root.Account]
	if t == nil {
		if s.usage[root.Account] == nil {
			s.usage[root.Account] = &counters{}
			s.seats[root.Account] = newSeat(root)
		}
		t = newTenant(s, root, s.usage[root.Account], s.seats[root.Account])
		s.tenants[root.Account] = t
		s.Metrics.Roots.Inc()
		s.refreshLocked(t) // a change may have come since the caller looked
	}
	t.refs++
	s.mu.Unlock()
	if err := t.Ready(ctx); err != nil {
		t.Release()
		return nil, err
	}
	return t, nil
}

// Release undoes Acquire.
func (t *Tenant) Release() {
	s := t.set
	s.mu.Lock()
	defer s.mu.Unlock()
	t.refs--
	if t.refs > 0 || s.closed {
		return
	}
	if t.idle != nil {
		t.idle.Stop()
	}
	t.idle = time.AfterFunc(idleAfter, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if t.refs == 0 {
			s.retireLocked(t)
		}
	})
}

func (s *Set) retireLocked(t *Tenant) {
	if s.tenants[t.Root().Account] != t {
		return
	}
	delete(s.tenants, t.Root().Account)
	s.Metrics.Roots.Dec()
	if t.idle != nil {
		t.idle.Stop()
	}
	s.tasks.Go(func() {
		t.close()
		s.settleSeat(s.ctx, t.seat)
	})
}

// refreshLocked gives a tenant the latest view of its root.
func (s *Set) refreshLocked(t *Tenant) {
	old := t.Root()
	root, err := s.Store.State().Root(old.Name)
	if err != nil || root.Account != old.Account {
		return // its members are about to be closed
	}
	t.update(root)
	if root.Limits.MaxConnections > 0 && old.Limits.MaxConnections == 0 && !s.closed {
		s.tasks.Go(func() { s.settleSeat(s.ctx, t.seat) })
	}
}

// Changed makes every member of the roots with these accounts follow a change of state.
func (s *Set) Changed(changed []string) {
	var touched []*Tenant
	s.mu.Lock()
	for _, account := range changed {
		if t := s.tenants[account]; t != nil {
			s.refreshLocked(t)
			touched = append(touched, t)
		}
		c := s.usage[account]
		if c == nil {
			continue
		}
		if _, exists := s.Store.State().RootOf(account); !exists {
			s.deliveredToDeleted += c.delivered.Load()
			delete(s.usage, account)
			delete(s.seats, account)
		}
	}
	s.mu.Unlock()
	for _, t := range touched {
		t.recheck()
	}
}

// All returns the tenants that are open now.
func (s *Set) All() []*Tenant {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.tenants))
}

// Members returns every logged-in connection.
func (s *Set) Members() []Member {
	var members []Member
	for _, t := range s.All() {
		members = append(members, t.members()...)
	}
	return members
}

// Disturbed tells every subscriber that messages may have been missed.
func (s *Set) Disturbed() {
	for _, t := range s.All() {
		t.Gap()
		t.resyncPresence()
	}
	s.History.Resync()
}

// Close closes every tenant. Their members must have left.
func (s *Set) Close() {
	s.mu.Lock()
	s.closed = true
	s.stop()
	for _, t := range s.tenants {
		s.retireLocked(t)
	}
	s.mu.Unlock()
	s.tasks.Wait()
}
