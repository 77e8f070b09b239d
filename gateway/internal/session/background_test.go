package session_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/scopewire/scopewire/gateway/internal/root"
	"github.com/scopewire/scopewire/gateway/internal/session"
	"github.com/scopewire/scopewire/gateway/internal/socket"
	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
	"github.com/scopewire/scopewire/internal/testkit/wiretest"
)

// A tab that sends nothing but pongs outlives a client that went silent after it.
func TestBackgroundTab(t *testing.T) {
	t.Parallel()
	s := newSite(t, gatewaytest.Start(t), "", "")
	s = s.on(withDoor(t, s.gw, socket.Config{PingInterval: 500 * time.Millisecond, IdleTimeout: 5 * time.Second}))
	tab := s.join("tab")
	enter(tab, "general", nil)
	dead := s.socket(s.token("dead"))
	write(t, dead, frame{"type": "presence", "roomId": "general"})
	equal(t, "changes", nextChange(t, tab)+", "+nextChange(t, tab), "join tab, join dead")

	watcher := s.socket(s.token("watcher"))
	write(t, watcher, frame{"type": "lobbySubscribe", "lobbyId": "all"})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	general := field(t, field(t, read(t, watcher, frame{"type": "lobbySubscribed"}), "presence"), "general")
	if general["dead"] != nil {
		change, err := wiretest.Read(ctx, watcher)
		must(t, err)
		wiretest.Match(t, change, frame{"event": "leave", "actorId": "dead"})
	}
	equal(t, "members", present(t, tab, "general"), "tab")
}

// withDoor returns the gateway as reached through a WebSocket door with other settings.
func withDoor(t *testing.T, gw *server, settings socket.Config) *server {
	roots := (*root.Set)(reflect.ValueOf(gw.Gateway).Elem().FieldByName("roots").UnsafePointer())
	door := session.NewServer(roots, settings)
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { door.Accept(w, r, netip.Addr{}) }))
	t.Cleanup(func() {
		web.Close()
		door.Close(t.Context())
	})
	through := *gw
	through.URL = web.URL
	return &through
}
