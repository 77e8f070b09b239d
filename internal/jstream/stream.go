// Package jstream is the product's one way to JetStream: it opens a stream, retries
// through elections, writes atomic batches, reads in pages and creates consumers. It
// also shares JetStream among roots: [Conn] its requests, and [Budget] its storage.
package jstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	quickjson "github.com/go-json-experiment/json/v1" // decodes as encoding/json does, and large values in half the time
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/pause"
)

const (
	// attemptTime bounds one request: without a leader, NATS may not answer at all.
	attemptTime = 2 * time.Second
	// Patience is how long Retry goes on. It outlasts a leader election.
	Patience = 15 * time.Second

	// APISubjects matches every request to JetStream but a write.
	APISubjects = "$JS.API.>"
)

// ErrFormat means that a record is damaged, or was written by a newer release.
// Retry does not repeat an attempt that fails with it.
var ErrFormat = errors.New("a stored record is in a format that this release cannot read")

// Stream is one stream. Its methods make one attempt, unless they say otherwise.
type Stream struct {
	conn   *Conn
	config *jetstream.StreamConfig
	// account is the root whose turns the requests take, if any.
	account string
	// written counts the bytes that NATS has acknowledged, through For's copies too.
	written *atomic.Int64
}

// New returns a stream without asking NATS. [Stream.State] creates it if it is missing,
// and leaves an existing one as it is. WriteAll needs config.AllowAtomicPublish, and
// the reads that any replica may answer need config.AllowDirect.
func New(conn *Conn, config jetstream.StreamConfig) *Stream {
	config.Replicas = max(config.Replicas, 1)
	return &Stream{conn: conn, config: &config, written: &atomic.Int64{}}
}

// Open creates the stream if it is missing, trying until ctx ends.
func Open(ctx context.Context, conn *Conn, config jetstream.StreamConfig, log *slog.Logger) (*Stream, error) {
	s := New(conn, config)
	for {
		err := Retry(ctx, func() error {
			_, err := s.State(ctx)
			return err
		})
		if err == nil {
			return s, nil
		}
		if ctx.Err() != nil || conn.IsClosed() || !transient(err) {
			return nil, fmt.Errorf("open the stream %s: %w", config.Name, err)
		}
		log.Warn("waiting for a stream", "stream", config.Name, "error", err)
	}
}

// State is what a stream's leader says of it.
type State struct {
	// Created tells a stream from an earlier one of the same name.
	Created int64
	// First and Last are sequences, and Count is how many messages lie between them.
	First, Last, Count uint64
	Bytes              int64
	Leader, Cluster    string
	// ReplicaAway says that a replica is down, or has not been heard for a few seconds.
	ReplicaAway bool
}

// State asks the leader, and creates the stream again if it is gone.
func (s *Stream) State(ctx context.Context) (State, error) {
	state, err := s.Info(ctx)
	if !hasCode(err, jetstream.JSErrCodeStreamNotFound) {
		return state, err
	}
	err = s.create(ctx)
	if err != nil && !hasCode(err, jetstream.JSErrCodeStreamNameInUse) {
		return State{}, err
	}
	return s.Info(ctx)
}

// Info is State, but fails if the stream is gone.
func (s *Stream) Info(ctx context.Context) (_ State, err error) {
	defer func() {
		if s.conn.IsConnected() {
			s.conn.leaderless.note(s.config.Name, err, lacksLeader)
		}
	}()
	var info jetstream.StreamInfo
	if err := s.call(ctx, "INFO", struct{}{}, &info); err != nil {
		return State{}, err
	}
	if isLeaderless(&info) {
		return State{}, errNoLeader
	}
	state := State{Created: info.Created.UnixNano(), First: info.State.FirstSeq, Last: info.State.LastSeq, Count: info.State.Msgs, Bytes: int64(info.State.Bytes)}
	if info.Cluster != nil {
		state.Leader, state.Cluster = info.Cluster.Leader, info.Cluster.Name
		state.ReplicaAway = slices.ContainsFunc(info.Cluster.Replicas, func(r *jetstream.PeerInfo) bool { return r.Offline || isUnheard(r) })
		s.conn.replicas.note(s.config.Name, info.Cluster.Replicas)
	}
	return state, nil
}

// isLeaderless reports whether a replica that knows no leader has answered, from what it has.
func isLeaderless(info *jetstream.StreamInfo) bool {
	return info.Cluster != nil && info.Cluster.Leader == "" && info.Config.Replicas > 1
}

