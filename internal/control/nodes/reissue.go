package nodes

import (
	"context"
	"slices"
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

	reissueRound = 50 * time.Millisecond
	reissueBatch = 32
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
		for r.hasNarrowings() && ctx.Err() == nil {
			batch := r.takeDue()
			if len(batch) == 0 {
				pause.For(ctx, reissueRound)
			} else if err := r.reissue(ctx, batch); err != nil {
				r.cluster.log.Debug("cannot sign accounts a second time yet", "error", err)
				for _, pushed := range batch {
					r.noteNarrowed(pushed)
				}
			}
		}
	}
}

func (r *Reconciler) hasNarrowings() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.narrowings) > 0
}

// takeDue returns a batch of accounts to reissue now. Projects take turns, each with its latest
// first, so that one revocation does not wait behind a change of thousands of roots.
func (r *Reconciler) takeDue() (batch []*state.Account) {
	r.mu.Lock()
	defer r.mu.Unlock()
	byProject, now := map[string][]narrowing{}, time.Now()
	for _, n := range r.narrowings {
		if now.Sub(n.at) >= reissueDelay {
			byProject[n.pushed.Root.Project] = append(byProject[n.pushed.Root.Project], n)
		}
	}
	for _, due := range byProject {
		slices.SortFunc(due, func(a, b narrowing) int { return b.at.Compare(a.at) })
		for _, n := range due[:min(len(due), max(1, reissueBatch/len(byProject)), reissueBatch-len(batch))] {
			batch = append(batch, n.pushed)
			delete(r.narrowings, n.pushed.Account)
		}
	}
	return batch
}

// wasLoaded reports whether no node can have been loading an account at a moment. That is known
// only of a single node: another loads an account for its own clients, and not for this gateway.
func (r *Reconciler) wasLoaded(account string, moment time.Time) bool {
	since, isOpen := r.hooks.OpenSince(account)
	return isOpen && moment.Sub(since) > loadedAfter && r.cluster.expected() == 1
}

func (r *Reconciler) reissue(ctx context.Context, due []*state.Account) error {
	r.mu.Lock()
	isEverywhere := make([]bool, len(due))
	for i, pushed := range due {
		isEverywhere[i] = !r.unconfirmed[pushed.Account]
	}
	r.mu.Unlock()
	t, err := r.journal.Transact(ctx, func(t *state.Tx) error {
		for i, pushed := range due {
			t.Reissue(pushed, isEverywhere[i])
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
	// Signing takes in any change that had yet to be signed, and then this was its first push.
	for _, pushed := range due {
		if now := r.stored(pushed.Account); now != nil && now.Narrowed && now.Digest != pushed.Digest && slices.Contains(written, now.Account) {
			r.noteNarrowed(now)
		}
	}
	return nil
}
