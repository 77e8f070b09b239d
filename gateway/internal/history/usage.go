package history

import (
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/internal/jstream"
)

// rootUsage tracks what this gateway has written for one account, to know when to
// sweep it: to trim its topics to their limits, and the whole to its quota.
type rootUsage struct {
	account string
	usedAt  time.Time // under the Store's lock

	mu       sync.Mutex
	measured bool              // the quota was checked since this gateway began to track the root
	bytes    int64             // written here since that check began
	counts   map[string]uint64 // messages written here since each address was trimmed
	toTrim   map[string]Topic
	quota    int64         // set while a check of the quota is wanted
	sweeping chan struct{} // closed when the sweep in progress has made a pass
}

// charge is about what a message takes on disk.
func charge(subject string, data []byte) int64 {
	const overhead = 80
	return int64(len(subject) + len(data) + overhead)
}

func (s *Store) rootOf(account string) *rootUsage {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.roots[account]
	if r == nil {
		r = &rootUsage{account: account, counts: map[string]uint64{}, toTrim: map[string]Topic{}}
		s.roots[account] = r
	}
	r.usedAt = time.Now()
	return r
}

// dropIdleRoots forgets what has not been written for an hour. A root that is written
// again starts with a check of its quota.
func (s *Store) dropIdleRoots() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for account, r := range s.roots {
		if time.Since(r.usedAt) > time.Hour {
			delete(s.roots, account)
		}
	}
}

// wrote starts a sweep once enough has been written. Checking the quota reads
// the whole root, so it is done for each eighth of the quota.
func (s *Store) wrote(r *rootUsage, t Topic, msg *nats.Msg) {
	const minTrim, maxTracked = 64, 1024
	r.mu.Lock()
	defer r.mu.Unlock()
	r.bytes += charge(msg.Subject, msg.Data)
	if !r.measured || r.bytes >= t.quota()/8 {
		r.measured = true
		r.quota = t.quota()
	}
	if len(r.counts) >= maxTracked {
		clear(r.counts) // trimPeriodically gets to those
	}
	r.counts[t.Address]++
	if r.counts[t.Address] >= max(minTrim, t.count()/4) {
		delete(r.counts, t.Address)
		r.toTrim[t.Address] = t
	}
	if r.sweeping == nil && (r.quota > 0 || len(r.toTrim) > 0) {
		if s.spawn(func() { s.sweep(s.ctx, r) }) {
			r.sweeping = make(chan struct{})
		}
	}
}

// waitForSweep holds back a root that writes faster than its quota is enforced.
func (r *rootUsage) waitForSweep(ctx context.Context, t Topic) error {
	for {
		r.mu.Lock()
		pass, ahead := r.sweeping, r.bytes >= t.quota()/4
		r.mu.Unlock()
		if pass == nil || !ahead {
			return nil
		}
		select {
		case <-pass:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// sweep does the work that wrote asks for, until there is none.
func (s *Store) sweep(ctx context.Context, r *rootUsage) {
	sh := s.shardOf(r.account)
	for more := true; more; {
		s.sweeps <- struct{}{}
		r.mu.Lock()
		quota, topics := r.quota, r.toTrim
		r.quota = 0
		r.toTrim = map[string]Topic{}
		if quota > 0 {
			r.bytes = 0
		}
		r.mu.Unlock()
		err := jstream.Retry(ctx, func() error {
			for _, t := range topics {
				if err := sh.trim(ctx, t, true); err != nil {
					return err
				}
			}
			if quota > 0 {
				return sh.enforceQuota(ctx, r.account, quota)
			}
			return nil
		})
		<-s.sweeps
		if err != nil && ctx.Err() == nil {
			s.log.Warn("old history was not removed", "account", r.account, "error", err)
		}
		r.mu.Lock()
		close(r.sweeping)
		r.measured = r.measured && err == nil
		r.sweeping = nil
		more = ctx.Err() == nil && (r.quota > 0 || len(r.toTrim) > 0)
		if more {
			r.sweeping = make(chan struct{})
		}
		r.mu.Unlock()
	}
}
