package nodes

import (
	"cmp"
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/scopewire/scopewire/internal/control/state"
	"github.com/scopewire/scopewire/internal/limit"
	"github.com/scopewire/scopewire/internal/pause"
)

const (
	// The accounts that are pushed within reissueRound are signed again together.
	reissueRound = 50 * time.Millisecond
	reissueBatch = 100

	queuePushes, allQueuesPushes = 16, 32
	allQueuesCommits             = 8
)

// projectsQueue stands for the queue of whichever project an account is in.
const projectsQueue = ""

// queueFor gives many accounts that are pushed together a queue of their own, so that
// no revocation's second update waits behind theirs, even in their project.
func queueFor(accounts []string) string {
	if len(accounts) > reissueBatch {
		return rand.Text()
	}
	return projectsQueue
}

// reissueQueues holds the versions of accounts that have been pushed, and need a second. Queues
// take turns, and together get only so much of the journal and of the connection that revocations
// take. It is safe for concurrent use.
type reissueQueues struct {
	signing, pushing *limit.Shares
	// opened says that takeOpened has something. It is never closed.
	opened chan struct{}

	mu sync.Mutex
	// waiting has a queue from its first account until awaitDue finds it empty.
	waiting  map[string][]narrowing
	unserved []string
}

type narrowing struct {
	pushed *state.Account
	due    time.Time
}

func newReissueQueues(cluster *Cluster) *reissueQueues {
	return &reissueQueues{
		signing: limit.NewShares(limit.Bounds{PerKey: 1, Total: allQueuesCommits}),
		pushing: limit.NewShares(limit.Bounds{PerKey: cluster.Widen(queuePushes), Total: cluster.Widen(allQueuesPushes)}),
		opened:  make(chan struct{}, 1), waiting: map[string][]narrowing{},
	}
}

func (q *reissueQueues) add(queue string, pushed *state.Account) {
	queue = cmp.Or(queue, pushed.Root.Project)
	q.mu.Lock()
	defer q.mu.Unlock()
	waiting, isOpen := q.waiting[queue]
	q.waiting[queue] = append(waiting, narrowing{pushed, time.Now().Add(reissueDelay)})
	if !isOpen {
		q.unserved = append(q.unserved, queue)
		pause.Wake(q.opened)
	}
}

// takeOpened returns the new queues. Call awaitDue for each, from one goroutine, until it returns nil.
func (q *reissueQueues) takeOpened() []string {
	q.mu.Lock()
	defer q.mu.Unlock()
	opened := q.unserved
	q.unserved = nil
	return opened
}

// awaitDue takes the next batch off a queue. It returns nil if the queue is empty, or ctx ends.
func (q *reissueQueues) awaitDue(ctx context.Context, queue string) (due []*state.Account) {
	first, isOpen := q.firstOrClose(queue)
	if !isOpen || !pause.For(ctx, time.Until(first.due)+reissueRound) {
		return nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	waiting, now := q.waiting[queue], time.Now()
	for len(waiting) > 0 && len(due) < reissueBatch && !waiting[0].due.After(now) {
		due, waiting = append(due, waiting[0].pushed), waiting[1:]
	}
	q.waiting[queue] = waiting
	return due
}

func (q *reissueQueues) firstOrClose(queue string) (first narrowing, isOpen bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if waiting := q.waiting[queue]; len(waiting) > 0 {
		return waiting[0], true
	}
	delete(q.waiting, queue)
	return narrowing{}, false
}
