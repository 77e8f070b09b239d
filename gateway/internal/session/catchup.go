package session

import (
	"context"
	"errors"
	"slices"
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
		return nil
	}
	sub.replayCount++
	if !sub.recovered() {
		return sub.sendPaced(ctx, m.Frame(sub.spelling), m.Cursor) // it came while the subscription was being made
	}
	return sub.sendPaced(ctx, m.ReplayFrame(sub.spelling), m.Cursor)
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
	sub.queuedLocked(cursor)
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
	if !sub.recovered() { // else the client has had them, or is about to
		err := s.manager.tenants.Retained.Each(ctx, id.Root.Account, sub.pattern, func(m *message.Message) error {
			if !sub.wants(m) || sub.holds(m.ID) || address.Forbidden(address.Subscribe, m.Address) {
				return nil
			}
			return sub.sendPaced(ctx, m.Frame(sub.spelling), "")
		})
		if errors.Is(err, errEnded) {
			return nil
		}
		if err != nil {
			sub.sendGap() // live messages can flow while JetStream elects a leader
		}
	}
	if sub.history != nil && !sub.started {
		sub.started = true
		if err := sub.replay(ctx); err != nil && !errors.Is(err, errEnded) {
			return err
		}
	}
	if hooks := id.Hooks(sub.pattern); hooks.Hydration != nil && !address.HasWildcard(sub.pattern) {
		s.manager.background(func() { sub.hydrate(ctx, hookSource(id, sub.pattern, hooks)) })
	}
	return nil
}

func (sub *subscription) holds(id string) bool {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	return sub.held != nil && slices.Contains(sub.held.ids, id)
}

// replay starts history's deliveries. A NoLag client, which sent no cursor, gets
// what it missed between two frames that say so.
func (sub *subscription) replay(ctx context.Context) error {
	s, topic := sub.session, wire.String("topic", sub.key.topic)
	announce := sub.restored && sub.recovered()
	if announce {
		s.conn.Send(s.frame("replayStart", topic, wire.Int("count", int64(sub.history.Missed()))))
	} else if sub.restored {
		s.conn.Send(sub.gapFrame())
	}
	_, err := sub.history.Start(ctx)
	if announce && err == nil {
		s.conn.Send(s.frame("replayEnd", topic, wire.Int("replayed", sub.replayCount), wire.Int("count", sub.replayCount)))
	}
	return err
}

func (sub *subscription) hydrate(ctx context.Context, source webhook.Source) {
	s := sub.session
	data, err := s.manager.tenants.Webhooks.Hydrate(ctx, source)
	if err != nil || len(data.Bytes) == 0 {
		return // the webhook service records a failure
	}
	// NoLag's clients expect the last segment alone.
	frame := s.frame("hydration", wire.String("topic", source.TopicName), wire.String("address", sub.key.topic), wire.Data("data", data))
	_ = sub.sendPaced(ctx, frame, "") // fails only if the subscription has ended
}
