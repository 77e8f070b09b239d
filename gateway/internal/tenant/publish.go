package tenant

import (
	"context"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/claimbus"
	"github.com/scopewire/scopewire/gateway/internal/fanout"
	"github.com/scopewire/scopewire/gateway/internal/history"
	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/gateway/internal/relay"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/wire"
)

const (
	maxIdempotencyKey = 255
	dropCopyLost      = "copy_lost"
)

// Publication is a message and how to publish it.
type Publication struct {
	message.Message
	Retain         bool
	IdempotencyKey string
}

// Resolve checks a topic as a client wrote it, with check, and makes it relative
// to the root. It is the one place where the scope rewrite happens.
func Resolve(root address.Root, topic string, check func(string) error) (string, error) {
	if err := check(topic); err != nil {
		return "", fault.New(fault.InvalidTopic, "%v", err)
	}
	return address.Rewrite(topic, root.Scope), nil
}

// CheckSize refuses a payload over the limit.
func CheckSize(payload wire.Payload, limit int64) error {
	if size := int64(len(payload.Bytes)); size > limit {
		return fault.New(fault.MessageTooLarge, "data has %d bytes and the most is %d", size, limit)
	}
	return nil
}

// IsInbox reports whether an address or pattern names a service's inbox.
func IsInbox(addr string) bool { return strings.HasSuffix(addr, "/$inbox") }

// CheckClaim applies the root's claims to a publish by holder, which may be nil.
func CheckClaim(table *claimbus.Table, holder *claimbus.Holder, p *Publication) error {
	switch {
	case p.Retain:
		return table.Check(holder, claimbus.Write, p.Address)
	case IsInbox(p.Address):
		return nil
	}
	return table.Check(holder, claimbus.Emit, p.Address)
}

// HistoryTopic returns the history settings of an address, if it has history.
func HistoryTopic(root *accounts.Root, addr string) (history.Topic, bool) {
	policy := root.Rules.History(addr)
	if policy == nil {
		return history.Topic{}, false
	}
	return history.Topic{
		Account: root.Account, Address: addr, Policy: *policy,
		MaxRootBytes: root.Limits.MaxHistoryBytes, MaxMessageBytes: root.Limits.MaxMessageSize,
	}, true
}

// Admit takes one publish from the root's rate, and gives the message its id.
func (t *Tenant) Admit(m *message.Message, now time.Time) error {
	if limiter := t.limiter.Load(); limiter != nil && !limiter.AllowN(now, 1) {
		return fault.New(fault.RateLimitExceeded, "the root may publish %d messages a second: slow down, or raise rootRateLimit", int64(limiter.Limit()))
	}
	m.ID, m.Time = uuid.NewString(), now
	t.counters.published.Add(1)
	t.counters.publishedBytes.Add(int64(len(m.Payload.Bytes)))
	t.set.Metrics.Published.Inc()
	return nil
}

// Publish sends an admitted message that has passed every check. If it returns
// no error and ack is not nil, ack is called once: when the message is stored,
// on a topic with history, and otherwise when NATS has it.
//
// fresh says that this call has sent the message on its way. It is false for a
// retry of one that is stored already, and can be true beside an error, if the
// message went out and could not be retained.
func (t *Tenant) Publish(ctx context.Context, p *Publication, ack relay.Ack) (fresh bool, err error) {
	if len(p.IdempotencyKey) > maxIdempotencyKey {
		return false, fault.New(fault.InvalidRequest, "idempotencyKey may have %d bytes", maxIdempotencyKey)
	}
	root := t.Root()
	topic, stored := HistoryTopic(root, p.Address)
	// Only the store can tell a retry, which must not put back a value that has been
	// replaced since. Any other publish is refused whole if its value does not fit.
	mayRepeat := stored && p.IdempotencyKey != ""
	if p.Retain && !mayRepeat {
		if err := t.retain(ctx, p, false); err != nil {
			return false, err
		}
	}
	if !stored {
		err := t.Relay.Publish(ctx, &p.Message, ack)
		return err == nil, err
	}
	if err := t.Ready(ctx); err != nil {
		return false, err
	}
	id, duplicate, err := t.set.History.Append(ctx, topic, &p.Message, p.IdempotencyKey)
	if err != nil {
		return false, err
	}
	p.ID, p.Stored = id, true
	if !duplicate {
		t.publishCopy(ctx, &p.Message)
	}
	if p.Retain && mayRepeat {
		if err := t.retain(ctx, p, duplicate); err != nil {
			return !duplicate, err
		}
	}
	if ack != nil {
		var batch fanout.Batch
		ack(nil, &batch)
		batch.Flush()
	}
	return !duplicate, nil
}

// publishCopy sends a stored message to direct clients, links and pools, even if
// its publisher has gone by now. A failure is not the publisher's to mend, since a
// retry would store the message twice or send no copy.
func (t *Tenant) publishCopy(ctx context.Context, m *message.Message) {
	if t.Relay.Publish(context.WithoutCancel(ctx), m, nil) != nil {
		t.set.Metrics.Drops.WithLabelValues(dropCopyLost).Inc()
	}
}

// retain sets the retained value. A retry does so only while its message is the
// latest with its filter key, in case the first attempt failed halfway.
func (t *Tenant) retain(ctx context.Context, p *Publication, retry bool) error {
	root := t.Root()
	if retry {
		latest, _, err := t.set.ReadHistory(ctx, root, p.Address, "", 1, func(m *message.Message) bool { return m.Filter == p.Filter })
		if err != nil || len(latest) == 0 || latest[0].ID != p.ID {
			return err
		}
	}
	return t.set.Retained.Put(ctx, root.Account, &p.Message, root.Limits.MaxHistoryBytes)
}

// ReadHistory returns the page of an address's history before a cursor, oldest
// first, and the cursor of the page before that.
func (s *Services) ReadHistory(ctx context.Context, root *accounts.Root, addr, before string, limit int, keep func(*message.Message) bool) ([]*message.Message, string, error) {
	// A page must fit in the 1 MiB frame that NoLag's Python SDK accepts.
	const defaultPage, maxPage, maxPageBytes = 50, 1000, 512 << 10
	topic, stored := HistoryTopic(root, addr)
	if !stored {
		return nil, "", fault.New(fault.NoHistory, "this topic keeps no history: set topicConfigs.<topic>.history in its app")
	}
	if limit <= 0 {
		limit = defaultPage
	}
	return s.History.Read(ctx, topic, before, min(limit, maxPage), keep, maxPageBytes)
}
