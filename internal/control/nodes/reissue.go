package nodes

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/scopewire/scopewire/internal/control/state"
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

	// The accounts that are pushed within reissueRound are signed again together.
	reissueRound = 50 * time.Millisecond
	reissueBatch = 100
)

func (r *Reconciler) noteNarrowed(pushed *state.Account) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.narrowings = append(r.narrowings, pushed)
	pause.Wake(r.narrowed)
}

// KeepReissuing sends the second updates, until ctx ends. They have no queue, so that none
// waits behind a large change or a slow node. They come only as fast as the first ones did.
func (r *Reconciler) KeepReissuing(ctx context.Context) {
	var batches sync.WaitGroup
	defer batches.Wait()
	for pause.For(ctx, reissueRound) {
		select {
		case <-ctx.Done():
			return
		case <-r.narrowed:
		}
		r.mu.Lock()
		pushed := r.narrowings
		r.narrowings = nil
		r.mu.Unlock()
		for batch := range slices.Chunk(pushed, reissueBatch) {
			batches.Go(func() {
				for pause.For(ctx, reissueDelay) {
					err := r.reissue(ctx, batch)
					if err == nil {
						return
					}
					r.cluster.log.Debug("cannot sign accounts a second time yet", "error", err)
				}
			})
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

func (r *Reconciler) reissue(ctx context.Context, due []*state.Account) error {
	t, err := r.journal.Transact(ctx, func(t *state.Tx) error {
		for _, pushed := range due {
			t.Reissue(pushed, r.isConfirmed(pushed.Account))
		}
		return nil
	})
	if err != nil {
		return err
	}
	written := t.WrittenAccounts()
	if _, err := r.eachAccount(ctx, written, pushesAtOnce, r.pushLatest); err != nil {
		r.CheckAllSoon()
	}
	// This push was itself a first one if it took in a change that had yet to be signed, or reached
	// a node that the one before did not.
	for _, pushed := range due {
		now := r.stored(pushed.Account)
		if now != nil && now.Narrowed && slices.Contains(written, now.Account) && (now.Digest != pushed.Digest || r.isConfirmed(now.Account)) {
			r.noteNarrowed(now)
		}
	}
	return nil
}
