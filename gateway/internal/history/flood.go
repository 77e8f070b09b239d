package history

import (
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/internal/pause"
)

// NATS cuts a connection off once max_pending waits for it, and a few clients can send large messages
// faster than any reader takes them. So a flood must leave the connection that all roots share.
// A subscription cannot leave one root out. But NATS gives each message to one member of a
// queue group, at random, so more members for just that root draw its messages away.

const (
	// A root floods if its queue overflows, and it has sent floodBytes in this floodSpan and the last.
	// The lookout often finds it out sooner.
	floodBytes, floodSpan = 8 << 20, 250 * time.Millisecond
	// Several connections take a flood, because NATS may cut each of them off too. The whole
	// group stays under 32 members: a node goes through them all for each message from a route,
	// and with hundreds it falls behind on the route that all roots' history shares.
	drainsPerFlood, membersPerDrain = 4, 7
)

// inflow measures how fast a root's messages arrive.
type inflow struct {
	since time.Time
	// bytes have arrived since then, and earlier in the span before.
	bytes, earlier int
}

func (i *inflow) add(bytes int, now time.Time) {
	switch age := now.Sub(i.since); {
	case age > 2*floodSpan:
		*i = inflow{since: now}
	case age > floodSpan:
		*i = inflow{since: now, earlier: i.bytes}
	}
	i.bytes += bytes
}

func (i *inflow) isFlood() bool { return i.bytes+i.earlier >= floodBytes }

// floods drops the messages of the roots that flood. It is safe for concurrent use.
type floods struct {
	in      *intake
	spares  spares
	lookout *lookout

	mu      sync.Mutex                    // no other lock is taken under it
	running map[string]context.CancelFunc // by account
	ended   sync.WaitGroup
	// stopLookout is nil unless this gateway captures.
	stopLookout context.CancelFunc
}

func newFloods(in *intake) *floods {
	f := &floods{in: in, spares: newSpares(in.store.config.CaptureConn.Conn), running: map[string]context.CancelFunc{}}
	f.lookout = newLookout(f)
	return f
}

// start has floods diverted until stop is called.
func (f *floods) start() {
	f.mu.Lock()
	defer f.mu.Unlock()
	ctx, cancel := context.WithCancel(f.in.store.ctx)
	f.stopLookout = cancel
	f.ended.Go(func() { f.lookout.run(ctx) })
}

func (f *floods) any() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.running) > 0
}

func (f *floods) isDiverted(account string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.running[account] != nil
}

// stop returns once no root's messages are drawn away, and all that were are noted as lost.
func (f *floods) stop() {
	f.mu.Lock()
	if f.stopLookout != nil {
		f.stopLookout()
		f.stopLookout = nil
	}
	for _, cancel := range f.running {
		cancel()
	}
	f.mu.Unlock()
	f.ended.Wait()
}

// divert has the root's messages dropped until they come slowly. It does not wait.
func (f *floods) divert(account string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stopLookout == nil || f.running[account] != nil {
		return
	}
	ctx, cancel := context.WithCancel(f.in.store.ctx)
	f.running[account] = cancel
	f.ended.Go(func() {
		defer cancel()
		var drains sync.WaitGroup
		for range drainsPerFlood {
			drains.Go(func() { f.drop(ctx, account) })
		}
		drains.Wait()
		// NATS needs a moment to notice that the connections have closed.
		pause.For(f.in.store.ctx, floodSpan)
		f.awaitBacklog(ctx)
		f.in.loseAll(account)
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.running, account)
	})
}

// awaitBacklog returns when all that NATS holds for the shared connection has been queued. What
// was dropped came after that, and so must the last gap. If the connection breaks meanwhile,
// that is an outage of its own.
func (f *floods) awaitBacklog(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	shared, queued := f.spares.shared, make(chan struct{})
	if shared.FlushWithContext(ctx) != nil || shared.Barrier(func() { close(queued) }) != nil {
		return
	}
	select {
	case <-queued:
	case <-ctx.Done():
	}
}

// drop takes a part of a flood on a connection of its own, for as long as the flood lasts.
func (f *floods) drop(ctx context.Context, account string) {
	conn, err := f.spares.useUp()
	if err != nil {
		return // the next message that overflows tries again
	}
	defer conn.Close()
	before := conn.Stats()
	unread := make(chan *nats.Msg)
	for range membersPerDrain {
		if _, err := conn.ChanQueueSubscribe(capturePrefix+account+".>", captureGroup, unread); err != nil {
			return
		}
	}
	for more := true; more; {
		more = pause.For(ctx, floodSpan)
		now := conn.Stats()
		f.in.loseAll(account)
		for range now.InMsgs - before.InMsgs {
			f.in.store.config.OnDrop(dropOverflow)
		}
		// Well under this drain's part of a flood, so that a steady one does not come and go.
		more = more && now.InBytes-before.InBytes >= floodBytes/drainsPerFlood/4
		before = now
	}
}
