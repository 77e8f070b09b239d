package history

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/codec"
	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/jstream"
	"github.com/scopewire/scopewire/internal/pause"
)

const (
	// maxBatches bounds the batches that all roots write at once. A batch holds up its
	// stream, and another root's write may find all of them ahead of it.
	maxBatches = 4
	// Below minBatch, single writes are quicker.
	minBatch = 8
	// A topic's note that direct clients publish on it is renewed this often.
	noteInterval = time.Hour
)

// captured is a direct client's message, ready to be stored.
type captured struct {
	subject string // as it arrived, less the version
	topic   Topic
	msg     *nats.Msg // nil in place of a message that cannot be stored
}

// drain is a root's writer. It ends when there is nothing to write.
func (in *intake) drain(ctx context.Context, account string, q *queue) {
	for {
		arrived, lost := in.take(ctx, account, q)
		if len(arrived) == 0 && !lost.any() {
			return
		}
		var batch []captured
		for _, msg := range arrived {
			if msg == updateMark {
				continue
			}
			if c, ok := in.read(account, msg); ok {
				batch = append(batch, c)
			}
		}
		if len(batch) > 0 {
			in.hear(account, q)
			lost = in.writeUntilFailure(ctx, batch)
		}
		in.recordLoss(ctx, account, lost)
		if slices.Contains(arrived, updateMark) {
			in.recordUpdate(ctx, account)
		}
	}
}

// capturedAddress returns the address in a captured subject, if it can have history.
func capturedAddress(subject string) (string, bool) {
	_, tokens, _ := strings.Cut(strings.TrimPrefix(subject, capturePrefix), ".")
	anyRoot := address.Root{Project: "any"}
	addr, err := anyRoot.Address(anyRoot.String() + "." + tokens)
	return addr, err == nil && checkAddress(addr) == nil
}

// read reports false for a message that is not to be stored.
func (in *intake) read(account string, msg *nats.Msg) (captured, bool) {
	s := in.store
	addr, ok := capturedAddress(msg.Subject)
	if !ok {
		s.config.OnDrop(dropInvalid)
		return captured{}, false
	}
	if msg.Reply != "" && msg.Header.Get(stampHeader) != "" {
		return captured{}, false // a gateway's request
	}
	if caller := message.CallerAccount(msg); message.IsReply(msg) || caller != account && msg.Header["Nats-Request-Info"] != nil {
		return captured{}, false // it came over a link, and stored it would pass for the root's own
	}
	m, order := s.config.Stamper.Read(msg, addr, message.Origin{Account: account, Address: addr}, time.Now())
	if order != (message.Order{}) {
		return captured{}, false
	}
	t, ok := s.lookUp(account, addr)
	if !ok || t.Moderated {
		return captured{}, false
	}
	stored, _, err := s.prepare(t, m, "")
	if err != nil {
		// Gateways deliver this topic only from the store, so its subscribers miss it.
		s.config.OnDrop(dropTooLarge)
		stored = nil
	}
	return captured{msg.Subject, t, stored}, true
}

// writeUntilFailure stores messages in order, and returns what it could not store.
func (in *intake) writeUntilFailure(ctx context.Context, batch []captured) (lost loss) {
	for len(batch) > 0 {
		run := nextRun(batch)
		var err error
		if batch[0].msg == nil {
			err = in.writeGap(ctx, batch[0].topic)
		} else {
			err = in.write(ctx, batch[:run])
		}
		if err != nil {
			reason := dropUnavailable
			if errors.Is(err, fault.QuotaExceeded) {
				reason = dropBudget
			}
			for _, c := range batch {
				lost.add(c.subject)
				in.store.config.OnDrop(reason)
			}
			return lost
		}
		batch = batch[run:]
	}
	return loss{}
}

// nextRun returns how many of the first messages one write, or one gap, deals with.
func nextRun(batch []captured) (run int) {
	if batch[0].msg == nil {
		for run < len(batch) && batch[run].msg == nil && batch[run].subject == batch[0].subject {
			run++
		}
		return run
	}
	for size := int64(0); run < len(batch) && batch[run].msg != nil && size <= batch[0].topic.quota()/4; run++ {
		size += charge(batch[run].msg.Subject, batch[run].msg.Data)
	}
	if len(batch) < minBatch {
		return 1
	}
	return run
}

