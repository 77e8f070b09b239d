package journal

import (
	"context"

	"github.com/scopewire/scopewire/internal/control/state"
)

// Span is a stretch of the stream: the entries past After, up to Through.
type Span struct{ After, Through uint64 }

// step is one change of the current state, in a list that grows at its end. A transaction
// that holds a step can see all that has changed since. The rest is garbage.
type step struct {
	changes *state.Difference
	next    *step
}

// install makes next the current state, unless the state has moved on from base.
// It waits for no I/O and no client.
func (j *Journal) install(base, next *snapshot, changed []string) (installed bool) {
	j.installing.Lock()
	defer j.installing.Unlock()
	before := j.latest.Load()
	if before.seq != base.seq || before.head.StreamID != base.head.StreamID {
		return false
	}
	if len(changed) == 0 {
		j.latest.Store(&snapshot{State: next.State, seq: next.seq, head: next.head, next: before.next})
		return true
	}
	next.next = &step{}
	*before.next = step{changes: state.Between(before.State, next.State, changed), next: next.next}
	// The span is listed first, so that whoever sees the new state also finds it.
	span, applied := Span{After: before.seq, Through: next.seq}, make(chan struct{})
	j.unapplied.Store(span, applied)
	j.latest.Store(next)
	j.cfg.Changed(before.State, next.State, changed, func() {
		j.unapplied.CompareAndDelete(span, applied)
		close(applied)
	})
	return true
}

// AwaitApplied returns nil once this gateway's clients follow the changes in a span,
// and fails if those have not been read yet. It does not wait for other changes.
func (j *Journal) AwaitApplied(ctx context.Context, wanted Span) error {
	if j.Seq() < wanted.Through {
		return CatchingUp()
	}
	for key, applied := range j.unapplied.Range {
		if span := key.(Span); span.Through <= wanted.After || span.After >= wanted.Through {
			continue
		}
		select {
		case <-applied.(chan struct{}):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
