package relay

import (
	"math/rand/v2"
	"testing"
)

type tally struct{ deliveries int }

func (r *tally) Deliver(*Delivery) bool {
	r.deliveries++
	return true
}

func (*tally) Gap() {}

// crowdedFeed returns a feed that outlives its listeners, and those listeners.
func crowdedFeed(count int) (*feed, []*Listener) {
	r, f := &Relay{}, &feed{refs: count + 1}
	listeners := make([]*Listener, count)
	for i := range listeners {
		listeners[i] = &Listener{relay: r, receiver: &tally{}, feeds: []*feed{f}}
		listeners[i].Start(nil)
	}
	return f, listeners
}

func TestListenersLeaveInAnyOrder(t *testing.T) {
	f, listeners := crowdedFeed(200)
	for delivered, i := range rand.New(rand.NewPCG(1, 2)).Perm(len(listeners)) {
		listeners[i].Close()
		listeners[i].Close()
		f.deliver(&Delivery{})
		defer func() {
			if got := listeners[i].receiver.(*tally).deliveries; got != delivered {
				t.Errorf("a listener that stayed for %d messages got %d", delivered, got)
			}
		}()
	}
}

// BenchmarkCrowdLeaves closes 50,000 listeners of one topic per operation.
func BenchmarkCrowdLeaves(b *testing.B) {
	for b.Loop() {
		_, listeners := crowdedFeed(50_000)
		for _, l := range listeners {
			l.Close()
		}
	}
}
