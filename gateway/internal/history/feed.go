package history

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/fanout"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/jstream"
)

const (
	// While subscribers catch up, a feed keeps its latest deliveries. They finish from
	// those, since more would arrive during any read from the stream.
	maxRecent      = 1024
	maxRecentBytes = 1 << 20
	// maxSeen bounds the addresses that a feed tracks between checks.
	maxSeen = 4096
)

type feedKey struct{ account, pattern string }

// feed is the one NATS subscription behind all subscribers of a pattern in a root.
type feed struct {
	feedKey
	shard    *shard
	lane     *lane
	tokens   string
	wildcard bool
	// subscribe subscribes at its first call, and gives that outcome ever after.
	subscribe func() (*nats.Subscription, error)
	ready     chan struct{} // closed once verified is set, or the feed has ended
	begin     sync.Once
	users     int // under the shard's lock
	waiting   int // how many messages it has in the lane, under the lane's lock

	// verified is a position up to which every message was delivered or reported lost.
	verified   atomic.Pointer[position]
	needsCheck atomic.Bool // it may have missed messages
	// failing says that it could not read what it may have missed. Until watch has done so, it
	// leaves its live messages in the stream, or each would hold up the lane for another try.
	failing   atomic.Bool
	checkedAt time.Time // the shard's watcher alone uses it

	// delivering keeps deliveries in order. For that it is held while sinks are called, and
	// across the reads of missed messages. A Subscription's methods do not take it.
	delivering sync.Mutex        // also guards seen
	seen       map[string]uint64 // each address's last delivery past verified

	mu          sync.Mutex // never held while a sink or NATS is called
	joined      map[*Subscription]struct{}
	list        []*Subscription // joined, or nil if that has changed
	catchingUp  map[*Subscription]struct{}
	newest      uint64 // the highest sequence delivered
	recent      []jstream.Entry
	recentBytes int
	recentAfter uint64 // recent holds every delivery past this
}

// holdFeed returns a feed that may have yet to subscribe. Give it back with releaseFeed.
// It refuses a new feed to a root that has as many as it may.
func (sh *shard) holdFeed(key feedKey) (*feed, error) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	f := sh.feeds[key]
	if f == nil {
		if err := sh.checkRoomLocked(key.account); err != nil {
			return nil, err
		}
		if sh.lanes[key.account] == nil {
			sh.lanes[key.account] = &lane{}
		}
		f = &feed{
			feedKey: key, shard: sh, lane: sh.lanes[key.account], tokens: tokensOf(key.pattern), wildcard: address.HasWildcard(key.pattern), ready: make(chan struct{}),
			seen: map[string]uint64{}, joined: map[*Subscription]struct{}{}, catchingUp: map[*Subscription]struct{}{},
		}
		f.subscribe = sync.OnceValues(func() (*nats.Subscription, error) {
			live, err := sh.store.config.Conn.ChanSubscribe(livePrefix+key.account+"."+f.tokens, sh.arrivals)
			if err == nil {
				sh.listening.Store(live, f)
			}
			return live, err
		})
		f.lane.feeds++
		sh.feeds[key] = f
	}
	f.users++
	return f, nil
}

// checkRoomLocked lets a root have as many feeds again that wait for their turn to unsubscribe,
// so that all of its clients can reconnect at once. The refusal can be retried: other clients
// may leave, and a reconnecting one must not lose its subscriptions.
func (sh *shard) checkRoomLocked(account string) error {
	most, inUse := sh.store.config.MaxRootPatterns, 0
	if l := sh.lanes[account]; l != nil {
		inUse = l.feeds
	}
	if inUse < most && inUse+len(sh.ending[account])-most < most {
		return nil
	}
	return fault.New(fault.RateLimitExceeded, "a root may subscribe to %d different topics with history on one gateway: "+
		"try again when others have ended, use a wildcard, or have the operator raise --max-history-topics", most)
}

func (sh *shard) releaseFeed(f *feed) {
	sh.mu.Lock()
	f.users--
	last, leadsQueue := f.users == 0, false
	if last {
		delete(sh.feeds, f.feedKey)
		f.lane.feeds--
		leadsQueue = sh.queueEndingLocked(f)
	}
	if f.lane.feeds == 0 {
		delete(sh.lanes, f.account)
	}
	sh.mu.Unlock()
	if last {
		f.begin.Do(func() { close(f.ready) })
		f.stopListening()
	}
	// Unsubscribing can wait for a stalled connection.
	if leadsQueue && !sh.store.spawn(func() { sh.endFeeds(f.account) }) {
		sh.endFeeds(f.account)
	}
}

