// Package root is where policy lives. A door turns what its clients send into calls on
// this package, and the events that come back into its own format. Grants, claims and a
// root's limits are applied here, and not in the door.
//
// A [Set] holds the roots that are in use on one gateway. A door with connections logs
// each in as a [Client], and implements [Connection] and [Subscriber]. A door without them,
// such as HTTP, checks its caller's API key and then calls the Set. Publishes, calls,
// subscriptions and reads of history all pass through Check, in check.go.
package root

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/gateway/internal/backup"
	"github.com/scopewire/scopewire/gateway/internal/claimbus"
	"github.com/scopewire/scopewire/gateway/internal/history"
	"github.com/scopewire/scopewire/gateway/internal/livegrants"
	"github.com/scopewire/scopewire/gateway/internal/login"
	"github.com/scopewire/scopewire/gateway/internal/membership"
	"github.com/scopewire/scopewire/gateway/internal/presence"
	"github.com/scopewire/scopewire/gateway/internal/relay"
	"github.com/scopewire/scopewire/gateway/internal/restore"
	"github.com/scopewire/scopewire/gateway/internal/retained"
	"github.com/scopewire/scopewire/gateway/internal/webhook"
	"github.com/scopewire/scopewire/gateway/internal/work"
	"github.com/scopewire/scopewire/internal/jstream"
	"github.com/scopewire/scopewire/internal/limit"
)

// idleAfter is how long a root's NATS connection outlives its last use.
const idleAfter = time.Minute

// Set is the roots that are in use on this gateway. It is safe for concurrent use.
type Set struct {
	relay.Config
	Logins   *login.Sources
	Claims   *claimbus.Bus
	Webhooks *webhook.Service
	Grants   *livegrants.Store
	Work     *work.Service
	Backups  *backup.Service
	Budget   jstream.Budget

	presence      *presence.Service
	members       *membership.Store
	history       *history.Store
	retained      *retained.Store
	remembered    *restore.Store
	meter         meter
	erasures      *limit.Shares // by account
	refusals      refusalRates
	opened        chan struct{} // closed once every feature has started
	enforceClaims bool          // for projects that do not say

	ctx      context.Context // ends, under mu, at EndClients
	stop     context.CancelFunc
	tasks    sync.WaitGroup
	draining atomic.Bool
	// olderListedAt is when a gateway of the first release was last seen listed, in Unix nanoseconds.
	olderListedAt atomic.Int64

	mu   sync.Mutex
	open map[string]*Root // by account
	// kept outlives a root that is closed for being idle, and goes when it is deleted.
	kept map[string]*kept
	// deliveredToDeleted keeps delivered from falling when a root is deleted.
	deliveredToDeleted int64
}

// kept is what a root's successive openings on this gateway share.
type kept struct {
	usage       counters
	reservation reservation
}

// background runs a task that closing waits for. It reports false, and does not run
// the task, once the gateway is stopping.
func (s *Set) background(task func()) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.backgroundLocked(task)
}

func (s *Set) backgroundLocked(task func()) bool {
	if s.ctx.Err() != nil {
		return false
	}
	s.tasks.Go(task)
	return true
}

// acquire returns the open root, connected to NATS. Release it afterwards.
func (s *Set) acquire(ctx context.Context, stored *accounts.Root) (*Root, error) {
	s.mu.Lock()
	if s.ctx.Err() != nil {
		s.mu.Unlock()
		return nil, shuttingDown()
	}
	r := s.open[stored.Account]
	if r == nil {
		if s.kept[stored.Account] == nil {
			s.kept[stored.Account] = &kept{reservation: newReservation(stored)}
		}
		r = openRoot(s, stored, s.kept[stored.Account])
		s.open[stored.Account] = r
		s.Metrics.Roots.Inc()
		s.refreshLocked(r) // a change may have come since the caller looked
	}
	r.refs++
	s.mu.Unlock()
	if err := r.relay.Ready(ctx); err != nil {
		r.release()
		return nil, err
	}
	return r, nil
}

// release undoes acquire.
func (r *Root) release() {
	s := r.set
	s.mu.Lock()
	defer s.mu.Unlock()
	r.refs--
	if r.refs > 0 || s.ctx.Err() != nil {
		return
	}
	if r.idle != nil {
		r.idle.Stop()
	}
	r.idle = time.AfterFunc(idleAfter, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if r.refs == 0 {
			s.retireLocked(r)
		}
	})
}

// retireLocked closes an idle root, unless the whole Set is about to be closed.
func (s *Set) retireLocked(r *Root) {
	account := r.stored().Account
	if s.open[account] != r || s.ctx.Err() != nil {
		return
	}
	delete(s.open, account)
	s.tasks.Go(func() {
		r.close()
		s.settleReservation(s.ctx, &r.reservation)
	})
}

// openSince is control.Parts.OpenSince.
func (s *Set) openSince(account string) (time.Time, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.open[account]; r != nil {
		return r.relay.ConnectedSince()
	}
	return time.Time{}, false
}

// all returns the roots that are open now.
func (s *Set) all() []*Root {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.open))
}

func (s *Set) clients() []*Client {
	var clients []*Client
	for _, r := range s.all() {
		clients = append(clients, r.clients()...)
	}
	return clients
}
