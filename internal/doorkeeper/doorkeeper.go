// Package doorkeeper stands between direct clients and NATS, and keeps out two things by which
// one root could hurt all others there, and which no setting of NATS prevents: traced messages,
// and taking every connection. It holds no keys. NATS still decides who may log in and do what.
package doorkeeper

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/scopewire/scopewire/internal/limit"
	"github.com/scopewire/scopewire/internal/origin"
	"github.com/scopewire/scopewire/internal/pause"
)

// Config describes a doorkeeper.
type Config struct {
	Nodes Nodes
	// Clients takes NATS's own protocol, and WebSockets the same over WebSocket. Either may
	// be nil. The doorkeeper closes them.
	Clients, WebSockets net.Listener
	// TLS, if set, is required of all clients.
	TLS *tls.Config
	// Origins are the pages that may open a WebSocket.
	Origins origin.List
	Log     *slog.Logger
}

// Listen opens Clients and WebSockets at HOST:PORT, or neither. An empty address leaves its port closed.
func (c *Config) Listen(clients, webSockets string) (err error) {
	listen := func(address string) (net.Listener, error) {
		if address == "" {
			return nil, nil
		}
		// NATS's pings find dead peers.
		return (&net.ListenConfig{KeepAlive: -1}).Listen(context.Background(), "tcp", address)
	}
	c.Clients, err = listen(clients)
	if err != nil {
		return fmt.Errorf("open the client port: %w", err)
	}
	c.WebSockets, err = listen(webSockets)
	if err != nil {
		if c.Clients != nil {
			c.Clients.Close()
		}
		return fmt.Errorf("open the WebSocket port: %w", err)
	}
	return nil
}

// Doorkeeper passes clients on to NATS until it is closed.
type Doorkeeper struct {
	cfg Config
	// places has one for each client that is logged in.
	places    *limit.Places
	lingering *semaphore.Weighted
	// ctx ends at Close, and every connection with it.
	ctx context.Context
	end context.CancelFunc
	// mu keeps a visit from joining running once Close waits for that.
	mu      sync.Mutex
	running sync.WaitGroup
	// Anyone can cause a refusal, so those have no share in the pace of the other warnings.
	refusals, troubles rate.Sometimes
}

const (
	// handshakeTime bounds each step before a login. From then on NATS's own limits apply.
	handshakeTime = 5 * time.Second
	logInterval   = 10 * time.Second
)

// Start begins to take connections. It does not need a node to be up.
func Start(cfg Config) *Doorkeeper {
	return start(cfg, limit.NewPlaces(func() int { return mostClients }, limit.Few))
}

func start(cfg Config, places *limit.Places) *Doorkeeper {
	k := &Doorkeeper{
		cfg: cfg, places: places, lingering: semaphore.NewWeighted(mostLingering),
		refusals: rate.Sometimes{Interval: logInterval}, troubles: rate.Sometimes{Interval: logInterval},
	}
	k.ctx, k.end = context.WithCancel(context.Background())
	if cfg.Clients != nil {
		k.running.Go(func() { k.serveClients(k.watch(cfg.Clients)) })
	}
	if cfg.WebSockets != nil {
		k.running.Go(func() { k.serveWebSockets(k.watch(cfg.WebSockets)) })
	}
	return k
}

// Close ends every connection, and waits for that. It may be called again.
func (k *Doorkeeper) Close() {
	k.mu.Lock()
	k.end()
	k.mu.Unlock()
	for _, listener := range []net.Listener{k.cfg.Clients, k.cfg.WebSockets} {
		if listener != nil {
			listener.Close()
		}
	}
	k.running.Wait()
}

// enter counts one more visit as running, and reports false if the doorkeeper is closing.
func (k *Doorkeeper) enter() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.ctx.Err() != nil {
		return false
	}
	k.running.Add(1)
	return true
}

// URLs returns where the two listeners are, with "" for one that is off.
func (k *Doorkeeper) URLs() (clients, webSockets string) {
	schemes := [2]string{"nats://", "ws://"}
	if k.cfg.TLS != nil {
		schemes = [2]string{"tls://", "wss://"}
	}
	if k.cfg.Clients != nil {
		clients = schemes[0] + k.cfg.Clients.Addr().String()
	}
	if k.cfg.WebSockets != nil {
		webSockets = schemes[1] + k.cfg.WebSockets.Addr().String()
	}
	return clients, webSockets
}

func (k *Doorkeeper) serveClients(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		k.running.Go(func() { k.visit(client, k.cfg.TLS) })
	}
}

func (k *Doorkeeper) warn(message string, err error) {
	if k.ctx.Err() == nil {
		k.troubles.Do(func() { k.cfg.Log.Warn(message, "error", err) })
	}
}

// patientListener waits out errors such as a lack of file descriptors. Its Accept fails only
// once the doorkeeper is closing.
type patientListener struct {
	net.Listener
	keeper *Doorkeeper
}

func (k *Doorkeeper) watch(listener net.Listener) net.Listener { return patientListener{listener, k} }

func (l patientListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err == nil {
			return conn, nil
		}
		l.keeper.warn("the doorkeeper cannot take a connection, so direct clients wait", err)
		if !pause.For(l.keeper.ctx, 100*time.Millisecond) {
			return nil, net.ErrClosed
		}
	}
}
