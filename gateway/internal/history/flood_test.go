package history

import (
	"bytes"
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/internal/jstream"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

func TestAFloodLeavesTheSharedConnectionWhileItLasts(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.checkInterval, f.quota = quickly, 1<<30
	s, conn := f.open(), f.cluster.Connect(t)
	quiet, noisy := f.subscribe(s, neighbour, room, ""), f.subscribe(s, acme, room, "")
	f.publishDirectAt(conn, neighbour, room, 1, 0)
	quietCursor, noisyCursor := f.expect(quiet, 1), noisy.Cursor()

	const burst = 16
	shared, resume := s.config.CaptureConn, stall(s, acme)
	natstest.Eventually(t, "a burst that goes elsewhere", func() bool {
		before := shared.Stats().InMsgs
		for range burst {
			f.publishDirectAt(conn, acme, other, 0, 512<<10)
		}
		f.must(conn.Flush())
		f.must(shared.Flush())
		return shared.Stats().InMsgs-before < burst/4
	})
	f.publishDirectAt(conn, neighbour, room, 2, 0)
	f.expect(quiet, 1, 2)
	resume()
	natstest.Eventually(t, "the flood's end", s.intake.idle)
	f.expectGap(noisy)
	f.wantRecovered(s, acme, room, noisyCursor, false)
	f.wantRecovered(s, neighbour, room, quietCursor, true)

	after := f.subscribe(s, acme, room, "")
	f.publishDirect(conn, 1, 20)
	f.expect(after, span(1, 20)...)
}

func TestAFloodIsPausedUntilItSlowsOrTheGatewayStops(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	conn, changes := f.cluster.Connect(t), make(chan bool, 16)
	var goesOn, failsOnce atomic.Bool
	f.configure = func(c *Config) {
		c.Paused = func() []string { return nil }
		c.Pause = func(ctx context.Context, account string, paused bool) error {
			if account != acme {
				t.Errorf("%s was paused", account)
			}
			// The flood keeps the end of its pause from being confirmed.
			for !paused && goesOn.Load() && ctx.Err() == nil {
				_ = conn.Publish(capturePrefix+acme+".$no.history", make([]byte, 512<<10)) // without these the test fails
			}
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				return ctx.Err()
			}
			changes <- paused
			if !paused && failsOnce.Swap(false) {
				return errors.New("a node did not answer")
			}
			return nil
		}
	}
	s := f.open()
	want := func(sequence ...bool) {
		t.Helper()
		for _, paused := range sequence {
			select {
			case got := <-changes:
				if got != paused {
					t.Fatalf("paused is %v", got)
				}
			case <-time.After(30 * time.Second):
				t.Fatalf("paused did not become %v", paused)
			}
		}
	}
	failsOnce.Store(true)
	s.intake.floods.divert(acme)
	want(true, false, false)
	natstest.Eventually(t, "the flood's end", s.intake.idle)

	goesOn.Store(true)
	s.intake.floods.divert(acme)
	want(true, false, true)
	goesOn.Store(false)
	s.Close()
	want(false)
}

func TestOnlyWhatCameLatelyMakesAFlood(t *testing.T) {
	for rest, want := range map[time.Duration]bool{0: true, floodSpan + 1: true, 3 * floodSpan: false} {
		var i inflow
		began := time.Now()
		i.add(floodBytes/2, began)
		i.add(floodBytes/2, began.Add(rest))
		if i.isFlood() != want {
			t.Errorf("after a rest of %s, a flood is %v", rest, !want)
		}
	}
}

// throttle dials connections, of which the first reads only as much as it has been allowed.
type throttle struct {
	net.Conn
	dialled atomic.Bool
	pings   atomic.Int64
	changed *sync.Cond
	allowed int
}

func (r *throttle) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address) //nolint:noctx // nats.go gives a dialer no context
	if err != nil || r.dialled.Swap(true) {
		return conn, err
	}
	r.Conn = conn
	return r, nil
}

func (r *throttle) Read(p []byte) (int, error) {
	r.changed.L.Lock()
	for r.allowed <= 0 {
		r.changed.Wait()
	}
	r.changed.L.Unlock()
	n, err := r.Conn.Read(p)
	r.allow(-n)
	return n, err
}

func (r *throttle) Write(p []byte) (int, error) {
	r.pings.Add(int64(bytes.Count(p, []byte("PING"))))
	return r.Conn.Write(p)
}

func (r *throttle) allow(count int) {
	r.changed.L.Lock()
	defer r.changed.L.Unlock()
	r.allowed += count
	r.changed.Broadcast()
}

// openSlowly starts a gateway whose shared connection soon stops reading.
func (f *fixture) openSlowly() (*Store, *throttle) {
	reader := &throttle{changed: sync.NewCond(&sync.Mutex{}), allowed: 64 << 10}
	f.editConfig("listen:", "max_pending: 512MB\nwrite_deadline: 1m\nlisten:")
	f.configure = func(c *Config) {
		conn, err := nats.Connect(f.cluster.URL(), nats.SetCustomDialer(reader))
		f.must(err)
		f.Cleanup(conn.Close)
		c.CaptureConn, c.floodWatch = jstream.Share(conn), 5*time.Second
	}
	s := f.open()
	f.Cleanup(func() { reader.allow(1 << 30) })
	return s, reader
}

