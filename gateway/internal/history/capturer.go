package history

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/internal/fleet"
	"github.com/scopewire/scopewire/internal/jstream"
	"github.com/scopewire/scopewire/internal/pause"
)

const (
	// captureGroup is the queue group in which gateways capture.
	captureGroup = "capture"
	electionName = "capturer"
	// The NATS client holds this much for receive, which is quicker than the client's own
	// reader. It fills only while receive's goroutine gets no processor.
	maxUnsortedMessages, maxUnsortedBytes = 512 << 10, 256 << 20
)

// capturer is the fleet.Job of capturing direct clients' publishes. One gateway does
// it at a time, because several in a queue group would reorder messages. Two may
// capture for a moment: the queue group keeps them from storing anything twice, and
// the one that yields records an outage.
type capturer struct {
	*intake
	// conn has the captured messages. The election uses another connection, where its
	// questions do not wait behind a flood.
	conn *nats.Conn
	// updatesConn has the nodes' answers to account updates.
	updatesConn *nats.Conn
	election    *fleet.Election
	stop        context.CancelFunc
	loops       sync.WaitGroup
	once        sync.Once

	// The rest belongs to the election's calls, and after them to close.
	capture           *nats.Subscription // nil unless this gateway is elected and can store
	presence, updates *nats.Subscription // last as long as capture
	losses            losses             // as last seen
}

// losses are the counters that grow when the NATS client may have lost messages.
type losses struct {
	reconnects uint64
	dropped    int
}

func startCapturer(ctx context.Context, s *Store) (*capturer, error) {
	c := &capturer{intake: s.intake, conn: s.config.CaptureConn.Conn, updatesConn: s.config.UpdatesConn.Conn}
	round := s.config.CheckInterval / 5
	var err error
	c.election, err = fleet.StandBy(ctx, fleet.ElectionConfig{
		Conn: s.config.Conn.Conn, Gateway: s.config.Gateway, Name: electionName, Group: captureGroup, Round: round, Job: c,
	})
	if err != nil {
		return nil, err
	}
	// If nobody was capturing, that outage should be stored before this gateway makes a cursor.
	// A full store cannot wait for that, since only a running gateway makes room in it.
	if err := jstream.Retry(ctx, func() error { return c.recordOutage(ctx) }); errors.Is(err, errFull) {
		s.log.Warn("JetStream has reached its storage limit, so expired history is removed first; if that frees too little, raise max_file_store")
	} else if err != nil {
		c.election.Close()
		c.stopCapture()
		return nil, err
	}
	ctx, c.stop = context.WithCancel(s.ctx)
	c.loops.Go(func() { c.election.Run(ctx) })
	c.loops.Go(func() {
		for pause.For(ctx, round/4) {
			if c.recordOutage(ctx) != nil {
				pause.For(ctx, s.config.CheckInterval)
			}
		}
	})
	return c, nil
}

// Begin joins the queue group.
func (c *capturer) Begin() (err error) {
	id := c.store.config.Gateway
	c.losses = losses{reconnects: c.reconnects()}
	// A frozen gateway is sent its share for as long as NATS holds this connection, and the
	// election takes it to be gone once nobody listens here.
	c.presence, err = c.conn.Subscribe(electionName+".ask."+id, func(*nats.Msg) {})
	if err != nil {
		return err
	}
	c.updates, err = c.updatesConn.Subscribe(pushAnswers, c.receivePushAnswer)
	if err != nil {
		jstream.Unsubscribe(c.presence)
		return err
	}
	c.capture, err = c.conn.QueueSubscribe(capturePrefix+"*.>", captureGroup, c.receive)
	if err != nil {
		jstream.Unsubscribe(c.presence)
		jstream.Unsubscribe(c.updates)
		return err
	}
	// The gateway that hands over leaves the group as soon as this call has been answered.
	const patience = 5 * time.Second
	limitErr := c.capture.SetPendingLimits(maxUnsortedMessages, maxUnsortedBytes)
	if err := cmp.Or(limitErr, c.conn.FlushTimeout(patience), c.updatesConn.FlushTimeout(patience)); err != nil {
		c.stopCapture()
		return err
	}
	c.floods.start()
	c.store.log.Debug("capturing direct publishes", "gateway", id)
	return nil
}

