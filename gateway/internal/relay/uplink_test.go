package relay

import (
	"bytes"
	"cmp"
	"fmt"
	"net"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

// watchedConn checks, at each read, that every whole message read so far is in the queue.
type watchedConn struct {
	net.Conn
	queue   chan *nats.Msg
	read    []byte
	reading atomic.Bool
	broken  chan string
}

func (c *watchedConn) Read(p []byte) (int, error) {
	report := func(problem string) {
		select {
		case c.broken <- problem:
		default:
		}
	}
	if c.reading.Swap(true) {
		report("two reads overlap")
	}
	defer c.reading.Store(false)
	if whole := bytes.Count(c.read, []byte("\r\n!\r\n")); whole != len(c.queue) {
		report(fmt.Sprintf("%d messages were read, and %d are queued", whole, len(c.queue)))
	}
	n, err := c.Conn.Read(p[:min(len(p), 1000)]) // so that reads end inside messages too
	c.read = append(c.read, p[:n]...)
	return n, err
}

func TestTheClientLibraryQueuesAllItHasReadBeforeItReadsAgain(t *testing.T) {
	t.Parallel()
	const count = 5000
	cluster := natstest.JetStream(t, 1)
	watched := &watchedConn{queue: make(chan *nats.Msg, count), broken: make(chan string, 1)}
	conn, err := natstest.WrappingDialer(cluster.URL())(t.Context(), func(socket net.Conn) net.Conn {
		watched.Conn = socket
		return watched
	})
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	sub, err := conn.ChanQueueSubscribe("a.*", "group", watched.queue)
	for range count {
		err = cmp.Or(err, conn.Publish("a.b", []byte("!")))
	}
	if err := cmp.Or(err, conn.Flush(), conn.Flush()); err != nil {
		t.Fatal(err)
	}
	if len(watched.broken) > 0 || len(watched.queue) != count {
		t.Fatalf("%d of %d messages are queued: %s", len(watched.queue), count, <-watched.broken)
	}
	conn.Close()
	// dispatch finds a message's feed by these.
	if msg := <-watched.queue; msg.Sub != sub || sub.Subject != "a.*" || sub.Queue != "group" {
		t.Errorf("a message names the subscription %q in the group %q", msg.Sub.Subject, msg.Sub.Queue)
	}
}

// slowStart holds up the relay's reader at the first message, so that every read after it is full.
type slowStart struct {
	heard
	flooded <-chan struct{}
}

func (s slowStart) Deliver(d *Delivery) bool {
	<-s.flooded
	return s.heard.Deliver(d)
}

func TestAFloodOfTheShortestMessagesArrivesWhole(t *testing.T) {
	const count = 30_000
	f := newFixture(t)
	flooded := make(chan struct{})
	receiver := slowStart{make(heard, count+1), flooded}
	l, err := f.open().Listen(t.Context(), "a", nil, receiver)
	f.must(err)
	l.Start(nil)
	direct := f.direct()
	for range count {
		err = cmp.Or(err, direct.Publish("p._.a", nil))
	}
	direct.Send("p._.a", "last")
	close(flooded)
	f.must(err)
	for range count {
		f.want(receiver.heard, "")
	}
	f.want(receiver.heard, "last")
	if shortest := len("MSG p._.a 1 0\r\n\r\n"); queueSize(f.root.Name)*shortest < maxParsed {
		t.Errorf("a queue of %d is too short for TLS", queueSize(f.root.Name))
	}
}
