package jstream

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/scopewire/scopewire/internal/jsapi"
)

// AccountUsage returns what the connection's companion account stores and has reserved, and its limits.
func AccountUsage(ctx context.Context, conn *nats.Conn) (jetstream.Tier, error) {
	js, err := jetstream.NewWithAPIPrefix(conn, jsapi.Unlimited)
	if err != nil {
		return jetstream.Tier{}, err
	}
	info, err := js.AccountInfo(ctx)
	if err != nil {
		return jetstream.Tier{}, err
	}
	return usageOf(info), nil
}

func usageOf(info *jetstream.AccountInfo) jetstream.Tier {
	usage := info.Tier
	// An account that may not replicate has its limits in this tier alone.
	if single, isTiered := info.Tiers["R1"]; isTiered {
		usage.Limits = single.Limits
	}
	return usage
}

// DeleteAllStreams returns nil once the connection's companion account is seen to have no streams.
func DeleteAllStreams(ctx context.Context, conn *nats.Conn) error {
	js, err := jetstream.NewWithAPIPrefix(conn, jsapi.Unlimited)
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
