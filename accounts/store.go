// Package accounts keeps projects, scopes, actors, keys and links as state in
// JetStream, derives each root's NATS account from that state, and keeps every
// NATS node and gateway in step with it.
//
// A program that embeds the gateway gets its Store from the gateway. Read through
// [Store.State]; the Store's other methods change state, and return once every
// live gateway and NATS node enforces the change or name those that do not.
package accounts

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/natsauth"
)

const (
	syncInterval = time.Second
	// staleAfter is how long a gateway goes on with state that it cannot confirm.
	// It outlasts the election of a new stream leader.
	staleAfter = 30 * time.Second
)

// Config is what Open needs.
type Config struct {
	Keys *natsauth.Keys
	// Dial connects to NATS with the given options added.
	Dial func(...nats.Option) (*nats.Conn, error)
	// Name identifies this gateway to operators, and to itself after a restart.
	Name string
	// Alone says that NATS starts and stops with this gateway, so a gateway that
	// does not answer at start is an earlier run, whatever its name.
	Alone bool
	// HeadFile is where to note how far state has come, so that a start notices
	// state that has gone backwards. If it is empty, the NATS nodes keep the note.
	HeadFile string
	// AcceptLoss is the code from a refusal to start on such state. With it, Open
	// goes on with what is left and ends the remaining roots' minted tokens.
	AcceptLoss string
	Log        *slog.Logger
}

// Hooks tell a gateway what it must act on. Only Erase may block.
type Hooks struct {
	// Changed runs after State has changed, before the change is acknowledged, with
	// the accounts of the roots that may now be served differently.
	Changed func(accounts []string)
	// Disturbed runs when messages between NATS nodes may have been lost.
	Disturbed func()
	// Disconnected runs when the connection to NATS breaks.
	Disconnected func()
	// Stale runs each second while state has gone unconfirmed for too long.
	Stale func()
	// Pushed runs after an account update, with whether every node acknowledged.
	Pushed func(complete bool)
	// Erase removes what is kept for a deleted root's account.
	Erase func(ctx context.Context, account string) error
}

// Store is one gateway's copy of control state, and the way to change it. It is
// safe for concurrent use.
type Store struct {
	// Fixed by Open and Start.
	id, name string
	alone    bool
	keys     *natsauth.Keys
	log      *slog.Logger
	hooks    Hooks
	cluster  *cluster
	control  *nats.Conn
	journal  journal
	replicas int
	maxToken int
	marks    markKeeper
	// acceptLoss is the code that the operator gave.
	acceptLoss string

	state   atomic.Pointer[State]
	synced  atomic.Pointer[syncMark]
	started atomic.Bool
	newer   atomic.Pointer[newerAccount]
	marked  struct {
		sync.Mutex
		headMark // the latest that was written
	}

	writing    *semaphore.Weighted // one local transaction at a time
	syncing    *semaphore.Weighted // guards changes of state, and unfinished
	unfinished struct {
		seq   uint64
		since time.Time
	}

	lanes   lanes
	repairs *repairs
	stop    context.CancelFunc
	loops   sync.WaitGroup
}

// syncMark says when state was last confirmed, and on which connection.
type syncMark struct {
	at         time.Time
	reconnects uint64
}

// Open waits until ctx ends for NATS to be reachable, sets up the control
// account on first use and reads all state. Call Start before serving.
func Open(ctx context.Context, cfg Config) (_ *Store, err error) {
	if cfg.Log == nil {
		cfg.Log = slog.Default()
	}
	s := &Store{
		id: rand.Text(), name: cfg.Name, alone: cfg.Alone, keys: cfg.Keys, log: cfg.Log, repairs: newRepairs(),
		writing: semaphore.NewWeighted(1), syncing: semaphore.NewWeighted(1), stop: func() {}, acceptLoss: cfg.AcceptLoss,
	}
	s.state.Store(emptyState())
	s.synced.Store(&syncMark{at: time.Now()})
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	if err := s.boot(ctx, cfg); err != nil {
		return nil, err
	}
	return s, nil
}

// Start joins the other gateways, brings every NATS node up to date and starts
// the loops that keep it so.
func (s *Store) Start(ctx context.Context, hooks Hooks) error {
	s.hooks = hooks
	loopCtx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.control.SetDisconnectErrHandler(func(_ *nats.Conn, err error) {
		if loopCtx.Err() == nil {
			s.log.Warn("lost the connection to NATS", "error", err)
			call(hooks.Disconnected)
		}
	})
	if err := s.cluster.onLatePush(s.repairs.doubt); err != nil {
		return err
	}
	if err := s.answerPeers(loopCtx); err != nil {
		return err
	}
	if err := s.retry(ctx, "join the other gateways", s.join); err != nil {
		return err
	}
	if err := s.retry(ctx, "bring NATS up to date", s.reconcile); err != nil {
		return err
	}
	s.started.Store(true)
	s.loops.Go(func() { s.keepInSync(loopCtx) })
	s.loops.Go(func() { s.watchStaleness(loopCtx) })
	s.loops.Go(func() { s.watchCluster(loopCtx) })
	s.loops.Go(func() { s.watchPeers(loopCtx) })
	s.loops.Go(func() { s.keepRepairing(loopCtx) })
	s.loops.Go(func() { s.keepSweeping(loopCtx) })
	return nil
}

