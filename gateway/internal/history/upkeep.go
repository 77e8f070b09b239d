package history

import (
	"context"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/scopewire/scopewire/gateway/internal/codec"
	"github.com/scopewire/scopewire/internal/jstream"
	"github.com/scopewire/scopewire/internal/limit"
)

const (
	// maxUpkeep bounds the requests with which all roots are measured and trimmed at once.
	// Each can take NATS long, and purges occupy the workers that control state needs too.
	maxUpkeep = 3
	// scanPage is more entries than fit in a page. NATS counts all of a root's topics for
	// each page of it, so few large pages cost far less than many small ones.
	scanPage = 4096
)

// upkeep is the way to a shard for measuring and trimming one root. Roots take turns
// request by request, so that one with much to do holds up none with little.
type upkeep struct {
	*shard
	account string
	turns   *limit.Shares
}

func (s *Store) upkeepOf(account string) upkeep {
	return upkeep{s.shardOf(account), account, s.upkeepTurns}
}

// erasureOf is upkeepOf with turns of their own, for an erasure whose caller waits. It needs about
// ten, and each would otherwise come after every root that is being measured.
func (s *Store) erasureOf(account string) upkeep {
	return upkeep{s.shardOf(account), account, s.erasureTurns}
}

// all matches the root's records of one kind.
func (u upkeep) all(kind string) string { return u.subject(kind, u.account, ">") }

// do runs a few requests in the root's turn, with retries.
func (u upkeep) do(ctx context.Context, attempt func(*jstream.Stream) error) error {
	return jstream.Retry(ctx, func() error {
		release, err := u.turns.Take(ctx, u.account, 1)
		if err != nil {
			return err
		}
		defer release()
		return u.store.noteFull(attempt(u.upkeepStream.For(u.account)))
	})
}

func (u upkeep) first(ctx context.Context, filter string) (entry jstream.Entry, err error) {
	err = u.do(ctx, func(stream *jstream.Stream) (err error) {
		entry, err = stream.Next(ctx, filter, 0)
		return err
	})
	return entry, err
}

func (u upkeep) last(ctx context.Context, filter string) (entry jstream.Entry, err error) {
	err = u.do(ctx, func(stream *jstream.Stream) (err error) {
		entry, err = stream.Last(ctx, filter)
		return err
	})
	return entry, err
}

func (u upkeep) page(ctx context.Context, filter string, after, known uint64, limit int) (page jstream.Page, err error) {
	err = u.do(ctx, func(stream *jstream.Stream) (err error) {
		page, err = stream.Page(ctx, filter, after, known, limit)
		return err
	})
	return page, err
}

// countFollowing returns at least how many of a subject's entries follow a page, given how many
// there were up to its end. It counts after the page was read, so that a purge in between can
// only make the answer too low.
func (u upkeep) countFollowing(ctx context.Context, subject string, page jstream.Page, upToEnd uint64) (uint64, error) {
	if !page.IsUncounted {
		return page.Pending, nil
	}
	var counts map[string]uint64
	err := u.do(ctx, func(stream *jstream.Stream) (err error) {
		counts, err = stream.Counts(ctx, subject)
		return err
	})
	return max(counts[subject], upToEnd) - upToEnd, err
}

// scan calls visit for the entries past after and up to through, until it returns false.
// An entry that matches filter must have had the sequence through.
func (u upkeep) scan(ctx context.Context, filter string, after, through uint64, visit func(jstream.Entry) bool) error {
	for after < through {
		page, err := u.page(ctx, filter, after, through, int(min(through-after, scanPage)))
		if err != nil || len(page.Entries) == 0 {
			return err
		}
		for _, entry := range page.Entries {
			if entry.Seq > through || !visit(entry) {
				return nil
			}
			after = entry.Seq
		}
	}
	return nil
}

// purge removes the entries up to a sequence.
func (u upkeep) purge(ctx context.Context, filter string, through uint64) error {
	return u.do(ctx, func(stream *jstream.Stream) error {
		return stream.Purge(ctx, jetstream.StreamPurgeRequest{Subject: filter, Sequence: through + 1})
	})
}

// markLost moves the loss mark on subject up, never down.
func (u upkeep) markLost(ctx context.Context, subject string, to lossMark) error {
	return u.do(ctx, func(stream *jstream.Stream) error {
		old, err := stream.Last(ctx, subject)
		if err != nil {
			return err
		}
		from, err := readLossMark(old)
		if err != nil || from.lost >= to.lost && from.removed >= to.removed {
			return err
		}
		record := codec.NewRecord(max(from.lost, to.lost), max(from.removed, to.removed))
		_, err = stream.Write(ctx, rollUp(jstream.Replacing(subject, old.Seq, record)))
		return err
	})
}
