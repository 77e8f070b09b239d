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

func TestAWriterRestsOnlyForOtherGatewaysAndNotInAnUrgentChange(t *testing.T) {
	t.Parallel()
	j := openOn(t, natstest.JetStream(t, 1))
	for _, gateways := range []int{1, 2} {
		_, err := j.Transact(t.Context(), naming(allNamed(gateways, "any")))
		must(t, err)
		if ordinary, urgent := j.newPacer(false).rests, j.newPacer(true).rests; ordinary != (gateways > 1) || urgent {
			t.Errorf("among %d gateways, rests is %v, and %v if urgent", gateways, ordinary, urgent)
		}
	}
}

func TestOtherGatewaysSlowAWriterOnlySoMuch(t *testing.T) {
	for _, c := range []struct {
		answersIn time.Duration
		rests     bool
		want      time.Duration
	}{
		{10 * time.Millisecond, false, time.Second},
		{10 * time.Millisecond, true, 2 * time.Second},
		{200 * time.Millisecond, false, 5200 * time.Millisecond},
		{200 * time.Millisecond, true, 10400 * time.Millisecond},
		{time.Hour, true, 750 * time.Millisecond},
	} {
		synctest.Test(t, func(t *testing.T) {
			began, pace := time.Now(), pacer{rests: c.rests, awaitAll: func(ctx context.Context, _ Span) { pause.For(ctx, c.answersIn) }}
			for range 100 {
				pace.await(t.Context(), Span{})
			}
			if took := time.Since(began); took != c.want {
				t.Errorf("%+v: 100 batches waited %s", c, took)
			}
		})
	}
}