// stopListening keeps what arrives until the feed has unsubscribed out of the lane.
func (f *feed) stopListening() {
	if live, err := f.subscribe(); err == nil {
		f.shard.listening.Delete(live)
	}
}

func (f *feed) unsubscribe() {
	if live, err := f.subscribe(); err == nil {
		jstream.Unsubscribe(live)
	}
}

// startAt sets where a new feed begins.
func (f *feed) startAt(p position) {
	f.begin.Do(func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.newest, f.recentAfter = p.seq, p.seq
		f.verified.Store(&p)
		close(f.ready)
	})
}

// awaitStart reports whether the feed has begun, and not ended before that.
func (f *feed) awaitStart(ctx context.Context) bool {
	select {
	case <-f.ready:
	case <-ctx.Done():
	}
	return f.verified.Load() != nil && ctx.Err() == nil
}

// receive delivers a live message, after any that the feed turns out to have missed. It
// flushes the batch before it waits for anything.
func (f *feed) receive(ctx context.Context, live liveMessage, batch *fanout.Batch) {
	if live.checked != nil {
		batch.Flush()
		<-live.checked
	}
	if f.verified.Load() == nil {
		batch.Flush()
		if !f.awaitStart(ctx) {
			return
		}
	}
	if f.failing.Load() {
		f.needsCheck.Store(true)
		return
	}
	if !f.delivering.TryLock() {
		batch.Flush()
		f.delivering.Lock()
	}
	defer f.delivering.Unlock()
	_, addr := split(live.Subject)
	known, uncheckedFirst := max(f.verified.Load().seq, f.seen[addr]), live.looksFirst() && live.checked == nil
	switch {
	case live.Seq <= known && !uncheckedFirst:
		// A check has delivered it. Another check for each such message would keep a full lane full.
	case uncheckedFirst, live.previous > known, f.needsCheck.Load(), len(f.seen) > maxSeen:
		batch.Flush()
		// If reading fails, watch tries again.
		_ = f.deliverMissed(ctx, live.Seq)
	default:
		f.deliver(live.Entry, addr, batch)
	}
}

func (f *feed) joinedLocked() []*Subscription {
	if f.list == nil {
		f.list = slices.Collect(maps.Keys(f.joined))
	}
	return f.list
}

func (f *feed) deliver(entry jstream.Entry, addr string, batch *fanout.Batch) {
	m, at := f.shard.store.open(f.account, entry, *f.verified.Load())
	if f.wildcard {
		f.seen[addr] = entry.Seq
	} else {
		f.verified.Store(&at)
	}
	f.mu.Lock()
	// Under a wildcard, one address's missed messages can come after another's newer ones.
	late := entry.Seq < f.newest
	if late {
		for sub := range f.catchingUp {
			sub.owedGap = sub.owedGap || entry.Seq > sub.began
		}
	} else {
		f.rememberLocked(entry)
	}
	subs := f.joinedLocked()
	f.mu.Unlock()
	isErased := m != nil && f.shard.orders.hide(f.account, entry.Seq, m)
	for _, sub := range subs {
		switch {
		case sub.closed.Load() || isErased:
		case entry.Seq <= sub.joinedAt:
			if late && entry.Seq > sub.began {
				sub.sink.Gap()
			}
		case m == nil:
			sub.sink.Gap()
			sub.at.Store(&at)
		default:
			sub.sink.Live(m, batch)
			sub.at.Store(&at)
		}
	}
}

func (f *feed) rememberLocked(entry jstream.Entry) {
	f.newest = entry.Seq
	if len(f.catchingUp) == 0 {
		f.dropRecentLocked()
		return
	}
	f.recent = append(f.recent, entry)
	f.recentBytes += len(entry.Data)
	for len(f.recent) > maxRecent || f.recentBytes > maxRecentBytes {
		f.recentAfter = f.recent[0].Seq
		f.recentBytes -= len(f.recent[0].Data)
		f.recent = f.recent[1:]
	}
}

func (f *feed) dropRecentLocked() {
	f.recent, f.recentBytes = nil, 0
	f.recentAfter = f.newest
}

// gap reports a gap to the affected subscribers, at once or when they have caught up.
func (f *feed) gap(affected func(*Subscription) bool) {
	f.mu.Lock()
	for sub := range f.catchingUp {
		sub.owedGap = sub.owedGap || affected(sub)
	}
	subs := slices.DeleteFunc(slices.Clone(f.joinedLocked()), func(sub *Subscription) bool { return !affected(sub) })
	f.mu.Unlock()
	for _, sub := range subs {
		if !sub.closed.Load() {
			sub.sink.Gap()
		}
	}
}
