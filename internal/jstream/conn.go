package jstream

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/limit"
)

// The requests that may be under way on one connection. Roots take the totals in rotation.
const (
	// A read's answer is a page and one message at most, so all of them together stay
	// under the 64 MiB at which NATS by default cuts off a connection that is behind.
	readsPerRoot, readsInAll = 8, 32
	// A search counts as this many reads. NATS goes through all subjects that start like its
	// filter, and the connection's other requests wait meanwhile.
	searchWeight = 4
	// Writes bound how many a root's own can find ahead of it in a stream.
	writesPerRoot, writesInAll = 32, 128
	// A write counts once more for each of these that it holds. A stream can repeat it on
	// this connection for every pattern that matches, which must not reach those 64 MiB either.
	writeBytes = 64 << 10
)

// Conn is a connection to JetStream that roots share fairly. See [Stream.For].
type Conn struct {
	*nats.Conn
	reads, writes *limit.Shares
	// overwrites lets one message be overwritten at a time.
	overwrites *limit.Shares
	// unanswered is set while the latest request to end had no answer from NATS.
	unanswered           atomic.Bool
	failures, leaderless failingStreams
	replicas             silentReplicas
}

// Share wraps a connection. Do so once, and give the result to all who use it.
func Share(conn *nats.Conn) *Conn {
	return &Conn{
		Conn:   conn,
		reads:  limit.NewShares(limit.Bounds{PerKey: readsPerRoot, Total: readsInAll}),
		writes: limit.NewShares(limit.Bounds{PerKey: writesPerRoot, Total: writesInAll}),

		overwrites: limit.NewShares(limit.Bounds{PerKey: 1, Total: 1}),
	}
}

// Waiting returns how many requests wait for their root's turn.
func (c *Conn) Waiting() int64 {
	return c.reads.Waiting() + c.writes.Waiting() + c.overwrites.Waiting()
}

// For returns the stream as one root uses it: each request first waits for that root's
// turn on the connection. Use it for all work that a root causes. The stream itself
// takes no turns, and is for work whose amount no root decides.
func (s *Stream) For(account string) *Stream {
	return &Stream{conn: s.conn, config: s.config, account: account, written: s.written}
}

// awaitRead waits until the stream's root may have one more read under way. A request that
// has a wildcard in the middle of a subject is a search.
func (s *Stream) awaitRead(ctx context.Context, request []byte) (done func(), err error) {
	if bytes.Contains(request, []byte(".*.")) {
		return s.awaitTurn(ctx, s.conn.reads, searchWeight)
	}
	return s.awaitTurn(ctx, s.conn.reads, 1)
}

// awaitWrite is awaitRead for a write of these messages.
func (s *Stream) awaitWrite(ctx context.Context, msgs ...*nats.Msg) (done func(), err error) {
	size := 0
	for _, msg := range msgs {
		size += len(msg.Data)
	}
	return s.awaitTurn(ctx, s.conn.writes, min(1+int64(size)/writeBytes, writesPerRoot))
}

func (s *Stream) awaitTurn(ctx context.Context, turns *limit.Shares, weight int64) (done func(), err error) {
	if s.account == "" {
		return func() {}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	done, err = turns.Take(ctx, s.account, weight)
	switch {
	case err == nil:
		return done, nil
	case s.conn.unanswered.Load() || errors.Is(err, context.Canceled):
		return nil, err // the queue is not the root's doing
	}
	return nil, fault.New(fault.RateLimitExceeded,
		"the root has more work waiting for storage than its share of %d reads and %d writes or %d MiB at once gets through: slow down",
		readsPerRoot, writesPerRoot, writesPerRoot*writeBytes>>20)
}

func (c *Conn) noteOutcome(err error) {
	if !errors.Is(err, context.Canceled) {
		c.unanswered.Store(err != nil)
	}
}
