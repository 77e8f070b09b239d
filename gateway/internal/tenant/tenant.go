package tenant

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/gateway/internal/claimbus"
	"github.com/scopewire/scopewire/gateway/internal/presence"
	"github.com/scopewire/scopewire/gateway/internal/relay"
	"github.com/scopewire/scopewire/gateway/internal/webhook"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/project"
	"github.com/scopewire/scopewire/internal/wire"
)

// Member is a logged-in connection. Its methods do not block.
type Member interface {
	// Recheck ends whatever the connection may no longer do.
	Recheck()
	// End closes the connection with a reason.
	End(reason error)
}

// Tenant is one root on one gateway.
type Tenant struct {
	*relay.Relay
	Claims *claimbus.Table

	set      *Set
	counters *counters
	seat     *seat
	limiter  atomic.Pointer[rate.Limiter] // nil without a rootRateLimit
	rooms    atomic.Pointer[presence.Rooms]

	// Under set.mu.
	refs int
	idle *time.Timer

	mu     sync.Mutex
	joined map[Member]uint64 // the order of joining
	joins  uint64
}

func newTenant(s *Set, root *accounts.Root, usage *counters, seat *seat) *Tenant {
	t := &Tenant{set: s, counters: usage, seat: seat, Claims: s.Claims.Root(root.Account, root.Name), joined: map[Member]uint64{}}
	t.Relay = relay.Open(&s.Config, root, relay.Hooks{
		// Without a seat the connection may still fit, so a failure is no reason to stop.
		Connecting: func(ctx context.Context) { s.settleSeat(ctx, seat) },
		Restored:   t.resyncPresence,
	})
	t.limiter.Store(Limiter(nil, root.Limits.RootRateLimit))
	return t
}

// Limiter returns a limiter for a rate per second, which allows one second's
// worth at once: old if that is one already, and nil for no limit.
func Limiter(old *rate.Limiter, perSecond int64) *rate.Limiter {
	switch {
	case perSecond == 0:
		return nil
	case old != nil && old.Limit() == rate.Limit(perSecond):
		return old
	}
	return rate.NewLimiter(rate.Limit(perSecond), int(min(perSecond, 1<<30)))
}

func (t *Tenant) update(root *accounts.Root) {
	t.Update(root)
	t.limiter.Store(Limiter(t.limiter.Load(), root.Limits.RootRateLimit))
}

func (t *Tenant) close() {
	if rooms := t.rooms.Load(); rooms != nil {
		rooms.Close()
	}
	t.Close()
	t.Claims.Close()
}

// Enforcing reports whether claims block traffic in this root.
func (t *Tenant) Enforcing() bool { return t.set.Enforcing(t.Root()) }

// Enforcing reports whether claims block traffic in a root.
func (s *Services) Enforcing(root *accounts.Root) bool {
	if root.EnforceClaims != nil {
		return *root.EnforceClaims
	}
	return s.EnforceClaims
}

func overLimit(limit int64) error {
	return fault.New(fault.ConnectionLimitReached, "the root allows %d connections: close one, or raise maxConnections", limit)
}

// Join counts a connection in, unless the root has limit (if not 0) already.
func (t *Tenant) Join(m Member, limit int64) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if limit > 0 && int64(len(t.joined)) >= limit {
		return overLimit(limit)
	}
	t.joins++
	t.joined[m] = t.joins
	t.counters.connections.Add(1)
	t.set.Metrics.Connections.Inc()
	return nil
}

// Fits fails if limit (if not 0) connections joined before the member.
func (t *Tenant) Fits(m Member, limit int64) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if limit == 0 || int64(len(t.joined)) <= limit {
		return nil
	}
	earlier, own := int64(0), t.joined[m]
	for _, order := range t.joined {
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

// Leave undoes Join.
func (t *Tenant) Leave(m Member) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.joined, m)
	t.counters.connections.Add(-1)
	t.set.Metrics.Connections.Dec()
}

func (t *Tenant) members() []Member {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.joined))
}

func (t *Tenant) recheck() {
	for _, m := range t.members() {
		m.Recheck()
	}
	limit := t.Root().Limits.MaxConnections
	var newest []Member
	t.mu.Lock()
	if limit > 0 && int64(len(t.joined)) > limit {
		newest = slices.SortedFunc(maps.Keys(t.joined), func(a, b Member) int { return cmp.Compare(t.joined[a], t.joined[b]) })[limit:]
	}
	t.mu.Unlock()
	for _, m := range newest {
		m.End(overLimit(limit))
	}
}

// Rooms returns the root's presence, which starts at first use.
func (t *Tenant) Rooms() *presence.Rooms {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.rooms.Load() == nil {
		t.rooms.Store(t.set.Presence.Root(relay.Bus{Relay: t.Relay}, t.memberChanged))
	}
	return t.rooms.Load()
}

func (t *Tenant) resyncPresence() {
	if rooms := t.rooms.Load(); rooms != nil {
		rooms.Resync()
	}
}

func (t *Tenant) memberChanged(joined bool, room, actor, actorType string, data wire.Payload) {
	root := t.Root()
	if hooks := root.Rules.Hooks(room); hooks.MemberJoined != nil || hooks.MemberLeft != nil {
		source := HookSource(root, room, hooks)
		source.Actor, source.ActorType, source.TopicName = actor, actorType, ""
		t.set.Webhooks.Member(source, joined, data)
	}
}

// HookSource describes an address of a root to a webhook.
func HookSource(root *accounts.Root, addr string, hooks project.Hooks) webhook.Source {
	app, rest, _ := strings.Cut(addr, "/")
	room, _, _ := strings.Cut(rest, "/")
	return webhook.Source{
		Root: root.Name, Account: root.Account, ScopeID: root.Name.Scope, ScopeName: root.ScopeName, Hooks: hooks,
		AppID: app, RoomID: room, RoomName: room, TopicName: addr[strings.LastIndexByte(addr, '/')+1:],
	}
}
