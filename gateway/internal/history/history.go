// Package history stores the messages of topics that ask for it, delivers them
// in stored order, and lets a subscriber resume where it left off.
//
// A root lives in one of a few streams. Gateways, not NATS, remove messages that are
// past their limits, and first store a loss mark: the sequence of the newest message
// that is about to go. So they can say exactly whether anything after a cursor is lost.
// A mark for a whole root takes the place of many, and can report a loss where none is.
//
// Locks: a feed's delivering comes before all others. A root's mu, a lane's mu and intake.mu
// each come before Store.mu. No lock of this package is taken under any of the rest.
package history

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/internal/jstream"
	"github.com/scopewire/scopewire/internal/limit"
	"github.com/scopewire/scopewire/internal/project"
	"github.com/scopewire/scopewire/natsauth"
)

// What a policy's zero fields mean, and the most that it can ask for.
const (
	defaultAge       = 24 * time.Hour
	maxAge           = project.LongestHistory
	defaultMessages  = 10_000
	maxMessages      = 1_000_000
	defaultRootBytes = 64 << 20
)

const (
	// maxRootReads bounds the pages that one root's subscribers and readers gather at once.
	maxRootReads = 8
	// defaultMaxRootPatterns is what a Config's MaxRootPatterns of zero means.
	defaultMaxRootPatterns = 100_000

	what = "the history store"
)

// Topic is one address of three segments in one root, with its settings.
type Topic struct {
	Account, Address              string
	Policy                        project.History
	MaxRootBytes, MaxMessageBytes int64
	// Moderated keeps direct clients' messages out, since they have passed no hook.
	Moderated bool
}

func (t Topic) age() time.Duration {
	return min(cmp.Or(time.Duration(t.Policy.MaxAge), defaultAge), maxAge)
}
func (t Topic) count() uint64 {
	return uint64(min(cmp.Or(t.Policy.MaxMessages, defaultMessages), maxMessages))
}
func (t Topic) quota() int64 { return cmp.Or(t.MaxRootBytes, defaultRootBytes) }

// Config is what Open needs.
type Config struct {
	// These are connections to the store account. Conn carries what clients wait for, and
	// UpkeepConn the slow requests that measure and trim roots. CaptureConn receives
	// direct clients' publishes, as fast as they send them.
	Conn, UpkeepConn, CaptureConn *jstream.Conn
	// UpdatesConn is a connection to the system account, on which account updates are heard.
	UpdatesConn *jstream.Conn
	// Budget bounds what all roots store together.
	Budget   *jstream.Budget
	Replicas int
	Log      *slog.Logger
	// Gateway is this gateway's id.
	Gateway string
	// Secret seals cursors. Every gateway must have the same.
	Secret  natsauth.Secret
	Stamper *message.Stamper
	// Lookup returns a topic's current settings, or false if its root is gone or
	// it has no history. It must be quick, and may be called before Open returns.
	Lookup func(account, addr string) (Topic, bool)
	// Accounts lists the accounts that may have history.
	Accounts func() []string
	// KeepsHistory reports whether an account is a root's with topics that have history.
	// It must be quick.
	KeepsHistory func(account string) bool
	// Pause, if set, has NATS stop or go on sending a root's direct publishes to capture. Paused
	// must then be set too. It lists those roots' accounts, whichever gateway paused them, and must be quick.
	Pause  func(ctx context.Context, account string, paused bool) error
	Paused func() []string
	// BesideOlder, if set, reports whether a gateway of the first release is live.
	BesideOlder func() bool
	// MayBeRestoring, if set, reports whether a restore may be loading roots that Lookup does not know yet.
	MayBeRestoring func() bool
	// OnDrop, if set, is told of each direct client's message that is not stored.
	OnDrop func(reason string)
	// Scrub, if set, gets what was erased in some roots out of the other features' files. It is
	// called on one gateway, until it has succeeded after each erasure. OnScrubbed, if set, is
	// told there when a root has nothing left to overwrite.
	Scrub      func(ctx context.Context, roots []ErasedRoot) error
	OnScrubbed func(account string)
	// MaxRootPatterns bounds the different addresses and patterns that one root subscribes to.
	// Each is a subscription on the connection that all roots share.
	MaxRootPatterns int
	// CheckInterval is how often the streams are checked for what subscribers have
	// missed. The election of the capturer keeps pace with it. Zero means a second.
	CheckInterval time.Duration
	// floodWatch is how long the lookout counts a suspect's messages. Zero means floodSpan.
	floodWatch time.Duration
}

