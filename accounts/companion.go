package accounts

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/control"
	"github.com/scopewire/scopewire/internal/control/nodes"
	"github.com/scopewire/scopewire/internal/control/state"
	"github.com/scopewire/scopewire/internal/jsapi"
	"github.com/scopewire/scopewire/internal/jstream"
	"github.com/scopewire/scopewire/internal/pause"
)

const (
	// These bound the streams and consumers of all allowances. On a cluster each may be a Raft
	// group, of which NATS advises about 2,000.
	maxAssetsOnCluster, maxAssetsOnOneNode = 2000, 20_000

	companionPatience = 10 * time.Second
	shrinkInterval    = time.Minute
)

// allowanceRoom returns the most that all allowances may set aside together.
func (s *Store) allowanceRoom() state.Capacity {
	room := state.Capacity{Bytes: s.cluster.StorageLimit() / 4, Assets: maxAssetsOnOneNode}
	if withinBudget := control.Of(&s.partsOwner).AllowanceBytes; withinBudget != nil {
		room.Bytes = withinBudget()
	}
	if s.replicas > 1 {
		room.Assets = maxAssetsOnCluster
	}
	return room
}

// inCompanion has the live nodes hold the companion's current JWT, and logs in there. The
// system user may not look into accounts or purge them. Where backends have left no place for
// that login, the gateway that has the proxy uses its connection.
func (s *Store) inCompanion(ctx context.Context, a *state.Allowance, do func(context.Context, *nats.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, companionPatience)
	defer cancel()
	_, err := s.journal.Transact(ctx, func(t *state.Tx) error { return t.SignCompanion(state.AllowanceOf(t.State, a.Root, a.Account)) })
	if err != nil {
		return err
	}
	if err := s.reconciler.Repair(ctx, a.Companion); err != nil {
		return err
	}
	conn, err := s.cluster.InFirstCell(s.dial)(s.companionUser(a.Account), gatewayInbox(), nats.NoReconnect())
	if proxy := s.proxies.connOf(a.Companion); proxy != nil && errors.Is(err, nats.ErrMaxAccountConnectionsExceeded) {
		return do(ctx, proxy)
	}
	if err != nil {
		return err
	}
	defer conn.Close()
	return do(ctx, conn)
}

// loadCompanion gives each node that a mint names a moment to load a root's companion, and to
// learn of its proxy. Until then it refuses JetStream calls, and a backend's first would often meet that.
func (s *Store) loadCompanion(ctx context.Context, name address.Root) {
	const patience, rest = 2 * time.Second, 20 * time.Millisecond
	root, err := s.journal.State().Root(name)
	cells := s.cluster.Cells()
	if err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	isLoaded := func(node nats.Option) bool {
		conn, err := s.dial(s.companionUser(root.Account), node, gatewayInbox(), nats.NoReconnect(), nats.Timeout(patience))
		if err != nil {
			return errors.Is(err, nats.ErrMaxAccountConnectionsExceeded)
		}
		defer conn.Close()
		_, err = jstream.AccountUsage(ctx, conn)
		return err == nil && jstream.HasProxy(ctx, conn)
	}
	var ways []nats.Option
	for _, url := range cells.Ways(cells.First) {
		ways = append(ways, nodes.Only(url))
	}
	if ways == nil {
		ways = []nats.Option{nodes.Only()} // an embedded NATS has no URL
	}
	for _, node := range ways {
		for !isLoaded(node) {
			if !pause.For(ctx, rest) {
				return
			}
		}
	}
}

func (s *Store) companionUser(rootAccount string) nats.Option {
	return nats.UserJWTAndSeed(state.CompanionSecret(s.keys, rootAccount).GatewayUser(0))
}

// gatewayInbox keeps a companion's backends from reading or forging what NATS answers a gateway.
func gatewayInbox() nats.Option { return nats.CustomInboxPrefix(jsapi.Inbox + rand.Text()) }

// eraseStreams deletes the streams of a deleted root, if it had an allowance.
func (s *Store) eraseStreams(ctx context.Context, account string) error {
	latest := s.journal.State()
	tombstone := state.AccountRecord(latest, account)
	if tombstone == nil || !tombstone.AwaitsErasure() {
		return nil
	}
	a := state.AllowanceOf(latest, tombstone.Root, account)
	if a == nil {
		return nil
	}
	if err := s.inCompanion(ctx, a, jstream.DeleteAllStreams); err != nil {
		if state.AllowanceOf(s.journal.State(), a.Root, account) == nil {
			return nil // someone else has finished meanwhile, and closed the companion
		}
		return fmt.Errorf("delete the streams of %s: %w", a.Root, err)
	}
	return s.commitAndPush(ctx, func(t *state.Tx) error { return t.EndAllowance(a) })
}

// keepShrinkingAllowances gives back what lowered and withdrawn allowances no longer need,
// after each such change and then now and again, until ctx ends.
func (s *Store) keepShrinkingAllowances(ctx context.Context) {
	for {
		for _, a := range state.Allowances(s.journal.State()) {
			if !a.MayShrink() || ctx.Err() != nil {
				continue
			}
			if err := s.shrinkAllowance(ctx, a); err != nil {
				s.log.Debug("cannot measure a scope's streams yet", "root", a.Root, "error", err)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-s.allowanceLowered:
			pause.For(ctx, time.Second) // for the nodes to add up what each of them stores
		case <-time.After(shrinkInterval):
		}
	}
}

func (s *Store) shrinkAllowance(ctx context.Context, a *state.Allowance) error {
	return s.inCompanion(ctx, a, func(ctx context.Context, conn *nats.Conn) error {
		usage, err := jstream.AccountUsage(ctx, conn)
		// A node that is away may hold streams that the figures leave out.
		if err != nil || !s.cluster.HasAllStorage() {
			return err
		}
		held := state.Holdings{
			Bytes:   int64(max(usage.Store, usage.ReservedStore)), //nolint:gosec // no disk is that large
			Streams: int64(usage.Streams), Consumers: int64(usage.Consumers),
		}
		return s.commitAndPush(ctx, func(t *state.Tx) error { return t.ShrinkAllowance(a, held) })
	})
}
