package accounts

import (
	"context"

	"github.com/scopewire/scopewire/internal/control/journal"
	"github.com/scopewire/scopewire/internal/control/state"
)

// changesPerCaller is how many changes may run at once for one root's or project's
// keys. All changes are serial, so without a bound one tenant's flood would hold
// up another's revocation for as long as it lasted.
const changesPerCaller = 2

// admitChange waits until the caller may start a change. Call done when it has ended.
func (s *Store) admitChange(ctx context.Context) (done func(), err error) {
	caller := state.CallerKey(ctx, s.journal.State())
	name := caller.Project + caller.Root
	if name == "" {
		return func() {}, nil // the operator, or the gateway itself
	}
	done, err = s.admitted.Take(ctx, name, 1)
	if err != nil {
		return nil, journal.Unavailable(err)
	}
	return done, nil
}
