package root

import (
	"slices"
	"sync"
	"testing"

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

	// The client library now holds its own lock in a write, and a subscribe waits for that.
	f.rootWrites.Lock()
	var subscribing sync.WaitGroup
	defer subscribing.Wait()
	defer f.rootWrites.Unlock()
	f.must(other.Publish(publication(messages, "1"), nil))
	natstest.Eventually(t, "the write to stall", func() bool { return f.writing.Load() > 0 })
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
