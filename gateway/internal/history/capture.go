package history

import (
	"context"
	"hash/maphash"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
)

// capturePrefix starts the subjects on which every root's account delivers
// publishes to topics with history: capture.<account>.@<version>.<address>.
const capturePrefix = "capture."

const stampHeader = "Scopewire-Stamp"

// The reasons given to Config.OnDrop.
const (
	dropInvalid     = "capture_invalid"
	dropTooLarge    = "capture_too_large"
	dropOverflow    = "capture_overflow"
	dropUnavailable = "capture_unavailable"
	dropBudget      = "capture_over_budget"
	dropRepeat      = "capture_repeat"
)

const (
	// What may wait to be stored. The more waits in all, the less a root may add, so that
	// floods leave room for everyone else.
	maxQueuedBytes       = 256 << 20
	maxRootQueuedBytes   = 16 << 20
	smallRootQueuedBytes = 1 << 20
	leastRootQueuedBytes = 64 << 10
	// maxOwedGaps bounds a root's addresses that are owed a gap. Past it, all of them are.
	maxOwedGaps = 256
)

// intake stores direct clients' publishes, each root's in order of arrival. One goroutine
// receives for all roots, so it only sorts messages into queues. A root's own writer does
// all else.
type intake struct {
	store *Store
	// outages counts the times when this gateway found that capture may have missed messages.
	outages atomic.Uint64
	repeats repeats
	floods  *floods

	mu     sync.Mutex
	queues map[string]*queue // of the roots that have a writer
	bytes  int64
	// heard, while it is not nil, collects the roots in which direct clients publish.
	heard map[string]bool
	noted map[string]time.Time
}

func newIntake(s *Store) *intake {
	in := &intake{
		store: s, queues: map[string]*queue{}, noted: map[string]time.Time{},
		repeats: repeats{seed: maphash.MakeSeed(), roots: map[string]*arrivals{}},
	}
	in.floods = newFloods(in)
	return in
}

type queue struct {
	waiting []*nats.Msg
	bytes   int64
	inflow  inflow
	// loss is what was dropped after those waiting.
	loss loss
	// direct is set once the writer has met a direct client's message.
	direct bool
}

// loss says which of a root's topics have lost direct publishes.
type loss struct {
	subjects   map[string]bool // as captured
	everywhere bool
}

func (l *loss) any() bool { return l.everywhere || len(l.subjects) > 0 }

func (l *loss) add(subject string) {
	switch {
	case l.everywhere || l.subjects[subject]:
	case len(l.subjects) == maxOwedGaps:
		*l = loss{everywhere: true}
	case l.subjects == nil:
		l.subjects = map[string]bool{subject: true}
	default:
		l.subjects[subject] = true
	}
}

// queuedSize is about what a message takes in memory.
func queuedSize(msg *nats.Msg) int64 {
	const overhead = 768
	return int64(msg.Size()) + overhead
}

func (in *intake) receive(msg *nats.Msg) {
	account, _, _ := strings.Cut(strings.TrimPrefix(msg.Subject, capturePrefix), ".")
	in.floods.lookout.note(account, msg)
	var version int64
	msg.Subject, version = cutVersion(msg.Subject)
	if in.repeats.isRepeat(account, version, msg, time.Now()) {
		// If it only looks like a repeat, it is a loss, and later than the update's own mark.
		in.enqueue(account, updateMark)
		in.store.config.OnDrop(dropRepeat)
	} else if !in.enqueue(account, msg) {
		in.store.config.OnDrop(dropOverflow)
	}
}

// queueLocked returns the root's queue, which has a writer, or nil if the store has closed.
func (in *intake) queueLocked(account string) *queue {
	q := in.queues[account]
	if q == nil {
		q = &queue{}
		if !in.store.spawn(func() { in.drain(in.store.ctx, account, q) }) {
			return nil
		}
		in.queues[account] = q
	}
	return q
}

// loseAll notes that any of a root's topics may have lost messages.
func (in *intake) loseAll(account string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if q := in.queueLocked(account); q != nil {
		q.loss = loss{everywhere: true}
	}
}

func (in *intake) enqueue(account string, msg *nats.Msg) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	q := in.queueLocked(account)
	if q == nil {
		return false
	}
	if msg == updateMark && len(q.waiting) > 0 && q.waiting[len(q.waiting)-1] == updateMark {
		return true
	}
	q.inflow.add(len(msg.Data), time.Now())
	if msg != updateMark && !in.hasRoomLocked(q, msg) {
		q.loss.add(msg.Subject)
		if q.inflow.isFlood() {
			in.floods.divert(account)
		}
		return false
	}
	q.waiting = append(q.waiting, msg)
	q.bytes += queuedSize(msg)
	in.bytes += queuedSize(msg)
	return true
}

func (in *intake) hasRoomLocked(q *queue, msg *nats.Msg) bool {
	room := int64(maxRootQueuedBytes)
	if in.bytes > maxQueuedBytes {
		room = leastRootQueuedBytes
	} else if in.bytes > maxQueuedBytes/2 {
		room = smallRootQueuedBytes
	}
	switch {
	case q.loss.everywhere || q.loss.subjects[msg.Subject]:
		return false
	case msg.Header[stampHeader] != nil:
		// This is likely a gateway's copy of a stored message. Dropping it unread would
		// put a gap on a topic that has lost nothing.
		return q.bytes <= room+room/4
	}
	// Once a root overflows it drops until the gap is stored, so the gap is in its true place.
	return !q.loss.any() && q.bytes <= room
}

// take returns the next messages to write, or else the loss that comes next. With neither,
// it has removed the queue.
func (in *intake) take(ctx context.Context, account string, q *queue) (batch []*nats.Msg, lost loss) {
	const maxBatch, maxBatchBytes = 256, 1 << 20
	in.mu.Lock()
	defer in.mu.Unlock()
	if ctx.Err() != nil || len(q.waiting) == 0 && !q.loss.any() {
		in.bytes -= q.bytes
		delete(in.queues, account)
		return nil, loss{}
	}
	if len(q.waiting) == 0 {
		lost, q.loss = q.loss, loss{}
		q.direct = true
		return nil, lost
	}
	size := int64(0)
	for len(q.waiting) > 0 && len(batch) < maxBatch && size < maxBatchBytes {
		size += queuedSize(q.waiting[0])
		batch = append(batch, q.waiting[0])
		q.waiting[0] = nil
		q.waiting = q.waiting[1:]
		if batch[0] == updateMark {
			break // a root's first direct publish is not in doubt for an update that came before it
		}
	}
	q.bytes -= size
	in.bytes -= size
	return batch, loss{}
}

// hear notes that a root's writer has met a direct client's message.
func (in *intake) hear(account string, q *queue) {
	in.mu.Lock()
	defer in.mu.Unlock()
	q.direct = true
	if in.heard != nil {
		in.heard[account] = false
	}
}

// listen starts to collect the roots whose direct publishes are being stored here. The
// function that it returns lists them, and says of each whether its writer has work left.
func (in *intake) listen() (heard func() map[string]bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.heard = map[string]bool{}
	for account, q := range in.queues {
		if q.direct {
			in.heard[account] = false
		}
	}
	return func() map[string]bool {
		in.mu.Lock()
		defer in.mu.Unlock()
		heard := maps.Clone(in.heard)
		for account := range in.queues {
			heard[account] = true
		}
		return heard
	}
}

// idle reports whether all that has arrived is dealt with.
func (in *intake) idle() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return len(in.queues) == 0 && !in.floods.any()
}
