package accounts

import (
	"context"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/internal/control/nodes"
	"github.com/scopewire/scopewire/internal/control/state"
)

// This file holds what the gateway's other parts need of a Store. A program that
// embeds the gateway has no use for it.

// Capture starts the subjects in the store account on which publishes to topics
// with history arrive.
const Capture = state.Capture

// Backend is what a gateway's other parts share with the Store.
type Backend struct {
	// Control is the connection to the control account.
	Control *nats.Conn
	// Replicas is how many copies a stream should have.
	Replicas int
	// Gateway is this gateway's id, new at every start.
	Gateway string
}

// Backend returns the Store's own connection and settings.
func (s *Store) Backend() Backend {
	return Backend{Control: s.control, Replicas: s.replicas, Gateway: s.fleet.ID()}
}

// Lasting returns the options of a connection that a gateway keeps for life.
func Lasting(name, token, seed string) []nats.Option { return nodes.Lasting(name, token, seed) }

// Steer keeps a connection made with [Lasting] on a node that can reach most of the cluster.
func (s *Store) Steer(conn *nats.Conn) { s.cluster.KeepOnMajority(conn) }

// Barrier returns once every other node has had time to hear of what this
// gateway's node was told before the call, such as a new subscription.
func (s *Store) Barrier(ctx context.Context) { s.cluster.Barrier(ctx) }

// Repair pushes a root's account to any node that lacks it. A gateway calls it
// when NATS refuses its connection to the root.
func (s *Store) Repair(ctx context.Context, root *Root) error {
	return s.reconciler.RepairRoot(ctx, root.inner())
}

// Seat makes room for this gateway's own connection in a root that limits
// connections, or with held false gives that room back.
func (s *Store) Seat(ctx context.Context, root *Root, held bool) error {
	admits := held && root.Limits.MaxConnections > 0
	if state.AdmitsGateway(root.inner(), s.fleet.ID()) == admits {
		return nil
	}
	_, err := s.change(ctx, func(t *state.Tx) error {
		t.SetAdmitsGateway(root.Name, s.fleet.ID(), admits)
		return nil
	})
	return err
}
