package relay

import (
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/gateway/internal/fanout"
	"github.com/scopewire/scopewire/gateway/internal/message"
)

// Delivery is a message on its way to receivers.
type Delivery struct {
	*message.Message
	Batch *fanout.Batch
	// Call is set when the sender waits for an answer. Reply is where to send it,
	// and is empty if the sender named a subject that is not an inbox.
	Call  bool
	Reply string
	// InHistory is set when subscribers get this message from history instead.
	InHistory bool
}

// Receiver takes a root's messages, one at a time. Its methods run under the
// relay's lock, so they must not block or call the relay.
type Receiver interface {
	// Deliver reports whether it took the message.
	Deliver(d *Delivery) bool
	// Gap says that messages may have been missed.
	Gap()
}

// Pool is a set of receivers, on any gateways, of which one gets each message.
type Pool struct {
	Group string
	// Filter admits only messages with that key; empty admits all.
	Filter string
	// Calls is set for a pool that takes only messages that await an answer.
	Calls bool
}

type feedKey struct{ subject, queue string }

// feed is one NATS subscription and those who share it. The relay's lock guards it.
type feed struct {
	feedKey
	refs      int
	confirmed bool // NATS is known to have the subscription
	receivers []member
	// handle replaces receivers for the gateways' own traffic, and runs with no lock held.
	handle func(*nats.Msg, *fanout.Batch)
	seen   []message.Order // the latest of each writer

	pool     *Pool
	next     int         // the pool's next receiver
	lossOwed atomic.Bool // see lose

	// These belong to whoever has the relay's turn to subscribe.
	sub          *nats.Subscription
	subscribedOn *uplink
}

// member is a receiver in a feed's list. It knows its place there, so that it can
// leave without a search however many share the feed.
type member struct {
	Receiver
	place *int
}

func (f *feed) join(receiver Receiver, place *int) {
	*place = len(f.receivers)
	f.receivers = append(f.receivers, member{receiver, place})
}

// leave moves the last member into the place that is given up.
func (f *feed) leave(place int) {
	last := len(f.receivers) - 1
	f.receivers[place] = f.receivers[last]
	*f.receivers[place].place = place
	f.receivers[last] = member{}
	f.receivers = f.receivers[:last]
}

// holdLocked returns the feed with a key. Pass a new one to updateNATS.
func (r *Relay) holdLocked(key feedKey) *feed {
	f := r.feeds[key]
	if f == nil {
		f = &feed{feedKey: key}
		r.feeds[key] = f
	}
	f.refs++
	return f
}

// handle has fn called for the messages on one of the gateways' own subjects.
func (r *Relay) handle(subject string, fn func(*nats.Msg, *fanout.Batch)) *Listener {
	r.mu.Lock()
	f := r.holdLocked(feedKey{subject: subject})
	f.handle = fn
	r.mu.Unlock()
	r.updateNATS(f)
	return &Listener{relay: r, feeds: []*feed{f}}
}

// updateNATS subscribes those of the feeds that are held, and ends the others. It can
// wait for a stalled connection, so call it with no lock held.
func (r *Relay) updateNATS(feeds ...*feed) {
	if len(feeds) == 0 {
		return
	}
	r.subscribing.Lock()
	defer r.subscribing.Unlock()
	for _, f := range feeds {
		r.mu.Lock()
		held, up := f.refs > 0, r.reading
		if !held && r.feeds[f.feedKey] == f {
			delete(r.feeds, f.feedKey)
		}
		r.mu.Unlock()
		switch {
		case !held && f.sub != nil:
			_ = f.sub.Unsubscribe() // fails only when the connection is gone
			f.sub = nil
		case held && up != nil && f.subscribedOn != up:
			var err error
			f.subscribedOn = up
			f.sub, err = up.conn.ChanQueueSubscribe(f.subject, f.queue, up.queue)
			if err != nil {
				up.sever() // the next connection subscribes again
			}
		}
	}
}

// Gap tells every receiver that messages may have been missed.
func (r *Relay) Gap() {
	r.mu.Lock()
	defer r.mu.Unlock()
	told := map[Receiver]bool{}
	for _, f := range r.feeds {
		for _, m := range f.receivers {
			if !told[m.Receiver] {
				told[m.Receiver] = true
				m.Gap()
			}
		}
	}
}
