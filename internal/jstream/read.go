package jstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// PageSize is the most entries that one read should ask for.
	PageSize = 256
	// pageBytes ends a page early; the entry that passes it is still included.
	pageBytes = 256 << 10
)

// Entry is one stored message. The zero Entry stands for none.
type Entry struct {
	Subject string `json:"subject"`
	Seq     uint64 `json:"seq"`
	Data    []byte `json:"data"`
	// Time is when it was stored. Only Last and Next set it.
	Time time.Time `json:"time"`
	// Header is set by a Watch, and by a Page unless that had to ask the leader.
	Header nats.Header `json:"-"`
}

// Page is a run of entries in stored order.
type Page struct {
	Entries []Entry
	// Pending counts the entries after these, as far as is known. It is never too high.
	Pending uint64
	// IsUncounted says that Pending is 1 however many follow, since the leader gives no count.
	IsUncounted bool
	// reached is the end of the replica that answered, where NATS tells it.
	reached uint64
}

// Last asks the leader for the newest entry that matches filter.
func (s *Stream) Last(ctx context.Context, filter string) (Entry, error) {
	return s.get(ctx, map[string]any{"last_by_subj": filter})
}

// Next asks the leader for the first entry past after that matches filter.
func (s *Stream) Next(ctx context.Context, filter string, after uint64) (Entry, error) {
	return s.get(ctx, map[string]any{"next_by_subj": filter, "seq": after + 1})
}

func (s *Stream) get(ctx context.Context, request map[string]any) (Entry, error) {
	var answer struct{ Message Entry }
	err := s.call(ctx, "MSG.GET", request, &answer)
	if hasCode(err, jetstream.JSErrCodeMessageNotFound) {
		err = nil
	}
	return answer.Message, err
}

// Page reads up to limit entries past after. Any replica may answer. known is a
// sequence that the caller has seen on the leader: if the replica's entries end
// before it, the leader is asked instead. So an empty page means that nothing is
// left up to known. While a replica is known to be silent, only the leader is asked.
func (s *Stream) Page(ctx context.Context, filter string, after, known uint64, limit int) (Page, error) {
	if s.conn.replicas.anyOf(s.config.Name) {
		return s.pageOfLeader(ctx, filter, after, limit)
	}
	page, err := s.direct(ctx, map[string]any{"next_by_subj": filter, "seq": after + 1, "batch": limit, "max_bytes": pageBytes})
	reached := after
	if len(page.Entries) > 0 {
		reached = page.Entries[len(page.Entries)-1].Seq
	}
	if err == nil && (page.Pending > 0 || reached >= known) {
		return page, nil
	}
	if err != nil && !errors.Is(err, nats.ErrNoResponders) {
		return Page{}, err
	}
	return s.pageOfLeader(ctx, filter, after, limit)
}

// pageOfLeader takes one request for each entry, and one to learn whether more follow.
func (s *Stream) pageOfLeader(ctx context.Context, filter string, after uint64, limit int) (Page, error) {
	var page Page
	for size := 0; ; {
		entry, err := s.Next(ctx, filter, after)
		if err != nil || entry.Seq == 0 {
			return page, err
		}
		if len(page.Entries) >= limit || size >= pageBytes {
			page.Pending, page.IsUncounted = 1, true
			return page, nil
		}
		page.Entries = append(page.Entries, entry)
		after = entry.Seq
		size += len(entry.Data)
	}
}

// Stretch reads up to limit entries past after, of any subject, from any replica. It is
// Page for a stream that keeps one message for each of very many subjects. There every read
// costs NATS a walk through all of the subjects, so few and large reads are far cheaper.
func (s *Stream) Stretch(ctx context.Context, after uint64, limit int) ([]Entry, error) {
	page, err := s.direct(ctx, map[string]any{"next_by_subj": ">", "seq": after + 1, "batch": limit, "max_bytes": 4 * pageBytes})
	if errors.Is(err, nats.ErrNoResponders) {
		err = nil // as from a replica that lags
	}
	return page.Entries, err
}

