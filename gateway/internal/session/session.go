package session

import (
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/scopewire/scopewire/gateway/internal/login"
	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/gateway/internal/presence"
	"github.com/scopewire/scopewire/gateway/internal/restore"
	"github.com/scopewire/scopewire/gateway/internal/socket"
	"github.com/scopewire/scopewire/gateway/internal/tenant"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/wire"
)

const (
	loginDeadline = 10 * time.Second
	// Frames other than accepted publishes and replies are paced, not refused: past
	// the burst, the session reads no faster than this many a second.
	paceRate, paceBurst = 500, 2000
	// maxRepeated bounds what an answer repeats of its request, and so what is kept
	// while an answer is awaited.
	maxRepeated = 4096
)

// Session is one connection.
type Session struct {
	// Fixed at creation.
	manager *Manager
	conn    *socket.Conn
	from    netip.Addr

	// Fixed at login, before identity is set.
	tenant  *tenant.Tenant
	record  *restore.Record
	version int

	// Reader only.
	pace     rate.Limiter
	attempts int
	// unrestored is what a failed restore must not forget.
	unrestored []restore.Subscription

	encoding atomic.Uint32 // a wire.Format; that of the auth frame once logged in
	identity atomic.Pointer[login.Identity]
	limiter  atomic.Pointer[rate.Limiter]
	echoID   atomic.Pointer[string]
	claims   atomic.Pointer[claiming]
	presence atomic.Pointer[presence.Client]
	// lostLink is set when frames that were queued may not have arrived.
	lostLink atomic.Bool
	// ending is set before the session closes its socket, which drops later frames.
	ending atomic.Bool
	// heldBytes is what all subscriptions together are holding back.
	heldBytes atomic.Int64
	receipts  rate.Limiter
	calls     calls

	// mu is never held across I/O, since a revocation waits for it.
	mu           sync.Mutex
	closed       bool
	pass         *login.Pass
	revalidating bool
	timer        *time.Timer // the login deadline, then the next recheck
	subs         map[subscriptionKey]*subscription
	weight       int64 // of subs, against maxSubscriptions
	size         int   // of subs, against restore.MaxBytes
	mounts       mounts
}

func newSession(m *Manager, conn *socket.Conn, from netip.Addr) *Session {
	s := &Session{manager: m, conn: conn, from: from, pace: *rate.NewLimiter(paceRate, paceBurst), receipts: *rate.NewLimiter(receiptRate, receiptBurst)}
	s.encoding.Store(uint32(wire.MsgPack))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timer = time.AfterFunc(loginDeadline, s.timeUp)
	return s
}

func (s *Session) format() wire.Format { return wire.Format(s.encoding.Load()) }

func (s *Session) frame(kind string, fields ...wire.Field) socket.Frame {
	return s.frameFor("", kind, fields)
}

func (s *Session) frameFor(msgRef, kind string, fields []wire.Field) socket.Frame {
	var all [16]wire.Field
	return message.Encode(s.format(), append(append(all[:0], wire.String("type", kind), wire.OptString("msgRef", msgRef)), fields...)...)
}

// answer sends a frame that repeats the request's msgRef.
func (s *Session) answer(req *wire.Request, kind string, fields ...wire.Field) {
	s.conn.Send(s.frameFor(req.MsgRef, kind, fields))
}

var requests = sync.Pool{New: func() any { return new(wire.Request) }}

// Frame implements socket.Handler.
func (s *Session) Frame(text bool, data []byte) {
	if len(data) == 0 {
		s.heartbeat(text)
		return
	}
	if s.identity.Load() == nil {
		s.encoding.Store(uint32(wire.MsgPack))
		if text {
			s.encoding.Store(uint32(wire.JSON))
		}
	}
	req := requests.Get().(*wire.Request)
	err := wire.Decode(text, data, req)
	if err == nil {
		err = s.handle(req)
	}
	if err != nil {
		s.conn.Send(s.errorFrame(subjectOf(req), err))
	}
	if err != nil || req.Type != "publish" && req.Type != "request" && req.Type != "reply" {
		s.keepPace()
	}
	*req = wire.Request{}
	requests.Put(req)
}

func (s *Session) keepPace() {
	if !s.pace.Allow() {
		_ = s.pace.Wait(s.manager.ctx) // fails only when the gateway closes
	}
}

func (s *Session) handle(req *wire.Request) error {
	if len(req.MsgRef) > maxRepeated {
		return fault.New(fault.MalformedFrame, "msgRef may have %d bytes", maxRepeated)
	}
	if req.Type == "auth" {
		return s.auth(req)
	}
	if s.identity.Load() == nil {
		return fault.New(fault.NotAuthenticated, "send an auth frame first")
	}
	switch req.Type {
	case "publish":
		return s.publish(req)
	case "subscribe":
		return s.subscribe(req)
	case "setFilters":
		return s.setFilters(req)
	case "unsubscribe", "unserve":
		return s.unsubscribe(req)
	case "history":
		return s.history(req)
	case "serve":
		return s.serve(req)
	case "request":
		return s.request(req)
	case "reply":
		return s.reply(req)
	case "claim":
		return s.claim(req)
	case "delegate":
		return s.delegate(req)
	case "release":
		return s.release(req)
	case "reauth":
		return s.reauth(req)
	case "presence", "leavePresence", "getPresence", "lobbySubscribe", "lobbyUnsubscribe", "getLobbyPresence":
		return s.presenceClient().Handle(s.manager.ctx, req)
	case "ack", "batchAck":
		return nil // NoLag's SDKs may send them; nothing depends on them
	}
	return fault.New(fault.UnknownType, "there is no frame of type %.40q", req.Type)
}

