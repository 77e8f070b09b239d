package project

import "cmp"

const (
	defaultMaxStreams, defaultMaxConsumers = 5, 10
	mostStreamsOrConsumers                 = 1000
)

// JetStreamLimits is a scope's allowance for streams and key-value buckets of its own.
type JetStreamLimits struct {
	// MaxBytes bounds what they store on disk together, with each replica counted.
	MaxBytes   int64  `json:"maxBytes"`
	MaxStreams *int64 `json:"maxStreams,omitzero"`
	// MaxConsumers is for each stream.
	MaxConsumers *int64 `json:"maxConsumers,omitzero"`
	// Replicated lets them have more than one replica. NATS replicates over the route that
	// revocations take, so it is for backends that pace themselves.
	Replicated bool `json:"replicated,omitzero"`
	// MayRestore lets its backends restore streams from backups. NATS believes what a backup
	// says, so a forged one gets round the other limits.
	MayRestore bool `json:"mayRestore,omitzero"`
}

// WithDefaults returns a copy with every field set, or nil for nil.
func (l *JetStreamLimits) WithDefaults() *JetStreamLimits {
	if l == nil {
		return nil
	}
	return &JetStreamLimits{
		MaxBytes:     l.MaxBytes,
		MaxStreams:   cmp.Or(l.MaxStreams, new(int64(defaultMaxStreams))),
		MaxConsumers: cmp.Or(l.MaxConsumers, new(int64(defaultMaxConsumers))),
		Replicated:   l.Replicated,
		MayRestore:   l.MayRestore,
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
	c.between(p.dot("maxBytes"), &l.MaxBytes, 1, 1<<44) // so that no sum of them overflows
	c.between(p.dot("maxStreams"), l.MaxStreams, 1, mostStreamsOrConsumers)
	c.between(p.dot("maxConsumers"), l.MaxConsumers, 1, mostStreamsOrConsumers)
}
