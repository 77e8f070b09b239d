package accounts

import (
	"context"
	"slices"

	"github.com/nats-io/nats.go"
)

// Steer keeps a connection made with [Lasting] on a node that can reach most of
// the cluster. A node that is cut off from the others still answers pings, so the
// connection would never leave it unaided.
func (s *Store) Steer(conn *nats.Conn) {
	s.cluster.mu.Lock()
	defer s.cluster.mu.Unlock()
	s.cluster.steered = append(s.cluster.steered, conn)
}

// astray returns the connections that should try another node, as of the latest
// survey. The surveying connection finds the majority first, and the rest follow.
func (c *cluster) astray() []*nats.Conn {
	if 2*c.live() <= c.jetStreamSize() {
		return []*nats.Conn{c.conn}
	}
	c.mu.Lock()
	conns := slices.Clone(c.steered)
	c.mu.Unlock()
	return slices.DeleteFunc(conns, func(conn *nats.Conn) bool {
		name := conn.ConnectedServerName()
		c.mu.Lock()
		defer c.mu.Unlock()
		n := c.nodes[name]
		return name == "" || n != nil && n.misses < missesUntilDown
	})
}

func (s *Store) watchCluster(ctx context.Context) {
	var suspects []*nats.Conn
	for disturbed := false; pause(ctx, syncInterval); {
		// The notice comes one round late: a new route goes on losing messages until it
		// has learnt of every subscription, and a notice covers only what went before.
		if disturbed {
			s.log.Warn("the NATS cluster has changed: a node or a route went or came back")
			call(s.hooks.Disturbed)
		}
		result, err := s.cluster.survey(ctx)
		if disturbed = result.rewired || result.silence; err != nil {
			continue // keepInSync reports a lost connection
		}
		if result.returned {
			s.repairs.everything()
		}
		// A node that has just started gets one more survey to find the others.
		earlier := suspects
		suspects = nil
		for _, conn := range s.cluster.astray() {
			if slices.Contains(earlier, conn) {
				_ = conn.ForceReconnect() // it fails only once the connection is closed
			} else {
				suspects = append(suspects, conn)
			}
		}
	}
}
