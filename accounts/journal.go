package accounts

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"
)

const (
	stateBucket = "SCOPEWIRE_STATE"
	stateStream = "KV_" + stateBucket
	statePrefix = "$KV." + stateBucket + "."
	// markerLife is how long a deleted key's marker stays at least. A gateway that
	// has been away for half of it reads all state anew.
	markerLife     = 24 * time.Hour
	requestTimeout = 2 * time.Second
)

// journal is the key-value bucket seen as a log. Every transaction is one
// atomic batch that ends with the head record and is refused unless it follows
// the head that its writer read, so transactions are serial across gateways.
// All reads go to the stream's leader: a follower or a watcher may lag.
type journal struct {
	conn *nats.Conn
}

// stored is one key's latest value; nil data means that the key was deleted.
type stored struct {
	key  string
	data []byte
	seq  uint64
	at   time.Time
}

func stateStreamConfig(replicas int) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name: stateStream, Subjects: []string{statePrefix + ">"}, Replicas: replicas, Storage: jetstream.FileStorage,
		MaxMsgsPerSubject: 1, Discard: jetstream.DiscardNew, DenyDelete: true, AllowRollup: true, AllowDirect: true,
		AllowAtomicPublish: true, AllowMsgTTL: true,
	}
}

func (j journal) request(ctx context.Context, msg *nats.Msg, answer any) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	reply, err := j.conn.RequestMsgWithContext(ctx, msg)
	if err != nil {
		return err
	}
	var failure struct {
		Error *jetstream.APIError `json:"error"`
	}
	if err := json.Unmarshal(reply.Data, &failure); err != nil {
		return err
	}
	if failure.Error != nil {
		return failure.Error
	}
	return json.Unmarshal(reply.Data, answer)
}

// fetch returns the message that the query names, or one with seq 0.
func (j journal) fetch(ctx context.Context, query string) (stored, error) {
	var answer struct {
		Message struct {
			Subject string    `json:"subject"`
			Seq     uint64    `json:"seq"`
			Data    []byte    `json:"data"`
			Time    time.Time `json:"time"`
		} `json:"message"`
	}
	err := j.request(ctx, &nats.Msg{Subject: "$JS.API.STREAM.MSG.GET." + stateStream, Data: []byte(query)}, &answer)
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && refusal.ErrorCode == jetstream.JSErrCodeMessageNotFound {
		return stored{}, nil
	}
	m := answer.Message
	return stored{key: strings.TrimPrefix(m.Subject, statePrefix), data: m.Data, seq: m.Seq, at: m.Time}, err
}

func (j journal) head(ctx context.Context) (stored, error) {
	return j.fetch(ctx, fmt.Sprintf(`{"last_by_subj":%q}`, statePrefix+headKey))
}

func (j journal) streamState(ctx context.Context) (jetstream.StreamState, error) {
	var info jetstream.StreamInfo
	err := j.request(ctx, &nats.Msg{Subject: "$JS.API.STREAM.INFO." + stateStream}, &info)
	return info.State, err
}

// cutBefore removes every message before the sequence.
func (j journal) cutBefore(ctx context.Context, seq uint64) error {
	if seq <= 1 {
		return nil // NATS would take it to mean all of them
	}
	return j.request(ctx, &nats.Msg{Subject: "$JS.API.STREAM.PURGE." + stateStream, Data: fmt.Appendf(nil, `{"seq":%d}`, seq)}, &struct{}{})
}

// replicaHead returns the head's sequence as any replica has it, or 0.
func (j journal) replicaHead(ctx context.Context) uint64 {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	msg, err := j.conn.RequestWithContext(ctx, "$JS.API.DIRECT.GET."+stateStream+"."+statePrefix+headKey, nil)
	if err != nil {
		return 0
	}
	seq, _ := strconv.ParseUint(msg.Header.Get(jetstream.SequenceHeader), 10, 64)
	return seq
}

// between returns, in order, what remains of the messages past from and before to.
func (j journal) between(ctx context.Context, from, to uint64) ([]stored, error) {
	// One request fetches one message, so long stretches are read side by side.
	const readers = 16
	stride := (to-from)/readers + 1
	parts := make([][]stored, readers)
	group, ctx := errgroup.WithContext(ctx)
	for i := range uint64(readers) {
		start := from + 1 + i*stride
		end := min(start+stride, to)
		if start >= end {
			break
		}
		group.Go(func() (err error) {
			parts[i], err = j.run(ctx, start, end, math.MaxInt)
			return err
		})
	}
	err := group.Wait()
	return slices.Concat(parts...), err
}

// run returns, in order, up to limit of the messages from start and before end.
func (j journal) run(ctx context.Context, start, end uint64, limit int) (messages []stored, err error) {
	for next := start; next < end && len(messages) < limit; {
		m, err := j.fetch(ctx, fmt.Sprintf(`{"seq":%d,"next_by_subj":%q}`, next, statePrefix+">"))
		if err != nil || m.seq == 0 || m.seq >= end {
			return messages, err
		}
		messages, next = append(messages, m), m.seq+1
	}
	return messages, nil
}

// commit writes the records atomically if the stream still ends at follows, and
// returns where it ends then.
func (j journal) commit(ctx context.Context, follows uint64, records []stored) (uint64, error) {
	batch := make([]*nats.Msg, len(records))
	for i, record := range records {
		batch[i] = &nats.Msg{Subject: statePrefix + record.key, Data: record.data, Header: nats.Header{}}
		if record.data == nil {
			batch[i].Header.Set("KV-Operation", "DEL")
		}
	}
	batch[0].Header.Set(jetstream.ExpectedLastSeqHeader, strconv.FormatUint(follows, 10))
	return j.publish(ctx, batch)
}

// publish stores all of the messages in one stream, or none.
func (j journal) publish(ctx context.Context, batch []*nats.Msg) (uint64, error) {
	id, last := rand.Text(), batch[len(batch)-1]
	last.Header.Set("Nats-Batch-Commit", "1")
	for i, msg := range batch {
		msg.Header.Set("Nats-Batch-Id", id)
		msg.Header.Set("Nats-Batch-Sequence", strconv.Itoa(i+1))
		if msg != last {
			if err := j.conn.PublishMsg(msg); err != nil {
				return 0, err
			}
		}
	}
	var ack jetstream.PubAck
	err := j.request(ctx, last, &ack)
	return ack.Sequence, err
}
