package accounts

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"github.com/scopewire/scopewire/internal/control/nodes"
	"github.com/scopewire/scopewire/internal/control/state"
	"github.com/scopewire/scopewire/internal/fleet"
	"github.com/scopewire/scopewire/internal/jsapi"
	"github.com/scopewire/scopewire/internal/jstream"
)

const (
	// proxyRound is how often a gateway looks whether others have gone silent, or a proxy has broken.
	proxyRound = 250 * time.Millisecond
	// Each failure to start a proxy puts the next try a round further off, up to this many.
	// From then on failures are logged.
	maxProxyRounds = 8
	// A proxy that breaks sooner than this has failed too. Each start is a change of control state.
	steadyProxy = 10 * time.Second
	// proxyParting is how long a stopping gateway's proxies may go on with their calls.
	proxyParting = time.Second
	// proxiesAtOnce are assigned in one change, and then log in together.
	proxiesAtOnce = 32
)

// proxies keeps a [jstream.Proxy] in each companion that has tokens and is assigned to this
// gateway. It also takes on its part of those whose gateway has gone.
type proxies struct {
	store *Store
	// changed wakes keep. It is never closed.
	changed  chan struct{}
	turns    jstream.ProxyTurns
	warnings rate.Sometimes
	// duties belongs to keep. It goes by the companion's public key.
	duties map[string]*duty
	// conns holds the *nats.Conn of each duty's latest proxy, by the same key.
	conns sync.Map
}

// duty is a companion that this gateway should serve.
type duty struct {
	allowance *state.Allowance
	proxy     *jstream.Proxy // nil until it has started
	// spent is a signing key that must be replaced, because NATS refuses it or may still hold
	// a broken connection with it.
	spent string
	// crowded counts the logins in a row that NATS has refused for maxConnections.
	crowded            int
	failures           int
	startedAt, retryAt time.Time
}

func newProxies(s *Store) *proxies {
	return &proxies{store: s, changed: make(chan struct{}, 1), turns: jstream.NewProxyTurns(), warnings: rate.Sometimes{Interval: time.Minute}}
}

// keep runs until ctx ends, and then closes the proxies.
func (p *proxies) keep(ctx context.Context) {
	defer p.closeAll()
	round := time.NewTicker(proxyRound)
	defer round.Stop()
	var members []string
	for changed := true; ; {
		if roster := p.store.fleet.Roster(); changed || !slices.Equal(roster.Members, members) {
			members = roster.Members
			p.listDuties(roster)
		}
		for batch := range slices.Chunk(p.unserved(), proxiesAtOnce) {
			p.startAll(ctx, batch)
		}
		select {
		case <-ctx.Done():
			return
		case <-p.changed:
			changed = true
		case <-round.C:
			changed = false
		}
	}
}

// listDuties also closes the proxies whose assignment has ended.
func (p *proxies) listDuties(roster fleet.Roster) {
	self, before := p.store.fleet.ID(), p.duties
	p.duties = map[string]*duty{}
	for a := range state.AllowancesWithTokens(p.store.journal.State()) {
		isOrphan := !slices.Contains(roster.Members, a.Proxy.Gateway)
		if a.Proxy.Gateway != self && (!isOrphan || roster.Owner(a.Companion) != self) {
			continue
		}
		d := before[a.Companion]
		if d == nil || d.allowance.Proxy.Signer != a.Proxy.Signer {
			d = &duty{allowance: a}
		}
		p.duties[a.Companion] = d
	}
	for companion, d := range before {
		if p.duties[companion] == d {
			continue
		}
		if d.proxy != nil {
			d.proxy.Close()
		}
		p.conns.Delete(companion)
	}
}

// connOf returns the connection of this gateway's proxy in a companion, or nil. Any goroutine may call it.
func (p *proxies) connOf(companion string) *nats.Conn {
	stored, _ := p.conns.Load(companion)
	conn, _ := stored.(*nats.Conn)
	return conn
}

