package accounts

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// A gateway that NATS no longer knows serves nobody until it has caught up,
	// so it is given up soon. One that is only silent may serve until it is stale.
	goneAfter   = 5 * time.Second
	silentAfter = staleAfter + 5*time.Second
	peerWait    = 3 * time.Second
)

func peerSubject(id string) string { return "scopewire.gateway." + id + ".sync" }

// answerPeers acknowledges a sequence once this gateway enforces the state there.
func (s *Store) answerPeers(ctx context.Context) error {
	requests := make(chan *nats.Msg, 1024)
	if _, err := s.control.ChanSubscribe(peerSubject(s.id), requests); err != nil {
		return err
	}
	s.loops.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case msg := <-requests:
				if seq, _ := strconv.ParseUint(string(msg.Data), 10, 64); seq == 0 || s.Sync(ctx) == nil && s.State().seq >= seq {
					_ = msg.Respond(nil) // the asker reports a lost answer
				}
			}
		}
	})
	return s.control.FlushTimeout(pushWait)
}

// askPeers asks the other gateways for the state at seq, or with 0 only whether
// they live, and returns the failures.
func (s *Store) askPeers(ctx context.Context, seq uint64) map[gatewayRecord]error {
	ctx, cancel := context.WithTimeout(ctx, peerWait)
	defer cancel()
	var (
		mu     sync.Mutex
		asking sync.WaitGroup
	)
	failed := map[gatewayRecord]error{}
	for _, peer := range under[gatewayRecord](s.State(), kindGateway) {
		if peer.ID == s.id {
			continue
		}
		asking.Go(func() {
			if _, err := s.control.RequestWithContext(ctx, peerSubject(peer.ID), strconv.AppendUint(nil, seq, 10)); err != nil {
				mu.Lock()
				defer mu.Unlock()
				failed[*peer] = err
			}
		})
	}
	asking.Wait()
	return failed
}

// join records this gateway as one that must acknowledge changes, in place of
// its own earlier run.
func (s *Store) join(ctx context.Context) error {
	var earlier []string
	for peer, err := range s.askPeers(ctx, 0) {
		if (s.alone || peer.Name == s.name) && errors.Is(err, nats.ErrNoResponders) {
			earlier = append(earlier, peer.ID)
		}
	}
	_, err := s.transact(ctx, func(t *tx) error {
		for _, id := range earlier {
			t.delete(kindGateway, id)
		}
		t.put(gatewayRecord{ID: s.id, Name: s.name}, kindGateway, s.id)
		return nil
	})
	return err
}

func (s *Store) dropGateways(ctx context.Context, ids ...string) error {
	_, err := s.transact(ctx, func(t *tx) error {
		for _, id := range ids {
			t.delete(kindGateway, id)
		}
		return nil
	})
	return err
}

// watchPeers gives up gateways that can no longer be serving anyone.
func (s *Store) watchPeers(ctx context.Context) {
	since := map[string]time.Time{}
	for pause(ctx, syncInterval) {
		failing := map[string]time.Time{}
		var dead []string
		for peer, err := range s.askPeers(ctx, 0) {
			if failing[peer.ID] = since[peer.ID]; failing[peer.ID].IsZero() {
				failing[peer.ID] = time.Now()
			}
			patience := silentAfter
			// Behind an unreachable node, a gateway could be alive and unheard.
			if errors.Is(err, nats.ErrNoResponders) && s.cluster.live() >= s.cluster.jetStreamSize() {
				patience = goneAfter
			}
			if time.Since(failing[peer.ID]) > patience {
				dead = append(dead, peer.ID)
			}
		}
		if since = failing; s.Ready() != nil {
			clear(since) // the fault may be on this side
		} else if len(dead) > 0 && s.dropGateways(ctx, dead...) == nil {
			s.log.Warn("gave up gateways that stopped answering", "gateways", dead)
			s.repairs.everything() // one may have died between storing a change and pushing it
		}
	}
}

// Gateways returns the ids of the gateways that count as live, sorted.
func (s *State) Gateways() []string {
	var ids []string
	for _, g := range under[gatewayRecord](s, kindGateway) {
		ids = append(ids, g.ID)
	}
	return ids
}

// Seat makes room for this gateway's own connection in a root that limits
// connections, or with held false gives that room back. NATS counts all of an
// account's connections alike, and the limit is meant for direct clients.
func (s *Store) Seat(ctx context.Context, root *Root, held bool) error {
	held = held && root.Limits.MaxConnections > 0
	if slices.Contains(root.record.Seats, s.id) == held {
		return nil
	}
	_, err := s.change(ctx, nil, func(t *tx) error {
		if r := get[rootRecord](t.State, kindRoot, root.Name.String()); r != nil {
			live, next := t.Gateways(), *r
			next.Seats = slices.DeleteFunc(slices.Clone(r.Seats), func(id string) bool { return id == s.id || !slices.Contains(live, id) })
			if held {
				next.Seats = append(next.Seats, s.id)
			}
			t.putRoot(next)
		}
		return nil
	})
	return err
}
