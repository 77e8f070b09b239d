package webhook

import (
	"log/slog"
	"testing"

	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

func TestFaultsThatCannotBeListedAreLogged(t *testing.T) {
	w := newWorld(t, 1)
	var log natstest.Log
	s, err := Open(t.Context(), Config{Conn: w.cluster.Connect(t), Keys: w.keys, Log: slog.New(slog.NewTextHandler(&log, nil))})
	must(t, err)
	defer s.Close(t.Context())
	must(t, s.js.DeleteStream(t.Context(), queueStream))
	log.Await(t, "the webhook queue cannot be read")

	s.Close(t.Context())
	s.Published(source("desk", "acme", w.endpoint(nil).url), text("1"))
	log.Await(t, "a webhook was dropped")
}
