package api

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/textfile"
)

// smallBody is the most that is read without asking, and the least that a body counts for.
const smallBody = textfile.LeastBody

// intake bounds the bytes of request bodies that are parsed at once. Bodies
// queue in lanes, by size and by whether they came with a key, so a small one
// with a key, such as a revocation, never waits for a large or a keyless one.
// An owner queues no more than its share of a lane, so owners take turns.
type intake struct {
	keyed, keyless []*lane // by size

	mu     sync.Mutex
	shares map[shareKey]*share // those in use
}

type lane struct {
	largest, share int64 // of one body, and of one owner's bodies
	parsing        *semaphore.Weighted
}

// bodyOwner is a root, a project, the admin key or, without a key, an address.
type bodyOwner struct {
	keyless bool
	name    string
}

type shareKey struct {
	lane  *lane
	owner string
}

type share struct {
	held  *semaphore.Weighted
	users int // under intake.mu
}

func newIntake() *intake {
	return &intake{
		keyed: []*lane{
			{largest: smallBody, share: 8 * smallBody, parsing: semaphore.NewWeighted(16 * smallBody)},
			{largest: maxBody, share: 2 * maxBody, parsing: semaphore.NewWeighted(4 * maxBody)},
			{largest: maxDocument, share: maxDocument, parsing: semaphore.NewWeighted(maxDocument)},
		},
		keyless: []*lane{
			{largest: smallBody, share: 2 * smallBody, parsing: semaphore.NewWeighted(4 * smallBody)},
			{largest: maxBody, share: 2 * maxBody, parsing: semaphore.NewWeighted(maxBody)},
		},
		shares: map[shareKey]*share{},
	}
}

// laneFor returns a body's lane and what it counts for there. A body too large
// for any lane, which only a backup can be, has the last one to itself.
func (in *intake) laneFor(owner bodyOwner, size int64) (l *lane, weight int64) {
	lanes := in.keyed
	if owner.keyless {
		lanes = in.keyless
	}
	for _, l = range lanes {
		if size <= l.largest {
			break
		}
	}
	return l, min(max(size, smallBody), l.largest)
}

// share waits until the owner may hold another body of that size.
func (in *intake) share(ctx context.Context, owner bodyOwner, size int64, patience time.Duration) (leave func(), err error) {
	l, weight := in.laneFor(owner, size)
	key := shareKey{l, owner.name}
	in.mu.Lock()
	s := in.shares[key]
	if s == nil {
		s = &share{held: semaphore.NewWeighted(l.share)}
		in.shares[key] = s
	}
	s.users++
	in.mu.Unlock()
	forget := func() {
		in.mu.Lock()
		defer in.mu.Unlock()
		s.users--
		if s.users == 0 {
			delete(in.shares, key)
		}
	}
	if err := acquire(ctx, s.held, weight, patience); err != nil {
		forget()
		return nil, err
	}
	return func() {
		s.held.Release(weight)
		forget()
	}, nil
}

// enter waits until a body of that size may be parsed.
func (in *intake) enter(ctx context.Context, owner bodyOwner, size int64, patience time.Duration) (leave func(), err error) {
	l, weight := in.laneFor(owner, size)
	if err := acquire(ctx, l.parsing, weight, patience); err != nil {
		return nil, err
	}
	return func() { l.parsing.Release(weight) }, nil
}

func acquire(ctx context.Context, room *semaphore.Weighted, weight int64, patience time.Duration) error {
	if room.TryAcquire(weight) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if room.Acquire(ctx, weight) != nil {
		return fault.New(fault.RateLimitExceeded, "too many bodies of this size are waiting to be read: send fewer at once")
	}
	return nil
}
