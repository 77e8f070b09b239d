package state

import (
	"errors"
	"iter"
	"slices"

	"github.com/scopewire/scopewire/address"
)

// Proxy names the gateway that passes a companion's calls on to JetStream's API.
type Proxy struct {
	Gateway string `json:"gateway"`
	// Signer names the signing key of that gateway's connection. Replacing it has NATS close the
	// connection, which it would otherwise hold for minutes after the gateway froze or lost power.
	Signer string `json:"signer"`
	// Clearing has NATS close all of the companion's connections, until the next assignment.
	Clearing bool `json:"clearing,omitzero"`
}

// AssignProxy gives a companion to a gateway, under a name that has never been used. It does
// nothing if the companion has been assigned since it was seen.
func (t *Tx) AssignProxy(seen *Allowance, gateway, name string) error {
	return t.replaceProxy(seen, Proxy{Gateway: gateway, Signer: "proxy/" + name})
}

func (t *Tx) replaceProxy(seen *Allowance, proxy Proxy) error {
	a := get[Allowance](t.State, seen.key())
	if a == nil || a.Proxy.Signer != seen.Proxy.Signer {
		return nil
	}
	next := *a
	next.Proxy = proxy
	t.put(next, a.key())
	return t.SignCompanion(&next)
}

// ClearForProxies is for companions whose backends have taken the gateways' places under
// maxConnections. NATS reserves no place for a user, and closes only what one node has too many.
// Call AssignProxy once the nodes have the accounts.
func (t *Tx) ClearForProxies(crowded []*Allowance) (err error) {
	for _, seen := range crowded {
		clearing := seen.Proxy
		clearing.Clearing = true
		err = errors.Join(err, t.replaceProxy(seen, clearing))
	}
	return err
}

// EnsureProxy is AssignProxy for a root's companion, unless it has a live gateway. A mint
// calls it so that one update of the account brings both the token's key and the proxy's.
func (t *Tx) EnsureProxy(root address.Root, gateway, name string) error {
	a := AllowanceOf(t.State, root, t.liveAccount(root))
	if a == nil || a.Proxy.Gateway != "" && !a.Proxy.Clearing && t.record(key(kindGateway, a.Proxy.Gateway)) != nil {
		return nil
	}
	return t.AssignProxy(a, gateway, name)
}

// AllowancesWithTokens yields the allowances whose companion a backend may be logged in to.
func AllowancesWithTokens(s *State) iter.Seq[*Allowance] {
	hasToken := func(a *Allowance) bool {
		for _, k := range under[tokenKey](s, kindTokenKey, a.Root.String()) {
			if k.JetStream {
				return true
			}
		}
		return false
	}
	return func(yield func(*Allowance) bool) {
		for _, a := range Allowances(s) {
			if s.liveAccount(a.Root) == a.Account && hasToken(a) && !yield(a) {
				return
			}
		}
	}
}

// ProxiesMayChange reports whether any of the keys is a gateway's, or that of a companion's
// account, which is signed anew whenever its tokens or its assignment change.
func ProxiesMayChange(s *State, keys []string) bool {
	return slices.ContainsFunc(keys, func(k string) bool {
		if kindOf(k) != kinds[kindAccount] {
			return kindOf(k) == kinds[kindGateway]
		}
		account := get[Account](s, k)
		return account != nil && s.allowanceBehind(account) != nil
	})
}
