// Package pause waits in a way that a context can end.
package pause

import (
	"context"
	"time"
)

// For waits for d, and reports false if ctx has ended by then.
func For(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return false
	case <-timer.C:
		return ctx.Err() == nil
	}
}
