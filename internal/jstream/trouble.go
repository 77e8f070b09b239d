package jstream

import "context"

// Trouble lets a loop that retries for ever log each spell of failures once. The
// zero value is ready, for one goroutine at a time.
type Trouble struct{ failing bool }

// Begins takes the outcome of each round, and reports whether it is the first
// failure since a success. One that the end of ctx caused does not count.
func (t *Trouble) Begins(ctx context.Context, err error) bool {
	before := t.failing
	t.failing = err != nil && ctx.Err() == nil
	return t.failing && !before
}
