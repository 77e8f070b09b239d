package journal

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/scopewire/scopewire/internal/pause"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

func TestAWriterOfManyBatchesWaitsForOthersAfterEach(t *testing.T) {
	t.Parallel()
	j := openOn(t, natstest.JetStream(t, 1))
	var awaited []Span
	j.cfg.AwaitAll = func(_ context.Context, span Span) { awaited = append(awaited, span) }
	_, err := j.Transact(t.Context(), naming(allNamed(10, "small")))
	must(t, err)
	if len(awaited) > 0 {
		t.Fatalf("one batch waited for %v", awaited)
	}
	start := j.Seq()
	_, err = j.Transact(t.Context(), naming(allNamed(3000, "large")))
	must(t, err)
	for _, span := range awaited {
		if span.Through-start > 2*(maxBatch+1) {
			t.Errorf("entries %d to %d were stored without a wait", start, span.Through)
		}
		start = span.Through
	}
	if start != j.Seq() {
		t.Errorf("the waits %v end before %d", awaited, j.Seq())
	}
}

func TestAWriterRestsOnlyForOthersAndNotBeforeAStagedChangeIsInForce(t *testing.T) {
	t.Parallel()
	j := openOn(t, natstest.JetStream(t, 1))
	j.cfg.AwaitAll = func(context.Context, Span) {}
	for gateways, wantRests := range []bool{false, false, true} {
		_, err := j.Transact(t.Context(), naming(allNamed(gateways, "any")))
		must(t, err)
		if rests := j.newPacer(false).rest != nil; rests != wantRests {
			t.Errorf("among %d gateways, resting is %v", gateways, rests)
		}
	}
	var seenAtRests []int
	j.rest = func(context.Context, time.Duration) bool {
		seenAtRests = append(seenAtRests, len(j.State().Gateways()))
		return true
	}
	_, err := j.Transact(t.Context(), naming(allNamed(3000, "large")))
	must(t, err)
	if len(seenAtRests) == 0 || seenAtRests[0] != 3000 {
		t.Errorf("at its rests, so many of 3000 records were in force: %v", seenAtRests)
	}
}

func TestOtherGatewaysSlowAWriterOnlySoMuch(t *testing.T) {
	for _, c := range []struct {
		answersIn time.Duration
		rest      func(context.Context, time.Duration) bool
		want      time.Duration
	}{
		{10 * time.Millisecond, nil, time.Second},
		{10 * time.Millisecond, pause.For, 2 * time.Second},
		{200 * time.Millisecond, nil, 5200 * time.Millisecond},
		{200 * time.Millisecond, pause.For, 10400 * time.Millisecond},
		{time.Hour, pause.For, 750 * time.Millisecond},
	} {
		synctest.Test(t, func(t *testing.T) {
			began, pace := time.Now(), pacer{rest: c.rest, awaitAll: func(ctx context.Context, _ Span) { pause.For(ctx, c.answersIn) }}
			for range 100 {
				pace.await(t.Context(), Span{})
			}
			if took := time.Since(began); took != c.want {
				t.Errorf("with answers in %s, 100 batches waited %s, want %s", c.answersIn, took, c.want)
			}
		})
	}
}
