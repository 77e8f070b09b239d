// Package accounts keeps projects, scopes, actors, keys and links as state in
// JetStream, derives each root's NATS account from that state, and keeps every
// NATS node and gateway in step with it.
//
// A program that embeds the gateway gets its Store from the gateway. Read through
// [Store.State]; the Store's other methods change state, and return once every
// live gateway and NATS node enforces the change or name those that do not.
package accounts

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/internal/control"
	"github.com/scopewire/scopewire/internal/control/journal"
	"github.com/scopewire/scopewire/internal/control/nodes"
	"github.com/scopewire/scopewire/internal/control/startup"
	"github.com/scopewire/scopewire/internal/fleet"
	"github.com/scopewire/scopewire/natsauth"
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

// Store is one gateway's copy of control state, and the way to change it. It is
// safe for concurrent use.
type Store struct {
	partsOwner

	// Fixed by Open and Start.
	keys       *natsauth.Keys
	log        *slog.Logger
	hooks      Hooks
	cluster    *nodes.Cluster
	dial       nodes.Dialer
	control    *nats.Conn
	journal    *journal.Journal
	reconciler *nodes.Reconciler
	fleet      *fleet.Fleet
	placer     placer
	proxies    *proxies
	replicas   int
	maxToken   int

	started atomic.Bool
	lanes   lanes
	sweep   *sweepTimer
	keyUses keyUses
	stop    context.CancelFunc
	loops   sync.WaitGroup
	// allowanceLowered wakes keepShrinkingAllowances. It is never closed.
	allowanceLowered chan struct{}
}

// partsOwner is an alias so that the field which embeds it is not exported.
type partsOwner = control.Owner

// Open waits until ctx ends for NATS to be reachable, sets up the control
// account on first use and reads all state. Call Start before serving.
func Open(ctx context.Context, cfg Config) (*Store, error) {
	s := &Store{keys: cfg.Keys, log: cmp.Or(cfg.Log, slog.Default()), sweep: newSweepTimer(), stop: func() {}}
	s.placer.store, s.allowanceLowered = s, make(chan struct{}, 1)
	s.keyUses.last, s.proxies = map[string]time.Time{}, newProxies(s)
	if err := s.open(ctx, cfg); err != nil {
		s.Close()
		return nil, err
	}
	s.lanes = newLanes(s.cluster)
	*control.Of(&s.partsOwner) = control.Parts{
		Conn: s.control, Replicas: s.replicas, Journal: s.journal, Cluster: s.cluster, Reconciler: s.reconciler, Fleet: s.fleet,
		ReserveConnection: s.reserveConnection, PauseCapture: s.pauseCapture, Change: s.changeRoot, Waiting: s.lanes.waiting(), KeyUses: &s.keyUses,
	}
	return s, nil
}

func (s *Store) open(ctx context.Context, cfg Config) (err error) {
	s.cluster, err = nodes.Connect(ctx, cfg.Name, s.keys, cfg.Dial, s.log)
	if err != nil {
		return err
	}
	dial := s.cluster.InFirstCell(cfg.Dial)
	s.dial = cfg.Dial
	s.control, err = s.cluster.OpenControl(ctx, cfg.Name, dial)
	if err != nil {
		return err
	}
	marks := s.cluster.Marks()
	if cfg.HeadFile != "" {
		marks = journal.MarkFile(cfg.HeadFile)
	}
	s.journal = journal.New(journal.Config{
		Conn: s.control, Keys: s.keys, Marks: marks, Cells: &s.placer, IssueTimes: s.cluster.IssueTimes, AcceptLoss: cfg.AcceptLoss, Changed: s.changed, Log: s.log,
		AwaitAll: func(ctx context.Context, span journal.Span) { s.fleet.AwaitAll(ctx, span) },
	})
	s.reconciler = nodes.NewReconciler(s.cluster, s.journal, nodes.Hooks{Pushed: s.pushed, Erase: s.erase, OpenSince: s.openSince})
	s.fleet = fleet.New(fleet.Config{Conn: s.control, Journal: s.journal, Name: cfg.Name, Alone: cfg.Alone, SecretStep: s.keys.SecretStep, Log: s.log})
	err = s.retry(ctx, "learn how large a token NATS accepts", func(context.Context) (err error) {
		s.maxToken, err = s.cluster.LargestToken(dial)
		return err
	})
	if err != nil {
		return err
	}
	err = s.retry(ctx, "open control state in JetStream", func(ctx context.Context) (err error) {
		s.replicas, err = s.cluster.PrepareStreams(ctx)
		if err != nil {
			return err
		}
		return s.journal.Open(ctx, s.replicas)
	})
	if err != nil {
		return err
	}
	s.expectCells()
	return s.retry(ctx, "find the cell that holds control state", func(ctx context.Context) error {
		return s.cluster.FollowState(ctx, s.journal.Cell)
	})
}

