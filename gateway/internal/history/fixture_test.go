package history

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/gateway/internal/fanout"
	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/internal/project"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/suite"
	"github.com/scopewire/scopewire/internal/wire"
)

func TestMain(m *testing.M) { suite.Main(m, 6) }

const (
	acme, globex = "AACME", "AGLOBEX"
	room, other  = "chat/general/messages", "chat/a.b/messages"
	// gap stands for a gap notice among a sink's numbers.
	gap = -1
)

var stamper = message.NewStamper([]byte("stamps"))

type fixture struct {
	testing.TB
	cluster  *natstest.Cluster
	replicas int
	policy   project.History
	quota    int64

	checkInterval time.Duration
}

// quickly is the check interval of the tests that wait for a check or an election.
const quickly = 200 * time.Millisecond

func newFixture(t testing.TB, nodes int) *fixture {
	return &fixture{TB: t, cluster: natstest.JetStream(t, nodes), replicas: nodes}
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) topic(account, addr string) Topic {
	return Topic{Account: account, Address: addr, Policy: f.policy, MaxRootBytes: f.quota}
}

func (f *fixture) open() *Store { return f.openAt(f.cluster.URL()) }

func (f *fixture) openAt(url string) *Store {
	f.Helper()
	conn, err := nats.Connect(url, nats.MaxReconnects(-1), nats.ReconnectWait(20*time.Millisecond), nats.ReconnectBufSize(-1),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	f.must(err)
	f.Cleanup(conn.Close)
	s, err := Open(f.Context(), Config{
		Conn: conn, Gateway: rand.Text(), CheckInterval: f.checkInterval,
		Replicas: f.replicas, Log: slog.New(slog.DiscardHandler), Secret: []byte("cursors"), Stamper: stamper,
		Lookup: func(account, addr string) (Topic, bool) { return f.topic(account, addr), true },
	})
	f.must(err)
	f.Cleanup(s.Close)
	return s
}

func numbered(n int) *message.Message {
	return &message.Message{Payload: wire.Payload{Bytes: []byte(strconv.Itoa(n))}, From: "alice", FromType: message.FromActor}
}

func number(m *message.Message) int {
	var n int
	_, _ = fmt.Sscan(string(m.Payload.Bytes), &n)
	return n
}

// span returns the numbers from first to last.
func span(first, last int) (numbers []int) {
	for n := first; n <= last; n++ {
		numbers = append(numbers, n)
	}
	return numbers
}

func (f *fixture) publish(s *Store, account, addr string, first, last int) {
	f.Helper()
	for _, n := range span(first, last) {
		_, _, err := s.Append(f.Context(), f.topic(account, addr), numbered(n), "")
		f.must(err)
	}
}

type reception struct {
	*Subscription
	mu      sync.Mutex
	numbers []int
	last    message.Message
}

func (r *reception) Live(m *message.Message, _ *fanout.Batch) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.numbers, r.last = append(r.numbers, number(m)), message.Message{ID: m.ID, From: m.From, Address: m.Address, Cursor: m.Cursor}
}

func (r *reception) Replay(_ context.Context, m *message.Message) error {
	r.Live(m, nil)
	return nil
}

func (r *reception) Gap() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.numbers = append(r.numbers, gap)
}

func (r *reception) got() ([]int, message.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.numbers), r.last
}

func (f *fixture) subscribe(s *Store, account, pattern, since string) *reception {
	f.Helper()
	r := &reception{}
	var err error
	r.Subscription, err = s.Subscribe(f.Context(), account, pattern, since, r)
	f.must(err)
	f.Cleanup(r.Close)
	_, err = r.Start(f.Context())
	f.must(err)
	return r
}

// expect waits for as many deliveries as want has, and returns the last message's cursor.
func (f *fixture) expect(r *reception, want ...int) string {
	f.Helper()
	natstest.Eventually(f, fmt.Sprintf("%d deliveries", len(want)), func() bool {
		got, _ := r.got()
		return len(got) >= len(want)
	})
	got, last := r.got()
	if !slices.Equal(got, want) {
		f.Fatalf("got %v, want %v", got, want)
	}
	return last.Cursor
}

func (f *fixture) wantRecovered(s *Store, account, addr, cursor string, want bool) {
	f.Helper()
	r := f.subscribe(s, account, addr, cursor)
	defer r.Close()
	if r.Recovered() != want {
		f.Fatalf("recovered is %v, want %v", !want, want)
	}
}

func (f *fixture) cursorNow(s *Store, account, addr string) string {
	r := f.subscribe(s, account, addr, "")
	defer r.Close()
	return r.Cursor()
}

func (f *fixture) readAll(s *Store, account, addr string, limit, maxBytes int, keep func(*message.Message) bool) (numbers []int) {
	f.Helper()
	for before := ""; ; {
		page, next, err := s.Read(f.Context(), f.topic(account, addr), before, limit, keep, maxBytes)
		f.must(err)
		if len(page) > limit {
			f.Fatalf("a page has %d messages, over its limit of %d", len(page), limit)
		}
		for _, m := range slices.Backward(page) {
			numbers = append(numbers, number(m))
		}
		before = next
		if next == "" {
			slices.Reverse(numbers)
			return numbers
		}
	}
}