// Check looks for signs that this gateway has missed messages. While it cannot store them,
// it stays out of the queue group, since another gateway may have been elected.
func (c *capturer) Check() {
	c.floods.adoptPaused()
	switch {
	case !c.store.config.Conn.IsConnected():
		c.stopCapture()
	case c.capture == nil:
		_ = c.Begin() // the next round tries again
	case c.currentLosses() != c.losses || !c.conn.IsConnected() || !c.updatesConn.IsConnected():
		c.losses = c.currentLosses()
	default:
		return
	}
	c.Interrupted()
}

// Yield leaves the queue group, and gives what has arrived a moment to be stored.
func (c *capturer) Yield(ctx context.Context) {
	c.stopCapture()
	c.waitIdle(ctx)
}

// Interrupted has an outage recorded soon.
func (c *capturer) Interrupted() { c.outages.Add(1) }

func (c *capturer) currentLosses() losses {
	// These fail only once the subscription has ended.
	messages, _ := c.capture.Dropped()
	answers, _ := c.updates.Dropped()
	return losses{c.reconnects(), messages + answers}
}

func (c *capturer) reconnects() uint64 {
	return c.conn.Stats().Reconnects + c.updatesConn.Stats().Reconnects
}

// stopCapture leaves the queue group, and reports whether all that was on its way has been queued.
func (c *capturer) stopCapture() bool {
	capture := c.capture
	if capture == nil {
		return false
	}
	lostNothing := c.currentLosses() == c.losses
	c.capture = nil
	defer jstream.Unsubscribe(c.presence)
	// Updates end first, since their marks wait behind the messages.
	gotUpdates := unsubscribeInOrder(c.updatesConn, c.updates)
	gotMessages := unsubscribeInOrder(c.conn, capture)
	c.floods.stop()
	return lostNothing && gotMessages && gotUpdates
}

// unsubscribeInOrder ends a subscription, and reports whether all that was on its way has been handled.
func unsubscribeInOrder(conn *nats.Conn, sub *nats.Subscription) bool {
	closed := sub.StatusChanged(nats.SubscriptionClosed)
	if conn.IsConnected() && sub.Drain() == nil {
		select {
		case <-closed:
			return true
		case <-time.After(time.Second):
		}
	}
	jstream.Unsubscribe(sub)
	return false
}

// waitIdle gives the queues a moment to empty.
func (c *capturer) waitIdle(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	for !c.idle() && pause.For(ctx, 2*time.Millisecond) {
	}
}

// close hands capture to another gateway.
func (c *capturer) close() {
	c.once.Do(func() {
		c.stop()
		c.loops.Wait()
		ctx, cancel := context.WithTimeout(context.Background(), 8*time.Second)
		defer cancel()
		defer c.election.Close()
		if !c.store.config.Conn.IsConnected() {
			c.stopCapture()
			return
		}
		if c.election.Elected() {
			c.handOver(ctx)
		}
		if err := c.recordOutage(ctx); err != nil {
			c.store.log.Warn("a break in the capture of direct publishes was not recorded", "error", err)
		}
	})
}

// handOver is an outage only for the roots whose direct messages were stored here while both
// gateways were in the queue group, unless some may have been lost on the way. If there is
// no other gateway, the next to start records the outage.
func (c *capturer) handOver(ctx context.Context) {
	c.waitIdle(ctx)
	heard := c.listen()
	err := c.election.HandOver(ctx)
	lostNothing := c.stopCapture()
	c.waitIdle(ctx)
	if err != nil && !errors.Is(err, nats.ErrNoResponders) || err == nil && !lostNothing {
		c.Interrupted()
	}
	for account, unfinished := range heard() {
		topics := directTopics
		if unfinished {
			topics = allTopics
		}
		if (err == nil || unfinished) && c.recordRootOutage(ctx, account, topics) != nil {
			c.Interrupted()
			return
		}
	}
}
