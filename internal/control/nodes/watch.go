package nodes

import (
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/internal/pause"
)

// KeepOnMajority keeps a connection made with [Lasting] on a node that can reach most of
// the cluster. A node that is cut off from the others still answers pings, so the
// connection would never leave it unaided.
func (c *Cluster) KeepOnMajority(conn *nats.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.kept = append(c.kept, conn)
}

// onMinority returns the connections that should try another node, as of the latest
// survey. The surveying connection finds the majority first, and the rest follow.
func (c *Cluster) onMinority() []*nats.Conn {
	if 2*c.live() <= c.jetStreamSize() {
		return []*nats.Conn{c.conn}
	}
	c.mu.Lock()
	conns := slices.Clone(c.kept)
	c.mu.Unlock()
	return slices.DeleteFunc(conns, func(conn *nats.Conn) bool {
		name := conn.ConnectedServerName()
		c.mu.Lock()
		defer c.mu.Unlock()
		n := c.nodes[name]
		return name == "" || n != nil && n.misses < missesUntilDown
	})
}

// Watch surveys the nodes each second until ctx ends. It calls mayHaveLost when messages
// between nodes may have been lost, and returned when a node may have missed pushes.
func (c *Cluster) Watch(ctx context.Context, mayHaveLost, returned func()) {
	var cutOff []*nats.Conn
	for disturbed := false; pause.For(ctx, time.Second); {
		// The notice comes one round late: a new route goes on losing messages until it
		// has learnt of every subscription, and a gap notice covers only earlier losses.
		if disturbed {
			c.log.Warn("the NATS cluster has changed: a node or a route went or came back")
			mayHaveLost()
		}
		result, err := c.survey(ctx)
		disturbed = result.routesChanged || result.downOrBack
		if err != nil {
			continue // the journal reports a lost connection
		}
		if result.returned {
			returned()
		}
		// A connection moves only if two surveys in a row find its node cut off, since
		// a node that has just started needs a moment to find the others.
		earlier := cutOff
		cutOff = nil
		for _, conn := range c.onMinority() {
			if slices.Contains(earlier, conn) {
				_ = conn.ForceReconnect() // it fails only once the connection is closed
			} else {
				cutOff = append(cutOff, conn)
			}
		}
	}
}
