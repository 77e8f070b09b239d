package history

import (
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/internal/pause"
)

// Several connections take a flood, because NATS may cut each of them off too. The whole
// group stays under 32 members: a node goes through them all for each message from a route,
// and with hundreds it falls behind on the route that all roots' history shares.
const drainsPerFlood, membersPerDrain = 4, 7

// drains are connections that take one root's messages and drop them. A subscription cannot leave
// one root out. But NATS gives each message to one member of a queue group, at random, so more
// members for just that root draw its messages away. They are for one goroutine.
type drains struct {
	conns  [drainsPerFlood]*nats.Conn // nil where none could be opened
	onDrop func(reason string)
	// counted is how many messages they had taken when onDrop was last told.
	counted uint64
}

func (f *floods) openDrains(account string) *drains {
	d := &drains{onDrop: f.in.store.config.OnDrop}
	unread := make(chan *nats.Msg)
	var opening sync.WaitGroup
	for i := range d.conns {
		opening.Go(func() {
			conn, err := f.spares.useUp()
			if err != nil {
				return
			}
			d.conns[i] = conn
			for range membersPerDrain {
				_, _ = conn.ChanQueueSubscribe(capturePrefix+account+".>", captureGroup, unread) // it fails only on a closed connection
			}
		})
	}
	opening.Wait()
	d.counted = d.taken().InMsgs // answers to the lookout
	return d
}

func (d *drains) taken() (all nats.Statistics) {
	for _, conn := range d.conns {
		if conn != nil {
			stats := conn.Stats()
			all.InMsgs += stats.InMsgs
			all.InBytes += stats.InBytes
		}
	}
	return all
}

// bytes returns how much they have taken, and reports the messages that are new as dropped.
func (d *drains) bytes() uint64 {
	taken := d.taken()
	for ; d.counted < taken.InMsgs; d.counted++ {
		d.onDrop(dropOverflow)
	}
	return taken.InBytes
}

// fillWithin reports whether bytes reaches a number in time, as soon as it does.
func (d *drains) fillWithin(ctx context.Context, bytes uint64, limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for pause.For(ctx, questionInterval) {
		if d.bytes() >= bytes {
			return true
		}
	}
	return false
}

func (d *drains) close() {
	for _, conn := range d.conns {
		if conn != nil {
			conn.Close()
		}
	}
	d.bytes()
}
