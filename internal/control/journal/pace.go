package journal

import (
	"context"
	"time"
)

// pacer slows a writer of many batches down to what the other gateways can follow. A gateway
// must read all that is stored before it can commit, so one that is far from NATS would
// otherwise fall ever further behind, and its revocations with it. It is for one goroutine,
// and the zero pacer never waits.
type pacer struct {
	awaitAll func(context.Context, Span)
	waited   time.Duration
	// missed counts the latest waits in a row that were in vain.
	missed int
}

// The large change may itself take rights away, so it is not held up for long.
const (
	longestPaceWait, allPaceWaits = 250 * time.Millisecond, 5 * time.Second
	mostMissedInARow              = 3
)

func (j *Journal) newPacer() *pacer { return &pacer{awaitAll: j.cfg.AwaitAll} }

// await is called between two batches.
func (p *pacer) await(ctx context.Context, stored Span) {
	if p.awaitAll == nil || p.waited > allPaceWaits || p.missed == mostMissedInARow {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, longestPaceWait)
	defer cancel()
	began := time.Now()
	p.awaitAll(ctx, stored)
	p.waited += time.Since(began)
	p.missed++
	if ctx.Err() == nil {
		p.missed = 0
	}
}
