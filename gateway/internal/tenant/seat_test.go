package tenant

import (
	"testing"

	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

func TestARetiringTenantLeavesItsSuccessorTheSeat(t *testing.T) {
	f := newFixture(t)
	current := f.acquire()
	for range 5 {
		f.retire(current)
		current = f.acquire()
		f.set.tasks.Wait()
	}
	if _, err := f.tryDirect(); err != nil {
		t.Fatalf("the gateway has taken the place of the root's one direct client: %v", err)
	}
	f.must(current.Sync(t.Context()))
}

func TestASeatIsGivenBackAfterAFailure(t *testing.T) {
	f := newFixture(t)
	only := f.acquire()
	f.control.Cut()
	natstest.Eventually(t, "the loss of NATS", func() bool { return f.set.Store.Ready() != nil })
	f.retire(only)
	natstest.Eventually(t, "the first attempt", func() bool {
		f.set.mu.Lock()
		defer f.set.mu.Unlock()
		return only.seat.retrying
	})
	f.control.Restore()
	f.set.tasks.Wait()
	// The change is stored by now, but its push may have had to wait for a reconnect.
	natstest.Eventually(t, "the root to refuse a second direct client", func() bool {
		first, firstErr := f.tryDirect()
		second, secondErr := f.tryDirect()
		for _, d := range []*natstest.Direct{first, second} {
			if d != nil {
				d.Close()
			}
		}
		return firstErr == nil && secondErr != nil
	})
}
