package webhook

import (
	"log/slog"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

func TestFaultsThatCannotBeListedAreLogged(t *testing.T) {
	w := newWorld(t, 1)
	var log natstest.Log
	s, err := Open(t.Context(), Config{Conn: w.cluster.Connect(t), Keys: w.keys, TimeUnit: quick, Log: slog.New(slog.NewTextHandler(&log, nil))})
	must(t, err)
	defer s.Close(t.Context())
	js, err := jetstream.New(s.config.Conn)
	must(t, err)
	must(t, js.DeleteStream(t.Context(), queueStream))
	log.Await(t, "the webhook queue cannot be read")

	s.Close(t.Context())
	s.Published(source("desk", "acme", w.endpoint(nil).url), text("1"))
	log.Await(t, "a webhook was dropped")
}
