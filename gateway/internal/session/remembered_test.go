package session_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
)

func TestWhatIsAcceptedIsRestored(t *testing.T) {
	t.Parallel()
	c := cases{t, gatewaytest.Start(t), unlimited}

	c.run("a subscription that would not fit is refused", func(t *testing.T, s site) {
		filters := make([]string, 100)
		for i := range filters {
			filters[i] = fmt.Sprintf("%036d", i)
		}
		ann, topic := s.join("ann"), func(n int) string { return fmt.Sprintf("chat/general/t%02d", n) }
		const fit = 65
		for n := range fit {
			ann.Want(subscribe(topic(n), "filters", filters), subscribed)
		}
		refusal := ann.Want(subscribe(topic(fit), "filters", filters), failure("too_many_subscriptions"))
		contains(t, refusal.String("hint"), "262144 bytes")
		ann.Want(subscribe(topic(0), "filters", filters), subscribed) // in place of itself
		ann.Subscribe(topic(fit))
		ann.Want(build("setFilters", topic(fit), []any{"filters", filters}), failure("too_many_subscriptions"))
		s.leave(ann)
		equal(t, "restored", len(strings.Fields(restored(t, s.login(s.token("ann"), reconnect)))), fit+1)
	})

	c.run("a thousand fit, each with room for a cursor", func(t *testing.T, s site) {
		ann := s.join("ann")
		if size := len(ann.Want(subscribe(journal), subscribed).String("cursor")); size == 0 || size > 64 {
			t.Fatalf("a cursor has %d bytes, and 64 are kept for it", size)
		}
		for n := range 999 {
			ann.Subscribe(fmt.Sprintf("chat/%036d/messages", n))
		}
		s.leave(ann)
		equal(t, "restored", len(strings.Fields(restored(t, s.login(s.token("ann"), reconnect)))), 1000)
	})
}
