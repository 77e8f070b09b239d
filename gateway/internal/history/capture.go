package history

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/codec"
	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/internal/jstream"
)

// capturePrefix starts the subjects on which every root's account delivers
// publishes to topics with history: capture.<account>.<address>.
const capturePrefix = "capture."

// The reasons given to Config.OnDrop.
const (
	dropInvalid     = "capture_invalid"
	dropTooLarge    = "capture_too_large"
	dropOverflow    = "capture_overflow"
	dropUnavailable = "capture_unavailable"
)

const (
	// What may wait to be stored. Past half of the total, a root gets only a
	// small queue, so that floods leave room for everyone else.
	maxQueuedBytes     = 256 << 20
	maxRootQueuedBytes = 16 << 20
	minRootQueuedBytes = 1 << 20
	// maxOwedGaps bounds a root's addresses that are owed a gap.
	maxOwedGaps = 1024
	// A topic's note that direct clients publish on it is renewed this often.
	noteInterval = time.Hour
)

// intake stores direct clients' publishes, each root's in order of arrival.
type intake struct {
	store *Store
	// outageOwed is set while an outage of capture has yet to be recorded.
	outageOwed atomic.Bool

	mu      sync.Mutex
	queues  map[string]*queue // of the roots that have a writer
	bytes   int64
	arrived uint64
	noted   map[string]time.Time
}

type queue struct {
	waiting []captured
	bytes   int64
	gaps    map[string]bool // addresses that lost messages after those waiting
}

type captured struct {
	topic Topic
	msg   *nats.Msg // nil in place of a message that cannot be stored
}

func (in *intake) receive(msg *nats.Msg) {
	s := in.store
	account, tokens, _ := strings.Cut(strings.TrimPrefix(msg.Subject, capturePrefix), ".")
	anyRoot := address.Root{Project: "any"}
	addr, err := anyRoot.Address(anyRoot.String() + "." + tokens)
	if err != nil || checkAddress(addr) != nil {
		s.config.OnDrop(dropInvalid)
		return
	}
	if msg.Reply != "" && msg.Header.Get("Scopewire-Stamp") != "" {
		return // a gateway's request
	}
	if caller := message.CallerAccount(msg); message.IsReply(msg) || caller != account && msg.Header["Nats-Request-Info"] != nil {
		return // it came over a link, and stored it would pass for the root's own
	}
	m, order := s.config.Stamper.Read(msg, addr, message.Origin{Account: account, Address: addr}, time.Now())
	if order != (message.Order{}) {
		return
	}
	t, ok := s.config.Lookup(account, addr)
	if !ok {
		return
	}
	t.Account, t.Address = account, addr
	stored, _, err := s.prepare(t, m, "")
	if err != nil {
		// Gateways deliver this topic only from the store, so its subscribers miss it.
		s.config.OnDrop(dropTooLarge)
		in.enqueue(captured{topic: t})
	} else if !in.enqueue(captured{t, stored}) {
		s.config.OnDrop(dropOverflow)
	}
}

func (in *intake) enqueue(c captured) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.arrived++
	account := c.topic.Account
	q := in.queues[account]
	if q == nil {
		q = &queue{gaps: map[string]bool{}}
		if !in.store.spawn(func() { in.drain(in.store.ctx, account, q) }) {
			return false
		}
		in.queues[account] = q
	}
	// Once a root overflows it drops until the gap is stored, so the gap is in its true place.
	if len(q.gaps) > 0 || q.bytes > maxRootQueuedBytes || in.bytes > maxQueuedBytes || in.bytes > maxQueuedBytes/2 && q.bytes > minRootQueuedBytes {
		in.oweGapLocked(q, c.topic.Address)
		return false
	}
	q.waiting = append(q.waiting, c)
	q.bytes += c.size()
	in.bytes += c.size()
	return true
}

// size is about what the message takes in memory.
func (c captured) size() int64 {
	const overhead = 768
	if c.msg == nil {
		return overhead
	}
	return int64(len(c.msg.Data)) + overhead
}

func (in *intake) oweGapLocked(q *queue, addr string) {
	if len(q.gaps) < maxOwedGaps {
		q.gaps[addr] = true
	} else if !q.gaps[addr] {
		in.outageOwed.Store(true)
	}
}

// progress returns how many messages have ever arrived, and whether all are dealt with.
func (in *intake) progress() (arrived uint64, idle bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.arrived, len(in.queues) == 0
}

// drain is a root's writer. It ends when there is nothing to write.
func (in *intake) drain(ctx context.Context, account string, q *queue) {
	for {
		batch, gaps := in.take(ctx, account, q)
		if len(batch) == 0 && len(gaps) == 0 {
			return
		}
		for addr := range gaps {
			if in.writeGap(ctx, account, addr) != nil {
				in.outageOwed.Store(true)
			}
		}
		if len(batch) == 0 || in.write(ctx, in.store.rootOf(account), batch) == nil {
			continue
		}
		in.mu.Lock()
		for _, c := range batch {
			in.oweGapLocked(q, c.topic.Address)
		}
		in.mu.Unlock()
		for range batch {
			in.store.config.OnDrop(dropUnavailable)
		}
	}
}

