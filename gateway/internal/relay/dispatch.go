package relay

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/fanout"
	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/natsauth"
)

// Why a message from NATS reaches nobody.
const (
	dropBadSubject  = "bad_subject"
	dropBadCaller   = "unknown_caller"
	dropStrayReply  = "stray_reply"
	dropNoLink      = "link_ended"
	dropDuplicate   = "duplicate"
	dropNoMember    = "no_pool_member"
	dropUnmoderated = "unmoderated"
)

func (r *Relay) drop(reason string) { r.cfg.Metrics.Drops.WithLabelValues(reason).Inc() }

// dispatch hands one message to its feed. It runs on the connection's reader.
func (r *Relay) dispatch(from *uplink, msg *nats.Msg, now time.Time, batch *fanout.Batch) {
	r.mu.Lock()
	f := r.feeds[feedKey{msg.Sub.Subject, msg.Sub.Queue}]
	if f == nil || from != r.reading {
		r.mu.Unlock()
		return
	}
	if handle := f.handle; handle != nil {
		r.mu.Unlock()
		handle(msg, batch)
		return
	}
	d := r.read(f, msg, now, batch)
	taken := d == nil || f.deliver(d)
	r.mu.Unlock()
	if !taken {
		r.offer(f, d)
	}
}

// deliver reports false if a pool's message found no taker here.
func (f *feed) deliver(d *Delivery) bool {
	if f.pool == nil {
		for _, receiver := range f.receivers {
			receiver.Deliver(d)
		}
		return true
	}
	if f.pool.Filter != "" && f.pool.Filter != d.Filter || f.pool.Calls && !d.Call {
		return true // every pool gets every message, and this one is another's
	}
	for range f.receivers {
		f.next++
		if f.receivers[f.next%len(f.receivers)].Deliver(d) {
			return true
		}
	}
	return false
}

// read works out what a message from NATS is and where it came from. Direct
// clients choose its subject, headers and reply subject, so it believes only
// what NATS or a gateway's stamp vouches for. It returns nil for one to drop.
func (r *Relay) read(f *feed, msg *nats.Msg, now time.Time, batch *fanout.Batch) *Delivery {
	addr, err := r.name.Address(msg.Subject)
	if err != nil {
		r.drop(dropBadSubject)
		return nil
	}
	if message.IsReply(msg) {
		r.drop(dropStrayReply)
		return nil
	}
	if address.Forbidden(address.Subscribe, addr) {
		return nil // a call to a partner, heard through a wide wildcard
	}
	d := &Delivery{Batch: batch}
	origin := message.Origin{Account: r.account, Address: addr, Reply: msg.Reply}
	var fromRoot, allegedRoot, path string
	moderated := r.Root().Rules.BeforePublish(addr) != nil
	switch app := address.App(addr); {
	case app == address.Shared || app == address.Scopes:
		// The other root chose the reply subject, so it is ignored.
		route, farAddress, live := r.route(addr)
		if !live {
			r.drop(dropNoLink)
			return nil
		}
		if app == address.Scopes && message.CallerAccount(msg) != route.Account {
			return nil // a partner's call to that scope, which is not the scope speaking
		}
		fromRoot, path = route.From, app
		if r.leafCanPoseAsLink() {
			fromRoot, allegedRoot = "", fromRoot
		}
		origin.Account, origin.Address = route.Account, farAddress
	case strings.HasPrefix(msg.Reply, natsauth.LinkReplies):
		account := message.CallerAccount(msg)
		if account == "" {
			r.drop(dropBadCaller)
			return nil
		}
		d.Call, d.Reply = true, msg.Reply
		if account == r.account {
			break // it has crossed between accounts behind one of this root's leaf nodes
		}
		origin.Account, origin.Reply = account, ""
		if r.admitsLeaves() {
			allegedRoot = r.rootName(account)
		} else {
			fromRoot = r.rootName(account)
		}
	case strings.HasPrefix(msg.Reply, keptReplies):
		r.drop(dropBadCaller)
		return nil
	case msg.Reply != "":
		d.Call = true
		if strings.HasPrefix(msg.Reply, natsauth.Inboxes) && !strings.ContainsAny(msg.Reply, "*>") {
			d.Reply = msg.Reply
		}
	default:
		// A plain publish over a service link names its account too, but so can any
		// local client. Only a stamp that fits makes it true. Behind a leaf node, the
		// header may name an account of that server's own.
		if account := message.CallerAccount(msg); account != r.account && nkeys.IsValidPublicAccountKey(account) {
			allegedRoot = r.rootName(account)
			origin.Account = account
		}
	}
	m, order := r.cfg.Stamper.Read(msg, addr, origin, now)
	local := fromRoot == "" && allegedRoot == ""
	// Only a publish that a gateway of this root has stamped can have passed the hook.
	if moderated && (order.Writer == "" || !local || d.Call) {
		r.drop(dropUnmoderated)
		return nil
	}
	if order.Writer == "" {
		allegedRoot = ""
	} else {
		order.Writer += path // one message may come by two links
		if !f.advance(order) {
			// NATS doubles a message while it rewires an import, and a direct client can
			// send a copy of any that it hears.
			r.drop(dropDuplicate)
			return nil
		}
		r.cfg.Metrics.Latency.Observe(now.Sub(m.Time).Seconds())
	}
	m.FromRoot = cmp.Or(fromRoot, allegedRoot)
	d.Message = m
	// A gateway says that it has stored its own message. A direct client's is captured.
	captured := order.Writer == "" && r.Root().Rules.History(addr) != nil
	d.InHistory = local && (m.Stored || captured)
	if !d.Call && (!d.InHistory || f.pool != nil) {
		r.rememberLocked(m, origin)
	}
	return d
}

// advance reports whether a message comes later than any seen from its writer.
func (f *feed) advance(order message.Order) bool {
	for i := range f.seen {
		if f.seen[i].Writer == order.Writer {
			later := order.Micros > f.seen[i].Micros
			f.seen[i].Micros = max(f.seen[i].Micros, order.Micros)
			return later
		}
	}
	// A stamp this old is no longer believed, so its writer can be forgotten.
	horizon := order.Micros - 2*message.StampLife.Microseconds()
	f.seen = slices.DeleteFunc(f.seen, func(old message.Order) bool { return old.Micros < horizon })
	f.seen = append(f.seen, message.Order{Writer: strings.Clone(order.Writer), Micros: order.Micros})
	return true
}
