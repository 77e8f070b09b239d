package history

import (
	"time"

	"github.com/scopewire/scopewire/internal/pause"
)

// A root's feeds end at this rate. One that has waited for maxEndingWait ends at once, so
// that they cannot pile up where the root makes them faster.
const (
	endingsPerSecond, endingsAtOnce = 2000, 64
	maxEndingWait                   = 90 * time.Second
)

// endingFeed is a feed that nobody uses, and that has yet to unsubscribe.
type endingFeed struct {
	*feed
	since time.Time
}

// queueEndingLocked reports whether the root's queue was empty. If so, the caller must run endFeeds.
func (sh *shard) queueEndingLocked(f *feed) (leadsQueue bool) {
	sh.ending[f.account] = append(sh.ending[f.account], endingFeed{f, time.Now()})
	return len(sh.ending[f.account]) == 1
}

// endFeeds unsubscribes a root's queued feeds until none is left. Its pace keeps a crowd that
// leaves from queueing ahead of other roots, for the connection and on the routes between nodes,
// which each unsubscription crosses.
func (sh *shard) endFeeds(account string) {
	s := sh.store
	for more := true; more; more = sh.dropFirstEnding(account) {
		sh.mu.Lock()
		first := sh.ending[account][0]
		sh.mu.Unlock()
		for time.Since(first.since) < maxEndingWait && !s.endingRates.Allow(account, 1) {
			if !pause.For(s.ctx, endingsAtOnce*time.Second/endingsPerSecond) {
				break
			}
		}
		first.unsubscribe()
	}
}

func (sh *shard) dropFirstEnding(account string) (more bool) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	queue := sh.ending[account]
	if len(queue) == 1 {
		delete(sh.ending, account)
		return false
	}
	queue[0] = endingFeed{} // so that the feed can be collected
	sh.ending[account] = queue[1:]
	return true
}
