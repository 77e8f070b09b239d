package history

import (
	"context"
	"crypto/rand"
	"errors"
	mathrand "math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/internal/jstream"
	"github.com/scopewire/scopewire/internal/pause"
)

// One gateway captures at a time, because a queue group would reorder. It is
// chosen over plain NATS, which says at once when nobody listens and needs no
// stream leader. Two may capture for a moment: being in one queue group they
// store nothing twice, and the one that yields records a break.
const (
	captureGroup = "capture"
	// The active gateway answers with its id, at askSubject and at askSubject.<id>.
	askSubject = "capturer.ask"
	// The active gateway repeats its id here. Of two, the higher id yields.
	claimSubject = "capturer.claim"
	// One standby answers here, once it has joined the queue group.
	handOverSubject = "capturer.hand-over"

	electionRound = 200 * time.Millisecond
	answerTime    = time.Second
	// maxUnanswered is how many questions in a row the active gateway may ignore.
	maxUnanswered = 3
)

type capturer struct {
	intake
	conn   *nats.Conn
	id     string
	active atomic.Bool
	stop   context.CancelFunc
	loops  sync.WaitGroup
	once   sync.Once

	// The rest belongs to the election loop, and after it to close.
	inbox      chan *nats.Msg
	listening  []*nats.Subscription // for the current role
	capture    *nats.Subscription
	leader     string // the active gateway when last heard
	unanswered int
	// silent is a gateway that stopped answering but may still be in the queue group.
	silent     string
	reconnects uint64
	dropped    int
}

func startCapturer(ctx context.Context, s *Store) (*capturer, error) {
	c := &capturer{
		intake: intake{store: s, queues: map[string]*queue{}, noted: map[string]time.Time{}},
		conn:   s.config.Conn, id: rand.Text(), inbox: make(chan *nats.Msg, 64),
	}
	if err := c.standBy(); err != nil {
		return nil, err
	}
	// Settle the first break now, so that it precedes every cursor from this gateway.
	c.watchLeader(ctx)
	if err := jstream.Retry(ctx, func() error { return c.recordBreak(ctx) }); err != nil {
		c.unlisten()
		c.stopCapture()
		return nil, err
	}
	ctx, c.stop = context.WithCancel(s.ctx)
	c.loops.Go(func() { c.elect(ctx) })
	c.loops.Go(func() {
		for wait := electionRound / 4; pause.For(ctx, wait); {
			wait = electionRound / 4
			if c.recordBreak(ctx) != nil {
				wait = time.Second
			}
		}
	})
	return c, nil
}

func (c *capturer) elect(ctx context.Context) {
	// Standbys ask at different times, so that one of them is usually first.
	tick := time.NewTicker(electionRound + mathrand.N(electionRound/4))
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case msg := <-c.inbox:
			switch {
			case msg.Subject == handOverSubject:
				if c.takeOver() == nil {
					_ = msg.Respond(nil) // without an answer, the other gateway assumes the worst
				}
			case c.active.Load() && string(msg.Data) < c.id:
				c.yield(ctx)
			}
		case <-tick.C:
			if c.active.Load() {
				c.watchSelf(ctx)
			} else {
				c.watchLeader(ctx)
			}
		}
	}
}

func (c *capturer) ask(ctx context.Context, subject string) (*nats.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	return c.conn.RequestWithContext(ctx, subject, nil)
}

func (c *capturer) watchLeader(ctx context.Context) {
	answer, err := c.ask(ctx, askSubject)
	switch {
	case err == nil:
		c.leader, c.unanswered = string(answer.Data), 0
		return
	case ctx.Err() != nil || !c.conn.IsConnected():
		c.unanswered = 0
		return
	case !errors.Is(err, nats.ErrNoResponders):
		c.unanswered++
		if c.unanswered < maxUnanswered {
			return
		}
		c.silent = c.leader
	}
	if c.takeOver() == nil {
		c.broken.Store(true)
	}
}

