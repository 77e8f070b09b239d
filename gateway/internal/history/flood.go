package history

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/scopewire/scopewire/internal/pause"
)

// NATS cuts a connection off once max_pending waits for it, and a few clients can send large messages
// faster than any reader takes them. So a flood must leave the connection that all roots share, and
// on a cluster their route. It is diverted in two steps: drains take it at once, and then the
// root's account is updated to send none of it. Now and then that pause is lifted, to see whether
// the flood goes on.

const (
	// A root floods if its queue overflows, and it has sent floodBytes in this floodSpan and the last.
	// The lookout often finds it out sooner.
	floodBytes, floodSpan = 8 << 20, 250 * time.Millisecond
	// A flood has slowed at less than this in a floodSpan. That is well under a flood's pace, so
	// that a steady one does not come and go.
	slowedBytes = floodBytes / 4
	// A pause costs the root its direct publishes, and each end of one lets the flood in for a moment.
	shortestPause, longestPause = time.Second, 8 * time.Second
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
	in       *intake
	spares   spares
	lookout  *lookout
	warnings rate.Sometimes

	mu      sync.Mutex                    // no other lock is taken under it
	running map[string]context.CancelFunc // by account
	ended   sync.WaitGroup
	// stopLookout is nil unless this gateway captures.
	stopLookout context.CancelFunc
}

func newFloods(in *intake) *floods {
	f := &floods{in: in, spares: newSpares(in.store.config.CaptureConn.Conn), running: map[string]context.CancelFunc{}}
	f.lookout, f.warnings.Interval = newLookout(f), time.Minute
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
		f.outlast(ctx, account)
		// NATS needs a moment to notice that the connections have closed.
		pause.For(f.in.store.ctx, floodSpan)
		f.awaitBacklog(ctx)
		f.in.loseAll(account)
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.running, account)
	})
}

// adoptPaused diverts the roots that another gateway left paused.
// That notes what they have lost, and ends the pause.
func (f *floods) adoptPaused() {
	for _, account := range f.in.store.config.Paused() {
		f.divert(account)
	}
}

// outlast keeps a flood off the shared connection until it has slowed, or ctx ends.
func (f *floods) outlast(ctx context.Context, account string) {
	drains := f.openDrains(account)
	defer drains.close()
	for length := shortestPause; ; length = min(2*length, longestPause) {
		f.setPaused(ctx, account, true)
		for began := time.Now(); time.Since(began) < length && ctx.Err() == nil; pause.For(ctx, floodSpan) {
			f.in.loseAll(account)
		}
		if !f.comesBack(ctx, account, drains) {
			return
		}
	}
}

// comesBack lifts a pause, and returns true as soon as the flood is seen again. Until every node
// has lifted it, messages may still be lost.
func (f *floods) comesBack(ctx context.Context, account string, drains *drains) bool {
	// A gateway that stops may be the last, so it too tries once.
	lifting, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	var lifter sync.WaitGroup
	defer lifter.Wait()
	var isLifted atomic.Bool
	lifter.Go(func() {
		for !f.setPaused(lifting, account, false) {
			if ctx.Err() != nil || !pause.For(lifting, floodSpan) {
				return
			}
		}
		isLifted.Store(true)
	})
	for isLast := false; !isLast && ctx.Err() == nil; f.in.loseAll(account) {
		isLast = isLifted.Load()
		if drains.fillWithin(ctx, drains.bytes()+slowedBytes, floodSpan) {
			giveUp()
			return true
		}
	}
	return false
}

// setPaused reports whether it succeeded. Without a pause, the drains take all of the flood.
func (f *floods) setPaused(ctx context.Context, account string, paused bool) bool {
	const patience = 2 * time.Second
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := f.in.store.config.Pause(limited, account, paused)
	if err != nil && ctx.Err() == nil {
		f.warnings.Do(func() {
			f.in.store.log.Warn("the pause of a root that floods history was not changed", "account", account, "pausing", paused, "error", err)
		})
	}
	return err == nil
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
