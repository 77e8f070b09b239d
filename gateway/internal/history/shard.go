package history

import (
	"cmp"
	"context"
	"errors"
	"hash/crc32"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/codec"
	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/internal/jstream"
	"github.com/scopewire/scopewire/internal/pause"
)

// shardCount is part of the stored format.
const shardCount = 4

// dedupeWindow is how long an idempotency key is remembered.
const dedupeWindow = 5 * time.Minute

// The kinds of record in a shard. Their subjects are history.<shard>.<kind>, followed
// by the account and address that they are about.
const (
	kindMessage = "message"
	// kindLossMark holds the sequence of the newest message that a topic has lost.
	kindLossMark = "floor"
	// kindRootLossMark is a loss mark for all of an account's topics, and has no address.
	kindRootLossMark = "cut"
	// kindDirect says that direct clients publish on a topic.
	kindDirect = "direct"
	// kindOutage has neither account nor address. It is written whenever capture may
	// have missed direct publishes.
	kindOutage = "outage"
)

// livePrefix starts the subjects on which NATS repeats each stored message.
const livePrefix = "history-live."

type shard struct {
	store  *Store
	stream *jstream.Stream
	prefix string
	wake   chan struct{}

	// asking is held across I/O on purpose: callers take turns at asking the leader for
	// the head, and all who waited share the next answer. It guards the next three.
	asking  sync.Mutex
	head    head
	headErr error
	askedAt time.Time

	mu    sync.Mutex
	feeds map[feedKey]*feed
}

// head is the end of a shard.
type head struct {
	position
	leader string
}

func openShard(ctx context.Context, s *Store, i int) (sh *shard, err error) {
	n := strconv.Itoa(i)
	sh = &shard{store: s, prefix: "history." + n + ".", wake: make(chan struct{}, 1), feeds: map[feedKey]*feed{}}
	sh.stream, err = jstream.Open(ctx, s.config.Conn, jetstream.StreamConfig{
		Name: "HISTORY_" + n, Subjects: []string{sh.prefix + ">"}, Replicas: s.config.Replicas,
		// Loss marks outlive every cursor that could need them.
		MaxAge: maxAge + 24*time.Hour, Duplicates: dedupeWindow, AllowRollup: true,
		AllowDirect: true, AllowAtomicPublish: true,
		RePublish: &jetstream.RePublish{Source: sh.prefix + kindMessage + ".>", Destination: livePrefix + ">"},
	}, s.log)
	return sh, err
}

func (s *Store) shardOf(account string) *shard {
	return s.shards[crc32.ChecksumIEEE([]byte(account))%shardCount]
}

func (sh *shard) subject(kind, account, tokens string) string {
	return sh.prefix + kind + "." + account + "." + tokens
}

func (sh *shard) rootLossSubject(account string) string {
	return sh.prefix + kindRootLossMark + "." + account
}

func (sh *shard) outageSubject() string { return sh.prefix + kindOutage }

// split returns the account and address in a subject that has both.
func split(subject string) (account, addr string) {
	parts := strings.SplitN(subject, ".", 5)
	addr, _ = url.PathUnescape(strings.ReplaceAll(parts[4], ".", "/")) // address.Tokens spelled it
	return parts[3], addr
}

// tokensOf spells a pattern as one NATS filter. That is enough for a final #,
// because every stored address has three segments.
func tokensOf(pattern string) string {
	if stem, ok := strings.CutSuffix(pattern, "/#"); ok && strings.Count(stem, "/") >= 2 {
		pattern = stem
	}
	return address.Tokens(pattern)
}

// currentHead returns a head that was asked for after the call began, so NATS
// has also seen whatever the caller sent before. Concurrent callers share one.
func (sh *shard) currentHead(ctx context.Context) (head, error) {
	began := time.Now()
	sh.asking.Lock()
	defer sh.asking.Unlock()
	if ctx.Err() != nil {
		return head{}, ctx.Err()
	}
	if sh.askedAt.After(began) {
		return sh.head, sh.headErr
	}
	sh.askedAt = time.Now()
	var state jstream.State
	var outage jstream.Entry
	state, sh.headErr = sh.stream.State(ctx)
	if sh.headErr == nil {
		outage, sh.headErr = sh.stream.Last(ctx, sh.outageSubject())
	}
	sh.head = head{position{created: state.Created, seq: state.Last, outage: outage.Seq, at: sh.askedAt.Unix()}, state.Leader}
	return sh.head, sh.headErr
}

// rollUp makes a message replace all others on its subject.
func rollUp(msg *nats.Msg) *nats.Msg {
	if msg.Header == nil {
		msg.Header = nats.Header{}
	}
	msg.Header.Set(jetstream.MsgRollup, jetstream.MsgRollupSubject)
	return msg
}

// lostThrough reads a loss mark. It gives 0 for none.
func lostThrough(entry jstream.Entry) (uint64, error) {
	if entry.Seq == 0 {
		return 0, nil
	}
	r := codec.ReadRecord(entry.Data)
	mark := r.Number()
	return mark, r.Err
}

