package tenant

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/jstream"
	"github.com/scopewire/scopewire/internal/pause"
)

const (
	seatPatience = 5 * time.Second
	seatRetry    = time.Second
)

// seat is this gateway's room in a root that limits connections; see
// [accounts.Store.Seat]. Without one the gateway takes a direct client's place,
// and one that is kept in vain admits a direct client too many.
//
// A root's successive tenants share it, since one may open while the last is
// still closing.
type seat struct {
	name    address.Root
	account string
	turn    *semaphore.Weighted // held from deciding until the decision is stored

	// Under Set.mu.
	retrying bool
	trouble  jstream.Trouble
}

func newSeat(root *accounts.Root) *seat {
	return &seat{name: root.Name, account: root.Account, turn: semaphore.NewWeighted(1)}
}

// settleSeat takes the seat if the root is open here, and otherwise gives it back.
// After a failure it goes on trying in the background. A stopped gateway's seats
// go with its record.
func (s *Set) settleSeat(ctx context.Context, st *seat) {
	err := s.storeSeat(ctx, st)
	s.mu.Lock()
	defer s.mu.Unlock()
	isNews := st.trouble.Begins(s.ctx, err)
	if err == nil || s.closed || st.retrying {
		return
	}
	st.retrying = true
	s.tasks.Go(func() {
		if isNews {
			s.Log.Warn("a root's limit on direct connections may be off by one until control state can be changed", "root", st.name, "error", err)
		}
		pause.For(s.ctx, seatRetry)
		s.mu.Lock()
		st.retrying = false
		s.mu.Unlock()
		s.settleSeat(s.ctx, st)
	})
}

func (s *Set) storeSeat(ctx context.Context, st *seat) error {
	ctx, cancel := context.WithTimeout(ctx, seatPatience)
	defer cancel()
	if err := st.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer st.turn.Release(1)
	s.mu.Lock()
	open := s.tenants[st.account] != nil
	s.mu.Unlock()
	if root, err := s.Store.State().Root(st.name); err == nil && root.Account == st.account {
		return s.Store.Seat(ctx, root, open)
	}
	return nil // the root has been deleted, and its seats with it
}
