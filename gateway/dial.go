package gateway

import (
	"context"
	"net"
	"slices"

	"github.com/nats-io/nats.go"
)

// dialLasting opens a connection that the gateway keeps for life. At the cut (see
// cutOffAfter) it is closed for good, so that whatever uses it fails at once.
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
	return g.dialRoot(ctx, func(socket net.Conn) net.Conn {
		if g.broker.embedded != nil {
			socket = &pipeSocket{Conn: socket}
		}
		return wrap(g.severable(socket))
	}, options...)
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

// pipeSocket is a connection to the embedded NATS, which has no buffer. A client
// follows its login with a PING before it reads, and a server that refuses the login
// says so before it reads, so each would wait for the other until a time-out. Logins
// are refused in the ordinary course, when a new root's account is still on its way.
type pipeSocket struct {
	net.Conn
	pinged bool // the client library writes under a lock
}

func (s *pipeSocket) Write(p []byte) (int, error) {
	const ping = "PING\r\n"
	if s.pinged || string(p) != ping {
		return s.Conn.Write(p)
	}
	s.pinged = true
	// The client writes nothing more until this is answered. If it fails, so does the
	// read of that answer, and closing the socket ends the goroutine.
	go func() { _, _ = s.Conn.Write([]byte(ping)) }()
	return len(p), nil
}
