package relay

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/internal/fault"
)

const (
	// Publishers wait for the relay's own fan-out once they are this far ahead of
	// it. Otherwise the backlog would grow in NATS until it cut the root off.
	maxUnconfirmed = 2 << 20
	messageWeight  = 2 << 10 // so that small messages count too
)

// Publish stamps m and hands it to NATS. If it returns nil and ack is not nil,
// ack is called exactly once.
func (r *Relay) Publish(ctx context.Context, m *message.Message, ack Ack) error {
	up, err := r.send(ctx, m, "")
	if err == nil && ack != nil {
		up.after(awaited{ack, m.ID})
	}
	return err
}

func (r *Relay) send(ctx context.Context, m *message.Message, reply string) (*uplink, error) {
	up, err := r.awaitUplink(ctx)
	if err != nil {
		return nil, err
	}
	if up.unconfirmed.Add(int64(messageWeight+len(m.Payload.Bytes))) > maxUnconfirmed {
		if err := up.sync(ctx); err != nil {
			return nil, err
		}
		up.unconfirmed.Store(0)
	}
	origin := message.Origin{Account: r.account, Address: m.Address, Reply: reply}
	if address.App(m.Address) == address.Services {
		_, origin.Address, _ = r.route(m.Address)
		origin.Reply = ""
	}
	msg := nats.Msg{Subject: r.name.Subject(m.Address), Reply: reply, Data: m.Payload.Bytes}
	r.stamping.Lock()
	defer r.stamping.Unlock()
	r.lastStamp = max(time.Now().UnixMicro(), r.lastStamp+1)
	msg.Header = r.cfg.Stamper.Header(m, origin, message.Order{Writer: r.id, Micros: r.lastStamp})
	return up, publishError(up.conn.PublishMsg(&msg))
}

func publishError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, nats.ErrMaxPayload):
		return fault.New(fault.MessageTooLarge, "the message is larger than NATS accepts")
	}
	return unavailable()
}
