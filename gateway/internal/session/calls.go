package session

import (
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/gateway/internal/relay"
	"github.com/scopewire/scopewire/gateway/internal/restore"
	"github.com/scopewire/scopewire/gateway/internal/socket"
	"github.com/scopewire/scopewire/gateway/internal/tenant"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/wire"
)

const (
	defaultCallTimeout = 5 * time.Second
	// maxCallTimeout is how long NATS keeps the way back across a link.
	maxCallTimeout = 2 * time.Minute
	maxCallsOut    = 1024
	// maxCallsIn is how many of its latest calls a responder can still answer.
	maxCallsIn = 8192
	// maxReplyBytes bounds a reply subject, which a direct caller chooses.
	maxReplyBytes = 512
)

// calls tracks a connection's requests and those it serves.
type calls struct {
	out atomic.Int32

	// A responder sees only an id, and so can answer only where a caller asked.
	mu      sync.Mutex
	last    uint64
	replies map[uint64]string
}

func (s *Session) serve(req *wire.Request) error {
	sub, err := s.open(restore.Subscription{Topic: req.Topic, LoadBalance: req.LoadBalance, Group: req.LoadBalanceGroup}, serving)
	if err != nil {
		return err
	}
	s.answer(req, "serving", wire.String("topic", req.Topic))
	s.announced(sub)
	sub.release()
	return nil
}

func (s *Session) requestFrame(spelling message.Spelling, d *relay.Delivery) socket.Frame {
	c := &s.calls
	c.mu.Lock()
	if c.replies == nil {
		c.replies = map[uint64]string{}
	}
	c.last++
	id := c.last
	c.replies[id] = ""
	if len(d.Reply) <= maxReplyBytes {
		c.replies[id] = d.Reply
	}
	delete(c.replies, id-maxCallsIn)
	c.mu.Unlock()
	return d.Encode(spelling, "request", wire.String("id", strconv.FormatUint(id, 10)))
}

func (s *Session) reply(req *wire.Request) error {
	if err := tenant.CheckSize(req.Data, s.identity.Load().Limits.MaxMessageSize); err != nil {
		return err
	}
	id, _ := strconv.ParseUint(req.ID, 10, 64) // no call has the id 0
	c := &s.calls
	c.mu.Lock()
	subject, open := c.replies[id]
	delete(c.replies, id)
	c.mu.Unlock()
	switch {
	case !open:
		return fault.New(fault.UnknownRequest, "no request with this id awaits an answer from this connection")
	case subject == "":
		return nil // the caller named a subject that is not an inbox
	}
	return s.tenant.Reply(s.manager.ctx, subject, req.Data, req.Error)
}

func (s *Session) request(req *wire.Request) error {
	timeout := time.Duration(req.TimeoutMs) * time.Millisecond
	switch {
	case req.MsgRef == "":
		return fault.New(fault.MalformedFrame, "a request needs a msgRef, which its response repeats")
	case req.TimeoutMs < 0 || int64(req.TimeoutMs) > maxCallTimeout.Milliseconds():
		return fault.New(fault.MalformedFrame, "timeoutMs must be from 1 to %d", maxCallTimeout.Milliseconds())
	case timeout == 0:
		timeout = defaultCallTimeout
	}
	var m message.Message
	now := time.Now()
	if err := s.outgoing(req, s.identity.Load(), &m, now); err != nil {
		return err
	}
	if s.calls.out.Load() >= maxCallsOut {
		return fault.New(fault.RateLimitExceeded, "a connection may have %d requests awaiting an answer", maxCallsOut)
	}
	if err := s.tenant.Admit(&m, now); err != nil {
		return err
	}
	about := subjectOf(req)
	s.calls.out.Add(1)
	s.tenant.Request(s.manager.ctx, &m, timeout, func(answer wire.Payload, err error) {
		s.calls.out.Add(-1)
		if err != nil {
			s.conn.Send(s.errorFrame(about, err))
			return
		}
		s.conn.Send(s.frame("response", wire.String("msgRef", about.msgRef), wire.String("topic", about.topic), wire.Data("data", answer)))
	})
	return nil
}
