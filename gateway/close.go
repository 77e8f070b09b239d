package gateway

import (
	"context"
	"net"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// closePatience is how long Close waits for API calls, then for clients, and then
	// for each part that has something to hand over to NATS.
	closePatience = 3 * time.Second
	// cutOffAfter is when Close breaks every connection to NATS. A deadline for each
	// step is not enough: while NATS is stalled, its client library holds a lock for
	// seconds at a time, and no context ends the wait for that.
	cutOffAfter = 8 * time.Second
	// closeLimit leaves time after the cut for a dial in progress to give up.
	closeLimit = 12 * time.Second
)

// Close closes the clients, releases their claims, stops the embedded NATS and
// waits for the gateway's goroutines. It may be called again.
//
// It returns within 12 seconds, whatever NATS, clients and API callers do. An API
// call that has not finished after 3 seconds is left to fail, and what NATS has not
// taken after 8 is given up.
func (g *Gateway) Close() {
	g.closing.Do(func() {
		defer g.cutOff()
		overdue := time.AfterFunc(cutOffAfter, func() {
			g.settings.Log.Warn("stopping is taking too long, so the gateway is disconnecting from NATS")
			g.cutOff()
		})
		defer overdue.Stop()
		if !finishesWithin(closeLimit, g.runClosers) {
			g.settings.Log.Error("part of the gateway has not stopped in time, and is left to do so in the background")
		}
	})
}

func (g *Gateway) runClosers() {
	// A caller can drag an API call out for as long as it likes, by sending slowly.
	if !finishesWithin(closePatience, func() { g.run(g.apiClosers) }) {
		g.settings.Log.Warn("stopping without waiting any longer for API calls in progress")
	}
	g.run(g.closers)
}

func (g *Gateway) run(closers []func(context.Context)) {
	for _, closer := range slices.Backward(closers) {
		ctx, cancel := context.WithTimeout(g.connected, closePatience)
		closer(ctx)
		cancel()
	}
}

// finishesWithin waits for work, but leaves it running once the time is up.
func finishesWithin(limit time.Duration, work func()) bool {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	select {
	case <-done:
		return true
	case <-time.After(limit):
		return false
	}
}

// dialLasting opens a connection that the gateway keeps for life. At the cut it is
// closed for good, so that whatever uses it fails at once instead of trying again.
func (g *Gateway) dialLasting(options ...nats.Option) (*nats.Conn, error) {
	// The embedded NATS is reached without a dialer, and no network can stall it.
	severing := nats.SetCustomDialer(dialer{broker: g.broker, wrap: g.severable})
	conn, err := g.broker.dial(append(slices.Clip(options), severing)...)
	if err == nil {
		context.AfterFunc(g.connected, conn.Close)
	}
	return conn, err
}

// dialRelay is dialRoot for a connection that the cut breaks.
func (g *Gateway) dialRelay(ctx context.Context, wrap func(net.Conn) net.Conn, options ...nats.Option) (*nats.Conn, error) {
	return g.dialRoot(ctx, func(socket net.Conn) net.Conn { return wrap(g.severable(socket)) }, options...)
}

// severable returns a socket to NATS that closes at the cut. That frees a write or
// a handshake in progress, which closing the NATS connection would wait for.
func (g *Gateway) severable(socket net.Conn) net.Conn {
	return &severableSocket{socket, context.AfterFunc(g.connected, func() { socket.Close() })}
}

type severableSocket struct {
	net.Conn
	forget func() bool
}

func (s *severableSocket) Close() error {
	s.forget()
	return s.Conn.Close()
}
