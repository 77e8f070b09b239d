package project

import "cmp"

const (
	defaultMaxStreams, defaultMaxConsumers = 5, 10
	mostStreamsOrConsumers                 = 1000
	mostAllowedBytes                       = 1 << 44 // so that no sum of allowances overflows
)

// JetStreamLimits is a scope's allowance for streams and key-value buckets of its own.
type JetStreamLimits struct {
	// MaxBytes bounds what those with one replica store on disk together.
	MaxBytes int64 `json:"maxBytes"`
	// MaxReplicatedBytes bounds one replica of those with three. Without it there can be none,
	// because NATS replicates them over the route that revocations take.
	MaxReplicatedBytes int64 `json:"maxReplicatedBytes,omitzero"`
	// MaxStreams is for each of those two kinds.
	MaxStreams *int64 `json:"maxStreams,omitzero"`
	// MaxConsumers is for each stream.
	MaxConsumers *int64 `json:"maxConsumers,omitzero"`
}

// WithDefaults returns a copy with every field set, or nil for nil.
func (l *JetStreamLimits) WithDefaults() *JetStreamLimits {
	if l == nil {
		return nil
	}
	return &JetStreamLimits{
		MaxBytes:           l.MaxBytes,
		MaxReplicatedBytes: l.MaxReplicatedBytes,
		MaxStreams:         cmp.Or(l.MaxStreams, new(int64(defaultMaxStreams))),
		MaxConsumers:       cmp.Or(l.MaxConsumers, new(int64(defaultMaxConsumers))),
	}
}

// Allowance returns the scope's limits.jetstream, or nil.
func (s *Scope) Allowance() *JetStreamLimits {
	if s.Limits == nil {
		return nil
	}
	return s.Limits.JetStream
}

func (c *checker) allowance(p path, l *JetStreamLimits) {
	if l == nil {
		return
	}
	c.between(p.dot("maxBytes"), &l.MaxBytes, 1, mostAllowedBytes)
	c.between(p.dot("maxReplicatedBytes"), &l.MaxReplicatedBytes, 0, mostAllowedBytes)
	c.between(p.dot("maxStreams"), l.MaxStreams, 1, mostStreamsOrConsumers)
	c.between(p.dot("maxConsumers"), l.MaxConsumers, 1, mostStreamsOrConsumers)
}
