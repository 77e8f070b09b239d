package relay

import (
	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/gateway/internal/fanout"
)

// Bus carries gateways' own traffic in a root's account, out of clients' reach.
type Bus struct{ *Relay }

// Publish sends data to the gateways that subscribe to the subject.
func (b Bus) Publish(subject string, data []byte) error {
	up := b.status.Load().uplink
	if up == nil || up.conn.Publish(b.private+subject, data) != nil {
		return unavailable()
	}
	return nil
}

// Subscribe calls fn for each message, in order, until cancel. fn must not wait
// on NATS. A subject has at most one fn at a time.
func (b Bus) Subscribe(subject string, fn func(subject string, data []byte)) (cancel func()) {
	return b.handle(b.private+subject, func(msg *nats.Msg, _ *fanout.Batch) { fn(msg.Subject[len(b.private):], msg.Data) }).Close
}
