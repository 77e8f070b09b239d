// Package limit bounds what each of many keys, such as roots, may use: how much
// at once with [Shares] or [Places], and how often with [Rates].
package limit

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// ErrCrowded means that a key has as many callers as Bounds.Callers allows.
var ErrCrowded = errors.New("too many callers are waiting")

// Bounds are the limits of a Shares, in whatever unit its callers take.
type Bounds struct {
	// PerKey is the most that one key holds at once.
	PerKey int64
	// Total, if set, is the most that all keys hold together. Keys take it in rotation:
	// each has one place in its queue, however many callers it has.
	Total int64
	// Callers, if set, is how many may hold or wait under one key.
	Callers int
}

// HalfOfTheCores is a bound for work that only computes. A storm of it then waits for its
// turns, and not in the scheduler's queue ahead of everyone's work.
func HalfOfTheCores() int64 { return max(1, int64(runtime.GOMAXPROCS(0))/2) }

// Shares is a semaphore for each key. A key's callers are served in the order in
// which they came, and a key takes memory only while it has callers. It is safe
// for concurrent use.
type Shares struct {
	bounds  Bounds
	total   *semaphore.Weighted // nil without Bounds.Total
	waiting atomic.Int64

	mu    sync.Mutex
	inUse map[string]*share
}

type share struct {
	room    *semaphore.Weighted
	place   *semaphore.Weighted // in the queue for the total
	callers int                 // under Shares.mu
}

// NewShares returns a Shares of which nothing is taken.
func NewShares(bounds Bounds) *Shares {
	s := &Shares{bounds: bounds, inUse: map[string]*share{}}
	if bounds.Total > 0 {
		s.total = semaphore.NewWeighted(bounds.Total)
	}
	return s
}

// Take waits until key may hold amount more. Call release once, to give it back.
// It fails with ErrCrowded, or with ctx's error if it has to wait and ctx ends.
func (s *Shares) Take(ctx context.Context, key string, amount int64) (release func(), err error) {
	own, err := s.join(key)
	if err != nil {
		return nil, err
	}
	s.waiting.Add(1)
	defer s.waiting.Add(-1)
	if err := Acquire(ctx, own.room, amount); err != nil {
		s.leave(key, own)
		return nil, err
	}
	releaseOwn := func() {
		own.room.Release(amount)
		s.leave(key, own)
	}
	if s.total == nil {
		return releaseOwn, nil
	}
	if err := s.takeOfTotal(ctx, own, amount); err != nil {
		releaseOwn()
		return nil, err
	}
	return func() {
		s.total.Release(amount)
		releaseOwn()
	}, nil
}

func (s *Shares) takeOfTotal(ctx context.Context, own *share, amount int64) error {
	if err := Acquire(ctx, own.place, 1); err != nil {
		return err
	}
	defer own.place.Release(1)
	return Acquire(ctx, s.total, amount)
}

// Acquire is room.Acquire, but takes room that is free even if ctx has ended.
func Acquire(ctx context.Context, room *semaphore.Weighted, amount int64) error {
	if room.TryAcquire(amount) {
		return nil
	}
	return room.Acquire(ctx, amount)
}

// Waiting returns how many callers have yet to get what they asked for.
func (s *Shares) Waiting() int64 { return s.waiting.Load() }

// Len returns how many keys have callers.
func (s *Shares) Len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.inUse)
}

func (s *Shares) join(key string) (*share, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	own := s.inUse[key]
	if own == nil {
		own = &share{room: semaphore.NewWeighted(s.bounds.PerKey), place: semaphore.NewWeighted(1)}
		s.inUse[key] = own
	} else if own.callers == s.bounds.Callers {
		return nil, ErrCrowded
	}
	own.callers++
	return own, nil
}

func (s *Shares) leave(key string, own *share) {
	s.mu.Lock()
	defer s.mu.Unlock()
	own.callers--
	if own.callers == 0 {
		delete(s.inUse, key)
	}
}
