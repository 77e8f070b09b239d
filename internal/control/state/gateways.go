package state

import (
	"slices"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/fault"
)

// Gateways returns the ids of the gateways that count as live, sorted.
func (s *State) Gateways() []string {
	var ids []string
	for _, g := range LiveGateways(s) {
		ids = append(ids, g.ID)
	}
	return ids
}

// LiveGateways returns the gateways that count as live.
func LiveGateways(s *State) []Gateway {
	var live []Gateway
	for _, g := range under[Gateway](s, kindGateway) {
		live = append(live, *g)
	}
	return live
}

// The levels of gateways. A way of working that an earlier gateway would get wrong has
// a level, and is used only while every live gateway has reached it.
const (
	// LevelFairShares gateways give a root its account at its first use, read staged
	// transactions, and work the webhook queue without a consumer for each root.
	LevelFairShares = 1
	// LevelTenantControl gateways know live grants, bans, erasure, the hook before publishing,
	// and the settings that [Tx.fence] guards.
	LevelTenantControl = 2
	// OwnLevel is this release's.
	OwnLevel = LevelTenantControl
)

// EveryGatewayHas reports whether all live gateways have reached a level.
func EveryGatewayHas(s *State, level int) bool {
	return !slices.ContainsFunc(LiveGateways(s), func(g Gateway) bool { return g.Level < level })
}

// CheckUpgraded refuses a feature while a gateway lives that would not enforce it.
func CheckUpgraded(s *State, feature string) error {
	if EveryGatewayHas(s, LevelTenantControl) {
		return nil
	}
	return fault.New(fault.Conflict, "a gateway of an earlier release is running, and does not know %s: upgrade every gateway first", feature)
}

// fence notes whether a project uses a setting that an earlier release would ignore. While it
// does, a record of a kind which that release does not know keeps it from starting.
func (t *Tx) fence(slug, setting string, isUsed bool) error {
	if !isUsed {
		t.delete(kindFence, slug, keyToken(setting))
		return nil
	}
	if t.record(key(kindFence, slug, keyToken(setting))) != nil {
		return nil
	}
	t.put(struct{}{}, kindFence, slug, keyToken(setting))
	return CheckUpgraded(t.State, setting)
}

// AddGateway makes a gateway count as live.
func (t *Tx) AddGateway(g Gateway) { t.put(g, kindGateway, g.ID) }

// RemoveGateways makes the gateways with these ids no longer count as live.
func (t *Tx) RemoveGateways(ids ...string) {
	for _, id := range ids {
		t.delete(kindGateway, id)
	}
}

// AdmitsGateway reports whether the root's account has room for the gateway's own
// connection on top of its limit.
func AdmitsGateway(root *Root, id string) bool { return slices.Contains(root.record.Gateways, id) }

// SetAdmitsGateway makes that room, or gives it back. NATS counts all of an account's
// connections alike, and the limit is meant for direct clients.
func (t *Tx) SetAdmitsGateway(name address.Root, id string, admits bool) {
	r := get[rootRecord](t.State, kindRoot, name.String())
	if r == nil {
		return
	}
	live, next := t.Gateways(), *r
	next.Gateways = without(r.Gateways, func(other string) bool { return other == id || !slices.Contains(live, other) })
	if admits {
		next.Gateways = append(next.Gateways, id)
	}
	t.putRoot(next)
}

// freedSeats returns how many fewer gateways the account has room for than before the transaction.
func (t *Tx) freedSeats(root *rootRecord) int {
	before := get[rootRecord](t.Before, kindRoot, root.Name.String())
	if before == nil || before.Account != root.Account {
		return 0 // a companion has its root's name, but an account of its own
	}
	return max(0, len(before.Gateways)-len(root.Gateways))
}

func pruneGatewayConnections(t *Tx) {
	live := t.Gateways()
	for _, r := range under[rootRecord](t.Before.untracked(), kindRoot) {
		if kept := without(r.Gateways, func(id string) bool { return !slices.Contains(live, id) }); len(kept) < len(r.Gateways) {
			next := *r
			next.Gateways = kept
			t.putRoot(next)
		}
	}
}
