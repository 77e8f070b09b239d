package state

// Reissue signs an account again, so that every node applies it anew. It does nothing unless the
// version that was pushed is still the latest, since whoever pushes a later one takes this over. If
// isEverywhere says that all nodes have stored that version, none will need another.
func (t *Tx) Reissue(pushed *Account, isEverywhere bool) {
	old := AccountRecord(t.State, pushed.Account)
	if old == nil || old.IssuedAt != pushed.IssuedAt {
		return
	}
	// One account must not hold up the others of the transaction.
	if err := t.reissue(old, isEverywhere); err != nil {
		t.put(*old, kindAccount, old.Account)
		t.log.Error("an account could not be signed a second time", "root", old.Root, "error", err)
	}
}

func (t *Tx) reissue(old *Account, isEverywhere bool) error {
	next, account := *old, old.Account
	if isEverywhere {
		next.Narrowed = false
		t.put(next, kindAccount, account)
	}
	if old.Deleted {
		var err error
		next.IssuedAt, next.Generation = max(t.now.Unix(), old.IssuedAt+1), t.keys.Generation
		next.JWT, err = t.keys.SignAgain(old.JWT, next.IssuedAt)
		t.put(next, kindAccount, account)
		return err
	}
	if root, err := t.Root(old.Root); err == nil && root.Account == account {
		return t.sign(root.record, t.accountOf(root, t.keys, t.now), Account{})
	}
	if a := t.allowanceBehind(old); a != nil {
		return t.signAsCompanion(a, t.companionOf(a, t.now), Account{})
	}
	return nil
}