func isCounted(s *Store, account string) bool {
	lookout := s.intake.floods.lookout
	lookout.mu.Lock()
	defer lookout.mu.Unlock()
	return lookout.counted == account
}

// The gateway reads so little that no queue overflows. At the front of the backlog is a neighbour's
// burst, and the flood carries the header with which gateways mark their own copies.
func TestAFloodIsFoundWhileItWaitsInNATS(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.quota = 1 << 30
	s, reader := f.openSlowly()
	conn, quiet := f.cluster.Connect(t), f.subscribe(s, neighbour, room, "")
	const burst, size = 2, 512 << 10
	for _, n := range span(1, burst) {
		f.publishDirectAt(conn, neighbour, room, n, size)
	}
	flood := &nats.Msg{Subject: capturePrefix + acme + ".chat.a.messages", Header: nats.Header{stampHeader: {"forged"}}, Data: make([]byte, size)}
	send := func(count int) {
		for range count / size {
			f.must(conn.PublishMsg(flood))
		}
		f.must(conn.Flush())
	}
	send(maxRootQueuedBytes + size)

	left := maxRootQueuedBytes
	natstest.Eventually(t, "the flood to be diverted", func() bool {
		if s.intake.floods.isDiverted(neighbour) {
			t.Fatal("the neighbour was diverted")
		}
		if isCounted(s, acme) {
			send(maxRootQueuedBytes / 4)
		} else if isCounted(s, "") && left > 0 {
			reader.allow(size / 4)
			left -= size / 4
		}
		return s.intake.floods.isDiverted(acme)
	})
	reader.allow(1 << 30)
	f.publishDirectAt(conn, neighbour, room, burst+1, 0)
	f.expect(quiet, span(1, burst+1)...)
}

func TestABurstThatFitsItsQueueIsNoFlood(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.quota = 1 << 30
	s, reader := f.openSlowly()
	conn, bursting := f.cluster.Connect(t), f.subscribe(s, acme, room, "")
	const burst, size = 30, 512 << 10
	send := func(first, last int) {
		for _, n := range span(first, last) {
			f.publishDirectAt(conn, acme, room, n, size)
		}
		f.must(conn.Flush())
	}
	send(1, burst-1)
	reader.allow(size)
	natstest.Eventually(t, "the lookout to count", func() bool { return isCounted(s, acme) })
	send(burst, burst)
	natstest.Eventually(t, "the count to end", func() bool { return isCounted(s, "") })
	if s.intake.floods.isDiverted(acme) {
		t.Fatal("the burst was diverted")
	}
	reader.allow(1 << 30)
	f.expect(bursting, span(1, burst)...)
}

// What was drawn away came after all that waited in NATS, however late that is read.
func TestADiversionEndsWithAGapAfterItsBacklog(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.quota = 1 << 30
	s, reader := f.openSlowly()
	conn, noisy := f.cluster.Connect(t), f.subscribe(s, acme, room, "")
	f.publishDirectAt(conn, acme, other, 0, 512<<10)
	f.publishDirectAt(conn, acme, room, 1, 0)
	f.must(conn.Flush())
	pings := reader.pings.Load()
	s.intake.floods.divert(acme)
	natstest.Eventually(t, "the drains to close", func() bool { return reader.pings.Load() > pings || !s.intake.floods.any() })
	natstest.Eventually(t, "the gaps so far to be stored", func() bool {
		s.intake.mu.Lock()
		defer s.intake.mu.Unlock()
		return len(s.intake.queues) == 0
	})
	early := f.subscribe(s, acme, room, "").Cursor()
	reader.allow(1 << 30)
	natstest.Eventually(t, "the diversion's end", s.intake.idle)
	f.expectGap(noisy)
	f.wantRecovered(s, acme, room, early, false)
}

func TestSparesFollowTheSharedConnection(t *testing.T) {
	t.Parallel()
	cluster := natstest.JetStream(t, 1)
	spares := newSpares(cluster.Connect(t, nats.MaxReconnects(-1), nats.ReconnectWait(20*time.Millisecond)))
	ctx, stop := context.WithCancel(t.Context())
	var keeping sync.WaitGroup
	keeping.Go(func() { spares.keepReady(ctx) })
	defer spares.close()
	defer keeping.Wait()
	defer stop()
	areReady := func() bool { return len(spares.ready) == cap(spares.ready) }
	natstest.Eventually(t, "the spares", areReady)
	cluster.Stop(0)
	natstest.Eventually(t, "the spares to close", func() bool { return len(spares.ready) == 0 })
	cluster.Start(0)
	natstest.Eventually(t, "new spares", areReady)
}
