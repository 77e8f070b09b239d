package history

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/codec"
	"github.com/scopewire/scopewire/internal/jstream"
	"github.com/scopewire/scopewire/internal/pause"
)

const trimInterval = 5 * time.Minute

// trimPeriodically removes expired messages from topics on which nobody publishes any
// more. The gateway that captures does it for all, and more often while room is short.
func (s *Store) trimPeriodically(ctx context.Context) {
	routine, urgent := time.Now().Add(trimInterval), time.Now()
	for pause.For(ctx, s.config.CheckInterval) {
		if s.config.MayBeRestoring != nil && s.config.MayBeRestoring() {
			continue
		}
		began := time.Now()
		if began.After(routine) {
			routine = began.Add(trimInterval)
			s.dropIdleRoots()
		} else if began.Before(urgent) || !s.foundFull.Swap(false) && !s.config.Budget.Tight() {
			continue
		}
		for _, sh := range s.shards {
			if !s.capturer.election.Elected() {
				break
			}
			if err := sh.trimAll(ctx); err != nil && ctx.Err() == nil {
				s.log.Warn("expired history was not removed", "error", err)
			}
		}
		urgent = s.nextRepeat(began)
	}
}

// nextRepeat returns when work that is done for want of room, and has just ended, may be
// done again. It takes a tenth of the time at most.
func (s *Store) nextRepeat(began time.Time) time.Time {
	return time.Now().Add(max(3*s.config.CheckInterval, 10*time.Since(began)))
}

// trimAll trims every root of the shard. One that fails does not stop the others.
func (sh *shard) trimAll(ctx context.Context) error {
	if err := jstream.Retry(ctx, func() error {
		_, err := sh.sharedHead(ctx)
		return err
	}); err != nil {
		return err
	}
	roots := map[string]map[string]uint64{}
	counts, err := sh.upkeepStream.Counts(ctx, sh.subject(kindMessage, "*", ">"))
	if err != nil {
		// NATS cuts the connection for an answer over max_pending, which one root's many long
		// addresses can cause. So each root is counted by itself.
		for _, account := range sh.store.config.Accounts() {
			if sh.store.shardOf(account) == sh {
				roots[account] = nil
			}
		}
	}
	for subject, count := range counts {
		account, _ := split(subject)
		if roots[account] == nil {
			roots[account] = map[string]uint64{}
		}
		roots[account][subject] = count
	}
	const rootsAtOnce = 16
	var trimming errgroup.Group
	trimming.SetLimit(rootsAtOnce)
	for account, counts := range roots {
		trimming.Go(func() error { return upkeep{sh, account, sh.store.upkeepTurns}.trimRoot(ctx, counts) })
	}
	return trimming.Wait()
}

// trimRoot trims a root's topics. It takes how many messages each subject holds, or nil.
func (u upkeep) trimRoot(ctx context.Context, counts map[string]uint64) (err error) {
	if counts == nil {
		counts, err = u.count(ctx)
		if err != nil {
			return err
		}
	}
	due, err := u.findDue(ctx, counts)
	if err != nil {
		return err
	}
	return u.trimEach(ctx, due)
}

// count reads a root to learn how many messages each of its subjects holds.
func (u upkeep) count(ctx context.Context) (map[string]uint64, error) {
	last, err := u.last(ctx, u.all(kindMessage))
	if err != nil {
		return nil, err
	}
	counts := map[string]uint64{}
	return counts, u.scan(ctx, u.all(kindMessage), 0, last.Seq, func(entry jstream.Entry) bool {
		counts[entry.Subject]++
		return true
	})
}

