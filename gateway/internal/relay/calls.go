package relay

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/gateway/internal/fanout"
	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/wire"
	"github.com/scopewire/scopewire/natsauth"
)

// The headers with which NATS's service framework reports a failure.
const (
	serviceErrorHeader = "Nats-Service-Error"
	serviceCodeHeader  = "Nats-Service-Error-Code"
	maxErrorText       = 1024
)

// calls holds the requests that await an answer, by reply subject.
type calls struct {
	inbox   sync.Once
	mu      sync.Mutex
	pending map[string]*call
}

type call struct {
	done  func(*nats.Msg, error)
	timer *time.Timer
}

// await returns a reply subject, and calls done once with what first arrives
// there. A responder learns the relay's inbox, so each call's own token must be
// unguessable too.
func (r *Relay) await(timeout time.Duration, done func(*nats.Msg, error)) string {
	c, prefix := &r.calls, natsauth.Inboxes+r.id+"."
	c.inbox.Do(func() {
		r.handle(prefix+"*", func(msg *nats.Msg, _ *fanout.Batch) { c.finish(msg.Subject, msg, nil) })
	})
	reply := prefix + rand.Text()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pending == nil {
		c.pending = map[string]*call{}
	}
	c.pending[reply] = &call{done: done, timer: time.AfterFunc(timeout, func() {
		c.finish(reply, nil, fault.New(fault.Timeout, "no answer came within %s", timeout))
	})}
	return reply
}

func (c *calls) finish(reply string, answer *nats.Msg, err error) {
	c.mu.Lock()
	waiting := c.pending[reply]
	delete(c.pending, reply)
	c.mu.Unlock()
	if waiting == nil {
		return
	}
	waiting.timer.Stop()
	if err == nil && len(answer.Data) == 0 && answer.Header.Get("Status") == "503" {
		err = fault.New(fault.NoResponders, "nothing subscribes to this address")
	}
	waiting.done(answer, err)
}

func (c *calls) failAll() {
	c.mu.Lock()
	replies := slices.Collect(maps.Keys(c.pending))
	c.mu.Unlock()
	for _, reply := range replies {
		c.finish(reply, nil, unavailable())
	}
}

// Request publishes m as a call. done is called exactly once and must not block.
func (r *Relay) Request(ctx context.Context, m *message.Message, timeout time.Duration, done func(wire.Payload, error)) {
	reply := r.await(timeout, func(answer *nats.Msg, err error) {
		switch {
		case err != nil:
			done(wire.Payload{}, err)
		case answer.Header.Get(serviceErrorHeader) != "" || answer.Header.Get(serviceCodeHeader) != "":
			done(wire.Payload{}, fault.New(fault.ServiceError, "%s", errorText(answer.Header.Get(serviceErrorHeader))))
		default:
			done(wire.FromNATS(answer.Header.Get("Content-Type"), answer.Data), nil)
		}
	})
	if _, err := r.send(ctx, m, reply); err != nil {
		r.calls.finish(reply, nil, err)
	}
}

// Reply answers a call at a Delivery's Reply, with data or else a failure.
func (r *Relay) Reply(ctx context.Context, subject string, data wire.Payload, failure string) error {
	up, err := r.awaitUplink(ctx)
	if err != nil {
		return err
	}
	msg := &nats.Msg{Subject: subject, Data: data.Bytes, Header: nats.Header{}}
	if failure != "" {
		msg.Data, msg.Header = nil, nats.Header{serviceErrorHeader: {errorText(failure)}, serviceCodeHeader: {"500"}}
	} else if contentType := data.ContentType(); contentType != "" {
		msg.Header.Set("Content-Type", contentType)
	}
	if strings.HasPrefix(subject, natsauth.LinkReplies) {
		msg.Header.Set(message.ReplyHeader, "1")
	}
	return publishError(up.conn.PublishMsg(msg))
}

// errorText makes a responder's words safe as one header value.
func errorText(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, strings.ToValidUTF8(text[:min(len(text), maxErrorText)], ""))
}
