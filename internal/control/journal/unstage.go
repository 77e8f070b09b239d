package journal

import (
	"context"
	"time"

	"github.com/scopewire/scopewire/internal/control/state"
)

// UnstageAbandoned clears away the staged transactions whose writers have not.
func (j *Journal) UnstageAbandoned(ctx context.Context, now time.Time) error {
	for _, id := range state.AbandonedStages(j.State(), now) {
		if err := j.unstage(ctx, id, j.newPacer(false)); err != nil {
			return err
		}
	}
	return nil
}

// unstageOwn clears away what the transaction has staged, whether it came into force or not.
// A failure changes nobody's rights, and UnstageAbandoned makes up for it.
func (j *Journal) unstageOwn(ctx context.Context, t *state.Tx, pace *pacer) {
	if t.StagedID() == "" {
		return
	}
	if err := j.unstage(context.WithoutCancel(ctx), t.StagedID(), pace); err != nil {
		j.cfg.Log.Warn("could not clear away the pieces of a large change; a gateway will in a few minutes", "error", err)
	}
}

func (j *Journal) unstage(ctx context.Context, id string, pace *pacer) error {
	for {
		step, err := j.transact(ctx, func(t *state.Tx) error {
			t.Unstage(id)
			return nil
		})
		if err != nil || !step.Changed() {
			return err
		}
		pace.await(ctx, step.Span)
	}
}
