// Package fleet knows the gateways of a deployment: which this one is, which
// others live, and whether they enforce a change. Control state lists them.
package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/scopewire/scopewire/internal/control/journal"
	"github.com/scopewire/scopewire/internal/control/state"
	"github.com/scopewire/scopewire/internal/jstream"
	"github.com/scopewire/scopewire/internal/pause"
)

const (
	// A gateway that NATS no longer knows serves nobody until it has caught up,
	// so it is given up soon. One that is only silent may serve until it is stale.
	goneAfter   = 5 * time.Second
	silentAfter = journal.StaleAfter + 5*time.Second
	answerWait  = 3 * time.Second
)

// Config is what New needs.
type Config struct {
	// Conn is a connection to the control account.
	Conn    *nats.Conn
	Journal *journal.Journal
	// Name identifies this gateway to operators, and to itself after a restart.
	Name string
	// Alone says that NATS starts and stops with this gateway, so a gateway that
	// does not answer at start is an earlier run, whatever its name.
	Alone bool
	Log   *slog.Logger
}

// Fleet is this gateway among the others. It is safe for concurrent use.
type Fleet struct {
	cfg  Config
	self state.Gateway
}

// New gives this gateway an id, which is new at every start.
func New(cfg Config) *Fleet {
	return &Fleet{cfg: cfg, self: state.Gateway{ID: rand.Text(), Name: cfg.Name}}
}

// ID returns this gateway's id.
func (f *Fleet) ID() string { return f.self.ID }

func subject(id string) string { return "scopewire.gateway." + id + ".sync" }

// afterHeader holds the start of the span that a request is about. Its body holds the
// end. An earlier release sends no header, and so asks about everything up to there.
const afterHeader = "Scopewire-After"

// Listen subscribes to the others' requests, and returns the loop that answers them
// until its context ends. It acknowledges a span of changes once they are in force here.
func (f *Fleet) Listen() (answer func(context.Context), err error) {
	requests := make(chan *nats.Msg, 1024)
	if _, err := f.cfg.Conn.ChanSubscribe(subject(f.self.ID), requests); err != nil {
		return nil, err
	}
	answer = func(ctx context.Context) {
		// One root's slow recheck must not hold up the answers about other roots.
		var answering errgroup.Group
		answering.SetLimit(cap(requests))
		defer answering.Wait() //nolint:errcheck // acknowledge returns none
		for {
			select {
			case <-ctx.Done():
				return
			case msg := <-requests:
				answering.Go(func() error {
					f.acknowledge(ctx, msg)
					return nil
				})
			}
		}
	}
	return answer, f.cfg.Conn.FlushTimeout(answerWait)
}

func (f *Fleet) acknowledge(ctx context.Context, msg *nats.Msg) {
	through, _ := strconv.ParseUint(string(msg.Data), 10, 64)
	span := journal.Span{After: jstream.Number(msg, afterHeader), Through: through}
	if through == 0 || f.cfg.Journal.Sync(ctx) == nil && f.cfg.Journal.AwaitApplied(ctx, span) == nil {
		_ = msg.Respond(nil) // the asker reports a lost answer
	}
}

// ask asks the other gateways to acknowledge a span, and returns the failures. The
// empty span asks only whether they live.
func (f *Fleet) ask(ctx context.Context, span journal.Span) map[state.Gateway]error {
	ctx, cancel := context.WithTimeout(ctx, answerWait)
	defer cancel()
	var (
		mu     sync.Mutex
		asking sync.WaitGroup
	)
	failed := map[state.Gateway]error{}
	for _, other := range state.LiveGateways(f.cfg.Journal.State()) {
		if other == f.self {
			continue
		}
		asking.Go(func() {
			request := nats.NewMsg(subject(other.ID))
			request.Header.Set(afterHeader, strconv.FormatUint(span.After, 10))
			request.Data = strconv.AppendUint(nil, span.Through, 10)
			if _, err := f.cfg.Conn.RequestMsgWithContext(ctx, request); err != nil {
				mu.Lock()
				defer mu.Unlock()
				failed[other] = err
			}
		})
	}
	asking.Wait()
	return failed
}

// AwaitAll waits for the changes in a span to be in force on every gateway, this one
// included, and names those on which they are not.
func (f *Fleet) AwaitAll(ctx context.Context, span journal.Span) (behind []string) {
	ctx, cancel := context.WithTimeout(ctx, answerWait)
	defer cancel()
	for other := range f.ask(ctx, span) {
		behind = append(behind, "gateway "+other.Name)
	}
	if f.cfg.Journal.AwaitApplied(ctx, span) != nil {
		behind = append(behind, "gateway "+f.self.Name)
	}
	return behind
}

// Join records this gateway as one that must acknowledge changes, in place of its
// own earlier run. It does nothing if it is recorded, so call it again whenever the
// others may have given this gateway up.
func (f *Fleet) Join(ctx context.Context) error {
	if slices.Contains(state.LiveGateways(f.cfg.Journal.State()), f.self) {
		return nil
	}
	var earlier []string
	for other, err := range f.ask(ctx, journal.Span{}) {
		if (f.cfg.Alone || other.Name == f.self.Name) && errors.Is(err, nats.ErrNoResponders) {
			earlier = append(earlier, other.ID)
		}
	}
	_, err := f.cfg.Journal.Transact(ctx, func(t *state.Tx) error {
		t.RemoveGateways(earlier...)
		t.AddGateway(f.self)
		return nil
	})
	return err
}

// Leave tells the others to stop waiting for this gateway.
func (f *Fleet) Leave(ctx context.Context) error { return f.remove(ctx, f.self.ID) }

func (f *Fleet) remove(ctx context.Context, ids ...string) error {
	_, err := f.cfg.Journal.Transact(ctx, func(t *state.Tx) error {
		t.RemoveGateways(ids...)
		return nil
	})
	return err
}

// Watch gives up gateways that can no longer be serving anyone, and then calls
// gaveUp, until ctx ends. allNodesLive says whether every NATS node answers.
func (f *Fleet) Watch(ctx context.Context, allNodesLive func() bool, gaveUp func()) {
	failingSince := map[string]time.Time{}
	for pause.For(ctx, time.Second) {
		earlier := failingSince
		failingSince = map[string]time.Time{}
		var dead []string
		for other, err := range f.ask(ctx, journal.Span{}) {
			failingSince[other.ID] = cmp.Or(earlier[other.ID], time.Now())
			patience := silentAfter
			// Behind an unreachable node, a gateway could be alive and unheard.
			if errors.Is(err, nats.ErrNoResponders) && allNodesLive() {
				patience = goneAfter
			}
			if time.Since(failingSince[other.ID]) > patience {
				dead = append(dead, other.ID)
			}
		}
		if f.cfg.Journal.Ready() != nil {
			clear(failingSince) // the fault may be on this side
		} else if len(dead) > 0 && f.remove(ctx, dead...) == nil {
			f.cfg.Log.Warn("gave up gateways that stopped answering", "gateways", dead)
			gaveUp()
		}
	}
}
