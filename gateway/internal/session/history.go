package session

import (
	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/gateway/internal/restore"
	"github.com/scopewire/scopewire/gateway/internal/tenant"
	"github.com/scopewire/scopewire/internal/wire"
)

// history reads a page back under the grants, claims and filters of a
// subscription: the frame's filters, or else those that the topic has now.
func (s *Session) history(req *wire.Request) error {
	if _, err := tenant.Resolve(address.Root{}, req.Topic, address.Check); err != nil {
		return err
	}
	wanted := restore.Subscription{Topic: req.Topic, Filters: req.Filters}
	if live := s.find(subscriptionKey{topic: req.Topic}); live != nil && req.Filters == nil {
		wanted.Filters = live.wanted.Filters
	}
	if req.Filter != "" {
		wanted.Filters = [][]string{{req.Filter}}
	}
	reader, err := s.check(wanted, reading)
	if err != nil {
		return err
	}
	messages, next, err := s.manager.tenants.ReadHistory(s.manager.ctx, s.identity.Load().Root, reader.pattern, req.Before, req.Limit,
		func(m *message.Message) bool { m.NoEcho = ""; return reader.wants(m) })
	if err == nil {
		err = reader.allowedBy(s.identity.Load())
	}
	if err != nil {
		return err
	}
	items := make([]wire.Field, len(messages))
	for i, m := range messages {
		items[i] = wire.Object("", m.AppendFields(nil, reader.spelling.Value())...)
	}
	s.answer(req, "history", wire.String("topic", req.Topic), wire.List("messages", items...), wire.OptString("next", next))
	return nil
}
