package relay

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/gateway/internal/socket"
)

// NATS picks a gateway for a pool's message without knowing that its members may
// decline: the only one there may be the sender, who asked for no echo. The
// gateway then asks who else has members, and passes the message to the first
// that answers.

const (
	handoverWait = time.Second
	maxHandovers = 1024
	askEveryone  = "any"
	handedHeader = "Scopewire-Handed"
)

// handed is a Delivery less its payload's bytes, which are the message's body.
type handed struct {
	Message *message.Message
	Call    bool
	Reply   string
}

func (r *Relay) offer(f *feed, d *Delivery) {
	link, prefix := r.status.Load().link, strings.TrimSuffix(f.handover.subject, "*")
	r.calls.mu.Lock()
	busy := len(r.calls.pending) > maxHandovers
	r.calls.mu.Unlock()
	body := d.Payload.Bytes
	d.Payload.Bytes = nil
	rest, err := json.Marshal(handed{Message: d.Message, Call: d.Call, Reply: d.Reply})
	if link == nil || busy || err != nil {
		r.drop(dropNoMember)
		return
	}
	reply := r.await(handoverWait, func(answer *nats.Msg, err error) {
		if err == nil {
			err = link.conn.PublishMsg(&nats.Msg{Subject: prefix + string(answer.Data), Data: body, Header: nats.Header{handedHeader: {string(rest)}}})
		}
		if err != nil {
			r.drop(dropNoMember)
		}
	})
	_ = link.conn.PublishRequest(prefix+askEveryone, reply, []byte(r.id)) // a failure ends in the time-out
}

func (r *Relay) takeOver(f *feed, msg *nats.Msg, batch *socket.Batch) {
	switch msg.Subject[strings.LastIndexByte(msg.Subject, '.')+1:] {
	case askEveryone:
		if string(msg.Data) != r.id {
			_ = msg.Respond([]byte(r.id)) // the asker counts a lost answer
		}
	case r.id:
		var h handed
		if json.Unmarshal([]byte(msg.Header.Get(handedHeader)), &h) != nil || h.Message == nil {
			r.drop(dropNoMember)
			return
		}
		h.Message.Payload.Bytes = msg.Data
		r.mu.Lock()
		defer r.mu.Unlock()
		if !f.deliver(&Delivery{Message: h.Message, Batch: batch, Call: h.Call, Reply: h.Reply}) {
			r.drop(dropNoMember)
		}
	}
}
