package nodes

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/control/state"
	"github.com/scopewire/scopewire/internal/limit"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

func TestOnlyASingleNodeIsKnownToHaveLoadedAnAccount(t *testing.T) {
	for name, c := range map[string]struct {
		nodes  int
		opened time.Duration // how long ago, or zero for never
		want   bool
	}{
		"long open":     {1, time.Hour, true},
		"just opened":   {1, loadedAfter / 2, false},
		"not open here": {1, 0, false},
		"on a cluster":  {3, time.Hour, false},
	} {
		now := time.Now()
		r := NewReconciler(&Cluster{size: c.nodes}, nil, Hooks{OpenSince: func(string) (time.Time, bool) { return now.Add(-c.opened), c.opened > 0 }})
		if got := r.wasLoaded("a", now); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

// narrowAndPush ends a pause of each account's capture, which needs a second update.
func (r *Reconciler) narrowAndPush(t *testing.T, accounts ...string) {
	for _, paused := range []bool{true, false} {
		r.edit(t, func(x *state.Tx) (err error) {
			for _, account := range accounts {
				err = errors.Join(err, x.PauseCapture(account, paused))
			}
			return err
		})
	}
	_, err := r.pushAll(t.Context(), accounts)
	check(t, err)
}

func (r *Reconciler) isSentAgain(t *testing.T, account string) bool {
	held, err := r.cluster.lookup(t.Context(), account)
	check(t, err)
	stored := r.stored(account)
	return !stored.Narrowed && r.cluster.agrees(held, stored.JWT)
}

func (r *Reconciler) startReissuing(t *testing.T) {
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { r.KeepReissuing(t.Context()) })
}

func TestAllQueuesOfSecondUpdatesShareOneBound(t *testing.T) {
	r, root := start(t)
	fill := func(shares *limit.Shares, turns int64) (releases []func()) {
		for otherQueue := range turns {
			release, err := shares.Take(t.Context(), fmt.Sprint(otherQueue), 1)
			check(t, err)
			releases = append(releases, release)
		}
		return releases
	}
	commits, pushes := fill(r.reissues.signing, allQueuesCommits), fill(r.reissues.pushing, r.cluster.Widen(allQueuesPushes))
	r.narrowAndPush(t, root.Account)
	r.startReissuing(t)

	natstest.Eventually(t, "the commit to wait", func() bool { return r.reissues.signing.Waiting() == 1 })
	commits[0]()
	natstest.Eventually(t, "the push to wait", func() bool { return r.reissues.pushing.Waiting() == 1 })
	pushes[0]()
	natstest.Eventually(t, "the second update", func() bool { return r.isSentAgain(t, root.Account) })
}

func TestASecondUpdateDoesNotWaitBehindALargeChangeOfItsProject(t *testing.T) {
	r, quiet := start(t)
	var many []string
	r.edit(t, func(x *state.Tx) error {
		many = nil
		for i := range reissueBatch + 1 {
			name := address.Root{Project: quiet.Name.Project, Scope: fmt.Sprint("s", i)}
			check(t, errors.Join(x.EnsureRoot(name, ""), x.UseRoot(name)))
			root, err := x.Root(name)
			check(t, err)
			many = append(many, root.Account)
		}
		return nil
	})
	isSentAgain := func(account string) bool { return r.isSentAgain(t, account) }
	r.narrowAndPush(t, many...)
	// The test takes the large change's turns, as pushes would that NATS is slow to answer.
	release, err := r.reissues.pushing.Take(t.Context(), r.reissues.unserved[0], r.cluster.Widen(queuePushes))
	check(t, err)
	r.narrowAndPush(t, quiet.Account)
	r.startReissuing(t)

	natstest.Eventually(t, "the quiet root's second update", func() bool { return isSentAgain(quiet.Account) })
	natstest.Eventually(t, "the large change to wait for its turn", func() bool { return r.reissues.pushing.Waiting() > pushesAtOnce })
	if slices.ContainsFunc(many, isSentAgain) {
		t.Error("the large change has sent a second update out of turn")
	}
	release()
	natstest.Eventually(t, "the other second updates", func() bool {
		return !slices.ContainsFunc(many, func(account string) bool { return !isSentAgain(account) })
	})
	natstest.Eventually(t, "the queues to be forgotten", func() bool {
		r.reissues.mu.Lock()
		defer r.reissues.mu.Unlock()
		return len(r.reissues.waiting) == 0
	})
}
