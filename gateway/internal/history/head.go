package history

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/scopewire/scopewire/internal/jstream"
)

// head is the end of a shard, as one root sees it.
type head struct {
	// position has the latest outage that touches the root, its own or that of all capture.
	position
	leader string
	// dropped is the latest outage that touches all of the root's topics.
	dropped uint64
	// outageOwed says that this gateway knows of an outage that is not stored yet.
	outageOwed bool
}

// heads finds the end of a shard for all roots, with one question at a time.
type heads struct {
	// asking is held across I/O on purpose: callers take turns at asking the leader for
	// the head, and all who waited share the next answer. It guards the next four.
	asking  sync.Mutex
	latest  head
	err     error
	askedAt time.Time
	// behindSince is when answers began to end before latest, or zero if the last did not.
	behindSince time.Time

	outagesMu sync.Mutex
	// rootOutages has the roots that have had an outage of their own.
	rootOutages map[string]rootOutages
}

// rootOutages are the sequences of a root's latest outage records.
type rootOutages struct{ dropped, latest uint64 }

// currentHead returns a head that was asked for after the call began, so NATS
// has also seen whatever the caller sent before.
func (sh *shard) currentHead(ctx context.Context, account string) (head, error) {
	h, err := sh.sharedHead(ctx)
	return sh.headFor(account, h), err
}

// sharedHead is currentHead without any root's own outages. Concurrent callers share one.
func (sh *shard) sharedHead(ctx context.Context) (head, error) {
	began, hs := time.Now(), &sh.heads
	hs.asking.Lock()
	defer hs.asking.Unlock()
	if ctx.Err() != nil {
		return head{}, ctx.Err()
	}
	if !hs.askedAt.After(began) {
		hs.askedAt = time.Now()
		// Others wait for this answer, so it does not end with the caller's context.
		hs.err = sh.askHeadLocked(sh.store.ctx)
	}
	return hs.latest, hs.err
}

func (sh *shard) askHeadLocked(ctx context.Context) error {
	hs, owed := &sh.heads, sh.owesOutage()
	state, err := sh.stream.State(ctx)
	if err != nil {
		return err
	}
	sh.replicaAway.Store(state.ReplicaAway)
	h := hs.latest
	if hs.isStaleLocked(state) {
		return errors.New("the stream's end was reported by a replica that is behind")
	}
	if h.created != state.Created {
		h = head{}
		sh.orders.reset()
		hs.outagesMu.Lock()
		hs.rootOutages = map[string]rootOutages{}
		hs.outagesMu.Unlock()
	}
	if state.Last != h.seq {
		// Every root's reads wait for these, so they take one round trip together.
		var reading errgroup.Group
		readRootOutages := func() error {
			return sh.stream.Each(ctx, sh.subject(kindRootOutage, "*", "*"), h.seq, hs.addRootOutage)
		}
		reading.Go(readRootOutages)
		reading.Go(func() error { return sh.stream.Each(ctx, sh.orderSubject("*"), h.seq, sh.orders.add) })
		outage, err := sh.stream.Last(ctx, sh.outageSubject())
		if err := cmp.Or(err, reading.Wait()); err != nil {
			return err
		}
		// A head vouches for every root's outage before its own, which may have been stored just now.
		if outage.Seq > state.Last {
			if err := readRootOutages(); err != nil {
				return err
			}
		}
		h.outage = outage.Seq
	}
	hs.latest = head{position: position{created: state.Created, seq: state.Last, outage: h.outage, at: hs.askedAt.Unix()}, leader: state.Leader, outageOwed: owed}
	return nil
}

// isStaleLocked reports whether an answer ends before an earlier one, as that of a replica does
// whose disk has failed. If all answers do for a while, the stream has really lost its end.
func (hs *heads) isStaleLocked(state jstream.State) bool {
	const patience = 5 * time.Second
	behind := state.Created == hs.latest.created && state.Last < hs.latest.seq
	if behind && hs.behindSince.IsZero() {
		hs.behindSince = time.Now()
	}
	if behind && time.Since(hs.behindSince) < patience {
		return true
	}
	hs.behindSince = time.Time{}
	return false
}

func (hs *heads) addRootOutage(entry jstream.Entry) error {
	account, topics := split(entry.Subject)
	hs.outagesMu.Lock()
	defer hs.outagesMu.Unlock()
	own := hs.rootOutages[account]
	own.latest = max(own.latest, entry.Seq)
	if topics == allTopics {
		own.dropped = max(own.dropped, entry.Seq)
	}
	hs.rootOutages[account] = own
	return nil
}

// headFor adds a root's own outages to a shared head.
func (sh *shard) headFor(account string, h head) head {
	hs := &sh.heads
	hs.outagesMu.Lock()
	defer hs.outagesMu.Unlock()
	own := hs.rootOutages[account]
	// A position vouches for all outages up to its own, and h knows only of those up to its end.
	h.dropped = min(own.dropped, h.seq)
	h.outage = max(h.outage, min(own.latest, h.seq))
	return h
}
