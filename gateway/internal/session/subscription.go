package session

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unique"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/claimbus"
	"github.com/scopewire/scopewire/gateway/internal/fanout"
	"github.com/scopewire/scopewire/gateway/internal/history"
	"github.com/scopewire/scopewire/gateway/internal/login"
	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/gateway/internal/relay"
	"github.com/scopewire/scopewire/gateway/internal/restore"
	"github.com/scopewire/scopewire/gateway/internal/socket"
	"github.com/scopewire/scopewire/gateway/internal/tenant"
	"github.com/scopewire/scopewire/internal/wire"
)

// maxHeldBytes bounds what one connection's subscriptions hold back together.
const maxHeldBytes = 4 << 20

type subscriptionKey struct {
	topic   string // as the client wrote it
	serving bool
}

// subscription is a subscribe or a serve.
type subscription struct {
	// Fixed before any delivery.
	session  *Session
	key      subscriptionKey
	pattern  string
	spelling unique.Handle[message.Spelling]
	restored bool
	mounted  bool
	listener *relay.Listener
	history  *history.Subscription // nil unless the pattern meets a topic with history

	filters atomic.Pointer[[]string] // sorted; nil admits all

	// Under the session's lock. heard is the cursor of the latest receipt, and
	// confirmed what that was at the last checkpoint.
	wanted           restore.Subscription
	heard, confirmed string
	// announced is set once the client has had the answer that opens the
	// subscription. If it was ended before that, notice waits to follow the answer.
	announced bool
	notice    socket.Frame

	// Reader only.
	started     bool
	replayCount int64

	// While holding is set, live frames wait in held, so that they follow the
	// answer, the retained values and the replay.
	holding atomic.Bool
	mu      sync.Mutex
	held    *heldFrames
	ended   bool
	queued  string // see position
	asked   string // the cursor of the last ping
	// unheardSince is when the client last fell behind with receipts, or zero.
	unheardSince time.Time
	// stopHydration ends the call in flight. There is at most one.
	stopHydration context.CancelFunc
	stopAsking    context.CancelFunc // set while reportUnreadRetained waits
}

type heldFrames struct {
	frames     []socket.Frame
	ids        map[string]bool
	bytes      int
	overflowed bool
	cursor     string // of the last frame that has one
}

func (sub *subscription) weight() int64 {
	if keys := sub.filters.Load(); keys != nil && sub.wanted.LoadBalance {
		return int64(len(*keys))
	}
	return 1
}

func (sub *subscription) allowedBy(id *login.Identity) error {
	// A call cannot come over a stream or a collector, whose reply subjects are ignored.
	unanswerable := sub.key.serving && address.Forbidden(address.Publish, sub.pattern)
	if unanswerable || !id.Grants.Allows(address.Subscribe, sub.pattern) {
		return notGranted(address.Subscribe)
	}
	return nil
}

func (sub *subscription) recovered() bool {
	return sub.history != nil && sub.wanted.Cursor != "" && sub.history.Recovered()
}

// stop ends deliveries: nothing is queued after it returns.
func (sub *subscription) stop() {
	sub.mu.Lock()
	sub.ended = true
	sub.forgetHeldLocked()
	sub.holding.Store(true)
	if sub.stopHydration != nil {
		sub.stopHydration()
	}
	if sub.stopAsking != nil {
		sub.stopAsking()
	}
	sub.mu.Unlock()
	if sub.listener != nil {
		sub.listener.Close()
	}
	if sub.history != nil {
		sub.history.Close()
	}
}

func (sub *subscription) forgetHeldLocked() {
	if sub.held != nil {
		sub.session.heldBytes.Add(-int64(sub.held.bytes))
		sub.held = nil
	}
}

func admits(keys *[]string, m *message.Message) bool {
	if keys == nil {
		return true
	}
	_, found := slices.BinarySearch(*keys, m.Filter)
	return found
}

// wants applies echo, filters and claims to a message.
func (sub *subscription) wants(m *message.Message) bool {
	s := sub.session
	if !admits(sub.filters.Load(), m) || s.sent(m) {
		return false
	}
	holder, action := s.holder(), readAction(m.Address)
	if sub.key.serving {
		action = claimbus.Serve
	}
	// Only an owner can lack the right to read events.
	return holder == nil && action == claimbus.Read || !s.tenant.Enforcing() || s.tenant.Claims.Check(holder, action, m.Address) == nil
}