// Store is safe for concurrent use.
type Store struct {
	config   Config
	log      *slog.Logger
	cursors  sealer
	shards   [shardCount]*shard
	intake   *intake
	capturer *capturer
	// These are taken by account.
	reads, upkeepTurns, erasureTurns, batchTurns *limit.Shares
	endingRates                                  *limit.Rates[string]
	// foundFull is set when NATS refuses a write for want of room.
	foundFull atomic.Bool

	ctx   context.Context // ends at Close
	stop  context.CancelFunc
	tasks sync.WaitGroup

	mu     sync.Mutex
	roots  map[string]*rootUsage
	closed bool
}

// Open creates the streams that are missing. The Store must be closed.
func Open(ctx context.Context, config Config) (*Store, error) {
	if config.OnDrop == nil {
		config.OnDrop = func(string) {}
	}
	if config.Pause == nil {
		config.Pause, config.Paused = func(context.Context, string, bool) error { return nil }, func() []string { return nil }
	}
	if config.BesideOlder == nil {
		config.BesideOlder = func() bool { return false }
	}
	config.CheckInterval = cmp.Or(config.CheckInterval, time.Second)
	config.floodWatch = cmp.Or(config.floodWatch, floodSpan)
	config.MaxRootPatterns = cmp.Or(config.MaxRootPatterns, defaultMaxRootPatterns)
	s := &Store{
		config: config, log: cmp.Or(config.Log, slog.Default()), cursors: newSealer(config.Secret), roots: map[string]*rootUsage{},
		reads:        limit.NewShares(limit.Bounds{PerKey: maxRootReads}),
		erasureTurns: limit.NewShares(limit.Bounds{PerKey: 1, Total: maxUpkeep}),
		endingRates:  limit.NewRates[string](endingsPerSecond, endingsAtOnce, 1024),
		upkeepTurns:  limit.NewShares(limit.Bounds{PerKey: 1, Total: maxUpkeep}),
		batchTurns:   limit.NewShares(limit.Bounds{PerKey: 1, Total: maxBatches}),
	}
	s.intake = newIntake(s)
	var streams []*jstream.Stream
	var err error
	for i := range s.shards {
		s.shards[i], err = openShard(ctx, s, i)
		if err != nil {
			return nil, err
		}
		streams = append(streams, s.shards[i].stream)
	}
	s.ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	config.Budget.Track("history", jstream.Data{Streams: streams, Estimate: s.estimate, Measure: s.measure})
	s.capturer, err = startCapturer(ctx, s)
	if err != nil {
		s.stop()
		return nil, jstream.Fault(err, what)
	}
	for _, sh := range s.shards {
		s.tasks.Go(func() { sh.sortArrivals(s.ctx) })
		s.tasks.Go(func() { sh.watch(s.ctx) })
	}
	s.tasks.Go(func() { s.trimPeriodically(s.ctx) })
	s.tasks.Go(func() { s.scrubPeriodically(s.ctx) })
	return s, nil
}

// Close hands the capture of direct publishes to another gateway, ends all
// deliveries and waits for background work.
func (s *Store) Close() {
	s.capturer.close()
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.stop()
	for _, sh := range s.shards {
		for _, f := range sh.allFeeds() {
			f.unsubscribe()
		}
	}
	s.tasks.Wait()
}

// spawn runs task as background work, unless the Store is closed.
func (s *Store) spawn(task func()) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.tasks.Go(task)
	}
	return !s.closed
}

// Resync checks every subscription against the store, soon. It never blocks.
func (s *Store) Resync() {
	for _, sh := range s.shards {
		sh.checkFeedsSoon()
	}
}

// lookUp is Config.Lookup, but names the topic even if it has no history.
func (s *Store) lookUp(account, addr string) (t Topic, known bool) {
	t, known = s.config.Lookup(account, addr)
	t.Account, t.Address = account, addr
	return t, known
}

// reading runs a read with retries, within the bound on a root's concurrent reads.
func (s *Store) reading(ctx context.Context, account string, read func() error) error {
	release, err := s.reads.Take(ctx, account, 1)
	if err != nil {
		return jstream.Fault(err, what)
	}
	defer release()
	return jstream.Fault(jstream.Retry(ctx, read), what)
}
