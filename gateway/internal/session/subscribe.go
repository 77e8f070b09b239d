package session

import (
	"cmp"
	"slices"
	"strings"
	"unique"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/claimbus"
	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/gateway/internal/relay"
	"github.com/scopewire/scopewire/gateway/internal/restore"
	"github.com/scopewire/scopewire/gateway/internal/tenant"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/wire"
)

const (
	maxGroupBytes = 255
	// maxCursorBytes is more than any cursor has, so a longer one is cut, not kept.
	maxCursorBytes = 512
)

func (s *Session) subscribe(req *wire.Request) error {
	wanted := restore.Subscription{Topic: req.Topic, Filters: req.Filters, LoadBalance: req.LoadBalance, Group: req.LoadBalanceGroup, QoS: req.QoS}
	wanted.Cursor = strings.Clone(req.Since[:min(len(req.Since), maxCursorBytes)])
	sub, err := s.open(wanted, subscribing)
	if err != nil {
		return err
	}
	root := s.identity.Load().Root.Name
	s.answer(req, "subscribed", wire.String("topic", req.Topic), wire.Bool("loadBalance", req.LoadBalance),
		wire.String("subject", root.Subject(sub.pattern)), wire.OptString("cursor", sub.position()),
		wire.If(req.Since != "", wire.Bool("recovered", sub.recovered())))
	s.announced(sub)
	if err := sub.catchUp(); err != nil {
		s.revoke(sub, err)
	}
	return nil
}

func (s *Session) setFilters(req *wire.Request) error {
	old := s.find(subscriptionKey{topic: req.Topic})
	if old == nil {
		return fault.New(fault.NotSubscribed, "subscribe to the topic first")
	}
	wanted, before := old.wanted, old.filters.Load()
	wanted.Filters, wanted.Cursor = req.Filters, ""
	sub, err := s.open(wanted, subscribing)
	if err != nil {
		return err
	}
	s.answer(req, "filtersUpdated", wire.String("topic", req.Topic), filtersField(req.Filters))
	s.announced(sub)
	if before != nil {
		sub.sendRetained(func(m *message.Message) bool { return !admits(before, m) })
	}
	sub.release()
	return nil
}

func (s *Session) unsubscribe(req *wire.Request) error {
	if req.Topic == "" {
		return fault.New(fault.InvalidTopic, "the frame has no topic")
	}
	if sub := s.find(subscriptionKey{topic: req.Topic, serving: req.Type == "unserve"}); sub != nil {
		s.mu.Lock()
		s.forgetLocked(sub)
		s.mu.Unlock()
		sub.unmount()
	}
	answer := "unsubscribed"
	if req.Type == "unserve" {
		answer = "unserved"
	}
	s.answer(req, answer, wire.String("topic", req.Topic))
	return nil
}

func (s *Session) find(key subscriptionKey) *subscription {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.subs[key]
}

// purpose says why a subscription is opened.
type purpose int

const (
	subscribing purpose = iota
	restoring
	reading
	serving
)

// open checks and starts a subscription, in place of any on the same topic. If it
// fails, that one goes on. What arrives is held back until catchUp or release.
func (s *Session) open(wanted restore.Subscription, why purpose) (*subscription, error) {
	sub, err := s.check(wanted, why)
	if err != nil {
		return nil, err
	}
	old := s.find(sub.key)
	if old != nil && why == subscribing && s.refilter(old, sub) {
		return old, nil
	}
	err = sub.connect()
	if err == nil {
		err = s.install(sub)
	}
	if err != nil {
		sub.stop()
		sub.unmount()
		return nil, err
	}
	return sub, nil
}

// refilter gives old the filters of sub if nothing else differs, so that the
// stream of messages need not be touched.
func (s *Session) refilter(old, sub *subscription) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.subs[old.key] != old || sub.wanted.Cursor != "" || sub.wanted.LoadBalance || old.wanted.LoadBalance {
		return false
	}
	// Whatever the new filters admit must follow the answer.
	old.holding.Store(true)
	old.announced = false
	s.size += sub.wanted.Size() - old.wanted.Size()
	old.wanted = sub.wanted
	old.filters.Store(sub.filters.Load())
	s.record.Put(old.rememberedAt(old.confirmed))
	return true
}