// findDue returns the addresses that may have something to trim, given how many messages
// each subject holds. It reads the root's oldest messages while that is cheaper than asking about
// every topic.
func (u upkeep) findDue(ctx context.Context, counts map[string]uint64) (map[string]bool, error) {
	const messagesPerRequest = 16
	due, leastAge := map[string]bool{}, maxAge
	for subject, count := range counts {
		_, addr := split(subject)
		if t, known := u.store.lookUp(u.account, addr); !known || count > t.count() || len(counts) < messagesPerRequest {
			due[addr] = true
		} else {
			leastAge = min(leastAge, t.age())
		}
	}
	if len(due) == len(counts) {
		return due, nil
	}
	last, err := u.last(ctx, u.all(kindMessage))
	if err != nil {
		return nil, err
	}
	left := len(counts) * messagesPerRequest
	err = u.scan(ctx, u.all(kindMessage), 0, last.Seq, func(entry jstream.Entry) bool {
		_, addr := split(entry.Subject)
		if t, known := u.store.lookUp(u.account, addr); expired(entry, 0, t, known) {
			due[addr] = true
		} else if r := decodeRecord(entry); r.Message != nil && time.Since(r.Time) <= leastAge {
			return false
		}
		left--
		return left > 0
	})
	if left == 0 {
		for subject := range counts {
			_, addr := split(subject)
			due[addr] = true
		}
	}
	return due, err
}

// trimEach trims the addresses, and deletes from the map those that it has dealt with.
func (u upkeep) trimEach(ctx context.Context, addresses map[string]bool) (full error) {
	for addr := range addresses {
		t, known := u.store.lookUp(u.account, addr)
		// A full store may have room once other topics are trimmed, and a damaged loss
		// mark is one topic's trouble.
		if err := u.trim(ctx, t, known); errors.Is(err, errFull) {
			full = err
		} else if err != nil && !errors.Is(err, jstream.ErrFormat) {
			return err
		}
		delete(addresses, addr)
	}
	return full
}

// expired reports whether a message is past its topic's limits, given how many are newer.
func expired(entry jstream.Entry, newer uint64, t Topic, known bool) bool {
	if known && newer >= t.count() {
		return true
	}
	r := decodeRecord(entry)
	if r.Message == nil {
		// A gap record may go, since its loss mark stays. A newer release's record is left alone.
		return codec.ReadRecord(entry.Data).Err == nil
	}
	return time.Now().After(r.expiry(t, known))
}

// trim removes a topic's messages that are past its age or count. It reads
// little more than it removes.
func (u upkeep) trim(ctx context.Context, t Topic, known bool) error {
	latestOrder := u.orders.latest(t.Account)
	if u.orders.awaitOverwriting(t.Account, t.Address) {
		return nil // erased messages would count as its newest, and push others out
	}
	subject := u.subject(kindMessage, t.Account, address.Tokens(t.Address))
	var through, standIn, seen uint64
	for size, more := 1, true; more; size = min(8*size, scanPage) {
		page, err := u.page(ctx, subject, through, 0, size)
		if err != nil {
			return err
		}
		seen += uint64(len(page.Entries))
		following, err := u.countFollowing(ctx, subject, page, seen)
		if err != nil {
			return err
		}
		more = page.Pending > 0 && len(page.Entries) > 0
		for i, entry := range page.Entries {
			if !expired(entry, following+uint64(len(page.Entries)-1-i), t, known) {
				more = false
				break
			}
			through = entry.Seq
			if u.store.standsForLoss(entry) {
				standIn = entry.Seq
			}
		}
	}
	if through == 0 {
		return nil
	}
	// The pages may hold an erasure that this gateway had not heard of. A later pass trims then.
	if err := u.learnOrders(ctx); err != nil || u.orders.latest(t.Account) != latestOrder {
		return err
	}
	return u.remove(ctx, subject, u.topicLossSubject(t.Account, t.Address), through, standIn)
}

// remove stores a loss mark, and then purges what it covers. If the store is too full for
// the mark, it makes room by purging what lies before standIn. That entry, if it is not 0,
// tells readers of the loss for as long as the mark is missing.
func (u upkeep) remove(ctx context.Context, filter, markSubject string, through, standIn uint64) error {
	err := u.markLost(ctx, markSubject, removedThrough(through))
	if errors.Is(err, errFull) && standIn > 0 {
		err = cmp.Or(u.purge(ctx, filter, standIn-1), u.markLost(ctx, markSubject, removedThrough(through)))
	}
	if err != nil {
		return err
	}
	return u.purge(ctx, filter, through)
}
