package history

import (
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

func (r *throttle) allow(bytes int) {
	r.changed.L.Lock()
	defer r.changed.L.Unlock()
	r.allowed += bytes
	r.changed.Broadcast()
}

// openSlowly starts a gateway whose shared connection soon stops reading.
func (f *fixture) openSlowly() (*Store, *throttle) {
	reader := &throttle{changed: sync.NewCond(&sync.Mutex{}), allowed: 64 << 10}
	f.configure = func(c *Config) {
		conn, err := nats.Connect(f.cluster.URL(), nats.SetCustomDialer(reader))
		f.must(err)
		f.Cleanup(conn.Close)
		c.CaptureConn = jstream.Share(conn)
	}
	s := f.open()
	f.Cleanup(func() { reader.allow(1 << 30) })
	return s, reader
}

func TestAFloodIsFoundWhileItWaitsInNATS(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.quota = 1 << 30
	s, reader := f.openSlowly()
	conn := f.cluster.Connect(t)
	quiet := f.subscribe(s, neighbour, room, "")
	f.publishDirectAt(conn, neighbour, room, 1, 0)
	f.expect(quiet, 1)
	for range 96 {
		f.publishDirectAt(conn, acme, other, 0, 512<<10)
	}
	f.must(conn.Flush())

	// The gateway reads too little for the root's queue to overflow.
	left, lookout := maxRootQueuedBytes-sampleBytes, s.intake.floods.lookout
	natstest.Eventually(t, "the flood to be diverted", func() bool {
		lookout.mu.Lock()
		awaitsAnswer := lookout.sample != nil && lookout.sample.heaviest != ""
		lookout.mu.Unlock()
		if step := min(left, 128<<10); !awaitsAnswer {
			reader.allow(step)
			left -= step
		}
		return s.intake.floods.any()
	})
	reader.allow(1 << 30)
	f.publishDirectAt(conn, neighbour, room, 2, 0)
	f.expect(quiet, 1, 2)
}

func TestABurstThatFitsItsQueueIsNoFlood(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.quota = 1 << 30
	s, reader := f.openSlowly()
	conn, bursting := f.cluster.Connect(t), f.subscribe(s, acme, room, "")
	const burst, size = 30, 512 << 10
	for _, n := range span(1, burst) {
		f.publishDirectAt(conn, acme, room, n, size)
	}
	f.must(conn.Flush())
	for _, n := range span(1, burst) {
		reader.allow(size + 1<<10)
		f.expect(bursting, span(1, n)...)
	}
}

func TestARootAnswersOnlyForItsPartOfABacklog(t *testing.T) {
	s := newSample()
	s.add(neighbour, 900_000, true)
	s.add(globex, 3*sampleBytes-900_000, false)
	s.add(acme, sampleBytes, true)
	s.add(neighbour, sampleBytes, true)
	if s.heaviest != acme || s.floods(4*maxRootQueuedBytes) || !s.floods(4*maxRootQueuedBytes+1) {
		t.Fatalf("the sample is %+v", s)
	}
}

func TestSparesFollowTheSharedConnection(t *testing.T) {
	t.Parallel()
	cluster := natstest.JetStream(t, 1)
	shared := cluster.Connect(t, nats.MaxReconnects(-1), nats.ReconnectWait(20*time.Millisecond))
	spares := newSpares(shared)
	defer spares.close()
	wantReady := func(want int) {
		t.Helper()
		spares.renew(t.Context())
		if len(spares.ready) != want {
			t.Fatalf("%d connections are ready, want %d", len(spares.ready), want)
		}
	}
	wantReady(drainsPerFlood + 1)
	cluster.Stop(0)
	natstest.Eventually(t, "the spares to close", func() bool {
		spares.renew(t.Context())
		return len(spares.ready) == 0
	})
	cluster.Start(0)
	natstest.Eventually(t, "the shared connection", shared.IsConnected)
	wantReady(drainsPerFlood + 1)
}