func (s *Store) retry(ctx context.Context, what string, step func(context.Context) error) error {
	return startup.Retry(ctx, s.log, what, journal.StopOnLoss(step))
}

// Start joins the other gateways, brings every NATS node up to date and starts
// the loops that keep it so.
func (s *Store) Start(ctx context.Context, hooks Hooks) error {
	s.hooks = hooks
	running, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.control.SetDisconnectErrHandler(func(_ *nats.Conn, err error) {
		if running.Err() == nil {
			s.log.Warn("lost the connection to NATS", "error", err)
			call(hooks.Disconnected)
		}
	})
	if err := s.reconciler.WatchLatePushes(); err != nil {
		return err
	}
	answerOthers, err := s.fleet.Listen()
	if err != nil {
		return err
	}
	s.loops.Go(func() { answerOthers(running) })
	if err := s.retry(ctx, "join the other gateways", s.fleet.Join); err != nil {
		return err
	}
	s.cluster.KeysAdmitted()
	if err := s.retry(ctx, "bring NATS up to date", s.reconciler.Reconcile); err != nil {
		return err
	}
	if err := s.retry(ctx, "encrypt stored secrets anew", s.reseal); err != nil {
		return err
	}
	s.started.Store(true)
	// An outage, a returning node and a dead gateway can each leave a change unpushed.
	checkAll := s.reconciler.CheckAllSoon
	s.loops.Go(func() { s.journal.Follow(running, s.fleet.Join, checkAll) })
	s.loops.Go(func() { s.cluster.Watch(running, s.watchers()) })
	s.loops.Go(func() { s.cluster.KeepTryingWays(running, s.watchers().Moved) })
	s.loops.Go(func() { s.fleet.Watch(running, s.cluster.AllLive, checkAll) })
	s.loops.Go(func() { s.reconciler.Run(running) })
	s.loops.Go(func() { s.reconciler.KeepErasing(running) })
	s.loops.Go(func() { s.reconciler.KeepReissuing(running) })
	s.loops.Go(func() { s.journal.KeepAuditFair(running, s.cluster.StorageLimit) })
	s.loops.Go(func() { s.watchStaleness(running) })
	s.loops.Go(func() { s.keepSweeping(running) })
	s.loops.Go(func() { s.keepStoringKeyUses(running) })
	s.loops.Go(func() { s.keepShrinkingAllowances(running) })
	s.loops.Go(func() { s.proxies.keep(running) })
	return nil
}

// Close leaves the other gateways and disconnects. It waits at most two seconds
// for NATS, and changes that are still under way then fail.
func (s *Store) Close() {
	s.stop()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	// Closing the connections is what ends a commit that NATS does not answer.
	var closing sync.WaitGroup
	closeAtEnd := func(disconnect func()) {
		closing.Go(func() {
			<-ctx.Done()
			disconnect()
		})
	}
	if s.control != nil {
		closeAtEnd(s.control.Close)
	}
	if s.cluster != nil {
		closeAtEnd(s.cluster.Close)
	}
	s.loops.Wait()
	if s.started.Swap(false) {
		if err := s.fleet.Leave(ctx); err != nil {
			s.log.Warn("could not tell the other gateways that this one has stopped", "error", err)
		}
		s.storeKeyUses(ctx)
	}
	cancel()
	closing.Wait()
}

// State returns the latest state that this gateway has read.
func (s *Store) State() *State { return (*State)(s.journal.State()) }

// Sync brings State up to date with every change that has been acknowledged.
// The store does so by itself once a second, and when another gateway asks.
func (s *Store) Sync(ctx context.Context) error { return s.journal.Sync(ctx) }

// Ready returns nil when State can be trusted to decide who gets in.
func (s *Store) Ready() error {
	err := s.journal.Ready()
	if err == nil && !s.started.Load() {
		return journal.CatchingUp()
	}
	return err
}
