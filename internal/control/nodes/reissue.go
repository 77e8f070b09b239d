package nodes

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/scopewire/scopewire/internal/control/state"
	"github.com/scopewire/scopewire/internal/pause"
)

// A node loads an account at its first use there. If an update arrives meanwhile, the node stores
// and acknowledges it, and goes on to serve the version that it had read. Nothing that a gateway
// may ask shows this, and pushing the same bytes again does nothing. So an update that takes
// something away is followed by another, unless every node had loaded the account long before.
const (
	// reissueDelay is for such a load to end. It leaves time to sign and push within a second.
	reissueDelay = 400 * time.Millisecond
	// loadedAfter is how long the nodes get to load an account that has a subscription.
	loadedAfter = 10 * time.Second
	// returnNoticedAfter is when the surveys have shown any node that restarted before a push.
	returnNoticedAfter = 3 * time.Second

	reissueRound = 50 * time.Millisecond
	reissueBatch = 100
)

// narrowing is the latest push of an account that may need a second.
type narrowing struct {
	pushed *state.Account
	at     time.Time
}

func (r *Reconciler) noteNarrowed(pushed *state.Account) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !pushed.OlderThan(r.narrowings[pushed.Account].issuedAt()) {
		r.narrowings[pushed.Account] = narrowing{pushed, time.Now()}
		pause.Wake(r.narrowed)
	}
}

func (n narrowing) issuedAt() int64 {
	if n.pushed == nil {
		return 0
	}
	return n.pushed.IssuedAt
}

// KeepReissuing sends the second updates, until ctx ends.
func (r *Reconciler) KeepReissuing(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.narrowed:
		}
		for more := true; more && pause.For(ctx, reissueRound); {
			var due []*state.Account
			due, more = r.takeDue()
			for batch := range slices.Chunk(due, reissueBatch) {
				if err := r.reissue(ctx, batch); err != nil {
					r.cluster.log.Debug("cannot sign accounts a second time yet", "error", err)
					for _, pushed := range batch {
						r.noteNarrowed(pushed)
					}
				}
			}
		}
	}
}

// takeDue returns the accounts to reissue now, and whether others are still to be decided.
func (r *Reconciler) takeDue() (due []*state.Account, more bool) {
	r.mu.Lock()
	waiting := slices.Collect(maps.Values(r.narrowings))
	r.mu.Unlock()
	var decided []narrowing
	for _, n := range waiting {
		switch age := time.Since(n.at); {
		case age < reissueDelay:
		case !r.wasLoadedBefore(n):
			due, decided = append(due, n.pushed), append(decided, n)
		case age > returnNoticedAfter:
			decided = append(decided, n)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, n := range decided {
		if r.narrowings[n.pushed.Account] == n {
			delete(r.narrowings, n.pushed.Account)
		}
	}
	return due, len(r.narrowings) > 0
}

// wasLoadedBefore relies on a subscription making every node of its cell load the account.
func (r *Reconciler) wasLoadedBefore(n narrowing) bool {
	since, isOpen := r.hooks.OpenSince(n.pushed.Account)
	longBefore := n.at.Add(-loadedAfter)
	return isOpen && since.Before(longBefore) && r.cluster.unchangedSince(longBefore) && !r.cluster.KnowsOfCells()
}

func (c *Cluster) unchangedSince(moment time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.returnedAt.Before(moment)
}

func (r *Reconciler) reissue(ctx context.Context, due []*state.Account) error {
	r.mu.Lock()
	isEverywhere := make([]bool, len(due))
	for i, pushed := range due {
		isEverywhere[i] = !r.unconfirmed[pushed.Account]
	}
	r.mu.Unlock()
	t, err := r.journal.Transact(ctx, func(t *state.Tx) (err error) {
		for i, pushed := range due {
			err = errors.Join(err, t.Reissue(pushed, isEverywhere[i]))
		}
		return err
	})
	if err != nil {
		return err
	}
	written := t.WrittenAccounts()
	if _, err := r.eachAccount(ctx, written, pushesAtOnce, r.pushLatest); err != nil {
		r.CheckAllSoon()
	}
	// Signing takes in any change that had yet to be signed, and then this was its first push.
	for _, pushed := range due {
		if now := r.stored(pushed.Account); now != nil && now.Narrowed && now.Digest != pushed.Digest && slices.Contains(written, now.Account) {
			r.noteNarrowed(now)
		}
	}
	return nil
}
