package jstream_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/jstream"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

// slowStream is a stream whose requests the test answers itself, through a real server.
type slowStream struct {
	*jstream.Stream
	t        *testing.T
	conn     *nats.Conn
	requests chan *nats.Msg
	callers  sync.WaitGroup
	ctx      context.Context
}

func newSlowStream(t *testing.T) *slowStream {
	conn := natstest.JetStream(t, 1).Connect(t)
	ctx, cancel := context.WithCancel(t.Context())
	s := &slowStream{Stream: jstream.New(jstream.Share(conn), jetstream.StreamConfig{Name: "S"}), t: t, conn: conn, requests: make(chan *nats.Msg, 1024), ctx: ctx}
	_, err := conn.ChanSubscribe("s.>", s.requests)
	must(t, err)
	t.Cleanup(func() {
		cancel()
		s.callers.Wait()
	})
	return s
}

func (s *slowStream) write(account string, count int) {
	for range count {
		s.callers.Go(func() { _, _ = s.For(account).Write(s.ctx, &nats.Msg{Subject: "s." + account}) })
	}
}

func (s *slowStream) take(count int) (held []*nats.Msg) {
	for range count {
		held = append(held, <-s.requests)
	}
	return held
}

func TestARootsRequestsWaitOnlyForItsOwn(t *testing.T) {
	const share = 32
	s := newSlowStream(t)
	s.write("noisy", 10*share)
	held := s.take(share)
	s.write("quiet", 1)
	if next := s.take(1)[0]; next.Subject != "s.quiet" {
		t.Errorf("%s came after the noisy root's share", next.Subject)
	}

	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := s.For("noisy").Write(ctx, &nats.Msg{Subject: "s.noisy"}); !errors.Is(err, fault.RateLimitExceeded) || !strings.Contains(err.Error(), "32 writes") {
		t.Errorf("a write that got no turn gave %v", err)
	}
	must(t, held[0].Respond([]byte("{}")))
	if next := s.take(1)[0]; next.Subject != "s.noisy" {
		t.Errorf("%s took the turn that was given back", next.Subject)
	}
}

func TestLargeWritesTakeMoreOfARootsShare(t *testing.T) {
	s := newSlowStream(t)
	large := func() *nats.Msg { return &nats.Msg{Subject: "s.noisy", Data: make([]byte, 900_000)} }
	for range 2 {
		s.callers.Go(func() { _, _ = s.For("noisy").Write(s.ctx, large()) })
	}
	s.take(2)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := s.For("noisy").Write(ctx, large()); !errors.Is(err, fault.RateLimitExceeded) || !strings.Contains(err.Error(), "2 MiB") {
		t.Errorf("a third large write gave %v", err)
	}
	if err := s.For("noisy").WriteAll(ctx, []*nats.Msg{{Subject: "s.noisy"}, large()}); !errors.Is(err, fault.RateLimitExceeded) {
		t.Errorf("a large batch gave %v", err)
	}
	s.write("noisy", 1)
	s.take(1)
}

func TestRootsTakeAFullConnectionInRotation(t *testing.T) {
	const noisyRoots, inAll = 8, 128
	s := newSlowStream(t)
	for n := range noisyRoots {
		s.write(fmt.Sprint("noisy", n), 100)
	}
	held := s.take(inAll)
	s.write("quiet", 1)
	for served := 0; ; served++ {
		must(t, held[served].Respond([]byte("{}")))
		if s.take(1)[0].Subject == "s.quiet" {
			return
		}
		// One round is enough. The rest allows for the quiet root's goroutine to start.
		if served > inAll/2 {
			t.Fatalf("the quiet root still waits after %d requests of others", served)
		}
	}
}

func TestACrowdOfReadsDoesNotCutTheConnection(t *testing.T) {
	s, js := open(t, full)
	write(t, s, "s.large", strings.Repeat("x", 500_000))
	var readers sync.WaitGroup
	for n := range 400 {
		readers.Go(func() {
			if page, err := s.For(fmt.Sprint(n%50)).Page(t.Context(), "s.large", 0, 1, 1); err != nil || len(page.Entries) != 1 {
				t.Errorf("read %d entries: %v", len(page.Entries), err)
			}
		})
	}
	readers.Wait()
	if cuts := js.Conn().Stats().Reconnects; cuts > 0 {
		t.Errorf("the connection was cut %d times", cuts)
	}
}

