package history

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

func (f *fixture) publishDirectAt(conn *nats.Conn, account, addr string, n, size int) {
	f.must(conn.Publish(capturePrefix+account+"."+address.Tokens(addr), []byte(strconv.Itoa(n)+strings.Repeat(" ", size))))
}

// overflow has acme lose direct publishes on 2,000 addresses, while its neighbour publishes 2.
func (f *fixture) overflow(s *Store, conn *nats.Conn, quiet *reception) {
	f.Helper()
	resume := stall(s, acme)
	for n := range 36 {
		f.publishDirectAt(conn, acme, other, n, 512<<10)
	}
	for n := range 2000 {
		f.publishDirectAt(conn, acme, ticket(n), n, 0)
	}
	f.publishDirectAt(conn, neighbour, room, 2, 0)
	f.expect(quiet, 1, 2)
	resume()
	natstest.Eventually(f, "the writes", s.intake.idle)
}

func TestABurstOverManyAddressesIsAGapForItsRootAlone(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.quota = 1 << 30
	s, second, conn := f.open(), f.open(), f.cluster.Connect(t)
	quiet, noisy := f.subscribe(second, neighbour, room, ""), f.subscribe(second, acme, ticket(1999), "")
	f.publishDirectAt(conn, neighbour, room, 1, 0)
	quietCursor, noisyCursor := f.expect(quiet, 1), noisy.Cursor()
	f.overflow(s, conn, quiet)

	f.expectGap(noisy)
	// A check that meets the outage while it is being stored tells of it, and so does the next.
	f.must(noisy.feed.check(t.Context(), toTheEnd))
	gaps, _ := noisy.got()
	f.wantRecovered(second, acme, ticket(1999), noisyCursor, false)
	f.publishDirectAt(conn, acme, ticket(1999), 7, 0)
	f.wantRecovered(s, acme, ticket(1999), f.expect(noisy, append(gaps, 7)...), true)

	f.wantRecovered(second, neighbour, room, quietCursor, true)
	f.must(quiet.feed.check(t.Context(), toTheEnd))
	f.publishDirectAt(conn, neighbour, room, 3, 0)
	f.expect(quiet, 1, 2, 3)
}

func TestBesideAnOlderGatewayARootsOutageIsAlsoOneThatItReads(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.configure = func(c *Config) { c.BesideOlder = func() bool { return true } }
	s := f.open()
	before, err := s.shardOf(acme).sharedHead(t.Context())
	f.must(err)
	s.intake.recordLoss(t.Context(), acme, loss{everywhere: true})
	if after, err := s.shardOf(acme).sharedHead(t.Context()); err != nil || after.outage <= before.outage {
		t.Errorf("the shard's outage went from %d to %d: %v", before.outage, after.outage, err)
	}
}

func TestCaptureDoesNoWorkForOneRootWhileOthersWait(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	slow := make(chan struct{})
	f.configure = func(c *Config) {
		c.Lookup = func(account, addr string) (Topic, bool) {
			if account == acme {
				<-slow
			}
			return f.topic(account, addr), true
		}
	}
	s, conn := f.open(), f.cluster.Connect(t)
	defer close(slow)
	quiet := f.subscribe(s, neighbour, room, "")
	before := s.config.Conn.Stats().InMsgs
	f.publishDirect(conn, 1, 30_000)
	f.publishDirectAt(conn, neighbour, room, 1, 0)
	f.expect(quiet, 1)
	if n := s.config.Conn.Stats().InMsgs - before; n > 10_000 {
		t.Errorf("%d messages came over the connection that clients wait for", n)
	}
}

func TestAHandOverTouchesOnlyTheRootsThatPublishDuringIt(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	first, second, conn := f.open(), f.open(), f.cluster.Connect(t)
	quiet, noisy := f.subscribe(second, neighbour, room, ""), f.subscribe(second, acme, room, "")
	f.publishDirectAt(conn, neighbour, room, 1, 0)
	f.publishDirect(conn, 1, 1)
	quietCursor, noisyCursor := f.expect(quiet, 1), f.expect(noisy, 1)
	f.settle(first, acme)
	defer stall(first, acme)()
	f.publishDirect(conn, 2, 2)
	f.publishDirectAt(conn, neighbour, room, 2, 0)
	f.expect(quiet, 1, 2)
	first.Close()
	f.wantRecovered(second, acme, room, noisyCursor, false)
	f.wantRecovered(second, neighbour, room, quietCursor, true)
}

func TestACapturerThatCannotStoreLeavesTheMessagesToTheNext(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	first, second, conn := f.open(), f.open(), f.cluster.Connect(t)
	r := f.subscribe(second, acme, room, "")
	f.publishDirect(conn, 1, 1)
	f.expect(r, 1)
	first.config.Conn.Close()
	f.expect(r, 1, gap)
	natstest.Eventually(t, "the first gateway leaves the group", func() bool { return first.config.CaptureConn.NumSubscriptions() == 0 })
	f.publishDirect(conn, 2, 40)
	f.expect(r, append([]int{1, gap}, span(2, 40)...)...)
}

func TestOneRootsSlowFeedDelaysNoOtherRootsChecks(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.checkInterval = quickly
	s := f.open()
	stuck, _ := f.stuckSink()
	f.follow(s, stuck, room)
	f.publish(s, acme, room, 1, 1)
	<-stuck.entered
	quiet := f.subscribe(s, neighbour, room, "")
	quiet.feed.unsubscribe() // so only checks find its messages
	for n := 1; n <= 3; n++ {
		f.publish(s, neighbour, room, n, n)
		f.expect(quiet, span(1, n)...)
	}
}

