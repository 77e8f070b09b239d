package session

import (
	"context"
	"errors"
	"time"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/gateway/internal/socket"
	"github.com/scopewire/scopewire/gateway/internal/webhook"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/wire"
)

// replayPatience is how long a reader may make no room for what it has missed.
const replayPatience = time.Minute

// errEnded stops a replay whose subscription or connection has ended, which the
// client has been told already.
var errEnded = errors.New("the subscription has ended")

// historySink is a subscription as history sees it.
type historySink struct{ *subscription }

func (sink historySink) Gap() { sink.sendGap() }

// Replay implements history.Sink.
func (sub *subscription) Replay(ctx context.Context, m *message.Message) error {
	if !sub.wants(m) {
		sub.mu.Lock()
		defer sub.mu.Unlock()
		sub.queuedLocked(m.Cursor, nil)
		return nil
	}
	sub.replayCount++
	if !sub.recovered() {
		return sub.sendPaced(ctx, m.Frame(sub.spelling), m.Cursor) // it came while the subscription was being made
	}
	return sub.sendPaced(ctx, m.Encode(sub.spelling.Value(), "message", wire.Bool("isReplay", true)), m.Cursor)
}

// sendPaced sends a frame ahead of those held, once the client has room for it.
func (sub *subscription) sendPaced(ctx context.Context, frame socket.Frame, cursor string) error {
	s := sub.session
	ctx, cancel := context.WithTimeout(ctx, replayPatience)
	defer cancel()
	if err := s.conn.WaitRoom(ctx); err != nil {
		if errors.Is(err, context.DeadlineExceeded) {
			s.End(fault.New(fault.SlowConsumer, "the client read nothing for %s", replayPatience))
		}
		return errEnded
	}
	sub.mu.Lock()
	defer sub.mu.Unlock()
	if sub.ended {
		return errEnded
	}
	s.conn.Send(frame)
	s.tenant.Delivered()
	sub.queuedLocked(cursor, nil)
	return nil
}

// catchUp sends what comes before live messages, and then lets those flow.
func (sub *subscription) catchUp() error {
	defer sub.release()
	if sub.key.serving {
		return nil
	}
	s := sub.session
	id, ctx := s.identity.Load(), s.manager.ctx
	// A client that resumes has had the retained values, or is about to.
	if !sub.recovered() && !sub.sendRetained(func(*message.Message) bool { return true }) {
		return nil
	}
	if sub.history != nil && !sub.started {
		sub.started = true
		if err := sub.replay(ctx); err != nil && !errors.Is(err, errEnded) {
			return err
		}
	}
	if hooks := id.Hooks(sub.pattern); hooks.Hydration != nil && !address.HasWildcard(sub.pattern) {
		sub.startHydration(hookSource(id, sub.pattern, hooks))
	}
	return nil
}

// sendRetained sends those retained values that the subscription wants and that
// are news to the client. It reports false if the subscription has ended.
func (sub *subscription) sendRetained(isNews func(*message.Message) bool) bool {
	s := sub.session
	err := s.manager.tenants.Retained.Each(s.manager.ctx, s.identity.Load().Root.Account, sub.pattern, func(m *message.Message) error {
		if !isNews(m) || !sub.wants(m) || sub.holds(m.ID) || address.Forbidden(address.Subscribe, m.Address) {
			return nil
		}
		return sub.sendPaced(s.manager.ctx, m.Encode(sub.spelling.Value(), "message", wire.Bool("isRetained", true)), "")
	})
	if errors.Is(err, errEnded) {
		return false
	}
	if err != nil {
		s.logIfInternal(err)
		sub.reportUnreadRetained()
	}
	return true
}

// reportUnreadRetained sends a gap notice, unless the root turns out to retain
// nothing. Finding that out can take an election.
func (sub *subscription) reportUnreadRetained() {
	manager, account := sub.session.manager, sub.session.identity.Load().Root.Account
	sub.mu.Lock()
	if sub.ended || sub.stopAsking != nil {
		sub.mu.Unlock()
		return
	}
	ctx, cancel := context.WithCancel(manager.ctx)
	sub.stopAsking = cancel
	sub.mu.Unlock()
	report := func() {
		defer cancel()
		none := manager.tenants.Retained.HasNone(ctx, account)
		sub.mu.Lock()
		sub.stopAsking = nil
		sub.mu.Unlock()
		if !none {
			sub.sendGap()
		}
	}
	// Live messages flow meanwhile. Stored ones wait, because a client that resumes
	// from one of them is taken to have had the retained values.
	if sub.history != nil {
		report()
	} else {
		manager.background(report)
	}
}

func (sub *subscription) holds(id string) bool {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	return sub.held != nil && sub.held.ids[id]
}

// replay starts history's deliveries. A NoLag client, which sent no cursor, gets
// what it missed between two frames that say so.
func (sub *subscription) replay(ctx context.Context) error {
	s, topic := sub.session, wire.String("topic", sub.key.topic)
	announce := sub.restored && sub.recovered()
	if announce {
		sub.sendAhead(s.frame("replayStart", topic, wire.Int("count", int64(sub.history.Missed()))))
	} else if sub.restored {
		sub.sendAhead(sub.gapFrame())
	}
	_, err := sub.history.Start(ctx)
	if announce && err == nil {
		sub.sendAhead(s.frame("replayEnd", topic, wire.Int("replayed", sub.replayCount), wire.Int("count", sub.replayCount)))
	}
	return err
}

// startHydration calls the hook, unless a call for this subscription is in flight
// already, whose answer will do.
func (sub *subscription) startHydration(source webhook.Source) {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	if sub.ended || sub.stopHydration != nil {
		return
	}
	ctx, cancel := context.WithCancel(sub.session.manager.ctx)
	sub.stopHydration = cancel
	sub.session.manager.background(func() {
		defer cancel()
		sub.hydrate(ctx, source)
	})
}

func (sub *subscription) hydrate(ctx context.Context, source webhook.Source) {
	s := sub.session
	data, err := s.manager.tenants.Webhooks.Hydrate(ctx, source)
	sub.mu.Lock()
	sub.stopHydration = nil
	sub.mu.Unlock()
	if err != nil || len(data.Bytes) == 0 {
		return // the webhook service records a failure
	}
	// NoLag's clients expect the last segment alone.
	frame := s.frame("hydration", wire.String("topic", source.TopicName), wire.String("address", sub.key.topic), wire.Data("data", data))
	_ = sub.sendPaced(ctx, frame, "") // fails only if the subscription has ended
}
