package history

import (
	"cmp"
	"context"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/fanout"
	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/jstream"
)

// replayPage is the most messages that a replay reads at once. Each slow reader holds a page.
const replayPage = 128

// Sink receives a subscription's messages, and notices of erasures among them. Its methods
// are called one at a time, and may call Cursor and Close. One call may still begin as Close returns.
type Sink interface {
	// Live must not block. All sinks share m, and the caller flushes the batch.
	Live(m *message.Message, batch *fanout.Batch)
	// Replay blocks until the reader has room.
	Replay(ctx context.Context, m *message.Message) error
	// Gap says that messages may have been missed. It must not block.
	Gap()
}

// Subscription is one subscriber of an address or pattern.
type Subscription struct {
	feed      *feed
	sink      Sink
	recovered bool
	missed    int
	at        atomic.Pointer[position]
	closed    atomic.Bool

	// These change under the feed's lock, and after joining only while it delivers.
	began    uint64 // nothing up to here is owed
	joinedAt uint64 // nothing up to here is delivered live
	owedGap  bool

	// knownLast is a sequence that the leader has had for this subscription. Asking
	// downloads that message, so Start asks again only when it has read that far.
	knownLast uint64
	// leftOutThrough ends the oldest messages, which a replay passes over.
	leftOutThrough uint64
	// isUncounted says that more may have been missed than NATS has told.
	isUncounted bool
}

// Subscribe returns once NATS has the live subscription. Nothing is delivered
// until Start. Unless since can be recovered, the subscription begins now.
func (s *Store) Subscribe(ctx context.Context, account, pattern, since string, sink Sink) (*Subscription, error) {
	if err := address.CheckPattern(pattern); err != nil {
		return nil, fault.New(fault.InvalidTopic, "%v", err)
	}
	sh := s.shardOf(account)
	f, err := sh.holdFeed(feedKey{account, pattern})
	if err != nil {
		return nil, err
	}
	sub := &Subscription{feed: f, sink: sink}
	if _, err := f.subscribe(); err != nil {
		sub.Close()
		return nil, jstream.Fault(err, what)
	}
	var h head
	if err := jstream.Retry(ctx, func() (err error) {
		h, err = sh.currentHead(ctx, account)
		return err
	}); err != nil {
		sub.Close()
		return nil, jstream.Fault(err, what)
	}
	sub.at.Store(&h.position)
	f.mu.Lock()
	sub.began = h.seq
	f.catchingUp[sub] = struct{}{}
	f.mu.Unlock()
	f.startAt(h.position)
	if from, ok := s.cursors.open(account, pattern, h.created, since); ok && from.seq <= h.seq && !from.stale(time.Now()) {
		if err := s.reading(ctx, account, func() error { return sub.recover(ctx, from, h) }); err != nil {
			sub.Close()
			return nil, err
		}
	}
	return sub, nil
}

// recover moves the subscription back to from, if nothing after that is lost.
func (sub *Subscription) recover(ctx context.Context, from position, h head) error {
	f, sh := sub.feed, sub.feed.shard
	filter := sh.subject(kindMessage, f.account, f.tokens)
	last, err := sh.stream.For(f.account).Last(ctx, filter)
	if err != nil {
		return err
	}
	var first jstream.Page
	if last.Seq > from.seq {
		first, err = sh.stream.For(f.account).Page(ctx, filter, from.seq, last.Seq, 1)
		if err != nil {
			return err
		}
	}
	if lost, err := sh.lost(ctx, f.account, f.tokens, from.seq, nil, nil); err != nil || lost {
		return err
	}
	if touched, err := sh.touchedByOutage(ctx, f.account, f.tokens, h, min(from.outage, from.seq)); err != nil || touched {
		return err
	}
	if len(first.Entries) == 0 {
		sub.recovered = true
		return nil
	}
	// Messages stay a little past their limits, but are not shown.
	t, _ := sh.store.config.Lookup(f.account, f.pattern)
	oldest := decodeRecord(first.Entries[0])
	if oldest.Message == nil || time.Since(oldest.Time) > t.age() {
		return nil
	}
	if first.Pending >= t.count() {
		if hidden, err := sh.countHidden(ctx, f.account, f.pattern, from.seq); err != nil || first.Pending >= t.count()+hidden {
			return err
		}
	}
	from.outage = h.outage
	sub.recovered = true
	sub.missed, sub.isUncounted = int(first.Pending)+1, first.IsUncounted
	sub.knownLast = last.Seq
	sub.at.Store(&from)
	return nil
}

// Recovered reports whether since was a cursor of this root and address after
// which nothing is lost. It is false for a pattern with wildcards.
func (sub *Subscription) Recovered() bool { return sub.recovered }

// Missed returns about how many messages Start will replay.
func (sub *Subscription) Missed() int { return sub.missed }

// LimitReplay has only the newest so many of the missed messages replayed, counting those that
// are wanted. It reports whether that leaves any out. Call it before the replay.
func (sub *Subscription) LimitReplay(ctx context.Context, most int, wanted func(*message.Message) bool) (leavesOut bool, _ error) {
	if sub.missed <= most && !sub.isUncounted {
		return false, nil
	}
	var missed []uint64
	for at, through := *sub.at.Load(), sub.newest(); at.seq < through; {
		entries, _, err := sub.fetch(ctx, at, through, replayPage)
		if err != nil {
			return false, err
		}
		at.seq = through
		for _, entry := range entries {
			at.seq = entry.Seq
			if m := decodeRecord(entry).Message; m != nil && m.Erased == nil && !sub.feed.shard.orders.hide(sub.feed.account, entry.Seq, m) && wanted(m) {
				missed = append(missed, entry.Seq)
			}
		}
	}
	if len(missed) > most {
		sub.missed, sub.leftOutThrough = most, missed[len(missed)-most-1]
	} else if sub.isUncounted {
		sub.missed = len(missed)
	}
	return len(missed) > most, nil
}

