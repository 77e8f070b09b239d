package jstream_test

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/scopewire/scopewire/internal/jstream"
)

// playedJetStream returns a connection to a NATS without JetStream, and a way to answer in
// its place. No test can fail the writes of one node in a process.
func playedJetStream(t *testing.T) (_ *nats.Conn, answer func(subject string, reply func(*nats.Msg))) {
	t.Parallel()
	plain, err := server.NewServer(&server.Options{DontListen: true, NoSigs: true})
	must(t, err)
	plain.Start()
	t.Cleanup(plain.WaitForShutdown)
	t.Cleanup(plain.Shutdown)
	raw, err := nats.Connect("", nats.InProcessServer(plain))
	must(t, err)
	t.Cleanup(raw.Close)
	return raw, func(subject string, reply func(*nats.Msg)) {
		_, err := raw.Subscribe("$JS.API."+subject, reply)
		must(t, err)
	}
}

func TestAStreamWithoutALeaderIsNamedThoughNobodyWrites(t *testing.T) {
	raw, answer := playedJetStream(t)
	answers := make(chan string, 1)
	answer("STREAM.INFO.S", func(msg *nats.Msg) { _ = msg.Respond([]byte(<-answers)) })
	conn := jstream.Share(raw)
	const led = `{"config": {"num_replicas": 3}, "cluster": {"leader": "one"}}`
	for _, c := range []struct {
		answer string
		named  int
	}{
		{`{"config": {"num_replicas": 3}, "cluster": {}}`, 1},
		{led, 0},
		{`{"error": {"err_code": 10008}}`, 1},
		{led, 0},
		{`{"error": {"err_code": 10059}}`, 0}, // not found
	} {
		answers <- c.answer
		_, err := jstream.New(conn, jetstream.StreamConfig{Name: "S"}).Info(t.Context())
		if got := conn.Leaderless(0); len(got) != c.named || len(conn.Leaderless(time.Hour)) > 0 {
			t.Errorf("%s gave %v, and named %v", c.answer, err, got)
		}
	}
}

func TestCountsComeOnlyFromTheLeader(t *testing.T) {
	raw, answer := playedJetStream(t)
	leaders := make(chan string, 1)
	answer("STREAM.INFO.S", func(msg *nats.Msg) {
		_ = msg.Respond([]byte(`{"config": {"num_replicas": 3}, "state": {"subjects": {"s.a": 150}}, "cluster": {"leader": "` + <-leaders + `"}}`))
	})
	stream := jstream.New(jstream.Share(raw), jetstream.StreamConfig{Name: "S"})
	for leader, want := range map[string]uint64{"one": 150, "": 0} {
		leaders <- leader
		if counts, err := stream.Counts(t.Context(), "s.a"); counts["s.a"] != want || (err == nil) != (want > 0) {
			t.Errorf("with the leader %q: %v, %v", leader, counts, err)
		}
	}
}

// This plays the leader of a stream that is empty, and a replica that still has an entry.
func TestASilentReplicaIsNamedAndNotRead(t *testing.T) {
	raw, answer := playedJetStream(t)
	replicas := make(chan server.PeerInfo, 1)
	answer("STREAM.INFO.S", func(msg *nats.Msg) {
		body, _ := json.Marshal(map[string]any{"cluster": server.ClusterInfo{Leader: "one", Replicas: []*server.PeerInfo{new(<-replicas)}}})
		_ = msg.Respond(body)
	})
	answer("STREAM.MSG.GET.S", func(msg *nats.Msg) { _ = msg.Respond([]byte(`{"error": {"err_code": 10037}}`)) })
	answer("DIRECT.GET.S", func(msg *nats.Msg) {
		_ = msg.RespondMsg(&nats.Msg{Header: nats.Header{jetstream.SequenceHeader: {"7"}}, Data: []byte("old")})
		_ = msg.RespondMsg(&nats.Msg{Header: nats.Header{"Status": {"204"}, jetstream.LastSequenceHeader: {"7"}}})
	})
	conn := jstream.Share(raw)
	stream := jstream.New(conn, jetstream.StreamConfig{Name: "S"})
	for _, c := range []struct {
		replica server.PeerInfo
		silent  bool
	}{
		{server.PeerInfo{Name: "healthy", Current: true, Active: time.Second}, false},
		{server.PeerInfo{Name: "stopped", Active: time.Minute}, true},
		{server.PeerInfo{Name: "catching up", Active: time.Millisecond, Lag: 5000}, false},
		{server.PeerInfo{Name: "stopped before the election"}, true},
		{server.PeerInfo{Name: "down", Active: time.Minute, Offline: true}, false},
	} {
		replicas <- c.replica
		_, err := stream.Info(t.Context())
		must(t, err)
		page, err := stream.For("ACME").Page(t.Context(), "s.>", 0, 5, 10)
		must(t, err)
		named := conn.SilentReplicas(0)
		if slices.Equal(named, []string{c.replica.Name}) != c.silent || (len(page.Entries) == 0) != c.silent {
			t.Errorf("%s: named %v, and read %v", c.replica.Name, named, page.Entries)
		}
		if early := conn.SilentReplicas(time.Hour); len(early) > 0 {
			t.Errorf("%v were named at first sight", early)
		}
	}
}
