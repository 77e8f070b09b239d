package state

import (
	"cmp"
	"iter"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/project"
	"github.com/scopewire/scopewire/natsauth"
)

// Allowance records what is set aside for one scope's own JetStream. It outlasts the scope's
// limits.jetstream, and the scope itself, for as long as streams remain.
type Allowance struct {
	Root      address.Root `json:"root"`
	Account   string       `json:"account"`
	Companion string       `json:"companion"`
	// Limits are the latest that the scope had.
	Limits natsauth.StorageLimits `json:"limits"`
	// Reserved is never less than Limits allow. Lowering those removes nothing, so it follows
	// them down only when a gateway has seen that the streams have.
	Reserved Capacity `json:"reserved"`
	// Withdrawn is set while the scope exists without limits.jetstream.
	Withdrawn bool `json:"withdrawn,omitzero"`
	// Proxy is empty until the first token for JetStream has been minted.
	Proxy Proxy `json:"proxy,omitzero"`
}

// Capacity is an amount of what scopes' streams share.
type Capacity struct {
	Bytes int64 `json:"bytes"`
	// Assets counts streams and consumers. On a cluster each may be a Raft group.
	Assets int64 `json:"assets"`
}

func (c Capacity) atLeast(other Capacity) Capacity {
	return Capacity{Bytes: max(c.Bytes, other.Bytes), Assets: max(c.Assets, other.Assets)}
}

// capacityOf returns the most that limits allow. NATS counts consumers for each stream.
func capacityOf(l natsauth.StorageLimits) Capacity {
	return Capacity{Bytes: l.Bytes, Assets: l.Streams * (1 + l.Consumers)}
}

func (a *Allowance) key() string { return key(kindAllowance, a.Root.String(), a.Account) }

// MayShrink reports whether more is set aside than the scope is allowed now.
func (a *Allowance) MayShrink() bool { return a.Withdrawn || a.Reserved != capacityOf(a.Limits) }

func (r *rootRecord) allowance() *project.JetStreamLimits { return r.Scope.Allowance() }

// JetStreamLimitsOf returns the root's limits.jetstream with its defaults, or nil.
func JetStreamLimitsOf(root *Root) *project.JetStreamLimits {
	return root.record.allowance().WithDefaults()
}

// MayRestore reports whether the scope that has an allowance may restore streams now.
func MayRestore(s *State, a *Allowance) bool {
	r := get[rootRecord](s, kindRoot, a.Root.String())
	return r != nil && r.Account == a.Account && r.allowance() != nil && r.allowance().MayRestore
}

// AllowanceOf returns what is set aside for a root's account, or nil.
func AllowanceOf(s *State, name address.Root, account string) *Allowance {
	return get[Allowance](s, kindAllowance, name.String(), account)
}

// Allowances yields them all.
func Allowances(s *State) iter.Seq2[string, *Allowance] { return under[Allowance](s, kindAllowance) }

// Reserved returns what all allowances set aside together.
func Reserved(s *State) (total Capacity) {
	for _, a := range Allowances(s) {
		total.Bytes += a.Reserved.Bytes
		total.Assets += a.Reserved.Assets
	}
	return total
}

// concludeAllowances makes the allowances follow the scopes that the edit has put, and refuses
// an edit that sets more aside than there is room for. Only such an edit reads the others.
func (t *Tx) concludeAllowances() error {
	var grew Capacity
	for _, k := range t.written(kindRoot) {
		r := get[rootRecord](t.State, k)
		if r == nil {
			continue
		}
		old := AllowanceOf(t.State, r.Name, r.Account)
		if r.allowance() == nil {
			t.withdraw(old)
			continue
		}
		if old == nil {
			if err := CheckUpgraded(t.State, "limits.jetstream"); err != nil {
				return err
			}
			old = &Allowance{Root: r.Name, Account: r.Account, Companion: CompanionSecret(t.keys, r.Account).Account()}
			if r.allowance().Replicated {
				t.warn("scope %s may have replicated streams: if its backend floods one, every root's revocations can wait for seconds", r.Name.Scope)
			}
		} else if old.Limits.Replicated != r.allowance().Replicated {
			return old.replicationIsFixed()
		}
		next, limits := *old, r.allowance().WithDefaults()
		next.Limits = natsauth.StorageLimits{Bytes: limits.MaxBytes, Streams: *limits.MaxStreams, Consumers: *limits.MaxConsumers, Replicated: limits.Replicated}
		next.Reserved, next.Withdrawn = old.Reserved.atLeast(capacityOf(next.Limits)), false
		t.put(next, next.key())
		before := cmp.Or(AllowanceOf(t.Before, r.Name, r.Account), &Allowance{}).Reserved
		grew = grew.atLeast(Capacity{Bytes: next.Reserved.Bytes - before.Bytes, Assets: next.Reserved.Assets - before.Assets})
	}
	if grew == (Capacity{}) {
		return nil
	}
	err := t.checkRoom(grew)
	if err != nil && t.restores {
		t.warn("the restored scopes' limits.jetstream take more than this deployment has room for: lower some before they fill")
		return nil
	}
	return err
}