// ErrEnough, from the function given to Each, ends the reading without an error.
var ErrEnough = errors.New("enough has been read")

// Each calls fn for every entry past after that matches filter, including all
// that were acknowledged before the call. It stops at the first error.
func (s *Stream) Each(ctx context.Context, filter string, after uint64, fn func(Entry) error) error {
	return each(ctx, s, filter, after, fn)
}

type pager interface {
	Last(ctx context.Context, filter string) (Entry, error)
	Page(ctx context.Context, filter string, after, known uint64, limit int) (Page, error)
}

func each(ctx context.Context, s pager, filter string, after uint64, fn func(Entry) error) error {
	var last Entry
	err := Retry(ctx, func() (err error) {
		last, err = s.Last(ctx, filter)
		return err
	})
	for more := last.Seq > after; err == nil && more; {
		var page Page
		if err := Retry(ctx, func() (err error) {
			page, err = s.Page(ctx, filter, after, last.Seq, PageSize)
			return err
		}); err != nil {
			return err
		}
		for _, entry := range page.Entries {
			if err := fn(entry); errors.Is(err, ErrEnough) {
				return nil
			} else if err != nil {
				return err
			}
			after = entry.Seq
		}
		more = page.Pending > 0 && len(page.Entries) > 0
	}
	return err
}

// direct reads a batch from any replica. orbit.go's jetstreamext would do the same, but
// it hides the batch's end marker, without which a page that was cut looks whole.
func (s *Stream) direct(ctx context.Context, request map[string]any) (Page, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return Page{}, err
	}
	done, err := s.awaitRead(ctx, body)
	if err != nil {
		return Page{}, err
	}
	defer done()
	ctx, cancel := context.WithTimeout(ctx, attemptTime)
	defer cancel()
	room := 1024
	if batch, ok := request["batch"].(int); ok {
		room = batch
	}
	replies := make(chan *nats.Msg, room+1)
	sub, err := s.conn.ChanSubscribe(s.conn.NewInbox(), replies)
	if err != nil {
		return Page{}, err
	}
	defer Unsubscribe(sub)
	if err := s.conn.PublishRequest("$JS.API.DIRECT.GET."+s.config.Name, sub.Subject, body); err != nil {
		return Page{}, err
	}
	var page Page
	for previous := uint64(0); ; {
		var msg *nats.Msg
		select {
		case msg = <-replies:
		case <-ctx.Done():
			s.conn.noteOutcome(ctx.Err())
			return Page{}, ctx.Err()
		}
		status := msg.Header.Get("Status")
		switch {
		case status == "404" && previous == 0:
			return Page{}, nil
		case status == "413":
			return Page{}, ErrTooMany
		case status == "503":
			return Page{}, nats.ErrNoResponders
		case status != "" && status != "204":
			return Page{}, fmt.Errorf("read %s: status %s", s.config.Name, status)
		case Number(msg, jetstream.LastSequenceHeader) != previous:
			return Page{}, errors.New("part of a page was lost on the way")
		case status == "204":
			page.Pending = Number(msg, "Nats-Num-Pending")
			page.reached = Number(msg, "Nats-UpTo-Sequence")
			return page, nil
		}
		previous = Number(msg, jetstream.SequenceHeader)
		page.Entries = append(page.Entries, Entry{Subject: msg.Header.Get(jetstream.SubjectHeader), Seq: previous, Data: msg.Data, Header: msg.Header})
	}
}

// Number reads a numeric header that the server wrote; it is 0 if absent.
func Number(msg *nats.Msg, header string) uint64 {
	n, _ := strconv.ParseUint(msg.Header.Get(header), 10, 64)
	return n
}

// Unsubscribe ends a subscription. That fails only if it has ended already.
func Unsubscribe(sub *nats.Subscription) { _ = sub.Unsubscribe() }
