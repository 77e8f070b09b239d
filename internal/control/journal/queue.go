package journal

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/scopewire/scopewire/internal/control/state"
)

// pending is a part of a transaction on its way to the stream. Between submit and its
// return, it belongs to the goroutine that commits.
type pending struct {
	tx *state.Tx
	// previous is the part that was stored before this one, if any.
	part, previous []string
	// alone keeps the part out of other transactions' batches.
	alone bool
	// unchecked is the first step that the transaction has not been checked against.
	unchecked *step

	// The outcome is one of these three, and done is closed once it is set.
	span      Span
	conflicts []string
	err       error
	done      chan struct{}
}

func (p *pending) isLarge() bool { return p.alone || len(p.part) > maxBatch/4 }

// queue holds this gateway's transactions that wait to be stored. All the small ones share
// one batch, and that takes turns with the large ones. So a small change waits for one batch
// and one large change at most, however many others there are.
type queue struct {
	mu         sync.Mutex // no other lock is taken under it
	waiting    []*pending
	committing bool // a goroutine is at work
	largeLast  bool // the latest group was one large part
}

// submit returns when p has been stored, or has been found to have conflicts.
func (j *Journal) submit(ctx context.Context, p *pending) error {
	q := &j.queue
	p.done = make(chan struct{})
	q.mu.Lock()
	q.waiting = append(q.waiting, p)
	if !q.committing {
		q.committing = true
		go func() {
			for group := q.take(); len(group) > 0; group = q.take() {
				j.commitGroup(group)
			}
		}()
	}
	q.mu.Unlock()
	select {
	case <-p.done:
	case <-ctx.Done():
		if q.remove(p) {
			return Unavailable(ctx.Err())
		}
		<-p.done
	}
	return p.err
}

func (q *queue) remove(p *pending) (wasWaiting bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	before := len(q.waiting)
	q.waiting = slices.DeleteFunc(q.waiting, func(other *pending) bool { return other == p })
	return len(q.waiting) < before
}

// take returns what to store next. If that is nothing, its caller must stop.
func (q *queue) take() (group []*pending) {
	q.mu.Lock()
	defer q.mu.Unlock()
	large := slices.IndexFunc(q.waiting, (*pending).isLarge)
	if large < 0 || q.largeLast {
		room := maxBatch
		q.waiting = slices.DeleteFunc(q.waiting, func(p *pending) bool {
			fits := !p.isLarge() && len(p.part) <= room
			if fits {
				group = append(group, p)
				room -= len(p.part)
			}
			return fits
		})
	}
	q.largeLast = large >= 0 && len(group) == 0
	if q.largeLast {
		group = append(group, q.waiting[large])
		q.waiting = slices.Delete(q.waiting, large, large+1)
	}
	q.committing = len(group) > 0
	return group
}

// commitGroup stores the parts that have no conflicts, and gives each part its outcome. If
// another gateway commits first, it checks them against that and tries again.
func (j *Journal) commitGroup(group []*pending) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*commitPatience)
	defer cancel()
	ticket := j.precedence.newTicket()
	defer ticket.withdraw()
	theHead := []string{headKey}
	var span Span
	err := ticket.yield(ctx, func() []string { return theHead })
	for err == nil {
		began, base := time.Now(), j.latest.Load()
		var next *state.State
		var writes []state.Write
		group, next, writes = combine(base, group)
		if len(group) == 0 {
			return
		}
		span.After = base.seq
		span.Through, err = j.commit(context.WithoutCancel(ctx), base, next, writes)
		if span.Through != 0 || err != nil {
			break
		}
		// Without this, a gateway that is far from NATS would lose to a busy one every time.
		err = ticket.ask(ctx, theHead, 2*time.Since(began))
		if err == nil {
			err = j.syncPatiently(ctx)
		}
	}
	for _, p := range group {
		p.span = span
		if err != nil {
			p.err = Unavailable(err)
		}
		close(p.done)
	}
}

// combine applies the parts to base in order. It finishes those that have conflicts, and
// returns the others with their result.
func combine(base *snapshot, group []*pending) (accepted []*pending, next *state.State, writes []state.Write) {
	next = base.State
	var written []string
	for _, p := range group {
		for ; p.unchecked != base.next; p.unchecked = p.unchecked.next {
			p.conflicts = append(p.conflicts, p.tx.Conflicts(p.unchecked.changes)...)
		}
		p.conflicts = append(p.conflicts, p.tx.Conflicts(state.Between(base.State, next, written))...)
		// No step shows a part that was stored and cleared away between two reads.
		p.conflicts = append(p.conflicts, p.tx.Missing(base.State, p.previous)...)
		// A batch must not hold a key twice, even with the same value.
		for _, k := range written {
			if p.tx.Wrote(k) {
				p.conflicts = append(p.conflicts, k)
			}
		}
		if len(p.conflicts) > 0 {
			close(p.done)
			continue
		}
		var own []state.Write
		next, own = p.tx.Onto(next, p.part)
		accepted, writes, written = append(accepted, p), append(writes, own...), append(written, p.part...)
	}
	return accepted, next, writes
}
