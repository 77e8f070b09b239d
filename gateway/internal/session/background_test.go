package session_test

import (
	"context"
	"testing"
	"time"

	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
	"github.com/scopewire/scopewire/internal/testkit/wiretest"
)

// A tab that sends nothing but pongs outlives a client that went silent after it.
func TestBackgroundTab(t *testing.T) {
	if testing.Short() {
		t.Skip("it lasts as long as the idle time-out")
	}
	s := newSite(t, gatewaytest.Start(t), "", "")
	tab := s.join("tab")
	enter(tab, "general", nil)
	dead := s.socket(s.token("dead"))
	write(t, dead, frame{"type": "presence", "roomId": "general"})
	equal(t, "changes", nextChange(t, tab)+", "+nextChange(t, tab), "join tab, join dead")
	t.Parallel() // only now, so that the time-out runs during the tests that are not

	watcher := s.socket(s.token("watcher"))
	write(t, watcher, frame{"type": "lobbySubscribe", "lobbyId": "all"})
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	general := field(t, field(t, read(t, watcher, frame{"type": "lobbySubscribed"}), "presence"), "general")
	if general["dead"] != nil {
		change, err := wiretest.Read(ctx, watcher)
		must(t, err)
		wiretest.Match(t, change, frame{"event": "leave", "actorId": "dead"})
	}
	equal(t, "members", present(t, tab, "general"), "tab")
}
