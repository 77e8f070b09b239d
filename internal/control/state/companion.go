package state

import (
	"time"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/natsauth"
)

// JetStream ignores permissions: in a root's own account, a stream could capture inboxes and
// republish under $shared. So a scope with an allowance gets a second account for it, the
// companion, which imports the root's apps and exports nothing to any other.

// CompanionSecret stands for the companion of a root's account. It does not come from the
// root's own secret, because the streams are deleted after that has gone.
func CompanionSecret(keys *natsauth.Keys, rootAccount string) natsauth.Secret {
	return keys.AccountSecret(keys.Secret.Derive("companion", rootAccount))
}

// allowanceBehind returns the allowance whose companion an account is, or nil.
func (s *State) allowanceBehind(account *Account) *Allowance {
	for _, a := range under[Allowance](s, kindAllowance, account.Root.String()) {
		if a.Companion == account.Account {
			return a
		}
	}
	return nil
}

func checkMayUseJetStream(root *Root, grants *address.Grants) error {
	if root.record.allowance() == nil {
		return fault.New(fault.Forbidden, "jetstream: the root %s has no allowance: set limits.jetstream on its scope", root.Name)
	}
	if !grants.Covers(address.Publish, "#") || !grants.Covers(address.Subscribe, "#") {
		return fault.New(fault.InvalidRequest, "jetstream: a stream can store all of the root's messages, so the token needs the grant pubSub on #")
	}
	return nil
}

// exportToCompanion offers the root's subjects. The companion's activation tokens name the
// part that it gets.
func exportToCompanion(account *natsauth.Account, root *Root) {
	if root.record.allowance() != nil {
		addExport(account, natsauth.Export{Subject: root.Name.Subject("#")})
	}
}

// companionOf derives a companion from state. Without an active root that has an allowance,
// only gateways can log in and it hears nothing, but it keeps its streams.
func (s *State) companionOf(a *Allowance, now time.Time) *natsauth.Account {
	account := &natsauth.Account{
		Name: a.Root.String() + " streams", Signers: []string{natsauth.GatewaySigner}, MaxConnections: -1, Storage: &a.Limits,
	}
	root, err := s.ActiveRoot(a.Root)
	if err != nil || root.Account != a.Account || root.record.allowance() == nil {
		return account
	}
	_, signers := s.recordedSigners(root, now)
	account.Signers = append(account.Signers, signers...)
	if a.Proxy.Signer != "" {
		account.Signers = append(account.Signers, a.Proxy.Signer)
	}
	if root.Limits.MaxConnections > 0 {
		account.MaxConnections = root.Limits.MaxConnections + 2 // for the proxy, and a gateway's short logins
	}
	if a.Proxy.Clearing && len(signers) > 0 {
		account.MaxConnections = 0
	}
	// An import cannot leave subjects out, so only naming the apps keeps the reserved ones away.
	for _, app := range root.Apps() {
		for _, subject := range root.Name.Subjects(app + "/#") {
			account.Imports = append(account.Imports, natsauth.Import{Account: root.Account, Exporter: root.record.secret, Subject: subject})
		}
	}
	return account
}

// outdatedCompanion returns what the companion's JWT should say, or nil if it does.
func (s *State) outdatedCompanion(a *Allowance, keys *natsauth.Keys, now time.Time) *natsauth.Account {
	if a == nil {
		return nil
	}
	account := s.companionOf(a, now)
	if s.signed(&Root{Account: a.Companion}, account, keys) {
		return nil
	}
	return account
}

// SignCompanion brings the JWT of an allowance's companion up to date. The allowance may be nil.
func (t *Tx) SignCompanion(a *Allowance) error {
	if account := t.outdatedCompanion(a, t.keys, t.now); account != nil {
		return t.signAsCompanion(a, account, Account{})
	}
	return nil
}

func (t *Tx) signAsCompanion(a *Allowance, account *natsauth.Account, record Account) error {
	if AccountRecord(t.State, a.Companion) == nil {
		t.put(Account{Root: a.Root}, kindAccount, a.Companion) // so that sign leaves it in the first cell
	}
	return t.sign(&rootRecord{Name: a.Root, Account: a.Companion, secret: CompanionSecret(t.keys, a.Account)}, account, record)
}

// closeCompanionsOf keeps the allowances of deleted roots, which go when their streams have.
func closeCompanionsOf(t *Tx, _ string, gone map[string]bool) {
	for name := range gone {
		for k, a := range under[Allowance](t.State, kindAllowance, name) {
			if AccountRecord(t.State, a.Companion) == nil {
				t.delete(k)
			} else if err := t.SignCompanion(a); t.err == nil {
				t.err = err
			}
		}
	}
}
