package restore

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/scopewire/scopewire/gateway/internal/streams"
)

func (s *Store) writeBehind(ctx context.Context) {
	refresh := time.NewTicker(refreshInterval)
	defer refresh.Stop()
	for failing := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-refresh.C:
			s.refresh(time.Now())
		case <-s.wakeWriter:
		}
		err := s.flush(ctx)
		if err != nil && ctx.Err() == nil {
			if !failing {
				s.log.Warn("subscriptions cannot be saved for now", "error", err)
			}
			// This creates the stream if it is gone; the next write shows whether it helped.
			_, _ = s.stream.State(ctx)
		}
		failing = err != nil
		streams.Sleep(ctx, flushInterval)
	}
}

// refresh keeps live entries from expiring, and expires what closed connections left in them.
func (s *Store) refresh(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.entries {
		if now.Sub(time.Unix(e.leftAt, 0)) > lifetime-refreshInterval {
			e.dropLeft()
		}
		if e.written {
			e.touch()
		}
	}
}

// flush writes the entries that are dirty now. Those that fail stay dirty.
func (s *Store) flush(ctx context.Context) error {
	s.mu.Lock()
	left := len(s.dirty)
	s.mu.Unlock()
	for left > 0 {
		batch, spent, msgs := s.takeBatch()
		var err error
		if len(msgs) > 0 {
			err = s.stream.WriteAll(ctx, msgs)
		}
		s.mu.Lock()
		for i, e := range batch {
			if e.busy--; err != nil {
				e.spent, e.written = append(e.spent, spent[i]...), true
				e.touch()
			}
			e.release()
		}
		s.mu.Unlock()
		if err != nil || len(batch) == 0 {
			return err
		}
		left -= len(batch)
	}
	return nil
}

func (s *Store) takeBatch() (batch []*entry, spent [][]string, msgs []*nats.Msg) {
	const maxBytes, maxSpent = 2 << 20, streams.MaxBatch / 10
	s.mu.Lock()
	defer s.mu.Unlock()
	for size := 0; len(s.dirty) > 0 && size < maxBytes && len(msgs)+maxSpent < streams.MaxBatch; {
		e := s.dirty[0]
		s.dirty[0], s.dirty = nil, s.dirty[1:]
		taken := e.spent[:min(len(e.spent), maxSpent)]
		batch, spent = append(batch, e), append(spent, taken)
		e.busy++
		if e.dirty, e.spent = false, append([]string(nil), e.spent[len(taken):]...); e.erased {
			continue
		}
		e.gather()
		wasWritten := e.written
		if e.written = e.left != "" || e.live != ""; e.written {
			data := snapshot{held: e.records != nil, at: time.Now().UnixNano(), left: e.left, live: e.live}.encode()
			msgs, size = append(msgs, &nats.Msg{Subject: e.subject(), Data: data}), size+len(data)
		} else if wasWritten {
			msgs = append(msgs, removal(e.subject()))
		}
		for _, subject := range taken {
			msgs = append(msgs, removal(subject))
		}
		if len(e.spent) > 0 {
			e.touch()
		}
	}
	return batch, spent, msgs
}

// removal replaces a record with an empty one that soon expires. Unlike a
// purge, it can share a batch.
func removal(subject string) *nats.Msg {
	return &nats.Msg{Subject: subject, Header: nats.Header{jetstream.MsgTTLHeader: {"30s"}}}
}
