package history

import (
	"context"
	"slices"
	"time"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/jstream"
)

// maxExamined bounds the messages that one Read looks at for those it may keep.
const maxExamined = 4096

// Read returns the newest messages before the cursor, or of all if it is empty,
// oldest first: up to limit of those that keep accepts, and up to maxBytes of
// payload, but at least one. A nil keep accepts all, and a maxBytes of 0 means
// 8 MiB. The next page is before next, which is empty at the beginning. A page
// can be short, even empty, while next is not.
func (s *Store) Read(ctx context.Context, t Topic, before string, limit int, keep func(*message.Message) bool, maxBytes int) (messages []*message.Message, next string, err error) {
	if err := checkAddress(t.Address); err != nil {
		return nil, "", err
	}
	if maxBytes <= 0 {
		maxBytes = 8 << 20
	}
	sh := s.shardOf(t.Account)
	err = s.reading(ctx, t.Account, func() error {
		h, err := sh.currentHead(ctx, t.Account)
		if err != nil {
			return err
		}
		hidden, err := sh.countHidden(ctx, t.Account, t.Address, 0)
		if err != nil {
			return err
		}
		r := reader{
			most:  t.count() + hidden,
			store: s, stream: sh.stream.For(t.Account), topic: t, filter: sh.subject(kindMessage, t.Account, address.Tokens(t.Address)), head: h.position,
			keep: keep, room: min(max(limit, 1), maxExamined), byteRoom: maxBytes, through: h.seq,
		}
		if before != "" {
			at, ok := s.cursors.open(t.Account, t.Address, h.created, before)
			if !ok {
				return fault.New(fault.InvalidCursor, "before is not a cursor of this topic's current history; leave it out to read the newest page")
			}
			r.through = min(at.before(), h.seq)
		}
		more, err := r.read(ctx)
		messages, next = r.page, ""
		if more {
			h.seq = r.through
			h.outage = 0
			next = s.cursors.seal(t.Account, t.Address, h.position)
		}
		return err
	})
	if err != nil {
		return nil, "", err
	}
	return messages, next, nil
}

// reader walks a topic backwards. NATS reads only forwards, so it searches for the
// start of each stretch.
type reader struct {
	store          *Store
	stream         *jstream.Stream
	topic          Topic
	filter         string
	head           position
	keep           func(*message.Message) bool
	most           uint64 // how many of the topic's newest records are within its limit
	last           uint64 // the topic's newest message
	through        uint64 // everything after it has been examined
	taken          uint64 // how many records it has examined
	room, byteRoom int
	page           []*message.Message
}

// read fills the page, and reports whether there are older messages.
func (r *reader) read(ctx context.Context) (more bool, err error) {
	last, err := r.stream.Last(ctx, r.filter)
	if err != nil || last.Seq == 0 {
		return false, err
	}
	r.last = last.Seq
	// One more than fits shows whether there is a next page.
	for examined, want := uint64(0), uint64(r.room)+1; examined < maxExamined; examined, want = examined+want, min(4*want, maxExamined) {
		after, newer, err := r.nextStretch(ctx, want)
		if err != nil || newer >= r.most {
			return false, err
		}
		full, ended, err := r.take(ctx, after, 2*want, r.most-newer)
		if err != nil || full || ended || after == 0 {
			return full, err
		}
	}
	return true, nil
}

// shows reports whether a message belongs on the page.
func (r *reader) shows(seq uint64, m *message.Message) bool {
	account := r.topic.Account
	return m.Erased == nil && !r.store.shardOf(account).orders.hide(account, seq, m) && (r.keep == nil || r.keep(m))
}

// take adds to the page from the stretch that starts after a sequence and has up to about
// length messages, of which only the newest allowed are within the topic's count. It reports
// whether a message did not fit, and whether the topic's limits end it here.
func (r *reader) take(ctx context.Context, after, length, allowed uint64) (full, ended bool, err error) {
	type candidate struct {
		*message.Message
		seq, index uint64
	}
	var kept []candidate
	var total uint64
	var unfit *candidate
	size, start := 0, after
	for more := true; more && after < min(r.through, r.last); {
		page, err := r.stream.Page(ctx, r.filter, after, r.last, int(min(length, jstream.PageSize)))
		if err != nil {
			return false, false, err
		}
		more = len(page.Entries) > 0
		for _, entry := range page.Entries {
			after = entry.Seq
			if after > r.through {
				break
			}
			total++
			m, _ := r.store.open(r.topic.Account, entry, r.head)
			if m != nil && time.Since(m.Time) > r.topic.age() {
				ended = true
			} else if m != nil && r.shows(entry.Seq, m) {
				kept = append(kept, candidate{m, entry.Seq, total})
				size += len(m.Payload.Bytes)
			}
			for len(kept) > r.room || size > r.byteRoom && len(kept) > 0 && len(kept)+len(r.page) > 1 {
				dropped := kept[0]
				unfit = &dropped
				size -= len(dropped.Payload.Bytes)
				kept[0] = candidate{}
				kept = kept[1:]
			}
		}
	}
	for _, c := range slices.Backward(kept) {
		if total-c.index < allowed {
			r.page = slices.Insert(r.page, 0, c.Message)
		}
	}
	r.taken += total
	r.room -= len(kept)
	r.byteRoom -= size
	r.through = start
	full = unfit != nil && total-unfit.index < allowed
	if full {
		r.through = unfit.seq
	}
	return full, ended || total >= allowed, nil
}
