package history

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/internal/fleet"
	"github.com/scopewire/scopewire/internal/jstream"
	"github.com/scopewire/scopewire/internal/pause"
)

// captureGroup is the queue group in which gateways capture.
const captureGroup = "capture"

// capturer is the fleet.Job of capturing direct clients' publishes. One gateway does
// it at a time, because several in a queue group would reorder messages. Two may
// capture for a moment: the queue group keeps them from storing anything twice, and
// the one that yields records an outage.
type capturer struct {
	intake
	conn     *nats.Conn
	election *fleet.Election
	stop     context.CancelFunc
	loops    sync.WaitGroup
	once     sync.Once

	// The rest belongs to the election's calls, and after them to close.
	capture *nats.Subscription // nil unless this gateway is elected
	losses  losses             // as last seen
}

// losses are the counters that grow when the NATS client may have lost messages.
type losses struct {
	reconnects uint64
	dropped    int
}

func startCapturer(ctx context.Context, s *Store) (*capturer, error) {
	c := &capturer{intake: intake{store: s, queues: map[string]*queue{}, noted: map[string]time.Time{}}, conn: s.config.Conn}
	round := s.config.CheckInterval / 5
	var err error
	c.election, err = fleet.StandBy(ctx, fleet.ElectionConfig{
		Conn: c.conn, Gateway: s.config.Gateway, Name: "capturer", Group: captureGroup, Round: round, Job: c,
	})
	if err != nil {
		return nil, err
	}
	// If nobody was capturing, that outage must be stored before this gateway makes a cursor.
	if err := jstream.Retry(ctx, func() error { return c.recordOutage(ctx) }); err != nil {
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
func (c *capturer) Begin() error {
	capture, err := c.conn.QueueSubscribe(capturePrefix+"*.>", captureGroup, c.receive)
	if err != nil {
		return err
	}
	c.capture = capture
	c.losses = losses{reconnects: c.conn.Stats().Reconnects}
	c.store.log.Debug("capturing direct publishes", "gateway", c.store.config.Gateway)
	return nil
}

// Check looks for signs that this gateway has missed messages.
func (c *capturer) Check() {
	if now := c.currentLosses(); now != c.losses {
		c.losses = now
		c.Interrupted()
	}
}

// Yield leaves the queue group, and gives what has arrived a moment to be stored.
func (c *capturer) Yield(ctx context.Context) {
	c.stopCapture()
	c.waitIdle(ctx)
}

// Interrupted has an outage recorded soon.
func (c *capturer) Interrupted() { c.outageOwed.Store(true) }

func (c *capturer) currentLosses() losses {
	dropped, _ := c.capture.Dropped() // fails only once the subscription has ended
	return losses{c.conn.Stats().Reconnects, dropped}
}

// stopCapture leaves the queue group, and reports whether all that was on its way has been queued.
func (c *capturer) stopCapture() bool {
	capture := c.capture
	if capture == nil {
		return true
	}
	lostNothing := c.currentLosses() == c.losses
	c.capture = nil
	closed := capture.StatusChanged(nats.SubscriptionClosed)
	if c.conn.IsConnected() && capture.Drain() == nil {
		select {
		case <-closed:
			return lostNothing
		case <-time.After(time.Second):
		}
	}
	jstream.Unsubscribe(capture)
	return false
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

// close hands capture to another gateway. That counts as an outage only if direct
// messages arrived while both were in the queue group, or some may have been lost.
// If there is no other gateway, the next to start records the outage.
func (c *capturer) close() {
	c.once.Do(func() {
		c.stop()
		c.loops.Wait()
		ctx, cancel := context.WithTimeout(context.Background(), 8*time.Second)
		defer cancel()
		defer c.election.Close()
		if !c.conn.IsConnected() {
			c.stopCapture()
			return
		}
		if c.election.Elected() {
			before, wasIdle := c.waitIdle(ctx)
			err := c.election.HandOver(ctx)
			lostNothing := c.stopCapture()
			after, _ := c.waitIdle(ctx)
			seamless := err == nil && wasIdle && lostNothing && after == before
			if !seamless && !errors.Is(err, nats.ErrNoResponders) {
				c.Interrupted()
			}
		}
		if err := c.recordOutage(ctx); err != nil {
			c.store.log.Warn("a break in the capture of direct publishes was not recorded", "error", err)
		}
	})
}
