package jstream

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// TierUsage is what an account has in its streams of one replica, or in those of three.
type TierUsage struct {
	// Bytes is what one replica of each stores together, or has reserved if that is more.
	Bytes              int64
	Streams, Consumers int64
}

// AccountUsage measures the connection's account, whose limits must be by tier.
func AccountUsage(ctx context.Context, conn *nats.Conn) (single, replicated TierUsage, err error) {
	js, err := jetstream.New(conn)
	if err != nil {
		return single, replicated, err
	}
	info, err := js.AccountInfo(ctx)
	if err != nil {
		return single, replicated, err
	}
	if len(info.Tiers) == 0 {
		return single, replicated, errors.New("the account's JetStream limits have no tiers")
	}
	return usageOf(info.Tiers["R1"], 1), usageOf(info.Tiers["R3"], 3), nil
}

// usageOf allows for NATS counting every replica in what is stored, and one in what is reserved.
func usageOf(tier jetstream.Tier, replicas uint64) TierUsage {
	return TierUsage{
		Bytes:   int64(max(tier.Store/replicas, tier.ReservedStore)), //nolint:gosec // no disk is that large
		Streams: int64(tier.Streams), Consumers: int64(tier.Consumers),
	}
}

// DeleteAllStreams returns nil once the connection's account is seen to have no streams.
func DeleteAllStreams(ctx context.Context, conn *nats.Conn) error {
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	for {
		var names []string
		list := js.StreamNames(ctx)
		for name := range list.Name() {
			names = append(names, name)
		}
		if list.Err() != nil || len(names) == 0 {
			return errors.Join(list.Err(), ctx.Err())
		}
		for _, name := range names {
			if err := js.DeleteStream(ctx, name); err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
				return err
			}
		}
	}
}
