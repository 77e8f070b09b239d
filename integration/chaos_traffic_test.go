//go:build unix

package integration

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/scopewire/scopewire/client"
	"github.com/scopewire/scopewire/integration/internal/rig"
	"github.com/scopewire/scopewire/internal/pause"
)

// gapPatience is how soon after the next message a loss must have been reported.
const gapPatience = 15 * time.Second

type numbered struct {
	Root string
	N    int
}

// flow is one publisher's numbered messages on one topic, and who hears them.
type flow struct {
	*chaos
	root, topic string
	publisher   *client.Client
	sent        []sending // by number
	ears        []*ear
}

type sending struct {
	at           time.Time
	acknowledged bool
}

// ear is what one subscriber got. Only next may be read while it listens.
type ear struct {
	heard []hearing
	gaps  []time.Time
	next  atomic.Int64 // one more than the highest number heard
}

type hearing struct {
	n  int
	at time.Time
}

func (f *flow) kind() string {
	if f.topic == logbook {
		return "stored"
	}
	return "live"
}

func (f *flow) listen(ctx context.Context, listeners *sync.WaitGroup, subscriber *client.Client) {
	sub, err := subscriber.Subscribe(bounded(f.t), f.topic, nil)
	rig.Check(f.t, err)
	e := &ear{}
	f.ears = append(f.ears, e)
	listeners.Go(func() {
		for {
			var body numbered
			switch m, err := sub.Next(ctx); {
			case ctx.Err() != nil:
				return
			case errors.Is(err, client.ErrGap):
				f.count("gaps reported on " + f.kind() + " topics")
				e.gaps = append(e.gaps, time.Now())
			case err != nil:
				f.broken("%s: the subscription to %s ended: %v", f.root, f.topic, err)
				return
			case m.Decode(&body) != nil || body.Root != f.root || m.Address != f.topic:
				f.broken("%s: got %s on %s, which is not its own", f.root, m.Data, m.Address)
			default:
				f.count(f.kind() + " messages delivered")
				e.heard = append(e.heard, hearing{body.N, time.Now()})
				e.next.Store(max(e.next.Load(), int64(body.N)+1))
			}
		}
	})
}

func (f *flow) publish(ctx context.Context) {
	interval := 250 * time.Millisecond
	if f.topic == logbook {
		interval = time.Second
	}
	for pause.For(ctx, interval) {
		f.send(ctx)
	}
}

// send makes one attempt. A message for the store is repeated until it is acknowledged.
func (f *flow) send(ctx context.Context) bool {
	if last := len(f.sent) - 1; f.topic != logbook || last < 0 || f.sent[last].acknowledged {
		f.sent = append(f.sent, sending{at: time.Now()})
	}
	n := len(f.sent) - 1
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	if _, err := f.publisher.Publish(ctx, f.topic, numbered{f.root, n}, &client.PublishOptions{IdempotencyKey: strconv.Itoa(n)}); err != nil {
		f.count("publishes that failed")
		return false
	}
	f.count(f.kind() + " messages acknowledged")
	f.sent[n].acknowledged = true
	return true
}

// finish publishes until every subscriber has heard the latest message.
func (f *flow) finish() {
	var sentAt time.Time
	rig.Eventually(f.t, f.root+" delivers on "+f.topic+" after the faults", func() bool {
		if time.Since(sentAt) > 2*time.Second && f.send(f.t.Context()) {
			sentAt = time.Now()
		}
		return !sentAt.IsZero() && !slices.ContainsFunc(f.ears, func(e *ear) bool { return e.next.Load() < int64(len(f.sent)) })
	})
}

func (f *flow) verify() {
	for i, e := range f.ears {
		seen, next := map[int]bool{}, 0
		for _, h := range e.heard {
			if seen[h.n] {
				f.broken("%s: subscriber %d got %d twice on %s, at %s", f.root, i, h.n, f.topic, f.clock(h.at))
			} else if h.n < next && f.topic == logbook {
				f.broken("%s: subscriber %d got %d after %d on %s, at %s", f.root, i, h.n, next-1, f.topic, f.clock(h.at))
			}
			// A live message that is overtaken counts as missed, and so needs a notice too.
			for seen[h.n] = true; next < h.n; next++ {
				missed := f.sent[next]
				if !missed.acknowledged {
					continue
				}
				f.count(f.kind() + " messages missed")
				if !slices.ContainsFunc(e.gaps, func(gap time.Time) bool { return gap.After(missed.at) && gap.Before(h.at.Add(gapPatience)) }) {
					f.broken("%s: subscriber %d missed %d on %s, sent at %s, and was not told; %d came at %s",
						f.root, i, next, f.topic, f.clock(missed.at), h.n, f.clock(h.at))
				}
			}
			next = max(next, h.n+1)
		}
	}
}

// contest is one prefix that two clients keep taking from each other.
type contest struct {
	*chaos
	root  string
	fence atomic.Uint64 // the latest granted
}

func (c *contest) compete(ctx context.Context, rival *client.Client) {
	for pause.For(ctx, 500*time.Millisecond) {
		claim, err := rival.Claim(ctx, "dock.winch", &client.ClaimOptions{Wait: true})
		if err != nil {
			continue
		}
		c.count("claims granted")
		if previous := c.fence.Swap(claim.Fence()); previous >= claim.Fence() && !endsSoon(claim) {
			c.broken("%s: fence %d was granted after %d", c.root, claim.Fence(), previous)
		}
		pause.For(ctx, 4*time.Second)
		if latest := c.fence.Load(); latest > claim.Fence() && !endsSoon(claim) {
			c.broken("%s: fence %d was granted while %d was held", c.root, latest, claim.Fence())
		}
		_ = claim.Release(ctx) // a claim that cannot be released ends with its connection or lease
	}
}

// endsSoon allows for the news of a claim's end being on its way: a client takes
// three heartbeats to notice a frozen gateway.
func endsSoon(claim *client.Claim) bool {
	select {
	case <-claim.Done():
		return true
	case <-time.After(10 * time.Second):
		return false
	}
}
