package history

import (
	"context"
	"hash/crc32"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/codec"
	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/internal/jstream"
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
	// kindRootOutage is an outage of one root. In place of an address it says which topics
	// it touches. The first release ignores it.
	kindRootOutage = "break"
	// kindOrder is an erasure whose messages have yet to be overwritten, and has no address.
	// The first release ignores it.
	kindOrder = "erasing"
	// kindPadding fills a block, and is removed at once. It has neither account nor address.
	kindPadding = "padding"
)

// livePrefix starts the subjects on which NATS repeats each stored message.
const livePrefix = "history-live."

type shard struct {
	store *Store
	// These are one stream, on the Store's Conn and on its UpkeepConn.
	stream, upkeepStream *jstream.Stream
	prefix               string
	wake                 chan struct{}
	heads                heads
	orders               orders
	// replicaAway is as of the latest head. See errReplicaAway.
	replicaAway atomic.Bool
	// outagesRecorded is how many of the intake's outages this shard has a record of.
	outagesRecorded atomic.Uint64

	// arrivals has the live messages of all feeds, in the order in which NATS sent them.
	arrivals chan *nats.Msg
	// listening maps each feed's *nats.Subscription to the *feed.
	listening sync.Map

	mu    sync.Mutex
	feeds map[feedKey]*feed
	lanes map[string]*lane // by account
	// ending holds each account's queue for endFeeds.
	ending map[string][]endingFeed
}

func openShard(ctx context.Context, s *Store, i int) (sh *shard, err error) {
	n := strconv.Itoa(i)
	sh = &shard{
		store: s, prefix: "history." + n + ".", wake: make(chan struct{}, 1),
		arrivals: make(chan *nats.Msg, maxWaiting), feeds: map[feedKey]*feed{}, lanes: map[string]*lane{}, ending: map[string][]endingFeed{},
	}
	config := jetstream.StreamConfig{
		Name: "HISTORY_" + n, Subjects: []string{sh.prefix + ">"}, Replicas: s.config.Replicas,
		// Loss marks outlive every cursor that could need them.
		MaxAge: maxAge + 24*time.Hour, Duplicates: dedupeWindow, AllowRollup: true,
		AllowDirect: true, AllowAtomicPublish: true,
		RePublish: &jetstream.RePublish{Source: sh.prefix + kindMessage + ".>", Destination: livePrefix + ">"},
	}
	sh.upkeepStream = jstream.New(s.config.UpkeepConn, config)
	sh.stream, err = jstream.Open(ctx, s.config.Conn, config, s.log)
	return sh, err
}

func shardIndex(account string) uint32 { return crc32.ChecksumIEEE([]byte(account)) % shardCount }

func (s *Store) shardOf(account string) *shard { return s.shards[shardIndex(account)] }

func (sh *shard) subject(kind, account, tokens string) string {
	return sh.prefix + kind + "." + account + "." + tokens
}

func (sh *shard) topicLossSubject(account, addr string) string {
	return sh.subject(kindLossMark, account, address.Tokens(addr))
}

func (sh *shard) rootLossSubject(account string) string {
	return sh.prefix + kindRootLossMark + "." + account
}

func (sh *shard) orderSubject(account string) string { return sh.prefix + kindOrder + "." + account }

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

// rollUp makes a message replace all others on its subject.
func rollUp(msg *nats.Msg) *nats.Msg {
	if msg.Header == nil {
		msg.Header = nats.Header{}
	}
	msg.Header.Set(jetstream.MsgRollup, jetstream.MsgRollupSubject)
	return msg
}

// lossMark says up to which sequence messages are lost, and up to which they are removed.
// The second is lower where a direct publish was dropped. The first release neither
// reads nor writes it.
type lossMark struct{ lost, removed uint64 }

func removedThrough(seq uint64) lossMark { return lossMark{seq, seq} }

// readLossMark gives the zero mark for the zero Entry.
func readLossMark(entry jstream.Entry) (mark lossMark, err error) {
	if entry.Seq == 0 {
		return mark, nil
	}
	r := codec.ReadRecord(entry.Data)
	mark.lost = r.Number()
	if len(r.Rest) > 0 {
		mark.removed = r.Number()
	}
	return mark, r.Err
}

// lost reports whether a topic that matches tokens has lost a message after seq. Those
// up to the topic's entry in seen were delivered, and do not count. Ask after reading, and
// pass what was read, because a loss mark is stored before the messages go.
func (sh *shard) lost(ctx context.Context, account, tokens string, seq uint64, seen map[string]uint64, read []jstream.Entry) (bool, error) {
	for _, entry := range read {
		if _, addr := split(entry.Subject); entry.Seq > seen[addr] && sh.store.standsForLoss(entry) {
			return true, nil
		}
	}
	stream, lost := sh.stream.For(account), false
	if err := stream.Each(ctx, sh.subject(kindLossMark, account, tokens), seq, func(entry jstream.Entry) error {
		_, addr := split(entry.Subject)
		mark, err := readLossMark(entry)
		lost = lost || mark.lost > max(seq, seen[addr])
		return err
	}); err != nil || lost {
		return lost, err
	}
	entry, err := stream.Last(ctx, sh.rootLossSubject(account))
	if err != nil {
		return false, err
	}
	mark, err := readLossMark(entry)
	return mark.lost > seq, err
}

// standsForLoss reports whether a reader that meets the entry must be told of a gap, because
// it is past its age. A store that is too full for a loss mark keeps such a message in its
// place. The margin spares readers that are a moment late on a topic with a very short age.
func (s *Store) standsForLoss(entry jstream.Entry) bool {
	const margin = 5 * time.Second
	r := decodeRecord(entry)
	return r.Message != nil && time.Since(r.Time) > margin && time.Now().After(r.expiry(s.lookUp(split(entry.Subject))))
}

// record is a stored message, a notice of an erasure, or a gap record where direct publishes were dropped.
type record struct {
	*message.Message // nil for a gap record, and for a record of a newer release
	// age is the topic's limit when it was written. It applies once the topic has no history.
	age time.Duration
	// erasedFrom is the sequence of the oldest message that a notice is about, or 0.
	erasedFrom uint64
}

// expiry returns when a message is past its topic's age or, if that is not known, its own.
func (r record) expiry(t Topic, known bool) time.Time {
	if known {
		return r.Time.Add(t.age())
	}
	return r.Time.Add(r.age)
}

func encodeRecord(m *message.Message, age time.Duration) []byte {
	return codec.AppendMessage(codec.NewRecord(uint64(age)), m)
}

// gapRecord has an age of 0, which tells it from a message.
func gapRecord() []byte { return codec.NewRecord(0) }

func decodeRecord(entry jstream.Entry) record {
	_, addr := split(entry.Subject)
	r := codec.ReadRecord(entry.Data)
	age := time.Duration(r.Number())
	if age == 0 {
		return readNotice(&r, addr)
	}
	if m := r.Message(addr); r.Err == nil {
		return record{Message: m, age: age}
	}
	return record{}
}

// open decodes an entry and gives it its cursor, for a reader that stood at from.
// The message is nil if the reader must be told of a gap instead.
func (s *Store) open(account string, entry jstream.Entry, from position) (*message.Message, position) {
	from.seq, from.onMessage = entry.Seq, true
	m := decodeRecord(entry).Message
	if m != nil {
		from.at, m.Trace = m.Time.Unix(), message.TraceOf(entry.Header)
		m.Cursor = s.cursors.seal(account, m.Address, from)
	}
	return m, from
}
