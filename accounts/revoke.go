package accounts

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/project"
)

// Revoke ends every token that has been minted for the actor in the root, or
// with actor "" for anyone there. Tokens minted afterwards work.
func (s *Store) Revoke(ctx context.Context, name address.Root, actor string) (Outcome, error) {
	if err := project.CheckActorName(actor); actor != "" && err != nil {
		return Outcome{}, invalid("actor", err)
	}
	return s.change(ctx, rootEvent("tokens.revoke", name, actor), func(t *tx) error {
		root, err := t.Root(name)
		if err != nil {
			return err
		}
		if actor != "" {
			t.revokeActor(name, actor, bothDoors, t.now)
			return nil
		}
		t.revokeRoot(*root.record)
		return nil
	})
}

func (t *tx) revokeRoot(r rootRecord) {
	r.Epoch++
	t.putRoot(r)
	t.deleteUnder(kindLedger, r.Name.String())
}

// renewRules rewrites the record of each project whose rooms or room grants have
// changed. That is what has its rules compared, and earlier releases rely on it.
func (t *tx) renewRules() {
	slugs := map[string]bool{}
	for k := range t.writes {
		if shapesRules(t.before.record(k)) || shapesRules(t.record(k)) {
			slugs[projectOf(k)] = true
		}
	}
	for slug := range slugs {
		if p := get[projectRecord](t.State, kindProject, slug); p != nil {
			next := *p
			next.Revision++
			t.put(next, kindProject, slug)
		}
	}
}

// projectOf returns the project that a key names in its second token.
func projectOf(recordKey string) string { return strings.SplitN(recordKey, ".", 3)[1] }

// revokeWhatIsLost compares everyone's rights before and after the transaction
// and ends the tokens that hold more than remains. No edit revokes by itself, so
// none can forget to.
func (t *tx) revokeWhatIsLost() {
	compare := &comparison{tx: t, contains: map[[2]*address.Grants]bool{}}
	actors := t.written(kindActor)
	everyActorOf := func(slug string) {
		for k := range under[actorRecord](t.before, kindActor, slug) {
			actors = append(actors, k)
		}
	}
	slugs := map[string]bool{}
	for _, k := range slices.Concat(t.written(kindProject), t.written(kindProjectImport)) {
		slugs[projectOf(k)] = true
	}
	for slug := range slugs {
		compare.project(slug)
		everyActorOf(slug)
	}
	importers := map[address.Root]bool{}
	for _, k := range t.written(kindImport) {
		if old := get[importRecord](t.before, k); old != nil && len(old.Import.Allow) > 0 && !importers[old.Root] {
			importers[old.Root] = true
			compare.importer(old.Root)
			everyActorOf(old.Root.Project)
		}
	}
	for _, k := range t.written(kindRoot) {
		if old, now := get[rootRecord](t.before, k), get[rootRecord](t.State, k); old != nil && now != nil && old.active() && !now.active() {
			t.revokeRoot(*now) // so that activating it again brings no token back
		}
	}
	slices.Sort(actors)
	for _, k := range slices.Compact(actors) {
		compare.actor(k)
	}
	t.capRevocations()
}

type comparison struct {
	*tx
	contains map[[2]*address.Grants]bool // many actors share the same two sets
}

func (c *comparison) shrinks(old, now *address.Grants) bool {
	pair := [2]*address.Grants{old, now}
	if _, known := c.contains[pair]; !known {
		c.contains[pair] = now.Contains(old)
	}
	return !c.contains[pair]
}

// raised returns epochs with one added for each actor type that shrinks.
func raised(epochs map[string]int64, shrinks func(*project.Actor) bool) map[string]int64 {
	next := maps.Clone(epochs)
	for _, actorType := range project.ActorTypes() {
		if shrinks(&project.Actor{ActorType: actorType}) {
			if next == nil {
				next = map[string]int64{}
			}
			next[actorType]++
		}
	}
	return next
}

func (c *comparison) project(slug string) {
	old, now := get[projectRecord](c.before, kindProject, slug), get[projectRecord](c.State, kindProject, slug)
	if old == nil || now == nil {
		return
	}
	if now.Suspended && !old.Suspended {
		for _, r := range under[rootRecord](c.State, kindRoot, slug) {
			c.revokeRoot(*r)
		}
	}
	next := *now
	next.RuleEpochs = raised(now.RuleEpochs, func(a *project.Actor) bool {
		return c.shrinks(c.before.rules(slug).Grants(a, c.now), c.rules(slug).Grants(a, c.now)) ||
			c.allowsLess(a, kindProjectImport, slug)
	})
	c.put(next, kindProject, slug)
}

func (c *comparison) importer(name address.Root) {
	if r := get[rootRecord](c.State, kindRoot, name.String()); r != nil {
		next := *r
		next.RuleEpochs = raised(r.RuleEpochs, func(a *project.Actor) bool { return c.allowsLess(a, kindImport, name.String()) })
		c.putRoot(next)
	}
}

func (c *comparison) allowsLess(a *project.Actor, imports ...string) bool {
	kept := c.allowedImports(a.ActorType, imports...)
	return slices.ContainsFunc(c.before.allowedImports(a.ActorType, imports...), func(name string) bool { return !slices.Contains(kept, name) })
}

func (c *comparison) actor(recordKey string) {
	slug := projectOf(recordKey)
	oldRecord, newRecord := get[actorRecord](c.before, recordKey), get[actorRecord](c.State, recordKey)
	if oldRecord == nil {
		// Tokens may have been minted under this name while it was ad hoc.
		if newRecord == nil {
			return
		}
		declared := newRecord.current()
		if root, err := c.ActiveRoot(newRecord.root(slug)); err == nil && c.before.liveAccount(root.Name) != "" &&
			(!declared.Active(c.now) || c.shrinks(c.grants(root, &Actor{ActorType: declared.ActorType}, c.now), c.grants(root, declared, c.now))) {
			c.revokeActor(root.Name, declared.Ref, bothDoors, c.now)
		}
		return
	}
	name, old := oldRecord.root(slug), oldRecord.current()
	oldRoot, oldErr := c.before.ActiveRoot(name)
	newRoot, newErr := c.ActiveRoot(name)
	if oldErr != nil || newErr != nil {
		return
	}
	if newRecord == nil || newRecord.root(slug) != name || old.Active(c.now) != newRecord.current().Active(c.now) {
		c.revokeActor(name, old.Ref, bothDoors, c.now)
		return
	}
	now := newRecord.current()
	times := slices.Concat([]time.Time{c.now}, old.Expiries(c.now), now.Expiries(c.now))
	if now.ExpiresAt.After(c.now) {
		times = append(times, now.ExpiresAt.Time)
	}
	slices.SortFunc(times, time.Time.Compare)
	for _, when := range times {
		if old.Active(when) && (!now.Active(when) || c.shrinks(c.before.grants(oldRoot, old, when), c.grants(newRoot, now, when))) {
			c.revokeActor(name, old.Ref, directDoor, when)
			return
		}
	}
}

// invalid reports a bad field of a request.
func invalid(field string, err error) error {
	if known := fault.From(err); known.Code != fault.Internal {
		return fault.New(fault.InvalidRequest, "%s: %s", field, known.Hint)
	}
	return fault.New(fault.InvalidRequest, "%s: %v", field, err)
}
