package api

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/textfile"
)

// smallBody is the most that is read without asking, and the least that a body
// counts for outside the lane of tiny ones.
const smallBody = textfile.LeastBody

// tinyBody holds any revocation.
const tinyBody = 1 << 10

// intake bounds the bytes of request bodies that are parsed at once. Bodies
// queue in lanes, by size and by whether they came with a key, so a revocation
// never waits for a larger body or a keyless one. An owner holds no more than its
// share of a lane, and a project queues no more than one share for all its roots,
// so owners take turns and so do projects.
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
	// project is set for a root, and names its project.
	project string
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
			{largest: tinyBody, share: 8 * tinyBody, parsing: semaphore.NewWeighted(16 * tinyBody)},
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
	// The project's share is taken only now, so one root's slow sender holds up no other root.
	leaveProject := func() {}
	if owner.project != "" {
		leaveProject, err = in.share(ctx, bodyOwner{name: owner.project + ".*"}, size, patience)
		if err != nil {
			return nil, err
		}
	}
	if err := acquire(ctx, l.parsing, weight, patience); err != nil {
		leaveProject()
		return nil, err
	}
	return func() {
		l.parsing.Release(weight)
		leaveProject()
	}, nil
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