// Deliver implements relay.Receiver.
func (sub *subscription) Deliver(d *relay.Delivery) bool {
	s := sub.session
	switch {
	case s.ending.Load():
		return false // so that a pool tries another member
	case sub.key.serving && !d.Call, d.InHistory && sub.history != nil, !sub.wants(d.Message):
		return false
	case sub.key.serving:
		return sub.send(s.requestFrame(sub.spelling.Value(), d), d.Message, d.Batch)
	case d.Call && d.FromRoot == "" && s.isRecorded(d.Address):
		return false // a call is neither stored nor hooked, so it must not pass for a message that was
	case d.Call && s.tenant.Enforcing() && !tenant.IsInbox(d.Address) && s.tenant.Claims.Check(s.holder(), claimbus.Serve, d.Address) != nil:
		return false // anyone may call, and a call must not pass for the owner's event
	}
	return sub.send(d.Frame(sub.spelling), d.Message, d.Batch)
}

// isRecorded reports whether publishes on an address go to history or a trigger.
func (s *Session) isRecorded(addr string) bool {
	id := s.identity.Load()
	return id.Root.Rules.History(addr) != nil || id.Hooks(addr).Trigger != nil && !tenant.IsInbox(addr)
}

// Live implements history.Sink.
func (sub *subscription) Live(m *message.Message, batch *fanout.Batch) {
	if sub.wants(m) {
		sub.send(m.Frame(sub.spelling), m, batch)
	} else {
		sub.skip(m.Cursor, batch)
	}
}

// skip moves the position past a message that the client does not want. Otherwise
// a reconnect would replay its own unechoed messages, or report a gap once
// messages that its filters refused have expired.
func (sub *subscription) skip(cursor string, batch *fanout.Batch) {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	switch h := sub.held; {
	case h == nil:
		sub.queuedLocked(cursor, batch)
	case !h.overflowed:
		h.cursor = cursor
	}
}

// send reports false if the subscription has ended.
func (sub *subscription) send(frame socket.Frame, m *message.Message, batch *fanout.Batch) bool {
	// The relay's messages need no lock here, because stop waits for the relay. It
	// does not wait for history, so those are queued under the lock that stop takes.
	if m.Cursor != "" || sub.holding.Load() {
		sub.mu.Lock()
		defer sub.mu.Unlock()
		if sub.ended {
			return false
		}
		if sub.holding.Load() {
			sub.holdLocked(frame, m.ID, m.Cursor)
			return true
		}
	}
	sub.session.conn.Queue(frame, batch)
	sub.session.tenant.Delivered()
	if m.Cursor != "" {
		sub.queuedLocked(m.Cursor, batch)
	}
	return true
}

// sendAhead sends a frame ahead of those held, unless the subscription has ended.
func (sub *subscription) sendAhead(frame socket.Frame) {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	if !sub.ended {
		sub.session.conn.Send(frame)
	}
}

func (sub *subscription) holdLocked(frame socket.Frame, id, cursor string) {
	if sub.held == nil {
		sub.held = &heldFrames{ids: map[string]bool{}}
	}
	h, total := sub.held, &sub.session.heldBytes
	if h.overflowed || total.Load() > maxHeldBytes {
		h.overflowed = true
		return
	}
	total.Add(int64(len(frame)))
	h.frames = append(h.frames, frame)
	h.ids[id] = true
	h.bytes += len(frame)
	h.cursor = cmp.Or(cursor, h.cursor)
}

// release sends what was held, and lets messages flow.
func (sub *subscription) release() {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	if sub.ended {
		return
	}
	if h := sub.held; h != nil {
		var batch fanout.Batch
		for _, frame := range h.frames {
			sub.session.conn.Queue(frame, &batch)
			sub.session.tenant.Delivered()
		}
		if h.overflowed {
			sub.session.conn.Queue(sub.gapFrame(), &batch)
		}
		sub.queuedLocked(h.cursor, &batch)
		batch.Flush()
	}
	sub.forgetHeldLocked()
	sub.holding.Store(false)
}

func (sub *subscription) gapFrame() socket.Frame {
	sub.session.manager.tenants.Metrics.Gaps.Inc()
	return sub.session.frame("gap", wire.String("topic", sub.key.topic))
}

func (sub *subscription) sendGap() {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	switch {
	case sub.ended:
	case sub.holding.Load():
		sub.holdLocked(sub.gapFrame(), "", "")
	default:
		sub.session.conn.Send(sub.gapFrame())
	}
}

// Gap implements relay.Receiver. Callers of a serve learn of a loss by their
// time-outs, and history makes up for what is lost on its own topics.
func (sub *subscription) Gap() {
	root := sub.session.identity.Load().Root
	if !sub.key.serving && (sub.history == nil || address.HasWildcard(sub.pattern) || root.Rules.History(sub.pattern) == nil) {
		sub.sendGap()
	}
}
