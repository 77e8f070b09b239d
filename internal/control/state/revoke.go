package state

import (
	"maps"
	"slices"
	"time"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/project"
)

// CheckRevokedActor refuses a name that Revoke must not be given.
func CheckRevokedActor(actor string) error {
	if err := project.CheckActorName(actor); actor != "" && err != nil {
		return invalid("actor", err)
	}
	return nil
}

// Revoke ends every token that has been minted for the actor in the root, or
// with actor "" for anyone there. Tokens minted afterwards work.
func (t *Tx) Revoke(name address.Root, actor string) error {
	root, err := t.Root(name)
	if err != nil {
		return err
	}
	t.auditRoot("tokens.revoke", name, actor)
	if actor == "" {
		t.revokeRoot(*root.record)
	} else {
		t.revokeActor(name, actor, bothDoors, t.now)
	}
	return nil
}

func (t *Tx) revokeRoot(r rootRecord) {
	r.Epoch++
	t.putRoot(r)
	t.deleteUnder(kindEndedTokens, r.Name.String())
}

// renewRules rewrites the record of each project whose rooms or room grants have
// changed. That is what has its rules compared, and earlier releases rely on it.
func (t *Tx) renewRules() {
	slugs := map[string]bool{}
	for k := range t.writes {
		if shapesRules := kindOf(k).shapesRules; shapesRules(t.Before.record(k)) || shapesRules(t.record(k)) {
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

// revokeWhatIsLost compares rights before and after the transaction, and ends the
// tokens that hold more than remains. An edit that takes a right away only has to
// write its record, so it cannot forget to revoke.
func (t *Tx) revokeWhatIsLost() {
	c := &comparison{
		Tx: t, contains: map[[2]*address.Grants]bool{},
		projects: map[string]bool{}, importers: map[address.Root]bool{}, actors: map[string]bool{},
	}
	for k := range t.writes {
		kindOf(k).compare(c, k)
	}
	// Actors come last, so that their tokens are listed under the keys that remain.
	for slug := range c.projects {
		c.project(slug)
	}
	for name := range c.importers {
		c.importer(name)
	}
	for _, k := range c.deactivated {
		t.revokeRoot(*get[rootRecord](t.State, k)) // so that activating it again brings no token back
	}
	for k := range c.actors {
		c.actor(k)
	}
	t.capRevocations()
}

// comparison collects whose rights a transaction may have reduced, and then compares them.
type comparison struct {
	*Tx
	projects    map[string]bool
	importers   map[address.Root]bool
	deactivated []string        // keys of roots
	actors      map[string]bool // keys of actors

	contains map[[2]*address.Grants]bool // caches shrinks, since many actors share the same two sets
}

func (c *comparison) noteActor(k string) { c.actors[k] = true }

func (c *comparison) noteEveryActorOf(slug string) {
	for k := range under[actorRecord](c.Before, kindActor, slug) {
		c.noteActor(k)
	}
}

func (c *comparison) noteProject(k string) {
	if slug := projectOf(k); !c.projects[slug] {
		c.projects[slug] = true
		c.noteEveryActorOf(slug)
	}
}

func (c *comparison) noteImport(k string) {
	if old := get[importRecord](c.Before, k); old != nil && len(old.Import.Allow) > 0 && !c.importers[old.Root] {
		c.importers[old.Root] = true
		c.noteEveryActorOf(old.Root.Project)
	}
}

func (c *comparison) noteRoot(k string) {
	old, now := get[rootRecord](c.Before, k), get[rootRecord](c.State, k)
	if old != nil && now != nil && old.active() && !now.active() {
		c.deactivated = append(c.deactivated, k)
	}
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
	old, now := get[projectRecord](c.Before, kindProject, slug), get[projectRecord](c.State, kindProject, slug)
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
		return c.shrinks(c.Before.rules(slug).Grants(a, c.now), c.rules(slug).Grants(a, c.now)) ||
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
	return slices.ContainsFunc(c.Before.allowedImports(a.ActorType, imports...), func(name string) bool { return !slices.Contains(kept, name) })
}

func (c *comparison) actor(recordKey string) {
	slug := projectOf(recordKey)
	oldRecord, newRecord := get[actorRecord](c.Before, recordKey), get[actorRecord](c.State, recordKey)
	if oldRecord == nil {
		// Tokens may have been minted under this name while it was ad hoc.
		if newRecord == nil {
			return
		}
		declared := newRecord.current()
		if root, err := c.ActiveRoot(newRecord.root(slug)); err == nil && c.Before.liveAccount(root.Name) != "" &&
			(!declared.Active(c.now) || c.shrinks(c.grants(root, &Actor{ActorType: declared.ActorType}, c.now), c.grants(root, declared, c.now))) {
			c.revokeActor(root.Name, declared.Ref, bothDoors, c.now)
		}
		return
	}
	name, old := oldRecord.root(slug), oldRecord.current()
	oldRoot, oldErr := c.Before.ActiveRoot(name)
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
		if old.Active(when) && (!now.Active(when) || c.shrinks(c.Before.grants(oldRoot, old, when), c.grants(newRoot, now, when))) {
			c.revokeActor(name, old.Ref, directDoor, when)
			return
		}
	}
}
