package nodes

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/scopewire/scopewire/internal/control/state"
	"github.com/scopewire/scopewire/internal/limit"
	"github.com/scopewire/scopewire/internal/pause"
)

// A node loads an account at its first use there. If an update arrives meanwhile, the node stores
// and acknowledges it, and goes on to serve the version that it had read. Nothing that a gateway
// may ask shows this, and pushing the same bytes again does nothing. So an update that takes
// something away is followed by another, unless the account is known to have been loaded before.
const (
	// reissueDelay is for such a load to end. It leaves time to sign and push within a second.
	reissueDelay = 400 * time.Millisecond
	// loadedAfter is how long after this gateway's own login the loads of others' have ended too.
	loadedAfter = 2 * time.Second
)

// KeepReissuing sends the second updates, until ctx ends.
func (r *Reconciler) KeepReissuing(ctx context.Context) {
	var workers sync.WaitGroup
	defer workers.Wait()
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.reissues.opened:
		}
		for _, queue := range r.reissues.takeOpened() {
			workers.Go(func() { r.serveQueue(ctx, queue, &workers) })
		}
	}
}

// serveQueue returns when the queue is empty. It leaves the pushing to other workers, so that
// a slow node does not keep the next accounts from the nodes that answer.
func (r *Reconciler) serveQueue(ctx context.Context, queue string, workers *sync.WaitGroup) {
	for {
		due := r.reissues.awaitDue(ctx, queue)
		if due == nil {
			return
		}
		for {
			written, err := r.signAgain(ctx, queue, due)
			if err == nil {
				workers.Go(func() { r.pushAgain(ctx, queue, due, written) })
				break
			}
			r.cluster.log.Debug("cannot sign accounts a second time yet", "error", err)
			if !pause.For(ctx, reissueDelay) {
				return
			}
		}
	}
}

// wasLoaded reports whether no node can have been loading an account at a moment. That is known
// only of a single node: another loads an account for its own clients, and not for this gateway.
func (r *Reconciler) wasLoaded(account string, moment time.Time) bool {
	since, isOpen := r.hooks.OpenSince(account)
	return isOpen && moment.Sub(since) > loadedAfter && r.cluster.expected() == 1
}

func (r *Reconciler) isConfirmed(account string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.unconfirmed[account]
}

// signAgain returns the accounts that it has written.
func (r *Reconciler) signAgain(ctx context.Context, queue string, due []*state.Account) ([]string, error) {
	done, err := r.reissues.signing.Take(ctx, queue, 1)
	if err != nil {
		return nil, err
	}
	defer done()
	t, err := r.journal.Transact(ctx, func(t *state.Tx) error {
		for _, pushed := range due {
			t.Reissue(pushed, r.isConfirmed(pushed.Account))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return t.WrittenAccounts(), nil
}

func (r *Reconciler) pushAgain(ctx context.Context, queue string, due []*state.Account, written []string) {
	_, err := r.eachAccount(ctx, written, pushesAtOnce, func(ctx context.Context, account string) ([]string, error) {
		return r.pushLatest(ctx, account, func() (func(), error) {
			// The queue's turn comes first, so that waiting for it holds up no other push of the account.
			return limit.TakeNested(ctx, r.reissues.pushing.Part(queue, 1), r.pushing.Part(account, 1))
		})
	})
	if err != nil {
		r.CheckAllSoon()
	}
	// This push was itself a first one if it took in a change that had yet to be signed, or reached
	// a node that the one before did not.
	for _, pushed := range due {
		now := r.stored(pushed.Account)
		if now != nil && now.Narrowed && slices.Contains(written, now.Account) && (now.Digest != pushed.Digest || r.isConfirmed(now.Account)) {
			r.reissues.add(queue, now)
		}
	}
}