func TestRoutineChecksGoRoundTheRoots(t *testing.T) {
	t.Parallel()
	many, one := &checker{}, &checker{routine: []*feed{{}}}
	for range 1000 {
		many.routine = append(many.routine, &feed{})
	}
	shareRoutineChecks([]*checker{many, one})
	if len(many.due) != 63 || len(one.due) != 1 {
		t.Errorf("the roots have %d and %d checks", len(many.due), len(one.due))
	}
}

func TestLongReadsOfOtherRootsHoldUpNoRead(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	s := f.open()
	var entered, reading sync.WaitGroup
	defer reading.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	for i := range 4 {
		account := fmt.Sprint("ABUSY", i)
		f.publish(s, account, room, 1, 1)
		for range maxRootReads {
			entered.Add(1)
			reading.Go(func() {
				_, _, _ = s.Read(t.Context(), f.topic(account, room), "", 1, func(*message.Message) bool {
					entered.Done()
					<-ctx.Done()
					return true
				}, 0)
			})
		}
	}
	entered.Wait()
	f.publish(s, neighbour, room, 1, 1)
	if got := f.readAll(s, neighbour, room, 5, 0, nil); !slices.Equal(got, []int{1}) {
		t.Errorf("read %v", got)
	}
}

func TestARootWithTooManyLongAddressesToListStopsNoTrimming(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.editConfig("listen:", "max_pending: 1MB\nlisten:")
	s := f.open()
	var msgs []*nats.Msg
	for n := range 800 {
		msg, _, err := s.prepare(f.topic(acme, fmt.Sprintf("chat/%d%s/messages", n, strings.Repeat("李", 160))), numbered(n), "")
		f.must(err)
		msgs = append(msgs, msg)
	}
	f.must(s.shardOf(acme).stream.WriteAll(t.Context(), msgs))
	f.seed(s, neighbour, 1, 3, 2*defaultAge)
	f.must(s.shardOf(acme).trimAll(t.Context()))
	if left, cuts := f.stored(s, neighbour), s.config.UpkeepConn.Stats().Reconnects; left != 0 || cuts != 1 {
		t.Errorf("%d expired messages are left, and the connection was cut %d times", left, cuts)
	}
}

// stallEndings ends a feed of the root that cannot unsubscribe until resume is called.
func (f *fixture) stallEndings(s *Store, account string) (resume func()) {
	stalled, resume := context.WithCancel(f.Context())
	sh := s.shardOf(account)
	sh.mu.Lock()
	defer sh.mu.Unlock()
	sh.queueEndingLocked(&feed{feedKey: feedKey{account: account}, subscribe: func() (*nats.Subscription, error) {
		<-stalled.Done()
		return nil, stalled.Err()
	}})
	s.spawn(func() { sh.endFeeds(account) })
	return resume
}

func TestFeedsThatWaitToEndTakeNoGoroutines(t *testing.T) {
	const feeds = 1000
	f := newFixture(t, 1)
	s := f.open()
	defer f.stallEndings(s, acme)()
	before := runtime.NumGoroutine()
	for n := range feeds {
		f.subscribe(s, acme, ticket(n), "").Close()
	}
	if added := runtime.NumGoroutine() - before; added > feeds/2 {
		t.Errorf("%d waiting feeds take %d goroutines", feeds, added)
	}
}

func TestARootsFeedsEndInItsOwnTurn(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	s := f.open()
	leaving, quiet := f.subscribe(s, acme, room, ""), f.subscribe(s, neighbour, room, "")
	isLive := func(r *reception) func() bool {
		live, err := r.feed.subscribe()
		f.must(err)
		return live.IsValid
	}
	leavingIsLive, quietIsLive := isLive(leaving), isLive(quiet)
	done := f.stallEndings(s, acme)
	leaving.Close()
	quiet.Close()
	natstest.Eventually(t, "the end of the other root's feed", func() bool { return !quietIsLive() })
	if !leavingIsLive() {
		t.Error("a feed ended out of turn")
	}
	done()
	natstest.Eventually(t, "the end of the root's feed", func() bool { return !leavingIsLive() })
}

func TestAnErasureDoesNotWaitForUpkeep(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	s := f.open()
	f.publish(s, acme, room, 1, 3)
	for i := range maxUpkeep {
		done, err := s.upkeepTurns.Take(t.Context(), fmt.Sprint("busy", i), 1)
		f.must(err)
		defer done()
	}
	found := 0
	f.must(s.EraseMessages(t.Context(), acme, message.Erasure{Pattern: room}, nil, func(*message.Message) { found++ }))
	if found != 3 {
		t.Errorf("erased %d messages", found)
	}
}

func TestSubscriptionsThatHaveYetToEndCountAgainstTheirRoot(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.configure = func(c *Config) { c.MaxRootPatterns = 2 }
	s := f.open()
	resume := f.stallEndings(s, acme)
	for n := range 3 {
		f.subscribe(s, acme, ticket(n), "").Close()
	}
	if _, err := s.Subscribe(t.Context(), acme, room, "", &reception{}); !errors.Is(err, fault.RateLimitExceeded) {
		t.Errorf("a fifth subscription got %v", err)
	}
	f.subscribe(s, neighbour, room, "")
	resume()
	natstest.Eventually(t, "the subscriptions to end", func() bool {
		sh := s.shardOf(acme)
		sh.mu.Lock()
		defer sh.mu.Unlock()
		return len(sh.ending) == 0
	})
	f.subscribe(s, acme, room, "")
}
