package relay

import (
	"context"
	"encoding/hex"
	"slices"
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

// feed is one NATS subscription and those who share it.
type feed struct {
	feedKey
	sub       *nats.Subscription
	refs      int
	confirmed bool // NATS is known to have the subscription
	receivers []member
	// handle replaces receivers for the gateways' own traffic, and runs with no lock held.
	handle func(*nats.Msg, *fanout.Batch)

	pool     *Pool
	turn     int         // the pool's next receiver
	handover *feed       // see offer
	lossOwed atomic.Bool // see lose

	seen []message.Mark // the latest of each writer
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

// Listener is a receiver's hold on the feeds of one pattern.
type Listener struct {
	relay    *Relay
	receiver Receiver
	feeds    []*feed
	places   []int // in each feed's receivers; nil until it has started
}

// Listen returns once NATS has the subscriptions for a pattern. With no pools,
// the receiver hears nothing until Start. In pools it hears at once, since NATS
// may already be counting on it.
func (r *Relay) Listen(ctx context.Context, pattern string, pools []Pool, receiver Receiver) (*Listener, error) {
	link, err := r.link(ctx)
	if err != nil {
		return nil, err
	}
	l := &Listener{relay: r, receiver: receiver}
	r.mu.Lock()
	for _, subject := range r.name.Subjects(pattern) {
		if pools == nil {
			l.feeds = append(l.feeds, r.holdLocked(feedKey{subject: subject}))
		}
		for _, pool := range pools {
			l.feeds = append(l.feeds, r.holdPoolLocked(subject, pool))
		}
	}
	if pools != nil {
		l.startLocked()
	}
	confirmed := !slices.ContainsFunc(l.feeds, func(f *feed) bool { return !f.confirmed })
	r.mu.Unlock()
	if confirmed {
		return l, nil
	}
	if err := r.confirm(ctx, link); err != nil {
		l.Close()
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, f := range l.feeds {
		f.confirmed = true
	}
	return l, nil
}

// Start begins deliveries. If replaced is not nil it ends at the same moment, so
// that no message reaches both or neither.
func (l *Listener) Start(replaced *Listener) {
	l.relay.mu.Lock()
	defer l.relay.mu.Unlock()
	if replaced != nil {
		replaced.closeLocked()
	}
	l.startLocked()
}

func (l *Listener) startLocked() {
	if l.places != nil {
		return
	}
	l.places = make([]int, len(l.feeds))
	for i, f := range l.feeds {
		f.join(l.receiver, &l.places[i])
	}
}

// Close ends deliveries before it returns. It may be called again.
func (l *Listener) Close() {
	l.relay.mu.Lock()
	defer l.relay.mu.Unlock()
	l.closeLocked()
}

func (l *Listener) closeLocked() {
	for i, f := range l.feeds {
		if l.places != nil {
			f.leave(l.places[i])
		}
		l.relay.releaseLocked(f)
	}
	l.feeds = nil
}

func (r *Relay) holdLocked(key feedKey) *feed {
	f := r.feeds[key]
	if f == nil {
		f = &feed{feedKey: key}
		r.feeds[key] = f
		if r.status.Load().link != nil {
			r.subscribeLocked(r.status.Load().link, f)
		}
	}
	f.refs++
	return f
}

// holdPoolLocked names the queue group by a keyed hash, so that neither a direct
// client nor a root at the other end of a link can join it.
func (r *Relay) holdPoolLocked(subject string, pool Pool) *feed {
	kind := "messages"
	if pool.Calls {
		kind = "calls"
	}
	f := r.holdLocked(feedKey{subject, hex.EncodeToString(r.poolSecret.Derive(kind, subject, pool.Group, pool.Filter)[:16])})
	if f.pool == nil {
		f.pool, f.handover = &pool, r.holdLocked(feedKey{subject: r.private + "pool." + f.queue + ".*"})
		f.handover.handle = func(msg *nats.Msg, batch *fanout.Batch) { r.takeOver(f, msg, batch) }
	}
	return f
}

func (r *Relay) subscribeLocked(link *uplink, f *feed) {
	sub, err := link.conn.ChanQueueSubscribe(f.subject, f.queue, link.queue)
	if err != nil {
		link.sever() // the next connection subscribes again
		return
	}
	f.sub, r.bySub[sub] = sub, f
}

func (r *Relay) releaseLocked(f *feed) {
	f.refs--
	if f.refs > 0 {
		return
	}
	delete(r.feeds, f.feedKey)
	if r.bySub[f.sub] != nil {
		delete(r.bySub, f.sub)
		_ = f.sub.Unsubscribe() // fails only when the connection is gone
	}
	if f.handover != nil {
		r.releaseLocked(f.handover)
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

// Bus carries gateways' own traffic in a root's account, out of clients' reach.
type Bus struct{ *Relay }

// Publish sends data to the gateways that subscribe to the subject.
func (b Bus) Publish(subject string, data []byte) error {
	link := b.status.Load().link
	if link == nil || link.conn.Publish(b.private+subject, data) != nil {
		return unavailable()
	}
	return nil
}

// Subscribe calls fn for each message, in order, until cancel. fn must not wait
// on NATS. A subject has at most one fn at a time.
func (b Bus) Subscribe(subject string, fn func(subject string, data []byte)) (cancel func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f := b.holdLocked(feedKey{subject: b.private + subject})
	f.handle = func(msg *nats.Msg, _ *fanout.Batch) { fn(msg.Subject[len(b.private):], msg.Data) }
	return (&Listener{relay: b.Relay, feeds: []*feed{f}}).Close
}
