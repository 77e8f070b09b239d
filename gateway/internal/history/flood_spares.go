package history

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/internal/pause"
)

// spares are idle connections that stand ready for a flood, because a login to a flooded node
// takes as long as the flood needs to fill the shared connection. They go to that connection's
// node, since a node gives a message to a group's member of its own before one elsewhere.
type spares struct {
	shared *nats.Conn
	ready  chan *nats.Conn
	usedUp chan struct{}
}

// newSpares has room for one flood's drains and for the lookout's questions and count.
func newSpares(shared *nats.Conn) spares {
	return spares{shared: shared, ready: make(chan *nats.Conn, drainsPerFlood+2), usedUp: make(chan struct{}, 1)}
}

// take returns a connection, which is new if none is ready. The caller puts it back.
func (s spares) take() (*nats.Conn, error) {
	if conn := s.takeReady(); conn != nil {
		return conn, nil
	}
	return s.dial()
}

// useUp is take for a caller that closes the connection.
func (s spares) useUp() (*nats.Conn, error) {
	defer pause.Wake(s.usedUp)
	return s.take()
}

// takeReady closes those that have been broken, or are at another node. It may return nil.
func (s spares) takeReady() *nats.Conn {
	for {
		select {
		case conn := <-s.ready:
			if conn.IsConnected() && conn.Stats().Reconnects == 0 && conn.ConnectedServerId() == s.shared.ConnectedServerId() {
				return conn
			}
			conn.Close()
		default:
			return nil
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

// keepReady replaces the connections that were taken or are of no use any more, until ctx ends.
func (s spares) keepReady(ctx context.Context) {
	for ctx.Err() == nil {
		for range len(s.ready) {
			if conn := s.takeReady(); conn != nil {
				s.put(conn)
			}
		}
		for missing := cap(s.ready) - len(s.ready); missing > 0 && ctx.Err() == nil; missing-- {
			conn, err := s.dial()
			if err != nil {
				break // the next round tries again
			}
			s.put(conn)
		}
		select {
		case <-s.usedUp:
		case <-time.After(time.Second):
		case <-ctx.Done():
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
	options.DisconnectedErrCB = nil
	// NATS keeps track of each question until its inbox is gone.
	options.UseOldRequestStyle = true
	return options.Connect()
}
