package history

import (
	"slices"
	"testing"

	"github.com/nats-io/nats.go"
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

func TestPagesMissNothingHoweverUnevenlyATopicWasWritten(t *testing.T) {
	f := newUnscrubbedFixture(t)
	f.policy = project.History{MaxMessages: 10_000}
	s, topics := f.open(), 0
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
