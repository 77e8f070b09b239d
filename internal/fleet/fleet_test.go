package fleet

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/scopewire/scopewire/internal/control/journal"
	"github.com/scopewire/scopewire/internal/control/state"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/natsauth"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const interval = 20 * time.Millisecond

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// background runs loop until stop is called or the test ends.
func background(t *testing.T, loop func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { loop(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func connect(t *testing.T, url string) *nats.Conn {
	conn, err := nats.Connect(url)
	must(t, err)
	t.Cleanup(conn.Close)
	return conn
}

func join(t *testing.T, url, name string) *Fleet {
	f := joinWithoutHeartbeat(t, url, name)
	stop, err := f.beats.Start()
	must(t, err)
	t.Cleanup(stop)
	return f
}

func joinWithoutHeartbeat(t *testing.T, url, name string) *Fleet {
	conn, log := connect(t, url), slog.New(slog.DiscardHandler)
	j := journal.New(journal.Config{
		Conn: conn, Marks: journal.MarkFile(filepath.Join(t.TempDir(), "mark")), Keys: &natsauth.Keys{Secret: natsauth.NewSecret()},
		Changed: func(_, _ *state.State, _ []string, applied func()) { applied() }, Log: log,
	})
	must(t, j.Open(t.Context(), 1))
	f := New(Config{Conn: conn, Journal: j, Name: name, BeatInterval: interval, Log: log})
	must(t, f.Serve("name", func(question []byte) ([]byte, error) { return append(question, name...), nil }))
	answer, err := f.Listen()
	must(t, err)
	background(t, answer)
	must(t, f.Join(t.Context()))
	return f
}

func wantOthers(t *testing.T, f *Fleet, want ...string) {
	t.Helper()
	var got []string
	for _, other := range f.others() {
		got = append(got, other.Name)
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		t.Errorf("the others are %q, want %q", got, want)
	}
}

// crash returns once NATS has lost the gateway.
func crash(t *testing.T, crashed, witness *Fleet) {
	crashed.cfg.Conn.Close()
	natstest.Eventually(t, "NATS loses the gateway", func() bool {
		_, err := witness.cfg.Conn.Request(questionSubject(crashed.ID(), "name"), nil, 100*time.Millisecond)
		return errors.Is(err, nats.ErrNoResponders)
	})
}

func TestAskOthersAndRestart(t *testing.T) {
	t.Parallel()
	url := natstest.JetStream(t, 1).URL()
	join(t, url, "a")
	crashed := join(t, url, "b")
	asker := join(t, url, "c")
	crash(t, crashed, asker)
	got := map[string]Answer{}
	for _, answer := range asker.AskOthers(t.Context(), "name", []byte("I am ")) {
		got[answer.From.Name] = answer
	}
	if len(got) != 2 || string(got["a"].Data) != "I am a" || got["a"].Err != nil || !errors.Is(got["b"].Err, nats.ErrNoResponders) {
		t.Errorf("got %+v", got)
	}
	wantOthers(t, join(t, url, "b"), "a", "c")
}

func TestWatchGivesUpOnlyAGatewayThatIsGone(t *testing.T) {
	t.Parallel()
	url := natstest.JetStream(t, 1).URL()
	join(t, url, "sound")
	joinWithoutHeartbeat(t, url, "without heartbeat")
	crashed := join(t, url, "crashed")
	watcher := join(t, url, "watcher")
	var allNodesLive, gaveUp atomic.Bool
	var rounds atomic.Int32
	background(t, func(ctx context.Context) {
		watcher.Watch(ctx, func() bool {
			rounds.Add(1)
			return allNodesLive.Load()
		}, func() { gaveUp.Store(true) })
	})
	crash(t, crashed, watcher)
	natstest.Eventually(t, "many rounds with a node missing", func() bool { return rounds.Load() > 2*goneAfterBeats })
	wantOthers(t, watcher, "crashed", "sound", "without heartbeat")
	allNodesLive.Store(true)
	natstest.Eventually(t, "the gateway is given up", gaveUp.Load)
	wantOthers(t, watcher, "sound", "without heartbeat")
}

func TestOnlyTheSideThatHearsItselfForgetsTheOther(t *testing.T) {
	t.Parallel()
	url := natstest.JetStream(t, 1).URL()
	proxy := natstest.NewProxy(t, url)
	start := func(url, id string) *Heartbeats {
		h := NewHeartbeats(connect(t, url), id, interval)
		stop, err := h.Start()
		must(t, err)
		t.Cleanup(stop)
		return h
	}
	near, far := start(url, "near"), start(proxy.Addr(), "far")
	natstest.Eventually(t, "they hear each other", func() bool { return near.Missed("far") <= 1 && far.Missed("near") <= 1 })
	proxy.Stall()
	natstest.Eventually(t, "far is forgotten", func() bool { return len(near.Others()) == 0 })
	if near.Missed("far") != DeadBeats || !slices.Equal(far.Others(), []string{"near"}) {
		t.Errorf("far has missed %d beats, and knows %q", near.Missed("far"), far.Others())
	}
	var appeared atomic.Bool
	near.Notify(Watcher{Appeared: func(id string) { appeared.Store(id == "far") }, Tick: func() {}})
	proxy.Restore()
	natstest.Eventually(t, "far appears again", appeared.Load)
}

type candidate struct {
	*Election
	stop                 func()
	working, interrupted atomic.Bool
}

func (c *candidate) Begin() error {
	c.working.Store(true)
	return nil
}
func (c *candidate) Check()                {}
func (c *candidate) Yield(context.Context) { c.working.Store(false) }
func (c *candidate) Interrupted()          { c.interrupted.Store(true) }

func stand(t *testing.T, url, id string, round time.Duration) *candidate {
	c, conn := &candidate{}, connect(t, url)
	var err error
	c.Election, err = StandBy(t.Context(), ElectionConfig{Conn: conn, Gateway: id, Name: "job", Group: "job", Round: round, Job: c})
	must(t, err)
	must(t, conn.Flush())
	c.stop = background(t, c.Run)
	return c
}

func TestAHandOverIsNoInterruption(t *testing.T) {
	t.Parallel()
	url := natstest.JetStream(t, 1).URL()
	first, second := stand(t, url, "b", time.Hour), stand(t, url, "a", time.Hour)
	if !first.working.Load() || !first.interrupted.Load() || second.working.Load() {
		t.Fatal("the first gateway must take the job that nobody had, and the second must not")
	}
	first.stop()
	must(t, first.HandOver(t.Context()))
	first.Close()
	if first.Elected() || !second.Elected() || !second.working.Load() || second.interrupted.Load() {
		t.Error("the job did not pass on without an interruption")
	}
	second.stop()
	if err := second.HandOver(t.Context()); !errors.Is(err, nats.ErrNoResponders) {
		t.Errorf("with no standby: %v", err)
	}
}

func TestAFrozenGatewayIsReplacedAndTheHigherIDYields(t *testing.T) {
	t.Parallel()
	url := natstest.JetStream(t, 1).URL()
	proxy := natstest.NewProxy(t, url)
	frozen, standby := stand(t, proxy.Addr(), "b", interval), stand(t, url, "a", interval)
	proxy.Stall()
	natstest.Eventually(t, "the standby takes over", func() bool { return standby.working.Load() && standby.interrupted.Load() })
	proxy.Restore()
	natstest.Eventually(t, "the other yields", func() bool { return !frozen.working.Load() && !frozen.Elected() })
	if !standby.Elected() {
		t.Error("both have yielded")
	}
}