// Close leaves the other gateways and disconnects. It waits at most two seconds
// for NATS, and changes that are still under way then fail.
func (s *Store) Close() {
	s.stop()
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	// Closing the connections is what ends a commit that NATS does not answer.
	var closing sync.WaitGroup
	defer closing.Wait()
	if s.control != nil {
		closing.Go(func() { closeWhenDone(ctx, s.control) })
	}
	if s.cluster != nil {
		closing.Go(func() { closeWhenDone(ctx, s.cluster.conn) })
	}
	s.loops.Wait()
	if s.started.Swap(false) {
		if err := s.dropGateways(ctx, s.id); err != nil {
			s.log.Warn("could not tell the other gateways that this one has stopped", "error", err)
		}
	}
	cancel()
}

func closeWhenDone(ctx context.Context, conn *nats.Conn) {
	<-ctx.Done()
	conn.Close()
}

// State returns the latest state that this gateway has read.
func (s *Store) State() *State { return s.state.Load() }

// Ready returns nil when State can be trusted to decide who gets in.
func (s *Store) Ready() error {
	mark := s.synced.Load()
	switch {
	case !s.control.IsConnected():
		return fault.New(fault.BrokerUnavailable, "the gateway cannot reach NATS: try again shortly")
	case s.behindNodes() != nil:
		return fault.New(fault.BrokerUnavailable, "the gateway's control state has gone backwards: its log says more")
	case !s.started.Load() || mark.reconnects != s.control.Stats().Reconnects || time.Since(mark.at) > staleAfter:
		return fault.New(fault.BrokerUnavailable, "the gateway is catching up with NATS: try again shortly")
	}
	return nil
}

// Backend is what a gateway's other parts share with the Store.
type Backend struct {
	// Control is the connection to the control account.
	Control *nats.Conn
	// Replicas is how many copies a stream should have.
	Replicas int
	// Gateway is this gateway's id, new at every start.
	Gateway string
}

// Backend returns the Store's own connection and settings.
func (s *Store) Backend() Backend {
	return Backend{Control: s.control, Replicas: s.replicas, Gateway: s.id}
}

func (s *Store) keepInSync(ctx context.Context) {
	var failing error
	for wait := syncInterval; pause(ctx, wait); {
		err := s.Sync(ctx)
		if err == nil && get[gatewayRecord](s.State(), kindGateway, s.id) == nil {
			err = s.join(ctx) // the others gave this gateway up while it was away
		}
		if err == nil {
			// The latest write wins, and another gateway's may have come late or not at all.
			s.markHead(ctx)
		}
		loss, isLoss := errors.AsType[*lossError](err)
		_, wasLoss := errors.AsType[*lossError](failing)
		switch {
		case ctx.Err() != nil:
			return
		case isLoss && !wasLoss:
			s.log.Error("cannot confirm control state; if this lasts, restart the gateway to be told the ways out", "error", loss)
			failing = err
		case err != nil && failing == nil && !errors.Is(err, errUnfinished):
			s.log.Warn("cannot confirm control state", "error", err)
			failing = err
		case err == nil && failing != nil:
			s.log.Info("control state is confirmed again")
			failing = nil
			s.repairs.everything()
		}
		if wait = syncInterval; err != nil {
			wait /= 5
		}
	}
}

// watchStaleness has a loop of its own, since a Sync can queue behind any number
// of callers that are each waiting for NATS in vain.
func (s *Store) watchStaleness(ctx context.Context) {
	for pause(ctx, syncInterval) {
		if time.Since(s.synced.Load().at) > staleAfter {
			call(s.hooks.Stale)
		}
	}
}

func call(hook func()) {
	if hook != nil {
		hook()
	}
}

// errHopeless marks a failure at start that waiting will not mend.
var errHopeless = errors.New("the gateway cannot start")

// retry repeats a step of starting up until it works, is hopeless or ctx ends.
func (s *Store) retry(ctx context.Context, what string, step func(context.Context) error) error {
	// A new stream leader, or a change that is half stored, looks like a loss for a moment.
	const lossesInARow = 10
	losses := 0
	for logged := time.Now().Add(-9 * time.Second); ; {
		err := step(ctx)
		if err == nil {
			return nil
		}
		if loss, isLoss := errors.AsType[*lossError](err); isLoss {
			losses++
			if losses == lossesInARow || !pause(ctx, 200*time.Millisecond) {
				return loss.refusal()
			}
			continue
		}
		losses = 0
		if errors.Is(err, errHopeless) || errors.Is(err, errUnreadable) || !pause(ctx, 200*time.Millisecond) {
			return fmt.Errorf("%s: %w", what, err)
		}
		if time.Since(logged) > 10*time.Second {
			s.log.Warn("still waiting to "+what, "error", err)
			logged = time.Now()
		}
	}
}

// ensureStream makes a stream that is missing, and leaves one that exists alone.
func ensureStream(ctx context.Context, conn *nats.Conn, config jetstream.StreamConfig) error {
	ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
	defer cancel()
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	if _, err = js.Stream(ctx, config.Name); errors.Is(err, jetstream.ErrStreamNotFound) {
		_, err = js.CreateStream(ctx, config)
	}
	return err
}
