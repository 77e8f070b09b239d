// Package history stores the messages of topics that ask for it, delivers them
// in stored order, and lets a subscriber resume where it left off.
//
// A root lives in one of a few streams. Gateways, not NATS, remove messages that are
// past their limits, and first store a loss mark: the sequence of the newest message
// that is about to go. So they can say exactly whether anything after a cursor is lost.
//
// Locks: a feed's delivering comes before all others. A root's mu and intake.mu each
// come before Store.mu. No lock of this package is taken under any of the rest.
package history

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/internal/jstream"
	"github.com/scopewire/scopewire/internal/limit"
	"github.com/scopewire/scopewire/internal/project"
	"github.com/scopewire/scopewire/natsauth"
)

// What a policy's zero fields mean, and the most that it can ask for.
const (
	defaultAge       = 24 * time.Hour
	maxAge           = 365 * 24 * time.Hour
	defaultMessages  = 10_000
	maxMessages      = 1_000_000
	defaultRootBytes = 64 << 20
)

const (
	// maxReads bounds the pages that subscribers and readers fetch at once, and
	// maxRootReads one root's share of them.
	maxReads     = 32
	maxRootReads = 8
	// maxRootWrites bounds one root's writes in flight, and so how many of them
	// another root's write can find ahead of it in a shared stream.
	maxRootWrites = 32

	what = "the history store"
)

// Topic is one address of three segments in one root, with its settings.
type Topic struct {
	Account, Address              string
	Policy                        project.History
	MaxRootBytes, MaxMessageBytes int64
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
	// Conn is a connection to the store account.
	Conn     *nats.Conn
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
	// OnDrop, if set, is told of each direct client's message that is not stored.
	OnDrop func(reason string)
	// CheckInterval is how often the streams are checked for what subscribers have
	// missed. The election of the capturer keeps pace with it. Zero means a second.
	CheckInterval time.Duration
}

// Store is safe for concurrent use.
type Store struct {
	config   Config
	log      *slog.Logger
	cursors  sealer
	shards   [shardCount]*shard
	capturer *capturer
	// reads and writes are those in flight, by account.
	reads, writes *limit.Shares
	// sweeps has a slot for each root that is being swept.
	sweeps chan struct{}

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
	config.CheckInterval = cmp.Or(config.CheckInterval, time.Second)
	s := &Store{
		config: config, log: cmp.Or(config.Log, slog.Default()), cursors: newSealer(config.Secret), roots: map[string]*rootUsage{},
		reads:  limit.NewShares(limit.Bounds{PerKey: maxRootReads, Total: maxReads}),
		writes: limit.NewShares(limit.Bounds{PerKey: maxRootWrites}),
		sweeps: make(chan struct{}, 4),
	}
	var err error
	for i := range s.shards {
		s.shards[i], err = openShard(ctx, s, i)
		if err != nil {
			return nil, err
		}
	}
	s.ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.capturer, err = startCapturer(ctx, s)
	if err != nil {
		s.stop()
		return nil, jstream.Fault(err, what)
	}
	for _, sh := range s.shards {
		s.tasks.Go(func() { sh.watch(s.ctx) })
	}
	s.tasks.Go(func() { s.trimPeriodically(s.ctx) })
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
			f.end()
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

// Erase removes a root's history. No earlier cursor of the root recovers afterwards.
func (s *Store) Erase(ctx context.Context, account string) error {
	sh := s.shardOf(account)
	everything := sh.subject("*", account, ">")
	return jstream.Fault(jstream.Retry(ctx, func() error {
		last, err := sh.stream.Last(ctx, everything)
		if err != nil || last.Seq == 0 {
			return err
		}
		if err := sh.markLost(ctx, sh.rootLossSubject(account), last.Seq); err != nil {
			return err
		}
		return sh.stream.Erase(ctx, everything)
	}), what)
}

// reading runs a read with retries, within the bounds on concurrent reads.
func (s *Store) reading(ctx context.Context, account string, read func() error) error {
	release, err := s.reads.Take(ctx, account, 1)
	if err != nil {
		return jstream.Fault(err, what)
	}
	defer release()
	return jstream.Fault(jstream.Retry(ctx, read), what)
}
