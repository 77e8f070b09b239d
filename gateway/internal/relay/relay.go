// Package relay is a gateway's one connection to one root's NATS account. It
// keeps a NATS subscription per subject, fans messages out in process, and says
// when NATS has what was sent. It holds no credentials for any other root.
package relay

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"log/slog"
	"maps"
	mathrand "math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/gateway/internal/metrics"
	"github.com/scopewire/scopewire/internal/control"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/pause"
	"github.com/scopewire/scopewire/natsauth"
)

const (
	// failoverWait is how long after losing NATS a client's request waits for
	// another node rather than failing.
	failoverWait = 3 * time.Second
)

// Dialer connects to NATS, reading through the connection that wrap returns.
type Dialer func(ctx context.Context, wrap func(net.Conn) net.Conn, options ...nats.Option) (*nats.Conn, error)

// Config is shared by the relays of a gateway.
type Config struct {
	Store   *accounts.Store
	Dial    Dialer
	Pace    *Pace
	Stamper *message.Stamper
	Metrics *metrics.Set
	Log     *slog.Logger
}

// Hooks tell a relay's owner of its connection.
type Hooks struct {
	// Connecting runs before each attempt to connect.
	Connecting func(context.Context)
	// Connected runs after each that succeeds. Nothing is delivered until it returns.
	Connected func(context.Context) error
	// Restored runs each time the connection has come back after a loss.
	Restored func()
}

// Relay is safe for concurrent use.
type Relay struct {
	// Fixed at creation.
	cfg        *Config
	name       address.Root
	account    string
	id         string // names this relay in stamps and subjects
	poolSecret natsauth.Secret
	// private starts the subjects of gateways' own traffic. No token reaches it, and
	// it is unguessable, since a caller can have a partner's answer sent anywhere.
	private string
	hooks   Hooks
	stop    context.CancelFunc
	done    chan struct{}
	// reconsider wakes run, to see whether the connection should move. It is never closed.
	reconsider chan struct{}

	root   atomic.Pointer[accounts.Root]
	status atomic.Pointer[status]
	routes atomic.Pointer[routes]

	// mu guards feeds and reading, and is held while a message is handed to its
	// receivers. It is not held across I/O.
	mu    sync.Mutex
	feeds map[feedKey]*feed
	// reading is the connection whose messages are delivered. It is set before status
	// offers that connection to others, while the feeds subscribe again.
	reading *uplink
	// These are under mu too. The second is of the messages that came over links.
	heardOwn, heardLinked recentSources

	// These two are turns at writing to the connection, and guard nothing that a delivery
	// or a revocation needs. subscribing keeps each feed's SUB and UNSUB in order, and
	// stamping keeps stamps in the order in which they go out.
	subscribing, stamping sync.Mutex
	lastStamp             int64

	calls   calls
	offered atomic.Int64 // against maxOffered
}

// status is replaced whole when the connection comes or goes.
type status struct {
	uplink  *uplink // nil while down
	since   time.Time
	opening bool          // there has been no connection yet
	changed chan struct{} // closed when this status is replaced
}

// Open starts connecting and keeps the connection up until Close.
func Open(cfg *Config, root *accounts.Root, hooks Hooks) *Relay {
	ctx, stop := context.WithCancel(context.Background())
	r := &Relay{
		cfg: cfg, name: root.Name, account: root.Account, id: rand.Text()[:16], poolSecret: root.Secret("pools"), hooks: hooks,
		stop: stop, done: make(chan struct{}), reconsider: make(chan struct{}, 1), feeds: map[feedKey]*feed{},
	}
	r.private = "_SCOPEWIRE." + hex.EncodeToString(root.Secret("subjects")[:12]) + "."
	r.root.Store(root)
	// A first connection may have to queue behind other roots', so it gets longer.
	r.status.Store(&status{since: time.Now().Add(failoverWait), opening: true, changed: make(chan struct{})})
	go r.run(ctx)
	return r
}

// Root returns the root as of the latest Update.
func (r *Relay) Root() *accounts.Root { return r.root.Load() }

// Update takes a newer view of the same account.
func (r *Relay) Update(root *accounts.Root) {
	r.root.Store(root)
	pause.Wake(r.reconsider) // its cell may have changed
}

// Close disconnects and waits for the relay's goroutines.
func (r *Relay) Close() {
	r.stop()
	<-r.done
}

// Drop breaks the connection. It comes back once control state is confirmed.
func (r *Relay) Drop() {
	if up := r.status.Load().uplink; up != nil {
		up.sever()
	}
}