func (in *intake) write(ctx context.Context, batch []captured) error {
	s, t := in.store, batch[0].topic
	r := s.rootOf(t.Account)
	notes := in.notesDue(batch)
	msgs, bytes := make([]*nats.Msg, len(batch)), int64(0)
	for i, c := range batch {
		// A batch is stored whole or not at all, so one id makes a repeat harmless. NATS
		// keeps each id in memory for five minutes.
		if i > 0 {
			c.msg.Header.Del(jetstream.MsgIDHeader)
		}
		msgs[i] = c.msg
		bytes += charge(c.msg.Subject, c.msg.Data)
	}
	for _, note := range notes {
		bytes += charge(note.Subject, note.Data)
	}
	end, err := s.admit(ctx, r, t, bytes)
	if err != nil {
		return err
	}
	defer end()
	if err := in.writeAll(ctx, t.Account, notes); err != nil {
		return err
	}
	in.rememberNotes(notes)
	if err := in.writeAll(ctx, t.Account, msgs); err != nil {
		return err
	}
	for _, c := range batch {
		s.wrote(r, c.topic, c.msg)
	}
	return nil
}

func (in *intake) writeAll(ctx context.Context, account string, msgs []*nats.Msg) error {
	s := in.store
	if len(msgs) == 0 {
		return nil
	}
	return jstream.Retry(ctx, func() error {
		if len(msgs) > 1 {
			release, err := s.batchTurns.Take(ctx, account, 1)
			if err != nil {
				return err
			}
			defer release()
		}
		if err := s.shardOf(account).stream.For(account).WriteAll(ctx, msgs); !jstream.IsDuplicate(err) {
			return s.noteFull(err)
		}
		return nil
	})
}

// notesDue returns the notes that a batch needs first. A note says that direct clients publish
// on a topic, so that an outage of capture is a gap there, and not where only gateways write.
func (in *intake) notesDue(batch []captured) (notes []*nats.Msg) {
	sh, subjects := in.store.shardOf(batch[0].topic.Account), map[string]bool{}
	for _, c := range batch {
		subjects[sh.subject(kindDirect, c.topic.Account, address.Tokens(c.topic.Address))] = true
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	for subject := range subjects {
		if time.Since(in.noted[subject]) >= noteInterval {
			notes = append(notes, rollUp(&nats.Msg{Subject: subject, Data: codec.NewRecord()}))
		}
	}
	return notes
}

func (in *intake) rememberNotes(notes []*nats.Msg) {
	const maxRemembered = 65_536
	in.mu.Lock()
	defer in.mu.Unlock()
	if len(in.noted) >= maxRemembered {
		clear(in.noted)
	}
	for _, note := range notes {
		in.noted[note.Subject] = time.Now()
	}
}

// recordLoss stores a gap on each topic that lost messages. If they are too many, or that
// fails, it stores an outage of the whole root, which takes no more room when repeated.
func (in *intake) recordLoss(ctx context.Context, account string, lost loss) {
	for subject := range lost.subjects {
		addr, valid := capturedAddress(subject)
		if !valid {
			continue
		}
		if t, known := in.store.lookUp(account, addr); known && in.writeGap(ctx, t) != nil {
			lost.everywhere = true
			break
		}
	}
	if !lost.everywhere {
		return
	}
	// Each outage has all of the root's feeds checked, so they are spaced out.
	for recorded := false; !recorded && ctx.Err() == nil; pause.For(ctx, in.store.config.CheckInterval/5) {
		recorded = in.recordRootOutage(ctx, account, allTopics) == nil
	}
}

// writeGap stores a gap record, which tells live subscribers of the gap in its place,
// and a loss mark, which tells those who resume.
func (in *intake) writeGap(ctx context.Context, t Topic) error {
	s, u := in.store, in.store.upkeepOf(t.Account)
	r := s.rootOf(t.Account)
	msg := &nats.Msg{Subject: u.subject(kindMessage, t.Account, address.Tokens(t.Address)), Data: gapRecord()}
	end, err := s.admit(ctx, r, t, 2*charge(msg.Subject, msg.Data))
	if err != nil {
		return err
	}
	defer end()
	var ack jetstream.PubAck
	if err := jstream.Retry(ctx, func() (err error) {
		ack, err = u.stream.For(t.Account).Write(ctx, msg)
		return s.noteFull(err)
	}); err != nil {
		return err
	}
	s.wrote(r, t, msg)
	return u.markLost(ctx, u.topicLossSubject(t.Account, t.Address), lossMark{lost: ack.Sequence})
}
