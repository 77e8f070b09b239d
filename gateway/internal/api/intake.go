package api

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/limit"
	"github.com/scopewire/scopewire/internal/textfile"
)

// smallBody is the most that is read without asking, and the least that a body
// counts for outside the lane of tiny ones.
const smallBody = textfile.LeastBody

// tinyBody holds any revocation.
const tinyBody = 1 << 10

// intake bounds the bytes of request bodies that are parsed at once. Bodies
// queue in lanes, by size and by whether they came with a key, so a revocation
// does not wait for a larger or keyless body to be parsed. An owner holds no more
// than its share of a lane, and a project queues no more than one share for all its roots,
// so owners take turns and so do projects.
type intake struct {
	keyed, keyless []*lane // by size
}

type lane struct {
	largest int64         // of one body
	shares  *limit.Shares // of each owner's bodies
	parsing *semaphore.Weighted
}

func newLane(largest, share, total int64) *lane {
	return &lane{largest: largest, shares: limit.NewShares(limit.Bounds{PerKey: share}), parsing: semaphore.NewWeighted(total)}
}

// bodyOwner is a root, a project, the admin key or, without a key, an IP address.
type bodyOwner struct {
	keyless bool
	name    string
	// project is set for a root, and names its project.
	project string
}

func newIntake() *intake {
	return &intake{
		keyed: []*lane{
			newLane(tinyBody, 8*tinyBody, 16*tinyBody),
			newLane(smallBody, 8*smallBody, 16*smallBody),
			newLane(maxBody, 2*maxBody, 4*maxBody),
			newLane(maxDocument, maxDocument, maxDocument),
		},
		keyless: []*lane{
			newLane(smallBody, 2*smallBody, 4*smallBody),
			newLane(maxBody, 2*maxBody, maxBody),
		},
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
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	leave, err = l.shares.Take(ctx, owner.name, weight)
	if err != nil {
		return nil, tooManyBodies()
	}
	return leave, nil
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
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if limit.Acquire(ctx, l.parsing, weight) != nil {
		leaveProject()
		return nil, tooManyBodies()
	}
	return func() {
		l.parsing.Release(weight)
		leaveProject()
	}, nil
}

func tooManyBodies() error {
	return fault.New(fault.RateLimitExceeded, "too many bodies of this size are waiting to be read: send fewer at once")
}
