package session

import (
	"errors"

	"github.com/scopewire/scopewire/gateway/internal/fanout"
	"github.com/scopewire/scopewire/gateway/internal/login"
	"github.com/scopewire/scopewire/gateway/internal/relay"
	"github.com/scopewire/scopewire/gateway/internal/socket"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/wire"
)

// A subscription enters and leaves its session's table here. Neither may cost more
// as the table grows: one change of rights can end every entry, and no other change
// is applied until it has.

func (s *Session) install(sub *subscription) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Rights may have changed while the subscription was being made.
	if err := sub.allowedBy(s.identity.Load()); err != nil {
		return err
	}
	var replaced *relay.Listener
	old := s.subs[sub.key]
	if old != nil {
		replaced = old.listener
	}
	sub.listener.Start(replaced)
	if old != nil {
		s.dropLocked(old)
	}
	if s.subs == nil {
		s.subs = map[subscriptionKey]*subscription{}
	}
	s.subs[sub.key] = sub
	s.weight += sub.weight()
	s.size += sub.wanted.Size()
	s.mounts.add(sub)
	s.tenant.Subscribed(1)
	if !sub.restored && !sub.key.serving {
		s.record.Put(sub.rememberedAt(sub.confirmed))
	}
	return nil
}

// dropLocked ends a subscription without a word. It stays remembered.
func (s *Session) dropLocked(sub *subscription) {
	if s.subs[sub.key] != sub {
		return
	}
	delete(s.subs, sub.key)
	s.weight -= sub.weight()
	s.size -= sub.wanted.Size()
	s.mounts.remove(sub)
	s.tenant.Subscribed(-1)
	sub.stop()
}

// forgetLocked ends a subscription for good, so that a reconnect does not restore it.
func (s *Session) forgetLocked(sub *subscription) {
	s.dropLocked(sub)
	if !sub.key.serving {
		s.record.Remove(sub.key.topic)
	}
}

// revoke ends a subscription and tells the client why.
func (s *Session) revoke(sub *subscription, reason error) {
	var notices fanout.Batch
	defer notices.Flush()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.revokeLocked(sub, reason, &notices)
}

func (s *Session) revokeForbiddenLocked(id *login.Identity) {
	if len(s.subs) == 0 {
		return // as at every login, which then allocates no batch
	}
	var notices fanout.Batch
	for _, sub := range s.subs {
		if err := sub.allowedBy(id); err != nil {
			s.revokeLocked(sub, err, &notices)
		}
	}
	notices.Flush()
}

// revokeLocked leaves the notice in a batch, so that many can share one write.
func (s *Session) revokeLocked(sub *subscription, reason error, notices *fanout.Batch) {
	if s.subs[sub.key] != sub || errors.Is(reason, errEnded) {
		return
	}
	s.forgetLocked(sub)
	if sub.mounted {
		s.manager.background(sub.unmount)
	}
	if notice := s.endedFrame(sub.key, reason); sub.announced {
		s.conn.Queue(notice, notices)
	} else {
		sub.notice = notice
	}
}

// announced must follow each answer that tells the client of open subscriptions.
// A client that heard of the end of one first would take it for open ever after.
func (s *Session) announced(subs ...*subscription) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sub := range subs {
		sub.announced = true
		if sub.notice != nil {
			s.conn.Send(sub.notice)
		}
	}
}

// endedFrame tells a client that the gateway has ended a subscription.
func (s *Session) endedFrame(key subscriptionKey, reason error) socket.Frame {
	known := s.known(reason)
	if known.Code == fault.UnknownTopic {
		known = fault.New(fault.NotAuthorized, "the right to subscribe to this topic has been taken away")
	}
	return s.frame("unsubscribed", wire.String("topic", key.topic), wire.String("reason", string(known.Code)),
		wire.OptString("hint", known.Hint), wire.If(known.Code.Retryable(), wire.Bool("retryable", true)),
		wire.If(key.serving, wire.Bool("serving", true)))
}