// newest returns the highest sequence that is known to have been stored.
func (sub *Subscription) newest() uint64 {
	sub.feed.mu.Lock()
	defer sub.feed.mu.Unlock()
	return max(sub.began, sub.feed.newest)
}

// Cursor returns the position after the last message handed to the sink, or
// where the subscription began. It is empty for a pattern with wildcards.
func (sub *Subscription) Cursor() string {
	f := sub.feed
	if f.wildcard {
		return ""
	}
	return f.shard.store.cursors.seal(f.account, f.pattern, *sub.at.Load())
}

// Start replays what was missed, and what has arrived since Subscribe, and
// returns when deliveries are live. Call it once. An error is the sink's, that
// of NATS, or net.ErrClosed after Close; the subscription must still be closed.
func (sub *Subscription) Start(ctx context.Context) (replayed int, err error) {
	for !sub.closed.Load() {
		entries, through, gap, joined := sub.next()
		if joined {
			return replayed, nil
		}
		at := *sub.at.Load()
		if through > 0 {
			entries, gap, err = sub.fetch(ctx, at, through, replayPage)
			if err != nil {
				return replayed, err
			}
		}
		if gap {
			sub.sink.Gap()
		}
		for _, entry := range entries {
			if sub.closed.Load() {
				break
			}
			shown, err := sub.replay(ctx, entry, at)
			if err != nil {
				return replayed, err
			}
			if shown {
				replayed++
			}
		}
		if through > 0 && len(entries) == 0 {
			at.seq, at.onMessage = through, false
			sub.at.Store(&at)
		}
	}
	return replayed, net.ErrClosed
}

// replay hands one entry to the sink, unless it is damaged or erased, and moves past it.
func (sub *Subscription) replay(ctx context.Context, entry jstream.Entry, at position) (shown bool, err error) {
	f := sub.feed
	m, after := f.shard.store.open(f.account, entry, at)
	// A notice of an erasure is never left out: it may be about a message that the client has.
	shown = m != nil && !f.shard.orders.hide(f.account, entry.Seq, m) && (entry.Seq > sub.leftOutThrough || m.Erased != nil)
	if m == nil {
		sub.sink.Gap()
	} else if shown {
		err = sub.sink.Replay(ctx, m)
	}
	if err == nil {
		sub.at.Store(&after)
	}
	return shown, err
}

// next returns one step of catching up: a gap to report, entries that the feed
// still has, or a sequence through which to read the stream. With no step left,
// it joins the feed.
func (sub *Subscription) next() (entries []jstream.Entry, through uint64, gap, joined bool) {
	f := sub.feed
	f.mu.Lock()
	defer f.mu.Unlock()
	at := sub.at.Load()
	if current := f.verified.Load(); at.created < current.created {
		sub.began = 0
		sub.owedGap = true
		sub.at.Store(&position{created: current.created, outage: current.outage, at: current.at})
	} else if at.created > current.created {
		// The feed has yet to notice the new stream, and will start over when it does.
		f.needsCheck.Store(true)
	}
	switch {
	case sub.owedGap:
		sub.owedGap = false
		return nil, 0, true, false
	case at.seq < max(f.recentAfter, sub.began) && at.created == f.verified.Load().created:
		return nil, max(f.newest, sub.began), false, false
	case at.seq < f.newest && at.created == f.verified.Load().created:
		from, _ := slices.BinarySearchFunc(f.recent, at.seq+1, func(e jstream.Entry, seq uint64) int { return cmp.Compare(e.Seq, seq) })
		return slices.Clone(f.recent[from:]), 0, false, false
	}
	if _, open := f.catchingUp[sub]; open {
		delete(f.catchingUp, sub)
		sub.joinedAt = at.seq
		f.joined[sub] = struct{}{}
		f.list = nil
	}
	if len(f.catchingUp) == 0 {
		f.dropRecentLocked()
	}
	return nil, 0, false, true
}

// fetch reads the next page after at. It is empty if nothing is left up to through.
func (sub *Subscription) fetch(ctx context.Context, at position, through uint64, pageSize int) (entries []jstream.Entry, lost bool, err error) {
	f, sh := sub.feed, sub.feed.shard
	filter := sh.subject(kindMessage, f.account, f.tokens)
	err = sh.store.reading(ctx, f.account, func() (err error) {
		if sub.knownLast <= at.seq {
			last, err := sh.stream.For(f.account).Last(ctx, filter)
			if err != nil {
				return err
			}
			sub.knownLast = last.Seq
		}
		var page jstream.Page
		if sub.knownLast > at.seq {
			page, err = sh.stream.For(f.account).Page(ctx, filter, at.seq, min(sub.knownLast, through), pageSize)
		}
		entries = page.Entries
		if err == nil {
			lost, err = sh.lost(ctx, f.account, f.tokens, at.seq, nil, entries)
		}
		return err
	})
	return entries, lost, err
}

// Close ends deliveries. It may be called again, and does not wait for NATS while the
// Store is open.
func (sub *Subscription) Close() {
	if sub.closed.Swap(true) {
		return
	}
	f := sub.feed
	f.mu.Lock()
	delete(f.catchingUp, sub)
	delete(f.joined, sub)
	f.list = nil
	f.mu.Unlock()
	f.shard.releaseFeed(f)
}
