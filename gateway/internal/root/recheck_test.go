package root

import (
	"slices"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

func TestARootThatIsSlowToRecheckHoldsUpOnlyItsOwnChanges(t *testing.T) {
	f := newFixture(t)
	ann, gus := f.login(f.tokens["ann"]), f.login(f.tokens["gus"])
	ann.subscribe(messages)
	gus.subscribe(messages)

	ann.mu.Lock()
	unstick := sync.OnceFunc(ann.mu.Unlock)
	defer unstick()
	slow := make(chan accounts.Outcome, 1)
	go func() { slow <- f.takeSubscribing("ann") }()
	natstest.Eventually(t, "the recheck to begin", func() bool {
		ann.root.mu.Lock()
		defer ann.root.mu.Unlock()
		return ann.root.rechecking
	})

	if pending := f.takeSubscribing("gus").Pending; len(pending) > 0 || len(gus.out) != 1 {
		t.Errorf("the other root's change was answered with %v pending, and its client has %d events", pending, len(gus.out))
	}
	if pending := (<-slow).Pending; !slices.Equal(pending, []string{"gateway test"}) {
		t.Errorf("a change that is not in force was answered with %v pending", pending)
	}
	unstick()
	ann.want(messages + " ended not_authorized")
}

func TestARevocationDoesNotWaitForAStalledConnectionToNATS(t *testing.T) {
	f := newFixture(t)
	ann, other := f.login(f.tokens["ann"]), f.login(f.tokens["ann"])
	ann.subscribe(messages)

	var subscribing sync.WaitGroup
	defer subscribing.Wait()
	defer f.stallRoots(other)()
	subscribing.Go(func() {
		if other.Subscribe(Wanted{Topic: journal}, func(Opened) {}) == nil && other.find(subscriptionKey{topic: journal}) != nil {
			t.Error("a subscription outlived the revocation that it raced")
		}
	})

	if pending := f.takeSubscribing("ann").Pending; len(pending) > 0 || len(ann.out) != 1 {
		t.Errorf("the change was answered with %v pending, and the client has %d events", pending, len(ann.out))
	}
	ann.want(messages + " ended not_authorized")
}

func TestAGatewayThatWasGivenUpDeliversNothingUntilItHasRechecked(t *testing.T) {
	f := newFixture(t)
	other, err := accounts.Open(t.Context(), accounts.Config{Keys: f.keys, Name: "other", Log: f.set.Log, Dial: func(options ...nats.Option) (*nats.Conn, error) {
		return nats.Connect(f.url, options...)
	}})
	f.must(err)
	t.Cleanup(other.Close)
	f.must(other.Start(t.Context(), accounts.Hooks{}))
	ann := f.login(f.tokens["ann"])
	ann.subscribe(messages)
	f.control.Cut()
	natstest.Eventually(t, "the gateway to be given up", func() bool { return len(other.State().Gateways()) == 1 })
	if pending := f.takeSubscribingAt(other, "ann").Pending; len(pending) > 0 {
		t.Fatalf("the change still waits for %v", pending)
	}

	ann.mu.Lock()
	unstick := sync.OnceFunc(ann.mu.Unlock)
	defer unstick()
	f.control.Restore()
	natstest.Eventually(t, "the relay to wait for the recheck", func() bool {
		if ann.root.relay.Ready(t.Context()) == nil {
			t.Fatal("the relay delivers while a revoked subscription is still open")
		}
		ann.root.mu.Lock()
		defer ann.root.mu.Unlock()
		return len(ann.root.awaitingRecheck) > 0
	})
	unstick()
	ann.want(messages + " ended not_authorized")
	natstest.Eventually(t, "the relay to be back", func() bool { return ann.root.relay.Sync(t.Context()) == nil })
}
