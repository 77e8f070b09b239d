package state

import (
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"
)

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
	for _, a := range under[Allowance](t.State, kindAllowance, old.Root.String()) {
		if a.Companion == account {
			return t.signAsCompanion(a, t.companionOf(a, t.now), Account{})
		}
	}
	return nil
}

// accountRights is the part of an account's JWT that says who gets in, and what crosses.
type accountRights struct {
	SigningKeys []string `json:"signing_keys"`
	Revocations map[string]int64
	Exports     []struct{ Subject, Type string }
	Imports     []struct{ Account, Subject, Type string }
}

// rightsIn reads a JWT that this deployment has signed, so it spares the check of the signature.
func rightsIn(token string) (rights accountRights, err error) {
	_, rest, _ := strings.Cut(token, ".")
	payload, _, _ := strings.Cut(rest, ".")
	text, err := base64.RawURLEncoding.DecodeString(payload)
	if err != nil {
		return rights, err
	}
	err = json.Unmarshal(text, &struct{ Nats *accountRights }{&rights})
	return rights, err
}

// narrows reports whether an account's new JWT takes away anything that the old one gave.
// Imports from the store account give nothing.
func narrows(oldJWT, newJWT, storeAccount string) bool {
	before, oldErr := rightsIn(oldJWT)
	after, newErr := rightsIn(newJWT)
	if oldErr != nil || newErr != nil {
		return oldJWT != ""
	}
	for user, cutoff := range after.Revocations {
		if cutoff > before.Revocations[user] {
			return true
		}
	}
	links := slices.DeleteFunc(before.Imports, func(i struct{ Account, Subject, Type string }) bool { return i.Account == storeAccount })
	return lacksAny(after.SigningKeys, before.SigningKeys) || lacksAny(after.Exports, before.Exports) || lacksAny(after.Imports, links)
}

func lacksAny[T comparable](list, of []T) bool {
	has := make(map[T]bool, len(list))
	for _, item := range list {
		has[item] = true
	}
	return slices.ContainsFunc(of, func(item T) bool { return !has[item] })
}
