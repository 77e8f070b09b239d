package gateway

import (
	"context"
	"slices"
	"time"
)

const (
	// closePatience is how long Close waits for API calls, then for clients, and then
	// for each part that has something to hand over to NATS.
	closePatience = 3 * time.Second
	// cutOffAfter is when Close breaks every connection to NATS. A deadline for each
	// step is not enough: while NATS is stalled, its client library holds a lock for
	// seconds at a time, and no context ends the wait for that.
	cutOffAfter = 8 * time.Second
	// closeLimit leaves time after cutOffAfter for a dial in progress to give up.
	closeLimit = 12 * time.Second
)

// Close closes the clients, releases their claims, stops the embedded NATS and
// waits for the gateway's goroutines. It may be called again.
//
// It returns within 12 seconds, whatever NATS, clients and API callers do. An API
// call that has not finished after 3 seconds is left to fail, and what NATS has not
// taken after 8 is given up.
func (g *Gateway) Close() {
	g.closing.Do(func() {
		defer g.cutOff()
		overdue := time.AfterFunc(cutOffAfter, func() {
			g.settings.Log.Warn("stopping is taking too long, so the gateway is disconnecting from NATS")
			g.cutOff()
		})
		defer overdue.Stop()
		if !finishesWithin(closeLimit, g.runClosers) {
			g.settings.Log.Error("part of the gateway has not stopped in time, and is left to do so in the background")
		}
	})
}

func (g *Gateway) runClosers() {
	// A caller can drag an API call out for as long as it likes, by sending slowly.
	if !finishesWithin(closePatience, g.closeAPI) {
		g.settings.Log.Warn("stopping without waiting any longer for API calls in progress")
	}
	for _, closer := range slices.Backward(g.closers) {
		ctx, cancel := context.WithTimeout(g.connected, closePatience)
		closer(ctx)
		cancel()
	}
}

// finishesWithin waits for work, but leaves it running once the time is up.
func finishesWithin(limit time.Duration, work func()) bool {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	select {
	case <-done:
		return true
	case <-time.After(limit):
		return false
	}
}