func unavailable() error {
	return fault.New(fault.BrokerUnavailable, "the gateway has lost its connection to NATS: try again shortly")
}

// ConnectedSince returns when the present connection was made, if there is one.
func (r *Relay) ConnectedSince() (time.Time, bool) {
	now := r.status.Load()
	return now.since, now.uplink != nil
}

// Ready waits briefly for the connection.
func (r *Relay) Ready(ctx context.Context) error {
	_, err := r.awaitUplink(ctx)
	return err
}

func (r *Relay) awaitUplink(ctx context.Context) (*uplink, error) {
	for {
		now := r.status.Load()
		if now.uplink != nil {
			return now.uplink, nil
		}
		select {
		case <-now.changed:
		case <-time.After(time.Until(now.since.Add(failoverWait))):
			return nil, r.whyDown(now)
		case <-ctx.Done():
			return nil, r.whyDown(now)
		}
	}
}

func (r *Relay) whyDown(now *status) error {
	if now.opening && r.cfg.Store.Ready() == nil {
		return fault.New(fault.BrokerUnavailable, "the gateway is still opening this root, and opens only so many at once: try again shortly")
	}
	return unavailable()
}

func (r *Relay) setUplink(up *uplink) {
	close(r.status.Swap(&status{uplink: up, since: time.Now(), changed: make(chan struct{})}).changed)
}

// run makes a new NATS connection for each attempt instead of letting the client
// library reconnect. An answer on a connection then proves that NATS has all
// that was sent on it, and every loss is followed by a gap notice.
func (r *Relay) run(ctx context.Context) {
	defer close(r.done)
	moved := func() {}
	defer func() { moved() }()
	for failures, first := 0, true; ctx.Err() == nil; {
		before := r.status.Load()
		up, err := r.connect(ctx, failures)
		moved()
		moved = func() {}
		if err != nil {
			first = first && r.status.Load() == before // clients may have used a connection that then failed
			failures++
			if failures == 5 && !errors.Is(err, fault.BrokerUnavailable) {
				r.cfg.Log.Warn("cannot connect to a root's account", "root", r.name, "error", err)
			}
			pause.For(ctx, 50*time.Millisecond+mathrand.N(time.Duration(min(failures, 10))*50*time.Millisecond))
			continue
		}
		if !first {
			r.Gap()
			r.hooks.Restored()
		}
		failures = 0
		first = false
		moved = r.stay(ctx, up)
		r.disconnect(up)
	}
}

func (r *Relay) connect(ctx context.Context, failures int) (*uplink, error) {
	if err := r.cfg.Store.Ready(); err != nil {
		return nil, err
	}
	root, err := r.cfg.Store.State().ActiveRoot(r.name)
	if err != nil || root.Account != r.account {
		return nil, unavailable() // its clients are being closed
	}
	r.hooks.Connecting(ctx)
	up, err := r.dialInTurn(ctx, root, failures)
	if errors.Is(err, nats.ErrAuthorization) {
		err = errors.Join(err, control.Of(r.cfg.Store).Reconciler.RepairRoot(ctx, r.name, r.account))
	}
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(r.cfg.Store.Ready(), r.hooks.Connected(ctx)); err != nil {
		up.close()
		return nil, err
	}
	r.mu.Lock()
	r.reading = up
	feeds := slices.Collect(maps.Values(r.feeds))
	r.mu.Unlock()
	r.updateNATS(feeds...)
	r.setUplink(up)
	// A Drop that came since then found nothing to break.
	err = r.cfg.Store.Ready()
	if err == nil && len(feeds) > 0 {
		err = r.confirm(ctx, up)
	}
	if err != nil {
		r.disconnect(up)
		return nil, err
	}
	return up, nil
}

func (r *Relay) disconnect(up *uplink) {
	r.setUplink(nil)
	r.mu.Lock()
	r.reading = nil
	r.mu.Unlock()
	up.close()
	r.calls.failAll()
}

// Sync returns once NATS has all earlier subscriptions and publishes.
func (r *Relay) Sync(ctx context.Context) error {
	up, err := r.awaitUplink(ctx)
	if err != nil {
		return err
	}
	return r.confirm(ctx, up)
}

func (r *Relay) confirm(ctx context.Context, up *uplink) error {
	if err := up.sync(ctx); err != nil {
		return err
	}
	r.cfg.cluster().AwaitSubscriptions(ctx, up.place.cell)
	return nil
}
