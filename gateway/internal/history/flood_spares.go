package history

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"
)

// spares are idle connections that stand ready for a flood, because a login to a flooded node
// takes as long as the flood needs to fill the shared connection. They go to that connection's
// node, since a node gives a message to a group's member of its own before one elsewhere.
type spares struct {
	shared *nats.Conn
	ready  chan *nats.Conn
}

// newSpares has room for one flood's drains and for the lookout's questions.
func newSpares(shared *nats.Conn) spares {
	return spares{shared: shared, ready: make(chan *nats.Conn, drainsPerFlood+1)}
}

// take returns a connection, which is new if none is ready. The caller closes it or puts it back.
func (s spares) take() (*nats.Conn, error) {
	for {
		select {
		case conn := <-s.ready:
			if conn.IsConnected() && conn.ConnectedServerId() == s.shared.ConnectedServerId() {
				return conn, nil
			}
			conn.Close()
		default:
			return s.dial()
		}
	}
}

func (s spares) put(conn *nats.Conn) {
	select {
	case s.ready <- conn:
	default:
		conn.Close()
	}
}

// renew replaces the connections that were taken or are at another node now, as far as it can.
func (s spares) renew(ctx context.Context) {
	for range cap(s.ready) {
		next := s.take
		if len(s.ready) < cap(s.ready) {
			next = s.dial
		}
		conn, err := next()
		if err != nil {
			s.close() // or they would keep dialling a node that has gone
			return
		}
		s.put(conn)
		if ctx.Err() != nil {
			return
		}
	}
}

// close closes those that are ready.
func (s spares) close() {
	for {
		select {
		case conn := <-s.ready:
			conn.Close()
		default:
			return
		}
	}
}

func (s spares) dial() (*nats.Conn, error) {
	options, url := s.shared.Opts, s.shared.ConnectedUrl()
	if url == "" {
		return nil, nats.ErrDisconnected
	}
	options.Name += " flood"
	options.Url, options.Servers = url, nil
	options.ReconnectWait, options.ReconnectJitter, options.ReconnectJitterTLS = 10*time.Millisecond, 0, 0
	options.AsyncErrorCB = func(*nats.Conn, *nats.Subscription, error) {} // dropping is the purpose
	return options.Connect()
}
