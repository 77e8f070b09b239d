package accounts

import (
	"context"
	"crypto/sha256"
	"errors"
	"slices"
	"time"
)

// compact drops the markers of deleted keys, which would otherwise pile up.
//
// A marker cannot simply expire. NATS does not note on disk that a value was
// replaced, so after a crash it brings the value back unless something newer for
// that key remains. Markers therefore go only together with everything before
// them: the live records at the start of the stream are written again, and then
// that start is cut off.
//
// Markers that an earlier release wrote do expire, so all that it wrote is cut off
// once, however few markers there are.
func (s *Store) compact(ctx context.Context, now time.Time) error {
	const (
		step         = 200
		spareMarkers = 1000
	)
	stream, err := s.journal.streamState(ctx)
	if err != nil {
		return err
	}
	state := s.State()
	expiring, end := state.head.ExpiringUpTo, state.head.ExpiringUpTo+1
	if live := uint64(state.tree.Len()); stream.Msgs > 2*live+spareMarkers {
		end = state.seq
	}
	for from := stream.FirstSeq; from < end; {
		oldest, err := s.journal.run(ctx, from, end, step)
		if err != nil {
			return err
		}
		upTo := end
		if len(oldest) == step {
			upTo = oldest[step-1].seq + 1
		}
		for i, record := range oldest {
			if record.data == nil && record.seq > expiring && now.Sub(record.at) < markerLife {
				oldest, upTo, end = oldest[:i], record.seq, record.seq
				break
			}
		}
		_, err = s.transact(ctx, func(t *tx) error {
			for _, record := range oldest {
				t.writeAgain(record, now)
			}
			return nil
		})
		if err != nil {
			return err
		}
		if s.State().head.Store != state.head.Store {
			return nil // the sequences above were another stream's
		}
		// Cutting cannot be undone, so what it would take is read once more.
		left, err := s.journal.run(ctx, from, upTo, step)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(left, func(record stored) bool { return record.data != nil }) {
			return errors.New("a live record is still at the start of the stream")
		}
		if err := s.journal.cutBefore(ctx, upTo); err != nil {
			return err
		}
		from = upTo
	}
	return nil
}

// writeAgain moves a message to the end of the stream if it still counts: a value
// that is current, or a marker that some gateway may not have read yet.
func (t *tx) writeAgain(record stored, now time.Time) {
	current, exists := t.tree.Get([]byte(record.key))
	switch {
	case exists && current.sum == sha256.Sum256(record.data):
		t.writes[record.key] = record.data
	case !exists && record.data == nil && now.Sub(record.at) < markerLife:
		t.writes[record.key] = nil
	}
}
