package history

import (
	"slices"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"pgregory.net/rapid"

	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/internal/jstream"
	"github.com/scopewire/scopewire/internal/project"
)

// interleave stores numbered messages on a topic, each after as many of another topic as apart says.
func (f *fixture) interleave(s *Store, addr string, apart []int) {
	f.Helper()
	var msgs []*nats.Msg
	add := func(addr string, n int) {
		msg, _, err := s.prepare(f.topic(acme, addr), padded(n, 0, 0), "")
		f.must(err)
		msgs = append(msgs, msg)
	}
	for i, between := range apart {
		for range between {
			add(other, 0)
		}
		add(addr, i+1)
	}
	for batch := range slices.Chunk(msgs, jstream.MaxBatch) {
		f.must(s.shardOf(acme).stream.WriteAll(f.Context(), batch))
	}
}

// A read's requests follow each other, so a gateway that is far from NATS pays for each one.
func TestAPageTakesFewRequestsHoweverLongItsTopicIs(t *testing.T) {
	f := newUnscrubbedFixture(t)
	f.policy = project.History{MaxMessages: 10_000}
	s := f.open()
	f.interleave(s, room, slices.Repeat([]int{1}, 4000))
	for name, c := range map[string]struct {
		keepThrough int
		requests    uint64
	}{
		"the newest page":                  {4000, 6},
		"a page behind 200 that are unfit": {3800, 18},
	} {
		_, _, err := s.Read(f.Context(), f.topic(acme, ticket(0)), "", 1, nil, 0) // learns the shard's end
		f.must(err)
		before := s.config.Conn.Stats().OutMsgs
		page, _, err := s.Read(f.Context(), f.topic(acme, room), "", 10, func(m *message.Message) bool { return number(m) <= c.keepThrough }, 0)
		f.must(err)
		if len(page) != 10 || number(page[9]) != c.keepThrough {
			t.Fatalf("%s has the wrong %d messages", name, len(page))
		}
		if requests := s.config.Conn.Stats().OutMsgs - before; requests > c.requests {
			t.Errorf("%s took %d requests, want %d at most", name, requests, c.requests)
		}
	}
}

// leaveOnlyTheLeader has the root's stream read as it is while a replica is silent.
func (f *fixture) leaveOnlyTheLeader(s *Store) {
	f.Helper()
	js, err := jetstream.New(s.config.Conn.Conn)
	f.must(err)
	name, err := js.StreamNameBySubject(f.Context(), s.shardOf(acme).prefix+">")
	f.must(err)
	stream, err := js.Stream(f.Context(), name)
	f.must(err)
	config := stream.CachedInfo().Config
	config.AllowDirect = false
	_, err = js.UpdateStream(f.Context(), config)
	f.must(err)
}

func TestAPageFromTheLeaderCostsLittleMoreThanItHolds(t *testing.T) {
	f := newUnscrubbedFixture(t)
	f.policy = project.History{MaxMessages: 10_000}
	s := f.open()
	f.interleave(s, room, slices.Repeat([]int{1}, 2000))
	f.interleave(s, ticket(1), append(make([]int, 1999), 3000))
	f.leaveOnlyTheLeader(s)
	for addr, most := range map[string]uint64{room: 60, ticket(1): 200} {
		before := s.config.Conn.Stats().OutMsgs
		page, _, err := s.Read(f.Context(), f.topic(acme, addr), "", 10, nil, 0)
		f.must(err)
		if len(page) != 10 || number(page[0]) != 1991 {
			t.Fatalf("%s has the wrong %d messages", addr, len(page))
		}
		if requests := s.config.Conn.Stats().OutMsgs - before; requests > most {
			t.Errorf("%s took %d requests, want %d at most", addr, requests, most)
		}
	}
	f.policy.MaxMessages = 100
	page, next, err := s.Read(f.Context(), f.topic(acme, room), "", 10, func(m *message.Message) bool { return number(m) <= 1903 }, 0)
	if err != nil || len(page) != 3 || next != "" {
		t.Errorf("3 fit messages are within the limit, but the page has %d, and goes on before %q: %v", len(page), next, err)
	}
}

func TestTrimmingFromTheLeaderKeepsWhatIsWithinItsLimit(t *testing.T) {
	f := newUnscrubbedFixture(t)
	f.policy = project.History{MaxMessages: 10_000}
	s := f.open()
	f.interleave(s, room, make([]int, 100))
	f.leaveOnlyTheLeader(s)
	for _, most := range []int{100, 99, 30, 2, 1, 1} {
		topic := f.topic(acme, room)
		topic.Policy.MaxMessages = int64(most)
		f.must(s.upkeepOf(acme).trim(f.Context(), topic, true))
		if got := f.readAll(s, acme, room, 100, 0, nil); !slices.Equal(got, span(101-most, 100)) {
			t.Errorf("with a limit of %d, the topic has %v", most, got)
		}
	}
}

func TestAReplayFromTheLeaderKeepsToItsLimit(t *testing.T) {
	f := newUnscrubbedFixture(t)
	s := f.open()
	cursor := f.cursorNow(s, acme, room)
	f.publish(s, acme, room, 1, 50)
	f.leaveOnlyTheLeader(s)
	for most, want := range map[int]int{5: 5, 50: 50, 60: 50} {
		r := &reception{}
		sub, err := s.Subscribe(f.Context(), acme, room, cursor, r)
		f.must(err)
		f.Cleanup(sub.Close)
		leavesOut, err := sub.LimitReplay(f.Context(), most, func(*message.Message) bool { return true })
		if err != nil || leavesOut != (want < 50) || sub.Missed() != want {
			t.Errorf("with a limit of %d: %d missed, leaves out is %v: %v", most, sub.Missed(), leavesOut, err)
		}
		_, err = sub.Start(f.Context())
		f.must(err)
		f.expect(r, span(51-want, 50)...)
	}
}

func TestPagesMissNothingHoweverUnevenlyATopicWasWritten(t *testing.T) {
	t.Run("from any replica", func(t *testing.T) { pageThroughUnevenTopics(t, false) })
	t.Run("from the leader", func(t *testing.T) { pageThroughUnevenTopics(t, true) })
}

func pageThroughUnevenTopics(t *testing.T, isLeaderOnly bool) {
	f := newUnscrubbedFixture(t)
	f.policy = project.History{MaxMessages: 10_000}
	s, topics := f.open(), 0
	if isLeaderOnly {
		f.leaveOnlyTheLeader(s)
	}
	rapid.Check(t, func(t *rapid.T) {
		topics++
		apart := rapid.SliceOfN(rapid.SampledFrom([]int{0, 0, 0, 0, 0, 1, 3, 40}), 0, 60).Draw(t, "apart")
		limit, every := rapid.IntRange(1, 8).Draw(t, "limit"), rapid.IntRange(1, 20).Draw(t, "every")
		f.interleave(s, ticket(topics), apart)
		got := f.readAll(s, acme, ticket(topics), limit, 0, func(m *message.Message) bool { return number(m)%every == 0 })
		want := slices.DeleteFunc(span(1, len(apart)), func(n int) bool { return n%every != 0 })
		if !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}
