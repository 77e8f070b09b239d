package restore

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

func wantResumed(t *testing.T, s *Store, clientID string, want []Subscription) {
	t.Helper()
	_, got, err := s.Open(t.Context(), "ACME", "alice", clientID, true)
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("client %q resumed %+v, want %+v: %v", clientID, got, want, err)
	}
}

func TestResumeSupersedesAHalfOpenConnection(t *testing.T) {
	t.Parallel()
	cluster := natstest.JetStream(t, 1)
	a, b := open(t, cluster), open(t, cluster)
	old, current := []Subscription{{Topic: "log", Cursor: "0"}, {Topic: "x"}}, []Subscription{{Topic: "log", Cursor: "5"}}
	for n, on := range [][2]*Store{{a, a}, {a, b}, {b, a}, {b, b}} {
		for _, closes := range []bool{true, false} {
			id := fmt.Sprint(n, closes)
			first := login(t, a, id)
			first.Save(old)
			settle(t, a)
			second := reconnect(t, on[0], id, "log", "x")
			if closes {
				first.Close(old)
			}
			second.Save(current)
			settle(t, a, b)
			wantResumed(t, on[1], id, current)
		}
	}
}

func TestOthersWhoShareAKeyAreNotSuperseded(t *testing.T) {
	t.Parallel()
	s := open(t, natstest.JetStream(t, 1))
	tab := login(t, s, "")
	tab.Save(topics("x"))
	reconnect(t, s, "", "x").Close(nil)
	tab.Close(topics("x"))
	reconnect(t, s, "", "x")

	twin := login(t, s, "id")
	twin.Save(topics("x"))
	reconnect(t, s, "id", "x").Close(nil)
	twin.Save(topics("x", "y"))
	twin.Close(topics("x", "y"))
	reconnect(t, s, "id", "x", "y")
}

func TestNewerCursorWinsWhenAGatewayMissedTheResume(t *testing.T) {
	t.Parallel()
	cluster := natstest.JetStream(t, 1)
	deaf, b := open(t, cluster), open(t, cluster)
	must(t, deaf.asks.Unsubscribe())
	old, current := []Subscription{{Topic: "log", Cursor: "0"}}, []Subscription{{Topic: "log", Cursor: "5"}}
	first := login(t, deaf, "id")
	first.Save(old)
	settle(t, deaf)
	reconnect(t, b, "id", "log").Save(current)
	settle(t, b)
	first.Close(old)
	settle(t, deaf)
	wantResumed(t, b, "id", current)
}
