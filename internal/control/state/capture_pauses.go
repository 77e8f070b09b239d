package state

import "github.com/scopewire/scopewire/address"

// capturePause takes the imports of capture out of a root's account, so that a flood of direct
// publishes to history ends at the node where it arrives. The gateway that captures lifts it.
type capturePause struct {
	Account string `json:"account"`
}

// PauseCapture pauses the capture of a root's direct publishes, or with false lets it go on.
// While a gateway lives that would not know the record, it does not pause.
func (t *Tx) PauseCapture(account string, paused bool) error {
	name, _ := t.RootOf(account)
	switch {
	case !paused:
		t.delete(kindCapturePause, name.String(), account)
	case t.liveAccount(name) == account && EveryGatewayHas(t.State, LevelTenantControl):
		t.put(capturePause{Account: account}, kindCapturePause, name.String(), account)
	}
	_, err := t.SignAccounts([]address.Root{name})
	return err
}

// PausedCaptures lists the accounts whose capture is paused.
func PausedCaptures(s *State) (accounts []string) {
	for _, p := range under[capturePause](s, kindCapturePause) {
		accounts = append(accounts, p.Account)
	}
	return accounts
}

func (s *State) isCapturePaused(root *Root) bool {
	return s.record(key(kindCapturePause, root.ownKey())) != nil
}
