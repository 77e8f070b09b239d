package nodes

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/control/journal"
	"github.com/scopewire/scopewire/internal/control/state"
)

// Enforce signs the roots that a change left unsigned, pushes their accounts with
// those given, and names the nodes that have not acknowledged. Run finishes what fails here.
func (r *Reconciler) Enforce(ctx context.Context, accounts []string, unsigned []address.Root) (absent []string) {
	signed, signErr := r.sign(ctx, unsigned)
	absent, pushErr := r.pushAll(ctx, slices.Concat(accounts, signed))
	if signErr != nil || pushErr != nil {
		r.cluster.log.Warn("a stored change has not reached NATS yet", "signing", signErr, "pushing", pushErr)
		r.CheckAllSoon()
		return r.cluster.absent(nil)
	}
	return absent
}

// RepairRoot pushes a root's account to any node that lacks it. That counts as a use of the root.
func (r *Reconciler) RepairRoot(ctx context.Context, name address.Root, account string) error {
	if _, err := r.journal.Transact(ctx, func(t *state.Tx) error { return t.UseRoot(name) }); err != nil {
		return err
	}
	_, err := r.repair(ctx, account, projectsQueue)
	return err
}

// EnsureHeld returns once the live nodes have been given some version of a stored account.
// The gateway that stored it may still be on its way to them, or may have died.
func (r *Reconciler) EnsureHeld(ctx context.Context, account string) error {
	if r.IsHeld(account) {
		return nil
	}
	return r.Repair(ctx, account)
}

// Repair returns once the live nodes have been given the stored version of an account.
func (r *Reconciler) Repair(ctx context.Context, account string) error {
	if _, err := r.repair(ctx, account, projectsQueue); err != nil {
		return journal.Unavailable(err)
	}
	return nil
}

// Confirm is Repair, and fails unless every live node is then seen to hold the stored version.
func (r *Reconciler) Confirm(ctx context.Context, account string) error {
	if err := r.Repair(ctx, account); err != nil {
		return err
	}
	held, err := r.cluster.lookup(ctx, account)
	if stored := r.stored(account); err == nil && stored != nil && !r.cluster.agrees(held, stored.JWT) {
		err = errors.New("a NATS node does not hold the account's latest version")
	}
	return err
}

// sign stores new JWTs for the roots that need one, and returns their accounts.
func (r *Reconciler) sign(ctx context.Context, roots []address.Root) (accounts []string, err error) {
	for len(roots) > 0 {
		var rest []address.Root
		t, err := r.journal.Transact(ctx, func(t *state.Tx) (err error) {
			rest, err = t.SignAccounts(roots)
			return err
		})
		if err != nil {
			return accounts, err
		}
		accounts, roots = append(accounts, t.WrittenAccounts()...), rest
	}
	return accounts, nil
}

func (r *Reconciler) stored(account string) *state.Account {
	return state.AccountRecord(r.journal.State(), account)
}

func (r *Reconciler) pushAll(ctx context.Context, accounts []string) (absent []string, err error) {
	queue := queueFor(accounts)
	return r.eachAccount(ctx, accounts, pushesAtOnce, func(ctx context.Context, account string) ([]string, error) {
		return r.push(ctx, account, queue)
	})
}

func (r *Reconciler) repairAll(ctx context.Context, accounts []string) error {
	queue := queueFor(accounts)
	_, err := r.eachAccount(ctx, accounts, lookupsAtOnce, func(ctx context.Context, account string) ([]string, error) {
		return r.repair(ctx, account, queue)
	})
	return err
}

// eachAccount runs push or repair for the accounts, exporters before those who
// import from them, and names the nodes that have not acknowledged.
func (r *Reconciler) eachAccount(ctx context.Context, accounts []string, atOnce int, send func(context.Context, string) ([]string, error)) ([]string, error) {
	ranks := map[int][]string{}
	for _, account := range accounts {
		if a := r.stored(account); a != nil {
			ranks[a.Rank] = append(ranks[a.Rank], account)
		} else {
			r.setConfirmed(account, true) // pruned, or not a root's
		}
	}
	var mu sync.Mutex
	absent := map[string]bool{}
	for _, rank := range slices.Sorted(maps.Keys(ranks)) {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(atOnce)
		for _, account := range ranks[rank] {
			group.Go(func() error {
				if err := ctx.Err(); err != nil {
					return err
				}
				names, err := send(ctx, account)
				mu.Lock()
				defer mu.Unlock()
				for _, name := range names {
					absent[name] = true
				}
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
	}
	return slices.Collect(maps.Keys(absent)), nil
}

// repair pushes the account unless every node has it already.
func (r *Reconciler) repair(ctx context.Context, account, queue string) (absent []string, err error) {
	stored := r.stored(account)
	if stored == nil {
		return nil, nil
	}
	held, err := r.cluster.lookup(ctx, account)
	if err != nil {
		return nil, err
	}
	allAnswered := len(held) >= max(r.cluster.expected(), r.cluster.keys.Nodes)
	if r.cluster.agrees(held, stored.JWT) {
		r.setConfirmed(account, allAnswered)
		r.noteHeld(stored)
		return nil, nil
	}
	// The nodes may be ahead of this gateway, and must not be rolled back. If all
	// are known to be behind it, the repair need not wait for JetStream.
	_, newest := newestAccount(held)
	if newest == nil || stored.OlderThan(newest.IssuedAt) || !allAnswered {
		if err := r.journal.Sync(ctx); err != nil {
			return nil, err
		}
	}
	if newest != nil {
		if err := r.journal.CheckNotBehind(account, newest.IssuedAt); err != nil {
			return nil, err
		}
	}
	return r.push(ctx, account, queue)
}

// push is pushLatest, and puts a version that takes something away in a queue for a second update.
func (r *Reconciler) push(ctx context.Context, account, queue string) (absent []string, err error) {
	began := time.Now()
	absent, err = r.pushLatest(ctx, account, func() (func(), error) { return r.pushing.Take(ctx, account, 1) })
	if stored := r.stored(account); stored != nil && stored.Narrowed && !r.wasLoaded(account, began) {
		r.reissues.add(queue, stored)
	}
	return absent, err
}

// pushLatest sends only stored bytes, and again if the record moved meanwhile. A node
// keeps whichever push arrives last, so this is what makes the newest one win.
// What awaitTurn takes must include the account's turn, and is held until one node has answered.
func (r *Reconciler) pushLatest(ctx context.Context, account string, awaitTurn func() (done func(), err error)) (absent []string, err error) {
	for pushed := ""; ; {
		if stored := r.stored(account); stored == nil || stored.JWT == pushed {
			return absent, err
		}
		// Without a turn, an older version that was read first could be sent last.
		done, turnErr := awaitTurn()
		if turnErr != nil {
			return nil, turnErr
		}
		stored := r.stored(account)
		if stored == nil {
			done()
			return absent, err
		}
		absent, err = r.cluster.pushAnd(ctx, stored.JWT, done)
		complete := err == nil && len(absent) == 0
		r.setConfirmed(account, complete)
		r.hooks.Pushed(complete)
		if err == nil {
			r.noteHeld(stored)
			err = r.journal.Sync(ctx)
		}
		pushed = stored.JWT // even after a failure, a newer one that is known goes out
	}
}
