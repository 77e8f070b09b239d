package session

import (
	"cmp"
	"crypto/rand"
	"slices"
	"time"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/fanout"
	"github.com/scopewire/scopewire/gateway/internal/login"
	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/gateway/internal/relay"
	"github.com/scopewire/scopewire/gateway/internal/tenant"
	"github.com/scopewire/scopewire/gateway/internal/webhook"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/project"
	"github.com/scopewire/scopewire/internal/wire"
)

// notGranted is the one answer for a topic that is missing, forbidden or another root's.
func notGranted(action address.Permission) error {
	return fault.New(fault.UnknownTopic, "no grant lets this actor %s here: check the address, and the token's grants or the project's rules", action)
}

// outgoing checks what publishes and requests share, and fills m in.
func (s *Session) outgoing(req *wire.Request, id *login.Identity, m *message.Message, now time.Time) (err error) {
	if limiter := s.limiter.Load(); limiter != nil && !limiter.AllowN(now, 1) {
		return fault.New(fault.RateLimitExceeded, "a connection may publish %d messages a second: slow down, or raise rateLimit", id.Limits.RateLimit)
	}
	m.Address, err = tenant.Resolve(id.Root.Name, req.Topic, address.Check)
	if err != nil {
		return err
	}
	if !id.Grants.Allows(address.Publish, m.Address) {
		return notGranted(address.Publish)
	}
	if err := tenant.CheckSize(req.Data, id.Limits.MaxMessageSize); err != nil {
		return err
	}
	m.Filter, err = tenant.PublishFilter(req.Filter, slices.Concat(req.Filters...))
	if err != nil {
		return err
	}
	m.Payload, m.From, m.FromType = req.Data, id.Actor, message.FromActor
	return nil
}

func (s *Session) publish(req *wire.Request) error {
	id, now := s.identity.Load(), time.Now()
	p := &tenant.Publication{Retain: req.Retain, IdempotencyKey: req.IdempotencyKey}
	if err := s.outgoing(req, id, &p.Message, now); err != nil {
		return err
	}
	if s.tenant.Enforcing() {
		if err := tenant.CheckClaim(s.tenant.Claims, s.holder(), p); err != nil {
			return err
		}
	}
	if err := s.tenant.Admit(&p.Message, now); err != nil {
		return err
	}
	if req.NoEcho {
		p.NoEcho = s.name()
	}
	var ack relay.Ack
	if req.MsgRef != "" {
		msgRef, topic := req.MsgRef, req.Topic
		ack = func(err error, batch *fanout.Batch) {
			if err != nil {
				s.conn.Queue(s.errorFrame(subject{msgRef: msgRef, topic: topic}, err), batch)
				return
			}
			s.conn.Queue(s.frame("published", wire.String("topic", topic), wire.String("msgRef", msgRef), wire.String("msgId", p.ID)), batch)
		}
	}
	fresh, err := s.tenant.Publish(s.manager.ctx, p, ack)
	if hooks := id.Hooks(p.Address); fresh && hooks.Trigger != nil {
		s.manager.tenants.Webhooks.Published(hookSource(id, p.Address, hooks), &p.Message)
	}
	return err
}

// name returns what this connection's messages carry when it wants no echo.
func (s *Session) name() string {
	if s.echoID.Load() == nil {
		s.echoID.Store(new(rand.Text()))
	}
	return *s.echoID.Load()
}

// sent reports whether m is one that this connection asked not to hear.
func (s *Session) sent(m *message.Message) bool {
	if m.NoEcho == "" {
		return false
	}
	name := s.echoID.Load()
	return name != nil && *name == m.NoEcho
}

func hookSource(id *login.Identity, addr string, hooks project.Hooks) webhook.Source {
	source := tenant.HookSource(id.Root, addr, hooks)
	source.Actor, source.ActorType = id.Actor, id.ActorType
	if e := id.External; e != nil {
		appID, roomID, roomName := e.IDs(addr)
		source.AppID, source.RoomID, source.RoomName = cmp.Or(appID, source.AppID), cmp.Or(roomID, source.RoomID), cmp.Or(roomName, source.RoomName)
		source.ScopeID, source.ScopeName = cmp.Or(e.ScopeID, source.ScopeID), cmp.Or(e.ScopeName, source.ScopeName)
	}
	return source
}
