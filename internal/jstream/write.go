package jstream

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/scopewire/scopewire/internal/pause"
)

// MaxBatch is the most messages that NATS commits at once by default.
const MaxBatch = 1000

const batchIDHeader, batchSequenceHeader = "Nats-Batch-Id", "Nats-Batch-Sequence"

const (
	// subjectUnderWay is NATS's code for a replacement that it has neither judged nor stored.
	subjectUnderWay    = 10164
	longestSubjectWait = 256 * time.Millisecond
)

// Write stores one message.
func (s *Stream) Write(ctx context.Context, msg *nats.Msg) (ack jetstream.PubAck, err error) {
	done, err := s.awaitWrite(ctx, msg)
	if err != nil {
		return ack, err
	}
	defer done()
	err = s.request(ctx, msg, &ack)
	// A cluster refuses a replacement while any write to its subject is under way, and still
	// counts one for a moment after acknowledging it. So that may be this writer's own last.
	for wait := time.Millisecond; hasCode(err, subjectUnderWay) && wait <= longestSubjectWait && pause.For(ctx, wait); wait *= 2 {
		err = s.request(ctx, msg, &ack)
	}
	s.noteWrite(err, msg)
	return ack, err
}

func (s *Stream) noteWrite(err error, msgs ...*nats.Msg) {
	s.conn.failures.note(s.config.Name, err, isStorageFailure)
	if err != nil {
		return
	}
	for _, msg := range msgs {
		s.written.Add(int64(msg.Size()))
	}
}

// WriteAll stores up to MaxBatch messages, all or none, and syncs the disk a
// fixed number of times. It adds headers to them.
func (s *Stream) WriteAll(ctx context.Context, msgs []*nats.Msg) (err error) {
	done, err := s.awaitWrite(ctx, msgs...)
	if err != nil {
		return err
	}
	defer done()
	if len(msgs) > 1 {
		id := rand.Text()
		defer func() {
			if _, answered := errors.AsType[*jetstream.APIError](err); err != nil && !answered {
				s.abandon(id, msgs)
			}
		}()
		for i, msg := range msgs {
			if msg.Header == nil {
				msg.Header = nats.Header{}
			}
			msg.Header.Set(batchIDHeader, id)
			msg.Header.Set(batchSequenceHeader, strconv.Itoa(i+1))
			if i == len(msgs)-1 {
				msg.Header.Set("Nats-Batch-Commit", "1")
			} else if err := s.conn.PublishMsg(msg); err != nil {
				return err
			}
		}
	}
	err = s.request(ctx, msgs[len(msgs)-1], &jetstream.PubAck{})
	s.noteWrite(err, msgs...)
	return err
}

// abandon ends a batch whose last message may not have been sent. NATS would hold it open for
// ten seconds, and 50 of those stop every root's batches on the stream. A message out of
// sequence makes NATS drop an open batch, and is never stored itself.
func (s *Stream) abandon(id string, msgs []*nats.Msg) {
	header := nats.Header{batchIDHeader: {id}, batchSequenceHeader: {strconv.Itoa(len(msgs) + 1)}}
	_ = s.conn.PublishMsg(&nats.Msg{Subject: msgs[0].Subject, Header: header}) // the batch still times out
}

// IsDuplicate reports whether WriteAll failed because an id in it is stored already.
func IsDuplicate(err error) bool {
	const batchContainsDuplicate = 10201
	return hasCode(err, batchContainsDuplicate)
}

// IsOvertaken reports whether a message from Replacing was refused because another had come first.
func IsOvertaken(err error) bool {
	return hasCode(err, jetstream.JSErrCodeStreamWrongLastSequence) || hasCode(err, subjectUnderWay)
}

// IsSubjectFull reports whether a stream refused a message because its subject
// holds as many as it may. NATS has no code for just that.
func IsSubjectFull(err error) bool {
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && strings.Contains(api.Description, "maximum messages per subject")
}

// Once returns a message that is stored once, however often it is written within
// the stream's window for duplicates.
func Once(subject string, data []byte) *nats.Msg {
	return &nats.Msg{Subject: subject, Data: data, Header: nats.Header{jetstream.MsgIDHeader: {rand.Text()}}}
}

// Replacing returns a message that is stored only if the newest on its subject
// still has the sequence seq, where 0 means that there is none.
func Replacing(subject string, seq uint64, data []byte) *nats.Msg {
	return &nats.Msg{Subject: subject, Data: data, Header: nats.Header{jetstream.ExpectedLastSubjSeqHeader: {strconv.FormatUint(seq, 10)}}}
}
