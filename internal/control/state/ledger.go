package state

import (
	"maps"
	"time"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/natsauth"
)

const (
	maxTTL = 24 * time.Hour
	// clockSlack is far more than gateways' and nodes' clocks should ever differ.
	clockSlack = time.Hour
	// spentAfter is when every token that existed at a revocation has expired.
	spentAfter = maxTTL + clockSlack
	// maxRevoked keeps an account JWT small enough to push. Past it, the root's
	// direct tokens all end and its list starts empty.
	maxRevoked   = 4000
	maxBoundKeys = 1000
	// maxLedgers bounds a root's records. Past it, all of its minted tokens end.
	maxLedgers = 50_000
)

// ledgerRecord holds what is known of one actor's minted tokens in one root. An
// actor that was never revoked and has no bound token has none.
//
// Bearer tokens are minted in epoch 0 until a revocation raises Epoch. Once the
// revocation is spent they return to epoch 0, and once the tokens of Epoch have
// expired too the record can go.
type ledgerRecord struct {
	Root   address.Root `json:"root"`
	Actor  string       `json:"actor"`
	Epoch  int64        `json:"epoch,omitzero"`
	Raised time.Time    `json:"raised,omitzero"`
	// The gateway door refuses epochs below MinEpoch, in tokens issued up to MinEpochUntil.
	MinEpoch      int64 `json:"floor,omitzero"`
	MinEpochUntil int64 `json:"floorUntil,omitzero"`
	// Dead and Bound are keyed by public user key.
	Dead  map[string]deadKey  `json:"dead,omitzero"`
	Bound map[string]boundKey `json:"bound,omitzero"`
}

// deadKey is an entry in the account's revocation list between From and Until.
type deadKey struct {
	Cutoff int64     `json:"cutoff"` // the latest issue time that is refused
	From   time.Time `json:"from"`
	Until  time.Time `json:"until"`
	// Signer is the root's signer at the time. A new one makes the entry needless.
	Signer string `json:"signer"`
}

type boundKey struct {
	IssuedAt  int64     `json:"issuedAt"`
	ExpiresAt time.Time `json:"expiresAt"`
}

// ledger returns a copy that the caller may change, without what is spent.
func (s *State) ledger(root address.Root, actor string, now time.Time) *ledgerRecord {
	if l := get[ledgerRecord](s, kindLedger, root.String(), keyToken(actor)); l != nil {
		return l.pruned(now)
	}
	return &ledgerRecord{Root: root, Actor: actor, Dead: map[string]deadKey{}, Bound: map[string]boundKey{}}
}

func (l *ledgerRecord) pruned(now time.Time) *ledgerRecord {
	next := *l
	next.Dead, next.Bound = map[string]deadKey{}, map[string]boundKey{}
	maps.Copy(next.Dead, l.Dead)
	maps.Copy(next.Bound, l.Bound)
	maps.DeleteFunc(next.Dead, func(_ string, d deadKey) bool { return now.After(d.Until) })
	maps.DeleteFunc(next.Bound, func(_ string, b boundKey) bool { return now.After(b.ExpiresAt.Add(clockSlack)) })
	return &next
}

func (t *Tx) putLedger(l *ledgerRecord) {
	if len(l.Dead)+len(l.Bound) == 0 && t.now.After(l.Raised.Add(2*spentAfter+clockSlack)) {
		t.delete(kindLedger, l.Root.String(), keyToken(l.Actor))
		return
	}
	t.put(l, kindLedger, l.Root.String(), keyToken(l.Actor))
}

// mintEpoch returns the epoch of a bearer token minted now.
func (l *ledgerRecord) mintEpoch(now time.Time) int64 {
	if now.After(l.Raised.Add(spentAfter + clockSlack)) {
		return 0
	}
	return l.Epoch
}

// refuses reports whether the token is revoked at the gateway door.
func (l *ledgerRecord) refuses(id *natsauth.Identity) bool {
	return l != nil && id.ActorEpoch < l.MinEpoch && id.IssuedAt <= l.MinEpochUntil
}

// door says where a revocation applies.
type door int

const (
	// directDoor alone suits rights that shrink: the gateway door follows them live.
	directDoor door = iota
	bothDoors
)

// revokeActor ends the tokens that the actor holds now. At the direct door they
// last until from, which may lie ahead.
func (t *Tx) revokeActor(name address.Root, actor string, where door, from time.Time) {
	root, err := t.ActiveRoot(name)
	if err != nil || from.After(t.now.Add(spentAfter)) {
		return // none of its tokens will be alive by then
	}
	l, signer, until := t.ledger(name, actor, t.now), root.signer(""), t.now.Add(spentAfter)
	kill := func(userKey string, cutoff int64, until time.Time) {
		dead := deadKey{Cutoff: cutoff, From: from, Until: until, Signer: signer}
		if old, ok := l.Dead[userKey]; ok {
			dead.From, dead.Cutoff = old.From, max(cutoff, old.Cutoff)
			if old.Until.After(until) {
				dead.Until = old.Until
			}
		}
		l.Dead[userKey] = dead
	}
	for _, epoch := range []int64{0, l.Epoch} {
		kill(root.record.secret.BearerKey(actor, epoch), until.Unix(), until)
	}
	for userKey, bound := range l.Bound {
		kill(userKey, bound.IssuedAt, bound.ExpiresAt.Add(clockSlack))
	}
	clear(l.Bound)
	for userKey, dead := range l.Dead {
		if dead.Signer != signer {
			delete(l.Dead, userKey)
		} else if dead.From.After(from) {
			dead.From = from
			l.Dead[userKey] = dead
		}
	}
	// The clock keeps an epoch from coming round again after the record has gone.
	l.Epoch, l.Raised = max(l.Epoch+1, t.now.UnixMilli()), t.now
	if where == bothDoors {
		l.MinEpoch, l.MinEpochUntil = l.Epoch, until.Unix()
	}
	t.putLedger(l)
}

// capRevocations keeps the lists that this transaction added to within bounds.
func (t *Tx) capRevocations() {
	seen := map[address.Root]bool{}
	for _, k := range t.written(kindLedger) {
		l := get[ledgerRecord](t.State, k)
		if l == nil || seen[l.Root] {
			continue
		}
		seen[l.Root] = true
		root, err := t.Root(l.Root)
		switch {
		case err != nil:
		case t.count(kindLedger, l.Root.String()) > maxLedgers:
			t.revokeRoot(*root.record)
		case len(t.deadKeys(root, t.now, t.now.Add(spentAfter))) > maxRevoked:
			next := *root.record
			next.DirectEpoch++
			t.putRoot(next)
		}
	}
}

// revoked returns the account's revocation list.
func (s *State) revoked(root *Root, now time.Time) map[string]int64 {
	return s.deadKeys(root, now, now)
}

// deadKeys returns the entries that are not spent at now and are in force by then.
func (s *State) deadKeys(root *Root, now, by time.Time) map[string]int64 {
	dead, signer := map[string]int64{}, root.signer("")
	for _, l := range under[ledgerRecord](s, kindLedger, root.Name.String()) {
		for userKey, d := range l.Dead {
			if d.Signer == signer && !d.From.After(by) && !now.After(d.Until) {
				dead[userKey] = max(dead[userKey], d.Cutoff)
			}
		}
	}
	return dead
}