// Counts returns how many messages each subject that matches filter holds at the leader.
func (s *Stream) Counts(ctx context.Context, filter string) (map[string]uint64, error) {
	counts := map[string]uint64{}
	for offset := 0; ; {
		var page struct {
			jetstream.StreamInfo
			Total int
		}
		if err := s.call(ctx, "INFO", map[string]any{"subjects_filter": filter, "offset": offset}, &page); err != nil {
			return nil, err
		}
		if isLeaderless(&page.StreamInfo) {
			return nil, errNoLeader
		}
		for subject, count := range page.State.Subjects {
			counts[subject] = count
		}
		offset += len(page.State.Subjects)
		if offset >= page.Total || len(page.State.Subjects) == 0 {
			return counts, nil
		}
	}
}

// Purge removes what the request describes.
func (s *Stream) Purge(ctx context.Context, request jetstream.StreamPurgeRequest) error {
	return s.call(ctx, "PURGE", request, &struct{}{})
}

// Delete removes one message. It fails if there is none with that sequence.
func (s *Stream) Delete(ctx context.Context, seq uint64) error {
	return s.call(ctx, "MSG.DELETE", map[string]any{"seq": seq, "no_erase": true}, &struct{}{})
}

// Erase removes every message that matches filter, with retries.
func (s *Stream) Erase(ctx context.Context, filter string) error {
	return Retry(ctx, func() error {
		last, err := s.Last(ctx, filter)
		if err != nil || last.Seq == 0 {
			return err
		}
		return s.Purge(ctx, jetstream.StreamPurgeRequest{Subject: filter})
	})
}

func (s *Stream) call(ctx context.Context, verb string, request, answer any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	done, err := s.awaitRead(ctx, body)
	if err != nil {
		return err
	}
	defer done()
	return s.request(ctx, &nats.Msg{Subject: "$JS.API.STREAM." + verb + "." + s.config.Name, Data: body}, answer)
}

func (s *Stream) request(ctx context.Context, msg *nats.Msg, answer any) error {
	ctx, cancel := context.WithTimeout(ctx, attemptTime)
	defer cancel()
	reply, err := s.conn.RequestMsgWithContext(ctx, msg)
	s.conn.noteOutcome(err)
	if err != nil {
		return err
	}
	var failure struct{ Error *jetstream.APIError }
	if err := quickjson.Unmarshal(reply.Data, &failure); err != nil {
		return err
	}
	if failure.Error != nil {
		return failure.Error
	}
	return quickjson.Unmarshal(reply.Data, answer)
}

func hasCode(err error, code jetstream.ErrorCode) bool {
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && api.ErrorCode == code
}

func transient(err error) bool {
	_, final := errors.AsType[*fault.Error](err)
	return !final && !errors.Is(err, nats.ErrConnectionClosed) && !errors.Is(err, nats.ErrMaxPayload) && !errors.Is(err, ErrFormat)
}

// Retry repeats attempt until it succeeds, ctx ends or Patience runs out, and returns
// the last error. It stops at once at a *fault.Error, at ErrFormat, at a message
// that is too large, and when the connection has closed.
func Retry(ctx context.Context, attempt func() error) error {
	end := time.Now().Add(Patience)
	for wait := 2 * time.Millisecond; ; wait = min(2*wait, 250*time.Millisecond) {
		err := attempt()
		if err == nil || !transient(err) || time.Now().After(end) || !pause.For(ctx, wait/2+rand.N(wait)) {
			return err
		}
	}
}

// Persist is Retry with no limit but ctx, for work that no client waits for. It therefore
// also waits for its root's turn however long that takes.
func Persist(ctx context.Context, attempt func() error) error {
	for {
		err := Retry(ctx, attempt)
		if err == nil || !transient(err) && !errors.Is(err, fault.RateLimitExceeded) || ctx.Err() != nil {
			return err
		}
	}
}

// Fault makes err fit for a client. The cause stays in the chain, for logs.
func Fault(err error, what string) error {
	if _, fit := errors.AsType[*fault.Error](err); fit || err == nil {
		return err
	}
	if errors.Is(err, nats.ErrMaxPayload) {
		return fault.New(fault.MessageTooLarge, "the message is larger than NATS can store")
	}
	if errors.Is(err, ErrFormat) {
		// Trying again cannot help. As an error with no code, it is logged.
		return fmt.Errorf("read %s: %w", what, err)
	}
	return fmt.Errorf("%w: %w", fault.New(fault.BrokerUnavailable, "%s cannot be reached just now; try again", what), err)
}
