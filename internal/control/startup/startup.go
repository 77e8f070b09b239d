// Package startup repeats the steps with which a gateway starts, since NATS may
// come up later than the gateway does.
package startup

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/scopewire/scopewire/internal/pause"
)

// ErrHopeless marks a failure that trying again will not fix.
var ErrHopeless = errors.New("the gateway cannot start")

// Retry repeats a step until it works, is hopeless or ctx ends. It logs what it is
// waiting for after a second, and then every ten.
func Retry(ctx context.Context, log *slog.Logger, what string, step func(context.Context) error) error {
	nextLog := time.Now().Add(time.Second)
	for {
		err := step(ctx)
		if err == nil {
			return nil
		}
		if errors.Is(err, ErrHopeless) || !pause.For(ctx, 200*time.Millisecond) {
			return fmt.Errorf("%s: %w", what, err)
		}
		if time.Now().After(nextLog) {
			log.Warn("still waiting to "+what, "error", err)
			nextLog = time.Now().Add(10 * time.Second)
		}
	}
}
