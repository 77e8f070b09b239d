package history

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/codec"
	"github.com/scopewire/scopewire/internal/jstream"
	"github.com/scopewire/scopewire/internal/pause"
)

const (
	trimInterval = 5 * time.Minute
	// maxNotes bounds a root's loss marks, and its notes of direct publishers.
	maxNotes = 50_000
)

// trimPeriodically removes expired messages from topics on which nobody publishes any
// more. The gateway that captures does it for all.
func (s *Store) trimPeriodically(ctx context.Context) {
	for pause.For(ctx, trimInterval) {
		s.dropIdleRoots()
		for _, sh := range s.shards {
			if !s.capturer.election.Elected() {
				break
			}
			if err := sh.trimAll(ctx, "*"); err != nil && ctx.Err() == nil {
				s.log.Warn("expired history was not removed", "error", err)
			}
		}
	}
}

// trimAll trims every topic of an account, or of all for "*".
func (sh *shard) trimAll(ctx context.Context, accounts string) error {
	counts, err := sh.stream.Counts(ctx, sh.subject(kindMessage, accounts, ">"))
	if err != nil {
		return err
	}
	for subject := range counts {
		account, addr := split(subject)
		t, known := sh.store.config.Lookup(account, addr)
		t.Account, t.Address = account, addr
		if err := jstream.Retry(ctx, func() error { return sh.trim(ctx, t, known) }); err != nil && !errors.Is(err, jstream.ErrFormat) {
			return err
		}
	}
	return nil
}

// expired reports whether a message is past its topic's limits, given how many are newer.
// If the topic's limits are not known, the age stored with the message applies.
func expired(entry jstream.Entry, newer uint64, t Topic, known bool) bool {
	if known && newer >= t.count() {
		return true
	}
	r := decodeRecord(entry)
	if r.Message == nil {
		// A gap record may go, since its loss mark stays. A newer release's record is left alone.
		return codec.ReadRecord(entry.Data).Err == nil
	}
	if known {
		r.age = t.age()
	}
	return time.Since(r.Time) > r.age
}

// trim removes a topic's messages that are past its age or count. It reads
// little more than it removes.
func (sh *shard) trim(ctx context.Context, t Topic, known bool) error {
	tokens := address.Tokens(t.Address)
	subject := sh.subject(kindMessage, t.Account, tokens)
	var through uint64
	for size, more := 1, true; more; size = min(8*size, jstream.PageSize) {
		page, err := sh.stream.Page(ctx, subject, through, 0, size)
		if err != nil {
			return err
		}
		more = page.Pending > 0 && len(page.Entries) > 0
		for i, entry := range page.Entries {
			if !expired(entry, page.Pending+uint64(len(page.Entries)-1-i), t, known) {
				more = false
				break
			}
			through = entry.Seq
		}
	}
	if through == 0 {
		return nil
	}
	if err := sh.markLost(ctx, sh.subject(kindLossMark, t.Account, tokens), through); err != nil {
		return err
	}
	return sh.stream.Purge(ctx, jetstream.StreamPurgeRequest{Subject: subject, Sequence: through + 1})
}

// enforceQuota removes what has expired in a root and then, if it is still over
// its quota, its oldest messages.
func (sh *shard) enforceQuota(ctx context.Context, account string, quota int64) error {
	all := sh.subject(kindMessage, account, ">")
	excess, err := sh.measure(ctx, account, quota)
	if err != nil || excess <= 0 {
		return err
	}
	marks := map[string]uint64{}
	var through uint64
	if err := sh.stream.Each(ctx, all, 0, func(entry jstream.Entry) error {
		_, addr := split(entry.Subject)
		marks[addr] = entry.Seq
		through = entry.Seq
		excess -= charge(entry.Subject, entry.Data)
		if excess <= 0 {
			return jstream.ErrEnough
		}
		return nil
	}); err != nil {
		return err
	}
	for addr, mark := range marks {
		if err := sh.markLost(ctx, sh.subject(kindLossMark, account, address.Tokens(addr)), mark); err != nil {
			return err
		}
	}
	return sh.stream.Purge(ctx, jetstream.StreamPurgeRequest{Subject: all, Sequence: through + 1})
}

// measure returns by how many bytes a root is over its quota, once the topics
// that are past their own limits have been trimmed.
func (sh *shard) measure(ctx context.Context, account string, quota int64) (excess int64, err error) {
	if err := sh.boundNotes(ctx, account); err != nil {
		return 0, err
	}
	all := sh.subject(kindMessage, account, ">")
	weigh := func() (int64, error) {
		// Reading stops at a fixed point, or other gateways could keep it going.
		last, err := sh.stream.Last(ctx, all)
		size := int64(0)
		if err == nil && last.Seq != 0 {
			err = sh.stream.Each(ctx, all, 0, func(entry jstream.Entry) error {
				size += charge(entry.Subject, entry.Data)
				if entry.Seq >= last.Seq {
					return jstream.ErrEnough
				}
				return nil
			})
		}
		return size - quota, err
	}
	excess, err = weigh()
	if err != nil || excess <= 0 {
		return excess, err
	}
	if err := sh.trimAll(ctx, account); err != nil {
		return 0, err
	}
	return weigh()
}

// boundNotes removes a root's oldest loss marks and notes when it has too many. A loss
// mark for the whole root takes their place, which errs on the side of reporting a loss.
func (sh *shard) boundNotes(ctx context.Context, account string) error {
	for _, kind := range []string{kindLossMark, kindDirect} {
		filter := sh.subject(kind, account, ">")
		first, err := sh.stream.Page(ctx, filter, 0, 0, 1)
		if err != nil {
			return err
		}
		if first.Pending < maxNotes {
			continue
		}
		var through uint64
		count := 0
		if err := sh.stream.Each(ctx, filter, 0, func(entry jstream.Entry) error {
			through = entry.Seq
			count++
			if uint64(count)+maxNotes/2 > first.Pending {
				return jstream.ErrEnough
			}
			return nil
		}); err != nil {
			return err
		}
		if err := sh.markLost(ctx, sh.rootLossSubject(account), through); err != nil {
			return err
		}
		if err := sh.stream.Purge(ctx, jetstream.StreamPurgeRequest{Subject: filter, Sequence: through + 1}); err != nil {
			return err
		}
	}
	return nil
}