func (a *Allowance) replicationIsFixed() error {
	remedy := "delete any streams, remove limits.jetstream, and set it anew a few seconds later"
	if a.Withdrawn {
		remedy = "try again in a few seconds. If the scope still has streams, first set limits.jetstream as it was, delete them, and remove it"
	}
	return fault.New(fault.Conflict, "limits.jetstream.replicated is %t in scope %s, and NATS cannot change that under streams: %s", a.Limits.Replicated, a.Root.Scope, remedy)
}

// checkRoom does not tell the totals, which other projects have a part in.
func (t *Tx) checkRoom(grew Capacity) error {
	switch total := Reserved(t.State); {
	case grew.Bytes > 0 && total.Bytes > t.AllowanceRoom.Bytes:
		return fault.New(fault.QuotaExceeded, "limits.jetstream.maxBytes: the storage budget lacks %d bytes for this, since all allowances together may take half of it: "+
			"allow less, or have the operator give JetStream more room", total.Bytes-t.AllowanceRoom.Bytes)
	case grew.Assets > 0 && total.Assets > t.AllowanceRoom.Assets:
		return fault.New(fault.QuotaExceeded, "limits.jetstream: all allowances together may have %d streams and consumers, and this would allow %d too many: lower maxStreams or maxConsumers",
			t.AllowanceRoom.Assets, total.Assets-t.AllowanceRoom.Assets)
	}
	return nil
}

// withdraw ends the tokens for JetStream of a scope that has lost its allowance, which may be nil.
func (t *Tx) withdraw(a *Allowance) {
	if a == nil || a.Withdrawn {
		return
	}
	next := *a
	next.Withdrawn = true
	t.put(next, a.key())
	for recordKey, k := range under[tokenKey](t.State, kindTokenKey, a.Root.String()) {
		if k.JetStream {
			t.delete(recordKey)
		}
	}
	t.warn("scope %s has no limits.jetstream any more: any streams that it has are closed, and keep their data and their part of the storage budget", a.Root.Scope)
}

// Holdings is what a companion was seen to hold.
type Holdings struct{ Bytes, Streams, Consumers int64 }

// ShrinkAllowance gives back what is set aside and not needed. held must have been measured
// with the limits of seen in force. It does nothing if the allowance has changed since.
func (t *Tx) ShrinkAllowance(seen *Allowance, held Holdings) error {
	a := get[Allowance](t.State, seen.key())
	switch {
	case a == nil || *a != *seen:
		return nil
	case a.Withdrawn && held.Streams == 0:
		return t.EndAllowance(a)
	}
	next, limits := *a, a.Limits
	limits.Streams = max(limits.Streams, held.Streams)
	next.Reserved = capacityOf(limits).atLeast(Capacity{Bytes: held.Bytes, Assets: held.Streams + held.Consumers})
	t.put(next, a.key())
	return nil
}

// EndAllowance drops an allowance whose companion has no streams, and leaves a tombstone of that.
func (t *Tx) EndAllowance(a *Allowance) error {
	if t.record(a.key()) == nil {
		return nil
	}
	t.delete(a.key())
	return t.signAsCompanion(a, &natsauth.Account{Name: "deleted"}, Account{Deleted: true, Erased: true})
}

// AllowanceMayShrink reports whether any of the keys is that of an allowance which may.
func AllowanceMayShrink(s *State, keys []string) bool {
	for _, k := range keys {
		if kindOf(k) != kinds[kindAllowance] {
			continue
		}
		if a := get[Allowance](s, k); a != nil && a.MayShrink() {
			return true
		}
	}
	return false
}