func TestAGatheredReadBeginsAfterItsCallersAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := jstream.NewGatherer[int, []int](3)
		answers := make([][]int, 6)
		for n := range answers {
			go func() {
				answers[n], _ = g.Ask(t.Context(), "key", n, func(questions []int) ([]int, error) {
					time.Sleep(time.Second)
					return questions, nil
				})
			}()
			synctest.Wait()
		}
		time.Sleep(time.Minute)
		synctest.Wait()
		if got := fmt.Sprint(answers); got != "[[0] [1 2 3] [1 2 3] [1 2 3] [4 5] [4 5]]" {
			t.Errorf("answers = %s", got)
		}
	})
}

func TestThoseWhoSharedAReadThatPanickedGetAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := jstream.NewGatherer[int, int](3)
		errs := make([]error, 3)
		for n := range errs {
			go func() {
				defer func() { _ = recover() }()
				_, errs[n] = g.Ask(t.Context(), "key", n, func([]int) (int, error) {
					time.Sleep(time.Second)
					panic("a bug")
				})
			}()
			synctest.Wait()
		}
		time.Sleep(time.Minute)
		synctest.Wait()
		if errs[2] == nil {
			t.Error("no answer passed for an empty one")
		}
	})
}

func TestLatestReadsInPagesAndProvesItIsCurrent(t *testing.T) {
	s, _ := open(t, full)
	var last uint64
	for n := range 8 {
		last = write(t, s, fmt.Sprint("s.a.", n%5), strings.Repeat("x", 200_000))
	}
	entries, err := s.Latest(t.Context(), []string{"s.a.*", "s.none"}, last)
	if err != nil || len(entries) != 5 || entries[4].Seq != last {
		t.Errorf("got %d entries: %v", len(entries), err)
	}
	for filter, known := range map[string]uint64{"s.a.*": last + 1, "s.none": last} {
		if _, err := s.Latest(t.Context(), []string{filter}, known); !errors.Is(err, jstream.ErrUnproven) {
			t.Errorf("%s up to %d gave %v", filter, known, err)
		}
	}
}

func TestFailingWritesAreThoseThatStorageRefuses(t *testing.T) {
	conn := jstream.Share(natstest.JetStream(t, 1).Connect(t))
	s := jstream.New(conn, jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}})
	wantFailing := func(span time.Duration, want int) {
		t.Helper()
		if got := conn.FailingWrites(span); len(got) != want {
			t.Errorf("failing for %v: %v", span, got)
		}
	}
	if _, err := s.Write(t.Context(), &nats.Msg{Subject: "s.a"}); err == nil {
		t.Fatal("a stream that is missing stored a message")
	}
	wantFailing(0, 1)
	wantFailing(time.Minute, 0)
	_, err := s.State(t.Context())
	must(t, err)
	write(t, s, "s.a", "1")
	if _, err := s.Write(t.Context(), jstream.Replacing("s.a", 0, nil)); err == nil {
		t.Fatal("a write that lost its race was stored")
	}
	wantFailing(0, 0)
}

func TestSearchesTakeMoreOfARootsShare(t *testing.T) {
	s := newSlowStream(t)
	_, err := s.conn.ChanSubscribe("$JS.API.DIRECT.GET.S", s.requests)
	must(t, err)
	for range 2 {
		s.callers.Go(func() { _, _ = s.For("noisy").Page(s.ctx, "s.*.alice", 0, 0, 1) })
	}
	s.take(2)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := s.For("noisy").Last(ctx, "s.*.bob"); !errors.Is(err, fault.RateLimitExceeded) {
		t.Errorf("a third search gave %v", err)
	}
	for range 8 {
		s.callers.Go(func() { _, _ = s.For("quiet").Page(s.ctx, "s.room.*", 0, 0, 1) })
	}
	s.take(8)
}
