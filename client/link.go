package client

import (
	"context"
	"encoding/json"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"

	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/pause"
)

const (
	maxQueuedBytes = 16 << 20
	maxUnanswered  = 1 << 16
	// maxIncomingBytes leaves room for a page of history.
	maxIncomingBytes = 64 << 20
	// closeGrace is how long Close waits for the last frames to be written.
	closeGrace = time.Second
)

// link is one socket. It pairs answers with questions, and notices when the
// other end has gone.
type link struct {
	client  *Client
	socket  *websocket.Conn
	ctx     context.Context // its cause says why the link ended
	cancel  context.CancelCauseFunc
	workers sync.WaitGroup
	wake    chan struct{} // tells the writer that queue has grown
	renewal chan struct{} // a lock that can be waited for with a context
	renewed chan struct{} // tells keepToken of a new expiry
	heard   atomic.Bool   // a frame has come since the last heartbeat

	// Under Client.mu.
	queue       [][]byte
	queuedBytes int
	lastRef     uint64
	pending     map[string]func(*incoming, error)
	ended       error
}

func newLink(c *Client, socket *websocket.Conn) *link {
	l := &link{
		client: c, socket: socket, pending: map[string]func(*incoming, error){},
		wake: make(chan struct{}, 1), renewal: make(chan struct{}, 1), renewed: make(chan struct{}, 1),
	}
	// It outlives the client's context by closeGrace.
	l.ctx, l.cancel = context.WithCancelCause(context.WithoutCancel(c.ctx))
	socket.SetReadLimit(maxIncomingBytes)
	l.workers.Go(l.read)
	l.workers.Go(l.write)
	l.workers.Go(l.watch)
	return l
}

// wait returns why the link ended, once its goroutines have.
func (l *link) wait() error {
	l.workers.Wait()
	return context.Cause(l.ctx)
}

// askLocked sends a frame, and calls answered once, with Client.mu held.
func (l *link) askLocked(frame outgoing, answered func(*incoming, error)) {
	if len(l.pending) >= maxUnanswered {
		answered(nil, fault.New(ErrQueueFull, "%d calls are waiting for an answer", len(l.pending)))
		return
	}
	l.lastRef++
	frame.MsgRef = strconv.FormatUint(l.lastRef, 10)
	if err := l.sendLocked(frame); err != nil {
		answered(nil, err)
		return
	}
	l.pending[frame.MsgRef] = answered
}

// tellLocked sends a frame that gives something up. Its answer changes nothing.
func (l *link) tellLocked(frame outgoing) {
	frame.MsgRef = "-"
	_ = l.sendLocked(frame) // it fails only on a dead link, which has given everything up
}

func (l *link) sendLocked(frame outgoing) error {
	if l.ended != nil {
		return l.ended
	}
	text, err := marshal(frame)
	switch {
	case err != nil:
		return err
	case len(text) > maxFrameBytes:
		return fault.New(ErrMessageTooLarge, "the frame has %d bytes, and the most is %d; bytes grow by a third in it", len(text), maxFrameBytes)
	case frame.Data != nil && l.queuedBytes > maxQueuedBytes:
		return fault.New(ErrQueueFull, "%d bytes are waiting to be sent", l.queuedBytes)
	}
	l.enqueueLocked(text)
	return nil
}

func (l *link) enqueueLocked(text []byte) {
	l.queue = append(l.queue, text)
	l.queuedBytes += len(text)
	nudge(l.wake)
}

func nudge(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

func (l *link) write() {
	c := l.client
	for closing := false; !closing; {
		select {
		case <-l.wake:
		case <-c.ctx.Done():
			closing = true
		case <-l.ctx.Done():
			return
		}
		c.mu.Lock()
		batch := l.queue
		l.queue = nil
		c.mu.Unlock()
		for _, text := range batch {
			if l.socket.Write(l.ctx, websocket.MessageText, text) != nil {
				return // the reader fails too, after any frame that says why
			}
			c.mu.Lock()
			l.queuedBytes -= len(text)
			c.mu.Unlock()
		}
	}
	l.socket.Close(websocket.StatusNormalClosure, "")
}

// watch counts unanswered probes, not elapsed time, so a process that was
// paused does not take a live link for dead.
func (l *link) watch() {
	c := l.client
	defer l.socket.CloseNow()
	for silent := 0; ; {
		select {
		case <-time.After(c.options.Heartbeat):
		case <-l.ctx.Done():
			return
		case <-c.ctx.Done():
			pause.For(l.ctx, closeGrace)
			l.cancel(c.Err())
			return
		}
		c.mu.Lock()
		loggedIn := c.link == l // until then probes get no answer
		c.mu.Unlock()
		if l.heard.Swap(false) || !loggedIn {
			silent = 0
			continue
		}
		silent++
		if silent == 3 {
			l.cancel(fault.New(ErrDisconnected, "the gateway stopped answering"))
			return
		}
		c.mu.Lock()
		l.enqueueLocked(nil)
		c.mu.Unlock()
	}
}

func (l *link) read() {
	l.cancel(l.receive())
	c, cause := l.client, context.Cause(l.ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	l.ended = fault.New(ErrDisconnected, "the connection ended before the answer came (%v)", cause)
	c.downLocked(l, cause)
	for ref, answered := range l.pending {
		delete(l.pending, ref)
		answered(nil, l.ended)
	}
}

func (l *link) receive() error {
	for {
		_, text, err := l.socket.Read(l.ctx)
		if err != nil {
			return fault.New(ErrDisconnected, "%v", err)
		}
		l.heard.Store(true)
		if len(text) == 0 {
			continue
		}
		in := new(incoming)
		if err := json.Unmarshal(text, in); err != nil {
			return fault.New(ErrDisconnected, "the server sent a frame that cannot be read: %v", err)
		}
		if in.Type == "disconnect" {
			return in.failure()
		}
		l.deliver(in)
	}
}

func (l *link) deliver(in *incoming) {
	c := l.client
	c.mu.Lock()
	defer c.mu.Unlock()
	answered := l.pending[in.MsgRef]
	delete(l.pending, in.MsgRef)
	switch {
	case in.MsgRef == "":
		c.dispatchLocked(l, in)
	case answered == nil:
	case in.Error != "":
		answered(nil, in.failure())
	default:
		answered(in, nil)
	}
}
