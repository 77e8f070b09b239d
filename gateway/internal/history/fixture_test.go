package history

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/gateway/internal/fanout"
	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/internal/jstream"
	"github.com/scopewire/scopewire/internal/project"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/suite"
	"github.com/scopewire/scopewire/internal/wire"
)

// TestMain fixes the seed; -rapid.seed overrides it.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	suite.Main(m, 6)
}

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

	// policies, by the address's last segment, take the place of policy.
	policies map[string]project.History

	checkInterval time.Duration
	configure     func(*Config)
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
	return Topic{Account: account, Address: addr, Policy: cmp.Or(f.policies[path.Base(addr)], f.policy), MaxRootBytes: f.quota}
}

func (f *fixture) open() *Store { return f.openAt(f.cluster.URL()) }

func (f *fixture) openAt(url string) *Store {
	f.Helper()
	connect := func() *jstream.Conn {
		conn, err := nats.Connect(url, nats.MaxReconnects(-1), nats.ReconnectWait(20*time.Millisecond), nats.ReconnectBufSize(-1),
			nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
		f.must(err)
		f.Cleanup(conn.Close)
		return jstream.Share(conn)
	}
	config := Config{
		Conn: connect(), UpkeepConn: connect(), CaptureConn: connect(), UpdatesConn: connect(), Budget: &jstream.Budget{}, Gateway: rand.Text(), CheckInterval: f.checkInterval,
		Replicas: f.replicas, Log: slog.New(slog.DiscardHandler), Secret: []byte("cursors"), Stamper: stamper,
		Accounts:     func() []string { return []string{acme, globex, neighbour} },
		KeepsHistory: func(account string) bool { return account != "" },
		Lookup:       func(account, addr string) (Topic, bool) { return f.topic(account, addr), true },
	}
	if f.configure != nil {
		f.configure(&config)
	}
	s, err := Open(f.Context(), config)
	f.must(err)
	f.Cleanup(s.Close)
	return s
}

// crash cuts a gateway off for good.
func crash(s *Store) {
	s.config.CaptureConn.Close()
	s.config.UpdatesConn.Close()
	s.config.UpkeepConn.Close()
	s.config.Conn.Close()
}

// reconfigure restarts NATS with more settings for JetStream.
func (f *fixture) reconfigure(settings string) {
	f.editConfig("jetstream {", "jetstream { "+settings+",")
}

func (f *fixture) editConfig(old, replacement string) {
	for i := range f.replicas {
		f.cluster.Stop(i)
		file := filepath.Join(f.cluster.Dir, fmt.Sprintf("nats-%d.conf", i+1))
		text, err := os.ReadFile(file)
		f.must(err)
		f.must(os.WriteFile(file, bytes.Replace(text, []byte(old), []byte(replacement), 1), 0o600))
	}
	for i := range f.replicas {
		f.cluster.Start(i)
	}
	f.cluster.WaitReady()
}

// stall holds back a root's writes, as a sweep that lags does.
func stall(s *Store, account string) (resume func()) {
	r, lagging := s.rootOf(account), &pass{done: make(chan struct{})}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.written, r.running, r.next = 1<<40, lagging, &pass{}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.written, r.quota, r.running, r.next = 0, 0, nil, nil
		close(lagging.done)
	}
}

// settle waits until a gateway has nothing left to remove for a root.
func (f *fixture) settle(s *Store, account string) {
	f.Helper()
	r := s.rootOf(account)
	natstest.Eventually(f, "the end of the sweep", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.running == nil && r.next == nil
	})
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

// neighbour is an account in acme's shard.
var neighbour = func() string {
	for n := 0; ; n++ {
		if account := fmt.Sprint("ANEIGHBOUR", n); shardIndex(account) == shardIndex(acme) {
			return account
		}
	}
}()

func ticket(n int) string { return fmt.Sprintf("desk/t-%d/messages", n) }

// padded is numbered, with a size and an age.
func padded(n, size int, age time.Duration) *message.Message {
	m := numbered(n)
	m.Payload.Bytes = append(m.Payload.Bytes, bytes.Repeat([]byte(" "), size)...)
	m.Time = time.Now().Add(-age)
	return m
}

func (f *fixture) append(s *Store, account, addr string, m *message.Message) error {
	_, _, err := s.Append(f.Context(), f.topic(account, addr), m, "")
	return err
}

// seed stores one message on each of many topics quickly, and tells no gateway.
func (f *fixture) seed(s *Store, account string, first, last int, age time.Duration) {
	f.Helper()
	for numbers := range slices.Chunk(span(first, last), jstream.MaxBatch) {
		var msgs []*nats.Msg
		for _, n := range numbers {
			msg, _, err := s.prepare(f.topic(account, ticket(n)), padded(n, 0, age), "")
			f.must(err)
			msgs = append(msgs, msg)
		}
		f.must(s.shardOf(account).stream.WriteAll(f.Context(), msgs))
	}
}

// weight reads all of a root's messages, and returns what they count for.
func (f *fixture) weight(s *Store, account string) (total int64) {
	f.Helper()
	u := s.upkeepOf(account)
	f.must(u.stream.Each(f.Context(), u.all(kindMessage), 0, func(entry jstream.Entry) error {
		total += charge(entry.Subject, entry.Data)
		return nil
	}))
	return total
}

// expectGap waits for a gap notice, and returns the messages beside it.
func (f *fixture) expectGap(r *reception) []int {
	f.Helper()
	natstest.Eventually(f, "a gap", func() bool {
		got, _ := r.got()
		return slices.Contains(got, gap)
	})
	got, _ := r.got()
	return slices.DeleteFunc(got, func(n int) bool { return n == gap })
}
