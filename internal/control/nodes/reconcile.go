package nodes

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/scopewire/scopewire/internal/control/journal"
	"github.com/scopewire/scopewire/internal/control/state"
	"github.com/scopewire/scopewire/internal/limit"
	"github.com/scopewire/scopewire/internal/pause"
)

const (
	// reconcileInterval is for faults that nothing announces, such as a resolver
	// folder emptied under a running node. Each round checks reconcileSlice accounts.
	reconcileInterval = 10 * time.Second
	reconcileSlice    = 200
	// A node applies a push under its main lock, while a look-up only reads a file.
	pushesAtOnce, lookupsAtOnce = 8, 64
)

// Reconciler makes every node hold the accounts that control state has, and has
// deleted roots' data erased. It is safe for concurrent use.
type Reconciler struct {
	cluster *Cluster
	journal *journal.Journal
	hooks   Hooks

	// These wake Run, for everything or for the unconfirmed accounts, and KeepErasing. None is closed.
	checkAll, checkUnconfirmed, eraseAll chan struct{}

	pushing  *limit.Shares // one at a time for each account
	reissues *reissueQueues

	mu sync.Mutex
	// held holds the live roots' accounts that this gateway has seen on the nodes.
	held map[string]bool
	// unconfirmed holds the accounts that some node may lack, or hold in another version.
	unconfirmed map[string]bool
}

// Hooks tell a gateway what a Reconciler does. All must be set.
type Hooks struct {
	// Pushed runs after an account update, with whether every node acknowledged.
	Pushed func(complete bool)
	// Erase removes what is kept for a deleted root's account.
	Erase func(ctx context.Context, account string) error
	// OpenSince says since when this gateway has been connected to a root's account, if it is.
	OpenSince func(account string) (time.Time, bool)
}

// NewReconciler returns a Reconciler that acts only when called, until Run starts.
func NewReconciler(cluster *Cluster, j *journal.Journal, hooks Hooks) *Reconciler {
	return &Reconciler{
		cluster: cluster, journal: j, hooks: hooks, unconfirmed: map[string]bool{},
		pushing: limit.NewShares(limit.Bounds{PerKey: 1}), held: map[string]bool{}, reissues: newReissueQueues(cluster),
		checkAll: make(chan struct{}, 1), checkUnconfirmed: make(chan struct{}, 1), eraseAll: make(chan struct{}, 1),
	}
}

// CheckAllSoon has Run compare every account on every node.
func (r *Reconciler) CheckAllSoon() { pause.Wake(r.checkAll) }

// CheckUnconfirmedSoon has Run compare the accounts that some node has not acknowledged. Comparing
// all of them whenever a node is slow would keep it slow.
func (r *Reconciler) CheckUnconfirmedSoon() { pause.Wake(r.checkUnconfirmed) }

// WatchLatePushes has Run compare an account whenever a node is slow to store it.
func (r *Reconciler) WatchLatePushes() error {
	return r.cluster.onLatePush(func(account string) {
		r.setConfirmed(account, false)
		r.CheckUnconfirmedSoon()
	})
}

func (r *Reconciler) setConfirmed(account string, confirmed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if confirmed {
		delete(r.unconfirmed, account)
	} else {
		r.unconfirmed[account] = true
	}
}

func (r *Reconciler) noteHeld(a *state.Account) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if a.Deleted {
		delete(r.held, a.Account)
	} else {
		r.held[a.Account] = true
	}
}

// IsHeld reports whether the nodes are known to have had some version of the account.
func (r *Reconciler) IsHeld(account string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.held[account]
}

// Unconfirmed returns some of the accounts that not every node is known to hold.
func (r *Reconciler) Unconfirmed() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	accounts := slices.Collect(maps.Keys(r.unconfirmed))
	return accounts[:min(len(accounts), reconcileSlice)]
}

