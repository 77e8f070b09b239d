package session

import (
	"slices"
	"strings"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/restore"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/wire"
)

// restore opens the remembered subscriptions that the actor may still have.
func (s *Session) restore(remembered []restore.Subscription) (restored []*subscription, err error) {
	for i, wanted := range remembered {
		sub, err := s.open(wanted, restoring)
		if err == nil {
			restored = append(restored, sub)
		} else if fault.From(err).Code.Retryable() {
			s.unrestored = remembered[i:]
			return nil, err
		}
	}
	if len(remembered) > 0 {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.saveLocked()
	}
	return restored, nil
}

// describe lists restored subscriptions in the shape that every NoLag SDK reads.
func describe(restored []*subscription) []wire.Field {
	items := make([]wire.Field, len(restored))
	for i, sub := range restored {
		w := sub.wanted
		items[i] = wire.Object("", wire.String("topic", w.Topic), wire.String("name", w.Topic), wire.Int("qos", int64(w.QoS)),
			filtersField(w.Filters), wire.Bool("loadBalance", w.LoadBalance), wire.OptString("loadBalanceGroup", w.Group))
	}
	return items
}

// saveLocked records the subscriptions for a reconnect, without waiting for a disk.
func (s *Session) saveLocked() {
	s.record.Save(s.rememberLocked(func(sub *subscription) string { return sub.confirmed }))
}

func (s *Session) rememberLocked(position func(*subscription) string) []restore.Subscription {
	remembered := make([]restore.Subscription, 0, len(s.subs))
	for _, sub := range s.subs {
		if sub.key.serving {
			continue
		}
		wanted := sub.wanted
		if wanted.Cursor = ""; sub.history != nil {
			wanted.Cursor = position(sub)
		}
		remembered = append(remembered, wanted)
	}
	slices.SortFunc(remembered, func(a, b restore.Subscription) int { return strings.Compare(a.Topic, b.Topic) })
	return remembered
}

// finalPosition is where a reconnect resumes after this connection has closed.
func (s *Session) finalPosition(sub *subscription) string {
	if s.lostLink.Load() {
		return sub.confirmed
	}
	return sub.position()
}

// checkpoint runs at each heartbeat. NoLag's clients acknowledge nothing, so a
// message counts as received once the link has lived for a whole heartbeat
// interval after it was sent. That position survives a killed gateway.
func (s *Session) checkpoint() {
	s.mu.Lock()
	defer s.mu.Unlock()
	moved := false
	for _, sub := range s.subs {
		if sub.history != nil {
			moved = moved || sub.confirmed != sub.heard
			sub.confirmed, sub.heard = sub.heard, sub.position()
		}
	}
	if moved {
		s.saveLocked()
	}
}

// position returns the cursor of the last message that was queued for the client.
func (sub *subscription) position() string {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	return sub.queued
}

func (sub *subscription) queuedLocked(cursor string) {
	if cursor != "" && !sub.session.ending.Load() && !address.HasWildcard(sub.pattern) {
		sub.queued = cursor
	}
}
