package root

import (
	"cmp"
	"context"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/gateway/internal/claimbus"
	"github.com/scopewire/scopewire/gateway/internal/presence"
	"github.com/scopewire/scopewire/gateway/internal/relay"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/limit"
	"github.com/scopewire/scopewire/internal/project"
)

// Root is one root while it is in use on this gateway.
type Root struct {
	// Fixed at creation.
	set    *Set
	relay  *relay.Relay
	claims *claimbus.Table
	*kept

	// These follow what is stored about the root.
	limiter   atomic.Pointer[rate.Limiter] // nil without a rootRateLimit
	enforcing atomic.Bool                  // whether claims block traffic

	// sending bounds the goroutines that send stored messages. See awaitSendingTurn.
	sending *semaphore.Weighted

	// moderatedBytes is what the root's clients have waiting for a hook before publishing.
	moderatedBytes atomic.Int64

	openPresence sync.Once
	presence     atomic.Pointer[presence.Rooms] // nil until first used

	// rechecked are the rules at the latest recheck, whose goroutine alone uses them.
	rechecked *project.Rules

	// Under set.mu.
	refs int
	idle *time.Timer

	mu              sync.Mutex
	joined          map[*Client]uint64 // to the order of joining
	joins           uint64
	rechecking      bool
	awaitingRecheck []func()
}

func openRoot(s *Set, stored *accounts.Root, k *kept) *Root {
	r := &Root{set: s, kept: k, rechecked: stored.Rules, claims: s.Claims.Root(stored.Account, stored.Name), joined: map[*Client]uint64{}}
	r.sending = semaphore.NewWeighted(max(1, int64(runtime.GOMAXPROCS(0))/2))
	s.meter.Watch(stored.Account, &k.usage.Counter)
	r.relay = relay.Open(&s.Config, stored, relay.Hooks{
		// This may commit a change to control state: a reservation, or the root's first use.
		// Without a reservation the connection may still fit, so a failure is no reason to stop.
		Connecting: func(ctx context.Context) { s.settleReservation(ctx, &k.reservation) },
		Connected:  r.awaitRecheck,
		Restored:   r.restorePresence,
	})
	r.update(stored)
	return r
}

// stored returns the root as control state has it.
func (r *Root) stored() *accounts.Root { return r.relay.Root() }

func (r *Root) update(stored *accounts.Root) {
	r.relay.Update(stored)
	r.limiter.Store(limiterFor(stored.Limits.RootRateLimit, r.limiter.Load()))
	r.enforcing.Store(r.set.enforcesClaims(stored))
}

// limiterFor returns a limiter for a rate per second, which allows one second's
// worth at once: old if that is one already, and nil for no limit.
func limiterFor(perSecond int64, old *rate.Limiter) *rate.Limiter {
	switch {
	case perSecond == 0:
		return nil
	case old != nil && old.Limit() == rate.Limit(perSecond):
		return old
	}
	return rate.NewLimiter(rate.Limit(perSecond), int(min(perSecond, 1<<30)))
}

func (r *Root) close() {
	if r.idle != nil {
		r.idle.Stop()
	}
	if rooms := r.presence.Load(); rooms != nil {
		rooms.Close()
	}
	r.relay.Close()
	r.claims.Close()
	r.set.meter.Unwatch(&r.usage.Counter)
	r.set.Metrics.Roots.Dec()
}

func overLimit(limit int64) error {
	return fault.New(fault.ConnectionLimitReached, "the root allows %d connections: close one, or raise maxConnections", limit)
}

// join counts a client in, unless the root has most (if not 0) already, or its share of the process's descriptors.
func (r *Root) join(c *Client, most int64) error {
	account := r.stored().Account
	r.mu.Lock()
	defer r.mu.Unlock()
	if most > 0 && int64(len(r.joined)) >= most {
		return overLimit(most)
	}
	if !limit.Descriptors.Take(account, 1) {
		return fault.New(fault.ConnectionLimitReached, "the root has its share of this gateway's open-file limit: close a connection, or have that limit raised")
	}
	r.joins++
	r.joined[c] = r.joins
	r.countConnections(1)
	return nil
}

// leave undoes join.
func (r *Root) leave(c *Client) {
	limit.Descriptors.Give(r.stored().Account, 1)
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.joined, c)
	r.countConnections(-1)
}

func (r *Root) clients() []*Client {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.joined))
}

// fits fails if limit (if not 0) clients joined before c.
func (r *Root) fits(c *Client, limit int64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if limit == 0 || int64(len(r.joined)) <= limit {
		return nil
	}
	earlier, own := int64(0), r.joined[c]
	for _, order := range r.joined {
		if order >= own {
			continue
		}
		earlier++
		if earlier == limit {
			return overLimit(limit)
		}
	}
	return nil
}

// endClientsOverLimit closes the newest clients, after maxConnections was lowered.
func (r *Root) endClientsOverLimit() {
	limit := r.stored().Limits.MaxConnections
	var newest []*Client
	r.mu.Lock()
	if limit > 0 && int64(len(r.joined)) > limit {
		newest = slices.SortedFunc(maps.Keys(r.joined), func(a, b *Client) int { return cmp.Compare(r.joined[a], r.joined[b]) })[limit:]
	}
	r.mu.Unlock()
	for _, c := range newest {
		c.conn.End(overLimit(limit))
	}
}
