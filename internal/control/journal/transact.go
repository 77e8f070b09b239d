package journal

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/scopewire/scopewire/internal/control/state"
	"github.com/scopewire/scopewire/internal/fault"
)

// Commit is a transaction that has been stored, or that had nothing to store.
type Commit struct {
	*state.Tx
	// Span is what must be applied for the transaction to be in force. For one that
	// changed nothing, that is all that came before it.
	Span Span
}

// Transact runs edit on the latest state and commits what it wrote. Edits run side by side,
// and the outcome is as if they had run one after another: if something that edit has read
// changes before the commit, it runs again. So it must have no other effect.
func (j *Journal) Transact(ctx context.Context, edit func(*state.Tx) error) (Commit, error) {
	return j.TransactAnd(ctx, edit, func(Commit) {})
}

// TransactAnd is Transact, and after a success runs then while it notes the new position.
func (j *Journal) TransactAnd(ctx context.Context, edit func(*state.Tx) error, then func(Commit)) (Commit, error) {
	done, err := j.transact(ctx, edit)
	if err != nil {
		return done, err
	}
	marked := make(chan struct{})
	go func() {
		defer close(marked)
		if done.Changed() {
			j.markReaching(context.WithoutCancel(ctx), done.Span.Through)
		}
	}()
	then(done)
	<-marked
	j.unstageOwn(ctx, done.Tx, j.newPacer(false))
	return done, nil
}

func (j *Journal) transact(ctx context.Context, edit func(*state.Tx) error) (Commit, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*commitPatience)
	defer cancel()
	ticket := j.precedence.newTicket()
	defer ticket.withdraw()
	for attempt := 1; ; attempt++ {
		began := time.Now()
		done, contested, err := j.attempt(ctx, ticket, edit, attempt)
		if len(contested) == 0 {
			return done, err
		}
		if ticket.ask(ctx, contested, time.Since(began)) != nil {
			return Commit{}, fault.New(fault.BrokerUnavailable, "other changes kept touching what this one depends on, and it has changed nothing: try again")
		}
	}
}

// attempt runs the edit once. If rivals have spoilt its result, it returns the places of
// the records that they changed.
func (j *Journal) attempt(ctx context.Context, ticket *ticket, edit func(*state.Tx) error, number int) (_ Commit, contested []string, _ error) {
	if err := j.syncPatiently(ctx); err != nil {
		return Commit{}, nil, err
	}
	base := j.latest.Load()
	t := state.Begin(base.State, j.cfg.Keys, j.cfg.Log)
	t.Cells = j.cfg.Cells
	if err := cmp.Or(edit(t), t.Err()); err != nil {
		return Commit{}, nil, err
	}
	parts := t.End(oneBatch)
	if t.Err() != nil || len(parts) == 0 {
		return Commit{t, Span{Through: base.seq}}, nil, t.Err()
	}
	p := &pending{tx: t, unchecked: base.next, alone: len(parts) > 1}
	pace := j.newPacer(t.StagedID() != "") // other parts are those of a new project
	for i, part := range parts {
		// In later attempts, others wait for this writer.
		if i > 0 && number == 1 {
			pace.await(ctx, p.span)
		}
		if err := ticket.yield(ctx, func() []string { return placesOf(t.Place, base.State, t.Affected(part), false) }); err != nil {
			return Commit{}, nil, Unavailable(err)
		}
		p.previous, p.part = p.part, part
		if err := j.submit(ctx, p); err != nil {
			return Commit{}, nil, err
		}
		if len(p.conflicts) > 0 {
			j.unstageOwn(ctx, t, &pacer{})
			// An edit that reads much would meet a different record each time.
			return Commit{}, placesOf(t.Contested, j.State(), p.conflicts, number > 1 && t.ReadsMuch()), nil
		}
		// A caller that goes away must not leave half of a change behind.
		ctx = context.WithoutCancel(ctx)
	}
	// Only the last part gives or takes anything.
	return Commit{t, p.span}, nil, nil
}

// placesOf returns the places of records or, if widened, those of all their like in their projects.
func placesOf(locate func(*state.State, string) (string, string), s *state.State, keys []string, widened bool) []string {
	const mostNamed = 64
	places := map[string]bool{}
	for _, k := range keys {
		place, ofItsLike := locate(s, k)
		if widened || len(keys) > mostNamed {
			place = ofItsLike
		}
		places[place] = true
	}
	return slices.Collect(maps.Keys(places))
}
