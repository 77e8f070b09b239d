package gateway

import (
	"errors"
	"log/slog"
	"net"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/internal/testkit/suite"
)

// A relay repairs its root's account only if it learns that it was refused.
func TestTheEmbeddedNATSCanRefuseARelay(t *testing.T) {
	t.Parallel()
	g, err := New(t.Context(), Config{DataDir: suite.TempDir(t), Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer g.Close()
	for range 20 {
		_, err := g.roots.Dial(t.Context(), func(socket net.Conn) net.Conn { return socket }, nats.NoReconnect(), nats.FlusherTimeout(5*time.Second))
		if !errors.Is(err, nats.ErrAuthorization) {
			t.Fatalf("a login without credentials gave %v", err)
		}
	}
}