// take returns the next messages to write, or else the addresses whose gaps come next.
func (in *intake) take(ctx context.Context, account string, q *queue) (batch []captured, gaps map[string]bool) {
	// A batch holds up its stream, so it is kept short. Below minBatch, single writes are quicker.
	const minBatch, maxBatch, maxBatchBytes = 8, 256, 1 << 20
	in.mu.Lock()
	defer in.mu.Unlock()
	if ctx.Err() != nil || len(q.waiting)+len(q.gaps) == 0 {
		in.bytes -= q.bytes
		delete(in.queues, account)
		return nil, nil
	}
	if len(q.waiting) == 0 {
		gaps = q.gaps
		q.gaps = map[string]bool{}
		return nil, gaps
	}
	if q.waiting[0].msg == nil {
		gaps = map[string]bool{}
		for len(q.waiting) > 0 && q.waiting[0].msg == nil {
			gaps[in.popLocked(q).topic.Address] = true
		}
		return nil, gaps
	}
	limit := maxBatch
	if len(q.waiting) < minBatch {
		limit = 1
	}
	size := int64(0)
	for len(q.waiting) > 0 && q.waiting[0].msg != nil && len(batch) < limit && size < min(maxBatchBytes, q.waiting[0].topic.quota()/4+1) {
		size += q.waiting[0].size()
		batch = append(batch, in.popLocked(q))
	}
	return batch, nil
}

func (in *intake) popLocked(q *queue) captured {
	c := q.waiting[0]
	q.waiting[0] = captured{}
	q.waiting = q.waiting[1:]
	q.bytes -= c.size()
	in.bytes -= c.size()
	return c
}

func (in *intake) write(ctx context.Context, r *rootUsage, batch []captured) error {
	sh := in.store.shardOf(r.account)
	if err := r.waitForSweep(ctx, batch[0].topic); err != nil {
		return err
	}
	msgs := make([]*nats.Msg, len(batch))
	for i, c := range batch {
		if err := in.noteDirect(ctx, r.account, c.topic.Address); err != nil {
			return err
		}
		msgs[i] = c.msg
	}
	// The ids make a repeat harmless, and a batch is stored whole or not at all.
	if err := jstream.Retry(ctx, func() error {
		if err := sh.stream.WriteAll(ctx, msgs); !jstream.IsDuplicate(err) {
			return err
		}
		return nil
	}); err != nil {
		return err
	}
	for _, c := range batch {
		in.store.wrote(r, c.topic, c.msg)
	}
	return nil
}

// noteDirect records that direct clients publish at addr, so that an outage of capture
// is a gap on this topic, and not on those that only gateways write.
func (in *intake) noteDirect(ctx context.Context, account, addr string) error {
	const maxRemembered = 65_536
	sh := in.store.shardOf(account)
	subject := sh.subject(kindDirect, account, address.Tokens(addr))
	in.mu.Lock()
	fresh := time.Since(in.noted[subject]) < noteInterval
	in.mu.Unlock()
	if fresh {
		return nil
	}
	if err := jstream.Retry(ctx, func() error {
		_, err := sh.stream.Write(ctx, rollUp(&nats.Msg{Subject: subject, Data: codec.NewRecord()}))
		return err
	}); err != nil {
		return err
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if len(in.noted) >= maxRemembered {
		clear(in.noted)
	}
	in.noted[subject] = time.Now()
	return nil
}

// writeGap stores a gap record, which tells live subscribers of the gap in its place,
// and a loss mark, which tells those who resume.
func (in *intake) writeGap(ctx context.Context, account, addr string) error {
	sh, tokens := in.store.shardOf(account), address.Tokens(addr)
	return jstream.Retry(ctx, func() error {
		ack, err := sh.stream.Write(ctx, &nats.Msg{Subject: sh.subject(kindMessage, account, tokens), Data: gapRecord()})
		if err != nil {
			return err
		}
		return sh.markLost(ctx, sh.subject(kindLossMark, account, tokens), ack.Sequence)
	})
}

// recordOutage stores the fact that direct publishes may have been lost, if they may.
func (in *intake) recordOutage(ctx context.Context) error {
	if !in.outageOwed.Swap(false) {
		return nil
	}
	var errs [shardCount]error
	var group sync.WaitGroup
	for i, sh := range in.store.shards {
		group.Go(func() {
			_, errs[i] = sh.stream.Write(ctx, rollUp(&nats.Msg{Subject: sh.outageSubject(), Data: codec.NewRecord()}))
		})
	}
	group.Wait()
	err := errors.Join(errs[:]...)
	if err != nil {
		in.outageOwed.Store(true)
	}
	return err
}
