package session_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
)

// The work is counted in bytes allocated by the whole process, the client's and
// NATS's included, so this test must not run in parallel with others.
func TestASubscriptionCostsTheSameAmongMany(t *testing.T) {
	// Going over the whole set for each subscription takes more than 100 KiB.
	const count, allowance = 900, 32 << 10
	// The whole set is written 20 times a second while it changes, so a slow run may take more.
	const allowancePerSecond = 24 << 10
	s := newSite(t, gatewaytest.Start(t), unlimited, "")
	topic := func(n int) string { return fmt.Sprintf("chat/room-%03d/messages", n) }
	measure := func(what string, work func()) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		start := time.Now()
		work()
		allowed := allowance + uint64(time.Since(start).Seconds()*allowancePerSecond)
		runtime.ReadMemStats(&after)
		each := (after.TotalAlloc - before.TotalAlloc) / count
		t.Logf("%s: %d bytes for each subscription", what, each)
		if each > allowed {
			t.Errorf("%s took more than %d bytes for each", what, allowed)
		}
	}
	all := func(c *client, kind, answer string) {
		for n := range count {
			c.Send(build(kind, topic(n), nil))
		}
		for range count {
			c.Expect(frame{"type": answer})
		}
	}

	ann := s.join("ann")
	measure("subscribing", func() { all(ann, "subscribe", "subscribed") })
	measure("unsubscribing", func() { all(ann, "unsubscribe", "unsubscribed") })

	bob := s.join("bob")
	all(bob, "subscribe", "subscribed")
	measure("closing", func() { s.leave(bob) })
	measure("restoring", func() { bob = s.login(s.token("bob"), reconnect) })
	equal(t, "restored", len(strings.Fields(restored(t, bob))), count)
	measure("narrowing", func() {
		bob.Want(frame{"type": "reauth", "token": s.token("bob", topic(7))}, frame{"success": true})
		equal(t, "notices", len(bob.Drain()), count-1)
	})
	equal(t, "what a reconnect restores", restored(t, s.login(s.token("bob"), reconnect)), topic(7))
}
