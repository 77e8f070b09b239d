package history

import (
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

func TestADirectMessageTooLargeToStoreIsAGap(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.quota = 64 << 10
	s, conn := f.open(), f.cluster.Connect(t)
	r := f.subscribe(s, acme, room, "")
	f.publishDirect(conn, 1, 1)
	before := f.expect(r, 1)
	f.must(conn.Publish(direct, []byte("2"+strings.Repeat(" ", 100<<10))))
	f.publishDirect(conn, 3, 20)
	natstest.Eventually(t, "the last message", func() bool {
		got, _ := r.got()
		return slices.Contains(got, 20)
	})
	// A check against the stream may tell of the same loss again.
	got, _ := r.got()
	if got[1] != gap || !slices.Equal(slices.DeleteFunc(slices.Clone(got), func(n int) bool { return n == gap }), append([]int{1}, span(3, 20)...)) {
		t.Errorf("got %v, want all but 2, and a gap in its place", got)
	}
	f.wantRecovered(s, acme, room, before, false)
}

func TestAFeedThatCannotBeHealedIsLogged(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	var log natstest.Log
	s, err := Open(t.Context(), Config{
		Conn: f.cluster.Connect(t), Gateway: "one", Log: slog.New(slog.NewTextHandler(&log, nil)), Secret: []byte("cursors"), Stamper: stamper,
		Lookup: func(account, addr string) (Topic, bool) { return f.topic(account, addr), true },
	})
	f.must(err)
	defer s.Close()
	f.subscribe(s, acme, room, "")
	sh := s.shardOf(acme)
	_, err = sh.stream.Write(t.Context(), &nats.Msg{Subject: sh.subject(kindLossMark, acme, address.Tokens(room)), Data: []byte{0xff}})
	f.must(err)
	s.Resync()
	log.Await(t, "a format that this release cannot read")
}
