package journal

import (
	"context"
	"time"

	"github.com/scopewire/scopewire/internal/control/state"
)

// pacer slows a writer of many batches down to what the other gateways can follow. A gateway
// must read all that is stored before it can commit, so one that is far from NATS would
// otherwise fall ever further behind, and its revocations with it. It is for one goroutine,
// and the zero pacer never waits.
type pacer struct {
	awaitAll func(context.Context, Span)
	// rest, if set, leaves the others time for commits of their own.
	rest   func(context.Context, time.Duration) bool
	waited time.Duration
	// missed counts the latest waits in a row that were in vain.
	missed int
}

// The large change may itself take rights away, so it is not held up for long.
const (
	longestPaceWait, allPaceWaits = 250 * time.Millisecond, 5 * time.Second
	mostMissedInARow              = 3
)

// newPacer returns a pacer for one change. An urgent change may take rights away, so it is
// spared the rests. So is every change of a gateway that is alone.
func (j *Journal) newPacer(isUrgent bool) *pacer {
	if isUrgent || len(state.LiveGateways(j.State())) <= 1 {
		return &pacer{awaitAll: j.cfg.AwaitAll}
	}
	return &pacer{awaitAll: j.cfg.AwaitAll, rest: j.rest}
}

// await is called between two batches. After the others have followed, it rests for as long as
// they took. A gateway that is always reading would lose most races for the next commit.
func (p *pacer) await(ctx context.Context, stored Span) {
	if p.awaitAll == nil || p.waited > allPaceWaits || p.missed == mostMissedInARow {
		return
	}
	waiting, cancel := context.WithTimeout(ctx, longestPaceWait)
	defer cancel()
	began := time.Now()
	p.awaitAll(waiting, stored)
	took := time.Since(began)
	p.waited += took
	if waiting.Err() != nil {
		p.missed++
		return
	}
	p.missed = 0
	if p.rest != nil {
		p.rest(ctx, took)
	}
}