func (s *Session) check(wanted restore.Subscription, why purpose) (*subscription, error) {
	id := s.identity.Load()
	pattern, err := tenant.Resolve(id.Root.Name, wanted.Topic, address.CheckPattern)
	if err != nil {
		return nil, err
	}
	sub := &subscription{
		session: s, key: subscriptionKey{topic: wanted.Topic, serving: why == serving}, pattern: pattern, wanted: wanted,
		restored: why == restoring,
	}
	spelling := message.Spelling{Topic: wanted.Topic, Format: s.format()}
	sub.holding.Store(true)
	if pattern != wanted.Topic {
		spelling.Scope = id.Root.Name.Scope
	}
	sub.spelling = unique.Make(spelling)
	if sub.allowedBy(id) != nil {
		if err := cmp.Or(s.checkRoom(wanted.Topic), sub.allowedBy(s.identity.Load())); err != nil {
			return nil, err
		}
	}
	keys, err := filterKeys(wanted.Filters)
	if err != nil {
		return nil, err
	}
	if keys != nil {
		sub.filters.Store(&keys)
	}
	if len(wanted.Group) > maxGroupBytes {
		return nil, fault.New(fault.MalformedFrame, "loadBalanceGroup may have %d bytes", maxGroupBytes)
	}
	// A pool takes a NATS subscription for each filter, so each counts.
	s.mu.Lock()
	count, size := s.weight+sub.weight(), s.size+wanted.Size()
	if replaced := s.subs[sub.key]; replaced != nil {
		count -= replaced.weight()
		size -= replaced.wanted.Size()
	}
	s.mu.Unlock()
	if limit := id.Limits.MaxSubscriptions; count > limit && why != reading {
		return nil, fault.New(fault.TooManySubscriptions, "a connection may have %d subscriptions: end one, use a wildcard, or raise maxSubscriptions", limit)
	}
	if size > restore.MaxBytes && why != reading {
		return nil, fault.New(fault.TooManySubscriptions,
			"a connection's subscriptions may take %d bytes, and with this one they would take %d: end one, use fewer or shorter filters, or open another connection", restore.MaxBytes, size)
	}
	if why != serving && s.tenant.Enforcing() && !address.HasWildcard(pattern) {
		return sub, s.tenant.Claims.Check(s.holder(), readAction(pattern), pattern)
	}
	return sub, nil
}

func readAction(addr string) claimbus.Action {
	if tenant.IsInbox(addr) {
		return claimbus.Serve
	}
	return claimbus.Read
}

// filterKeys returns the keys that a subscription admits, sorted; nil admits all.
func filterKeys(filters [][]string) ([]string, error) {
	if len(filters) > tenant.MaxFilters {
		return nil, fault.New(fault.TooManyFilters, "there are %d filters and the most is %d", len(filters), tenant.MaxFilters)
	}
	var keys []string
	for _, parts := range filters {
		if len(parts) == 0 {
			return nil, fault.New(fault.InvalidFilterChars, "a filter is an empty list")
		}
		if err := tenant.CheckFilters(parts); err != nil {
			return nil, err
		}
		if len(parts) == 1 {
			keys = append(keys, parts[0])
		} else {
			keys = append(keys, tenant.JoinFilters(parts))
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys), nil
}

func filtersField(filters [][]string) wire.Field {
	items := make([]wire.Field, len(filters))
	for i, parts := range filters {
		items[i] = wire.Strings("", parts)
		if len(parts) == 1 {
			items[i] = wire.String("", parts[0])
		}
	}
	return wire.List("filters", items...)
}

// connect does the I/O of opening a subscription.
func (sub *subscription) connect() (err error) {
	s, wanted := sub.session, sub.wanted
	id, ctx := s.identity.Load(), s.manager.ctx
	var pools []relay.Pool
	switch {
	case !wanted.LoadBalance:
	case sub.key.serving:
		pools = []relay.Pool{{Group: wanted.Group, Calls: true}}
	case sub.filters.Load() == nil:
		pools = []relay.Pool{{Group: cmp.Or(wanted.Group, id.Actor)}}
	default:
		for _, key := range *sub.filters.Load() {
			pools = append(pools, relay.Pool{Group: cmp.Or(wanted.Group, id.Actor), Filter: key})
		}
	}
	if sub.key.serving && s.tenant.Enforcing() {
		if err := s.claiming().holder.Mount(ctx, sub.pattern, wanted.LoadBalance, wanted.Group); err != nil {
			return err
		}
		sub.mounted = true
	}
	overlaps := func(pattern string) bool { return address.Overlap(pattern, sub.pattern) }
	if pools == nil && !sub.key.serving && slices.ContainsFunc(id.Root.Rules.HistoryPatterns(), overlaps) {
		sub.history, err = s.manager.tenants.History.Subscribe(ctx, id.Root.Account, sub.pattern, wanted.Cursor, historySink{sub})
		if err != nil {
			return err
		}
		sub.queued = sub.history.Cursor()
		sub.heard, sub.confirmed = sub.queued, sub.queued
	}
	sub.listener, err = s.tenant.Listen(ctx, sub.pattern, pools, sub)
	return err
}