func (s *Session) heartbeat(text bool) {
	if s.identity.Load() != nil {
		s.conn.Send(socket.NewFrame(text, nil))
		s.checkpoint()
	}
	s.keepPace()
}

func (s *Session) presenceClient() *presence.Client {
	if s.presence.Load() == nil {
		id := s.identity.Load()
		s.presence.Store(s.tenant.Rooms().Client(s.conn, s.format(), id.Actor, id.ActorType, authority{s}))
	}
	return s.presence.Load()
}

// authority answers for whichever identity the session has at the moment.
type authority struct{ *Session }

func (a authority) Room(roomID string) (string, bool) { return a.identity.Load().Room(roomID) }

func (a authority) Lobby(slug string) ([]string, bool) { return a.identity.Load().Lobby(slug) }

// subject is what an error frame repeats of its request.
type subject struct{ msgRef, topic, prefix, id, roomID, lobbyID string }

func subjectOf(req *wire.Request) subject {
	short := func(text string) string {
		if len(text) > maxRepeated { // it may be the very thing that was refused as too long
			return ""
		}
		return text
	}
	return subject{short(req.MsgRef), short(req.Topic), short(req.Prefix), short(req.ID), short(req.RoomID), short(req.LobbyID)}
}

// known returns the error as a client may see it, and logs one that it may not.
func (s *Session) known(err error) *fault.Error {
	s.logIfInternal(err)
	return fault.From(err)
}

func (s *Session) logIfInternal(err error) {
	if fault.From(err).Code == fault.Internal && s.manager.ctx.Err() == nil {
		s.manager.tenants.Log.Error("a frame failed", "client", s.from, "error", err)
	}
}

func (s *Session) errorFrame(about subject, err error) socket.Frame {
	known := s.known(err)
	code := known.Code
	if code == fault.UnknownTopic && s.version < 2 {
		code = fault.NotAuthorized
	}
	s.manager.tenants.Metrics.Refusals.WithLabelValues(string(code)).Inc()
	var detail, maxSize wire.Field
	if bad, ok := errors.AsType[*tenant.FilterError](err); ok {
		detail = wire.String("detail", string(bad.Detail))
	}
	if code == fault.MessageTooLarge {
		maxSize = wire.Int("maxSizeBytes", s.identity.Load().Limits.MaxMessageSize)
		if about.topic == "" && about.roomID != "" {
			maxSize = wire.Int("maxSizeBytes", presence.MaxDataBytes)
		}
	}
	return s.frame("error", wire.String("error", string(code)), wire.If(code.Number() != 0, wire.Int("code", int64(code.Number()))),
		wire.OptString("hint", known.Hint), wire.If(retryable(err), wire.Bool("retryable", true)), detail, maxSize,
		wire.OptString("msgRef", about.msgRef), wire.OptString("topic", about.topic), wire.OptString("prefix", about.prefix),
		wire.OptString("id", about.id), wire.OptString("roomId", about.roomID), wire.OptString("lobbyId", about.lobbyID))
}

// End implements tenant.Member.
func (s *Session) End(reason error) {
	known := s.known(reason)
	// Never 1000 or 1001: after those, NoLag's Python SDK does not come back.
	code, status := known.Code, 1011
	switch code {
	case fault.AccessDenied:
		code, status = fault.TokenRevoked, 4001
	case fault.ConnectionLimitReached:
		status = 4002
	case fault.TokenExpired:
		status = 4003
	case fault.SlowConsumer:
		status = 4008
	case fault.LoginTimeout, fault.TooManyAttempts:
		status = 1008
	case fault.ShuttingDown:
		status = 1012
	case fault.BrokerUnavailable:
		status = 1013
	default:
	}
	if !s.ending.Swap(true) {
		s.manager.countClose(code)
	}
	if code == fault.SlowConsumer {
		s.lostLink.Store(true)
	}
	s.conn.Close(status, string(code), s.disconnectFrame(code, known.Hint))
}

func (s *Session) disconnectFrame(reason fault.Code, hint string) socket.Frame {
	return s.frame("disconnect", wire.String("reason", string(reason)), wire.OptString("hint", hint), wire.Bool("retryable", reason.Retryable()))
}

// Farewell implements socket.Handler.
func (s *Session) Farewell(reason fault.Code, hint string) socket.Frame {
	// The socket has been dropping frames since before this call.
	if !s.ending.Swap(true) {
		s.lostLink.Store(true)
	}
	return s.disconnectFrame(reason, hint)
}

// Closed implements socket.Handler.
func (s *Session) Closed() {
	s.mu.Lock()
	s.closed = true
	s.timer.Stop()
	remembered := append(s.rememberLocked(s.finalPosition), s.unrestored...)
	for _, sub := range s.subs {
		s.dropLocked(sub)
	}
	s.mu.Unlock()
	if s.identity.Load() == nil {
		return
	}
	if client := s.presence.Load(); client != nil {
		client.Close()
	}
	if c := s.claims.Load(); c != nil {
		c.close()
	}
	s.record.Close(remembered)
	s.tenant.Leave(s)
	s.tenant.Release()
}
