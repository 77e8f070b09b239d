package jstream_test

import (
	"log/slog"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/scopewire/scopewire/internal/jstream"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

func TestAReplacementIsRefusedOnlyIfItWasOvertaken(t *testing.T) {
	conn := natstest.JetStream(t, 3).Connect(t)
	config := jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}, Replicas: 3}
	s, err := jstream.Open(t.Context(), jstream.Share(conn), config, slog.New(slog.DiscardHandler))
	must(t, err)
	// The connection's node may not have heard yet that the new stream listens.
	must(t, jstream.Retry(t.Context(), func() error {
		_, err := s.Write(t.Context(), jstream.Once("s.other", nil))
		return err
	}))
	last := write(t, s, "s.key", "first")
	for range 20 {
		// With no wait for its acknowledgement, this write is still under way when the next arrives.
		must(t, conn.Publish("s.key", nil))
		ack, err := s.Write(t.Context(), jstream.Replacing("s.key", last+1, nil))
		must(t, err)
		must(t, conn.Publish("s.key", nil))
		if _, err := s.Write(t.Context(), jstream.Replacing("s.key", ack.Sequence, nil)); !jstream.IsOvertaken(err) {
			t.Fatalf("a write that came second got %v", err)
		}
		last = write(t, s, "s.key", "next")
	}
}
