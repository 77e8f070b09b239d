package root

import (
	"testing"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

func TestAClosingRootLeavesTheReservationToItsNextOpening(t *testing.T) {
	f := newFixture(t)
	current := f.acquire("small")
	for range 5 {
		f.retire(current)
		current = f.acquire("small")
		f.set.tasks.Wait()
	}
	if _, err := f.tryDirect(); err != nil {
		t.Fatalf("the gateway has taken the place of the root's one direct client: %v", err)
	}
	f.must(current.relay.Sync(t.Context()))
}

func TestAReservationIsGivenBackAfterAFailure(t *testing.T) {
	f := newFixture(t)
	only := f.acquire("small")
	f.control.Cut()
	natstest.Eventually(t, "the loss of NATS", func() bool { return f.set.Store.Ready() != nil })
	f.retire(only)
	natstest.Eventually(t, "the first attempt", func() bool {
		f.set.mu.Lock()
		defer f.set.mu.Unlock()
		return only.reservation.retrying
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

// retire does what a minute without use would.
func (f *fixture) retire(r *Root) {
	r.release()
	f.set.mu.Lock()
	defer f.set.mu.Unlock()
	f.set.retireLocked(r)
}

func (f *fixture) tryDirect() (*natstest.Direct, error) {
	f.Helper()
	token, err := f.set.Store.Mint(f.Context(), accounts.TokenRequest{
		Root: "desk.small", Actor: "direct", Grants: []address.Grant{{Pattern: messages, Permission: address.PubSub}},
	})
	f.must(err)
	return natstest.TryDirect(f, f.url, token.Token, token.InboxPrefix)
}