// unserved returns the duties whose proxy should be started now.
func (p *proxies) unserved() (due []*duty) {
	for _, d := range p.duties {
		if d.proxy != nil && d.proxy.IsBroken() {
			d.proxy.Close()
			d.proxy, d.spent = nil, d.allowance.Proxy.Signer
			if time.Since(d.startedAt) > steadyProxy {
				d.failures = 0
			}
			p.noteFailure(d, nats.ErrConnectionClosed)
		}
		if d.proxy == nil && !time.Now().Before(d.retryAt) {
			due = append(due, d)
		}
	}
	return due
}

func (p *proxies) startAll(ctx context.Context, duties []*duty) {
	ctx, cancel := context.WithTimeout(ctx, companionPatience)
	defer cancel()
	assignErr := p.assign(ctx, duties)
	var logins sync.WaitGroup
	for _, d := range duties {
		logins.Go(func() {
			err := assignErr
			if err == nil {
				err = p.start(ctx, d)
			}
			if err != nil {
				p.noteFailure(d, err)
			}
		})
	}
	logins.Wait()
}

// assign gives this gateway a signing key that works in each companion, unless it has one.
func (p *proxies) assign(ctx context.Context, duties []*duty) error {
	s, self := p.store, p.store.fleet.ID()
	var crowded []*state.Allowance
	for _, d := range duties {
		// The first refusals may be for gateways' own short logins.
		if d.crowded > 2 {
			crowded, d.crowded, d.spent = append(crowded, d.allowance), 0, d.allowance.Proxy.Signer
		}
	}
	if crowded != nil {
		if err := s.commitAndPush(ctx, func(t *state.Tx) error { return t.ClearForProxies(crowded) }); err != nil {
			return err
		}
	}
	return s.commitAndPush(ctx, func(t *state.Tx) (err error) {
		for _, d := range duties {
			if assigned := d.allowance.Proxy; assigned.Gateway != self || assigned.Signer == d.spent {
				err = errors.Join(err, t.AssignProxy(d.allowance, self, rand.Text()))
			}
		}
		return err
	})
}

// start does nothing if another gateway has taken the companion first.
func (p *proxies) start(ctx context.Context, d *duty) error {
	s := p.store
	a := state.AllowanceOf(s.journal.State(), d.allowance.Root, d.allowance.Account)
	if a == nil || a.Proxy.Gateway != s.fleet.ID() {
		return nil
	}
	d.allowance = a
	// The change that made the assignment may still be on its way to the nodes.
	for _, account := range []string{a.Account, a.Companion} {
		if err := s.reconciler.Repair(ctx, account); err != nil {
			return err
		}
	}
	token, seed := state.CompanionSecret(s.keys, a.Account).ProxyUser(a.Proxy.Signer)
	conn, err := s.cluster.InFirstCell(s.dial)(append(nodes.Lasting(s.fleet.Name()+" proxy", token, seed), gatewayInbox(), nats.NoReconnect())...)
	if errors.Is(err, nats.ErrAuthorization) {
		d.spent = a.Proxy.Signer
	}
	d.crowded++
	if !errors.Is(err, nats.ErrMaxAccountConnectionsExceeded) {
		d.crowded, d.startedAt = 0, time.Now()
	}
	if err == nil {
		p.conns.Store(a.Companion, conn)
		d.proxy, err = jstream.StartProxy(conn, a.Companion, func() jsapi.Trust { return p.trustIn(a) }, p.turns)
	}
	return err
}

func (p *proxies) trustIn(a *state.Allowance) jsapi.Trust {
	return jsapi.Trust{Replicated: a.Limits.Replicated, MayRestore: state.MayRestore(p.store.journal.State(), a)}
}

func (p *proxies) noteFailure(d *duty, err error) {
	d.retryAt = time.Now().Add(time.Duration(d.failures) * proxyRound)
	if d.failures < maxProxyRounds {
		d.failures++
		return
	}
	p.warnings.Do(func() {
		p.store.log.Warn("a scope's backend cannot call JetStream's API until this gateway has logged in to its companion", "root", d.allowance.Root, "error", err)
	})
}

func (p *proxies) closeAll() {
	ctx, cancel := context.WithTimeout(context.Background(), proxyParting)
	defer cancel()
	var closing sync.WaitGroup
	for _, d := range p.duties {
		if d.proxy != nil {
			closing.Go(func() {
				d.proxy.Finish(ctx)
				d.proxy.Close()
			})
		}
	}
	closing.Wait()
}
