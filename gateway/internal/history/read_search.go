package history

import (
	"context"
	"errors"
)

var errUncounted = errors.New("only the leader can be read, and it counts no entries")

// nextStretch returns the sequence after which the next stretch of about want records starts,
// and how many records are newer than all of those. Without counts from NATS, that leaves out
// the ones on earlier pages.
func (r *reader) nextStretch(ctx context.Context, want uint64) (after, newer uint64, err error) {
	newer, _, err = r.countAfter(ctx, r.through)
	if err == nil && newer < r.most {
		after, err = r.seek(ctx, newer, want)
	}
	if errors.Is(err, errUncounted) {
		after, err = r.walkBack(ctx, want)
		newer = max(newer, r.taken)
	}
	return after, newer, err
}

// countAfter returns how many of the topic's records follow a sequence, and the first one's.
func (r *reader) countAfter(ctx context.Context, seq uint64) (count, first uint64, err error) {
	if seq >= r.last {
		return 0, 0, nil
	}
	page, err := r.stream.Page(ctx, r.filter, seq, r.last, 1)
	if err != nil || len(page.Entries) == 0 {
		return 0, 0, err
	}
	if page.IsUncounted {
		return 0, 0, errUncounted
	}
	return 1 + page.Pending, page.Entries[0].Seq, nil
}

// seek returns a sequence with between want and twice as many messages from
// there up to through, or 0 if there are no more than that in all.
func (r *reader) seek(ctx context.Context, newer, want uint64) (uint64, error) {
	// Each probe is a round trip. The first few assume that the topic was written at an even
	// rate, which usually ends the search. Halving bounds it where that is far from true.
	const guesses = 3
	low, high := uint64(0), min(r.through, r.last)
	afterLow, afterHigh := uint64(0), newer
	for probes, probe := 0, low; high > 0; probes++ {
		count, first, err := r.countAfter(ctx, probe)
		switch {
		case err != nil:
			return 0, err
		case count > newer+2*want:
			low, afterLow = min(first, high)-1, count
		case count >= newer+want || probe == 0:
			return probe, nil
		default:
			high, afterHigh = probe, count
		}
		if high-low <= 1 {
			break
		}
		share := 0.5
		if probes < guesses {
			share = float64(afterLow-newer-want*3/2) / float64(afterLow-afterHigh)
		}
		probe = min(low+max(1, uint64(share*float64(high-low))), high-1)
	}
	return low, nil
}

// walkBack is seek without counts from NATS. Each record then takes a request, so it starts at
// the end and doubles its steps. A step that holds too many records is halved.
func (r *reader) walkBack(ctx context.Context, want uint64) (uint64, error) {
	start, earliest := min(r.through, r.last), uint64(0)
	for step, found := want, uint64(0); found < want && start > earliest; {
		from := start - min(step, start)
		if earliest > 0 {
			from = max(from, (earliest+start)/2)
		}
		count, err := r.countBetween(ctx, from, start, 2*want-found+1)
		if err != nil {
			return 0, err
		}
		if found+count > 2*want {
			earliest = from + 1
			continue
		}
		start, found, step = from, found+count, 2*(start-from)
	}
	return start, nil
}

// countBetween counts the topic's records past after and up to through, but stops at most.
func (r *reader) countBetween(ctx context.Context, after, through, most uint64) (count uint64, _ error) {
	for ; count < most && after < through; count++ {
		entry, err := r.stream.Next(ctx, r.filter, after)
		if err != nil || entry.Seq == 0 || entry.Seq > through {
			return count, err
		}
		after = entry.Seq
	}
	return count, nil
}
