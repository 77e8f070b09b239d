package webhook

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Limits of one root.
const (
	maxBufferedBytes = 8 << 20
	eventOverhead    = 1 << 10 // what an event counts for beside its payload
	maxNoted         = 64      // distinct failures waiting to be stored
	parallelStores   = 32

	maxQueued = 10_000
	// JetStream bounds a subject by count only, so large calls have a subject of
	// their own and a lower count.
	largeBytes     = 16 << 10
	maxQueuedLarge = 256
)

// buffer is what one root has yet to store. It exists while its goroutine runs,
// and is guarded by the Service's lock.
type buffer struct {
	events   []*event
	bytes    int
	failures []Failure
	done     chan struct{} // closed with the goroutine's end
}

func (e *event) cost() int { return len(e.data.Bytes) + eventOverhead }

func (s *Service) handOff(e *event) {
	e.detach()
	l := e.src.lane()
	s.mu.Lock()
	b := s.bufferLocked(l)
	fits := b != nil && b.bytes+e.cost() <= maxBufferedBytes
	if fits {
		b.events = append(b.events, e)
		b.bytes += e.cost()
	}
	s.mu.Unlock()
	switch {
	case b == nil:
		// It is too late to list the failure.
		s.config.Observe(Dropped)
		s.config.Log.Error("a webhook was dropped: its event came while the gateway was stopping", "root", e.src.Root, "type", e.kind, "id", e.id)
	case !fits:
		s.drop(e, "events came faster than they could be queued")
	}
}

func (s *Service) drop(e *event, reason string) {
	s.config.Observe(Dropped)
	s.noteFailure(e.src.lane(), e.failure().because(&callError{reason: reason}, 0))
}

// noteFailure lists a failure without waiting. Like ones become one with a count.
func (s *Service) noteFailure(l lane, f Failure) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.bufferLocked(l)
	if b == nil {
		return
	}
	i := slices.IndexFunc(b.failures, func(g Failure) bool { return g.Type == f.Type && g.Target == f.Target && g.Reason == f.Reason })
	switch {
	case i >= 0:
		b.failures[i].Count++
	case len(b.failures) < maxNoted:
		b.failures = append(b.failures, f)
	default:
		b.failures[maxNoted-1].Count++
	}
}

// bufferLocked returns nil if the Service is closing and the root has no buffer.
func (s *Service) bufferLocked(l lane) *buffer {
	b := s.buffers[l]
	if b == nil && !s.closed {
		b = &buffer{done: make(chan struct{})}
		s.buffers[l] = b
		s.storers.Go(func() { s.drain(l, b) })
	}
	return b
}

func (s *Service) drain(l lane, b *buffer) {
	defer close(b.done)
	for {
		s.mu.Lock()
		events, failures := slices.Clone(b.events[:min(len(b.events), parallelStores)]), b.failures
		clear(b.events[:len(events)])
		b.events, b.failures = b.events[len(events):], nil
		for _, e := range events {
			b.bytes -= e.cost()
		}
		if len(events)+len(failures) == 0 {
			delete(s.buffers, l)
			s.mu.Unlock()
			return
		}
		s.mu.Unlock()

		var stores sync.WaitGroup
		for _, e := range events {
			stores.Go(func() { s.store(l, e) })
		}
		for _, f := range failures {
			if err := s.storeFailure(s.storing, l, f); err != nil {
				s.config.Log.Error("webhook failures could not be listed", "root", f.Root, "count", f.Count, "reason", f.Reason, "error", err)
			}
		}
		stores.Wait()
	}
}

func (s *Service) store(l lane, e *event) {
	const full = "the root's webhook queue is full"
	record, err := s.seal(l, &job{Request: e.request(), Subject: e.failure()})
	if err != nil {
		s.drop(e, "the call could not be encoded")
		return
	}
	subject, large := queuePrefix+l.String()+".small", len(record) > largeBytes
	if large {
		subject = queuePrefix + l.String() + ".large"
	}
	id, refusal := rand.Text(), ""
	err = persist(s.storing, func(ctx context.Context) error {
		if large {
			counts, err := s.queued(ctx, subject)
			if err != nil {
				return err
			}
			if counts[subject] >= maxQueuedLarge {
				refusal = full
				return nil
			}
		}
		_, err := s.js.Publish(ctx, subject, record, jetstream.WithMsgID(id))
		var refused *jetstream.APIError
		switch {
		case errors.Is(err, nats.ErrMaxPayload):
			refusal = "the call is too large to queue"
		case errors.As(err, &refused) && strings.Contains(refused.Description, "maximum messages per subject"):
			refusal = full
		default:
			return err
		}
		return nil
	})
	if err != nil {
		refusal = "the gateway stopped while NATS was unavailable"
	}
	if refusal != "" {
		s.drop(e, refusal)
		return
	}
	s.startPump(l)
}
