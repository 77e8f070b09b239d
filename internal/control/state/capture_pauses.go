package state

import (
	"strings"

	"github.com/scopewire/scopewire/address"
)

// pausedOwner stands for an owner in the index of belongings, which lists the paused accounts under it.
const pausedOwner = "_paused._"

// PauseCapture takes the imports of capture out of a root's account, so that a flood of direct
// publishes to history ends at the node where it arrives. With false it puts them back. It does
// not pause while a gateway lives that would undo that.
func (t *Tx) PauseCapture(account string, paused bool) error {
	old := AccountRecord(t.State, account)
	if old == nil || old.Deleted || old.CapturePaused == paused || paused && !EveryGatewayHas(t.State, LevelTenantControl) {
		return nil
	}
	next := *old
	// A node that missed the end of a pause would go on dropping messages.
	next.CapturePaused, next.Narrowed = paused, old.Narrowed || !paused
	t.put(next, kindAccount, account)
	_, err := t.SignAccounts([]address.Root{old.Root})
	return err
}

// PausedCaptures lists the accounts whose capture is paused.
func PausedCaptures(s *State) (accounts []string) {
	for _, k := range s.belongings(pausedOwner, kindAccount) {
		accounts = append(accounts, strings.TrimPrefix(k, kindAccount+"."))
	}
	return accounts
}

func (s *State) isCapturePaused(root *Root) bool {
	stored := AccountRecord(s, root.Account)
	return stored != nil && stored.CapturePaused
}