// Run repairs what is asked for, and a slice of all accounts now and then, until ctx ends.
func (r *Reconciler) Run(ctx context.Context) {
	ticker := time.NewTicker(reconcileInterval)
	defer ticker.Stop()
	for cursor := ""; ; {
		select {
		case <-ctx.Done():
			return
		case <-r.checkAll:
			r.EraseSoon() // a gateway that has died may have left some
			if err := r.Reconcile(ctx); err != nil && pause.For(ctx, time.Second) {
				r.cluster.log.Debug("cannot bring NATS up to date yet", "error", err)
				r.CheckAllSoon()
			}
		case <-r.checkUnconfirmed:
			if r.repairAll(ctx, r.Unconfirmed()) != nil {
				r.CheckAllSoon()
			}
		case <-ticker.C:
			cursor = r.checkSlice(ctx, cursor)
		}
	}
}

// checkSlice repairs the accounts past the cursor, and returns the next cursor. It
// ignores failures: the journal sees those too, and asks for a full round afterwards.
func (r *Reconciler) checkSlice(ctx context.Context, cursor string) (next string) {
	var slice []string
	for a := range state.AccountRecords(r.journal.State(), cursor) {
		if len(slice) == reconcileSlice {
			next = slice[len(slice)-1]
			break
		}
		slice = append(slice, a.Account)
	}
	if r.cluster.pushServiceAccounts(ctx) == nil {
		_ = r.repairAll(ctx, append(r.Unconfirmed(), slice...))
	}
	return next
}

// Reconcile makes the stored JWTs follow from state, and every node hold them.
func (r *Reconciler) Reconcile(ctx context.Context) error {
	if err := r.cluster.pushServiceAccounts(ctx); err != nil {
		return err
	}
	// The latest changes are those a returning node has missed, so they go first.
	stored := slices.SortedFunc(state.AccountRecords(r.journal.State(), ""), func(a, b *state.Account) int { return cmp.Compare(b.IssuedAt, a.IssuedAt) })
	accounts := make([]string, len(stored))
	for i, a := range stored {
		accounts[i] = a.Account
	}
	if err := r.repairAll(ctx, accounts); err != nil {
		return err
	}
	return r.SignOutdated(ctx)
}

// KeepErasing erases deleted roots' data, at once and when asked, until ctx ends. It has a
// loop of its own, so that no tenant's data can delay a start or the repair of an account.
func (r *Reconciler) KeepErasing(ctx context.Context) {
	for {
		if err := r.eraseDeleted(ctx); err != nil && pause.For(ctx, time.Second) {
			r.cluster.log.Debug("cannot erase deleted roots' data yet", "error", err)
			r.EraseSoon()
		}
		select {
		case <-ctx.Done():
			return
		case <-r.eraseAll:
		}
	}
}

// SignOutdated signs and pushes every account that no longer follows from state.
func (r *Reconciler) SignOutdated(ctx context.Context) error {
	signed, err := r.sign(ctx, state.OutdatedRoots(r.journal.State(), r.cluster.keys, time.Now()))
	if err == nil {
		_, err = r.pushAll(ctx, signed)
	}
	return err
}

// eraseDeleted erases the data of every deleted root that still has some.
func (r *Reconciler) eraseDeleted(ctx context.Context) error {
	var waiting []string
	for a := range state.AccountRecords(r.journal.State(), "") {
		if a.AwaitsErasure() {
			waiting = append(waiting, a.Account)
		}
	}
	return r.Erase(ctx, waiting)
}

// EraseSoon has KeepErasing erase the data of every deleted root that still has some.
func (r *Reconciler) EraseSoon() { pause.Wake(r.eraseAll) }

// Erase erases the data of deleted roots, and notes that it is gone.
func (r *Reconciler) Erase(ctx context.Context, waiting []string) error {
	const perTransaction = 100
	for batch := range slices.Chunk(waiting, perTransaction) {
		// Someone else may have got to some meanwhile.
		batch = slices.DeleteFunc(slices.Clone(batch), func(account string) bool {
			stored := r.stored(account)
			return stored != nil && stored.Erased && stored.Removal == nil
		})
		for _, account := range batch {
			if err := r.hooks.Erase(ctx, account); err != nil {
				return err
			}
		}
		_, err := r.journal.Transact(ctx, func(t *state.Tx) error {
			for _, account := range batch {
				t.MarkErased(account)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