// markLost moves the loss mark on subject up to seq, never down.
func (sh *shard) markLost(ctx context.Context, subject string, seq uint64) error {
	return jstream.Retry(ctx, func() error {
		old, err := sh.stream.Last(ctx, subject)
		if err != nil {
			return err
		}
		if mark, err := lostThrough(old); err != nil || mark >= seq {
			return err
		}
		_, err = sh.stream.Write(ctx, rollUp(jstream.Replacing(subject, old.Seq, codec.NewRecord(seq))))
		return err
	})
}

// lost reports whether a topic that matches tokens has lost a message after seq. Those
// up to the topic's entry in seen were delivered, and do not count. Ask after reading,
// because a loss mark is stored before the messages go.
func (sh *shard) lost(ctx context.Context, account, tokens string, seq uint64, seen map[string]uint64) (bool, error) {
	lost := false
	if err := sh.stream.Each(ctx, sh.subject(kindLossMark, account, tokens), seq, func(entry jstream.Entry) error {
		_, addr := split(entry.Subject)
		mark, err := lostThrough(entry)
		lost = lost || mark > max(seq, seen[addr])
		return err
	}); err != nil || lost {
		return lost, err
	}
	entry, err := sh.stream.Last(ctx, sh.rootLossSubject(account))
	if err != nil {
		return false, err
	}
	mark, err := lostThrough(entry)
	return mark > seq, err
}

// hasDirect reports whether direct clients publish on a topic that matches tokens.
func (sh *shard) hasDirect(ctx context.Context, account, tokens string) (bool, error) {
	entry, err := sh.stream.Last(ctx, sh.subject(kindDirect, account, tokens))
	return entry.Seq != 0, err
}

// record is a stored message, or a gap record where direct publishes were dropped.
type record struct {
	*message.Message // nil for a gap record, and for a record of a newer release
	// age is the topic's limit when it was written. It applies once the topic has no history.
	age time.Duration
}

func encodeRecord(m *message.Message, age time.Duration) []byte {
	return codec.AppendMessage(codec.NewRecord(uint64(age)), m)
}

// gapRecord has an age of 0, which tells it from a message.
func gapRecord() []byte { return codec.NewRecord(0) }

func decodeRecord(entry jstream.Entry) record {
	_, addr := split(entry.Subject)
	r := codec.ReadRecord(entry.Data)
	if age := time.Duration(r.Number()); age != 0 {
		if m := r.Message(addr); r.Err == nil {
			return record{m, age}
		}
	}
	return record{}
}

// open decodes an entry and gives it its cursor, for a reader that stood at from.
// The message is nil if the reader must be told of a gap instead.
func (s *Store) open(account string, entry jstream.Entry, from position) (*message.Message, position) {
	from.seq, from.onMessage = entry.Seq, true
	m := decodeRecord(entry).Message
	if m != nil {
		from.at = m.Time.Unix()
		m.Cursor = s.cursors.seal(account, m.Address, from)
	}
	return m, from
}

func (sh *shard) allFeeds() []*feed {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	feeds := make([]*feed, 0, len(sh.feeds))
	for _, f := range sh.feeds {
		feeds = append(feeds, f)
	}
	return feeds
}

// checkFeedsSoon has watch check every feed against the stream now.
func (sh *shard) checkFeedsSoon() {
	for _, f := range sh.allFeeds() {
		f.needsCheck.Store(true)
	}
	pause.Wake(sh.wake)
}

// watch finds what no later message would reveal: a lost last message, an outage
// of capture, a new stream.
func (sh *shard) watch(ctx context.Context) {
	tick := time.NewTicker(sh.store.config.CheckInterval)
	defer tick.Stop()
	conn := sh.store.config.Conn
	leader, reconnects := "", conn.Stats().Reconnects
	var trouble jstream.Trouble
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		case <-sh.wake:
		}
		h, err := sh.currentHead(ctx)
		if err == nil {
			if now := conn.Stats().Reconnects; now != reconnects || leader != "" && h.leader != leader {
				reconnects = now
				sh.checkFeedsSoon()
			}
			leader = h.leader
			err = sh.check(ctx, h)
		}
		if trouble.Begins(ctx, err) {
			sh.store.log.Warn("history cannot be read for now, and its subscribers may be waiting", "subjects", sh.prefix+">", "error", err)
		}
	}
}

// check compares feeds with the stream: all that have cause, and a few others in turn.
func (sh *shard) check(ctx context.Context, h head) error {
	const routineChecks, workers = 64, 4
	var due, routine []*feed
	for _, f := range sh.allFeeds() {
		switch at := f.verified.Load(); {
		case at == nil:
		case f.needsCheck.Load() || at.created != h.created || at.outage < h.outage:
			due = append(due, f)
		case at.seq < h.seq:
			routine = append(routine, f)
		}
	}
	slices.SortFunc(routine, func(a, b *feed) int { return a.checkedAt.Compare(b.checkedAt) })
	due = append(due, routine[:min(len(routine), routineChecks)]...)
	var group errgroup.Group
	for worker := range min(workers, len(due)) {
		group.Go(func() (err error) {
			for i := worker; i < len(due); i += workers {
				due[i].checkedAt = time.Now()
				err = cmp.Or(due[i].check(ctx), err)
				// A damaged record is one feed's trouble, and must not hold up the others.
				if err != nil && !errors.Is(err, jstream.ErrFormat) {
					break
				}
			}
			return err
		})
	}
	return group.Wait()
}