// watchSelf looks for signs that the active gateway has missed messages.
func (c *capturer) watchSelf(ctx context.Context) {
	_ = c.conn.Publish(claimSubject, []byte(c.id)) // it is repeated every round
	dropped, _ := c.capture.Dropped()
	if reconnects := c.conn.Stats().Reconnects; reconnects != c.reconnects || dropped != c.dropped {
		c.reconnects, c.dropped = reconnects, dropped
		c.broken.Store(true)
	}
	if c.silent != "" {
		// Until NATS gives up on it, a frozen gateway swallows its share.
		if _, err := c.ask(ctx, askSubject+"."+c.silent); err == nil || errors.Is(err, nats.ErrNoResponders) {
			c.silent = ""
		}
		c.broken.Store(true)
	}
}

func (c *capturer) listen(sub *nats.Subscription, err error) error {
	if err == nil {
		c.listening = append(c.listening, sub)
	}
	return err
}

func (c *capturer) unlisten() {
	for _, sub := range c.listening {
		jstream.Unsubscribe(sub)
	}
	c.listening = nil
}

func (c *capturer) standBy() error {
	c.unlisten()
	return c.listen(c.conn.ChanQueueSubscribe(handOverSubject, captureGroup, c.inbox))
}

func (c *capturer) takeOver() error {
	if c.active.Load() {
		return nil
	}
	capture, err := c.conn.QueueSubscribe(capturePrefix+"*.>", captureGroup, c.receive)
	if err != nil {
		return err
	}
	c.unlisten()
	c.capture, c.reconnects, c.dropped, c.unanswered = capture, c.conn.Stats().Reconnects, 0, 0
	c.active.Store(true)
	c.store.log.Debug("capturing direct publishes", "gateway", c.store.config.Gateway)
	answer := func(msg *nats.Msg) { _ = msg.Respond([]byte(c.id)) } // the question is repeated
	return errors.Join(
		c.listen(c.conn.Subscribe(askSubject, answer)), c.listen(c.conn.Subscribe(askSubject+"."+c.id, answer)),
		c.listen(c.conn.ChanSubscribe(claimSubject, c.inbox)), c.conn.Publish(claimSubject, []byte(c.id)),
	)
}

// stopCapture leaves the queue group, and reports whether all that was on its way has been queued.
func (c *capturer) stopCapture() bool {
	if !c.active.Swap(false) {
		return true
	}
	dropped, _ := c.capture.Dropped()
	whole := dropped == c.dropped && c.conn.Stats().Reconnects == c.reconnects
	closed := c.capture.StatusChanged(nats.SubscriptionClosed)
	if c.conn.IsConnected() && c.capture.Drain() == nil {
		select {
		case <-closed:
			return whole
		case <-time.After(answerTime):
		}
	}
	jstream.Unsubscribe(c.capture)
	return false
}

func (c *capturer) yield(ctx context.Context) {
	c.unlisten()
	c.stopCapture()
	c.waitIdle(ctx)
	c.broken.Store(true)
	_ = c.standBy() // it fails only on a closed connection
}

// waitIdle gives the queues a moment to empty.
func (c *capturer) waitIdle(ctx context.Context) (arrived uint64, idle bool) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	for {
		arrived, idle = c.progress()
		if idle || !pause.For(ctx, 2*time.Millisecond) {
			return arrived, idle
		}
	}
}

// close hands over. That is no break, unless direct messages arrived while both
// gateways were in the queue group. With no heir, the next to start records one.
func (c *capturer) close() {
	c.once.Do(func() {
		c.stop()
		c.loops.Wait()
		ctx, cancel := context.WithTimeout(context.Background(), 8*time.Second)
		defer cancel()
		defer c.unlisten()
		if !c.conn.IsConnected() {
			c.stopCapture()
			return
		}
		if c.active.Load() {
			before, wasIdle := c.waitIdle(ctx)
			_, err := c.ask(ctx, handOverSubject)
			whole := c.stopCapture()
			after, _ := c.waitIdle(ctx)
			if !errors.Is(err, nats.ErrNoResponders) && (err != nil || !wasIdle || !whole || after != before) {
				c.broken.Store(true)
			}
		}
		if err := c.recordBreak(ctx); err != nil {
			c.store.log.Warn("a break in the capture of direct publishes was not recorded", "error", err)
		}
	})
}
