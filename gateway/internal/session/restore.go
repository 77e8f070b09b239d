package session

import (
	"errors"
	"slices"
	"strings"

	"github.com/scopewire/scopewire/gateway/internal/restore"
	"github.com/scopewire/scopewire/gateway/internal/socket"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/project"
	"github.com/scopewire/scopewire/internal/wire"
)

// restore opens the remembered subscriptions that the actor may still have, and
// returns a notice for each of the others.
func (s *Session) restore(remembered []restore.Subscription) (restored []*subscription, refused []socket.Frame, err error) {
	for i, wanted := range remembered {
		sub, err := s.open(wanted, restoring)
		switch {
		case err == nil:
			restored = append(restored, sub)
		case !retryable(err):
			refused = append(refused, s.endedFrame(subscriptionKey{topic: wanted.Topic}, err))
		default:
			s.unrestored = remembered[i:]
			if errors.As(err, new(undecided)) {
				err = fault.New(fault.ConnectionFailed, "the auth backend could not be asked about a subscription to restore: connect again")
			}
			return nil, nil, err
		}
	}
	if len(remembered) > 0 {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.saveLocked()
	}
	return restored, refused, nil
}

// prescribed returns the subscriptions that the auth file or backend lists, each
// resuming where the remembered one on its topic stopped.
func prescribed(listed []project.Subscription, remembered []restore.Subscription) []restore.Subscription {
	cursors := map[string]string{}
	for _, sub := range remembered {
		cursors[sub.Topic] = sub.Cursor
	}
	var subs []restore.Subscription
	seen := map[string]bool{}
	for _, sub := range listed {
		if !seen[sub.Topic] {
			seen[sub.Topic] = true
			subs = append(subs, restore.Subscription{
				Topic: sub.Topic, Filters: sub.Filters, LoadBalance: sub.LoadBalance, Group: sub.Group, QoS: 1, Cursor: cursors[sub.Topic],
			})
		}
	}
	return subs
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

// saveLocked records all the subscriptions for a reconnect, without waiting for a disk.
func (s *Session) saveLocked() {
	s.record.Save(s.rememberLocked(func(sub *subscription) string { return sub.confirmed }))
}

func (s *Session) rememberLocked(position func(*subscription) string) []restore.Subscription {
	remembered := make([]restore.Subscription, 0, len(s.subs))
	for _, sub := range s.subs {
		if !sub.key.serving {
			remembered = append(remembered, sub.rememberedAt(position(sub)))
		}
	}
	slices.SortFunc(remembered, func(a, b restore.Subscription) int { return strings.Compare(a.Topic, b.Topic) })
	return remembered
}

// rememberedAt returns what a reconnect needs to resume from a cursor.
func (sub *subscription) rememberedAt(cursor string) restore.Subscription {
	remembered := sub.wanted
	remembered.Cursor = ""
	if sub.history != nil {
		remembered.Cursor = cursor
	}
	return remembered
}
