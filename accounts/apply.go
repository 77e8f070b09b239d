package accounts

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/project"
)

// ApplyMode says what Apply does about a project that exists.
type ApplyMode int

const (
	// Create refuses a document whose slug is taken.
	Create ApplyMode = iota
	// Update makes the project match the document.
	Update
	// UpdateOnce is Update, unless this very document was applied before. Then a
	// restart does not undo what has been done since.
	UpdateOnce
)

// Applied is the answer to Apply. Only credentials that are new have a secret.
type Applied struct {
	ProjectID   string       `json:"projectId"`
	Actors      []ActorToken `json:"actors"`
	SigningKeys []SigningKey `json:"signingKeys"`
	Warnings    []string     `json:"warnings,omitzero"`
	// Skipped is set when UpdateOnce did nothing.
	Skipped bool `json:"-"`
	Outcome
}

// Apply stores a project document. What an earlier document made and this one
// leaves out is deleted. What other methods made is left alone, and so is what
// they changed unless the document's entry has changed too; suspensions stand. A document that is refused changes nothing.
func (s *Store) Apply(ctx context.Context, doc *Document, mode ApplyMode) (*Applied, error) {
	if err := doc.Check(); err != nil {
		return nil, err
	}
	slug, digest := doc.Slug(), digestOf(doc)
	outside := map[string]*outsideExport{}
	for _, i := range doc.Imports {
		if i.Token != "" {
			// A token that no longer works makes a link without traffic, as a withdrawn export does.
			outside[i.Token], _ = s.checkActivation(ctx, address.Root{Project: slug, Scope: i.ScopeSlug}, i.Token)
		}
	}
	var a *applying
	outcome, err := s.change(ctx, projectEvent("project.apply", slug, ""), func(t *tx) error {
		a = &applying{tx: t, slug: slug, doc: doc, outside: outside, kept: map[string]bool{}}
		a.Applied = Applied{ProjectID: slug, Actors: []ActorToken{}, SigningKeys: []SigningKey{}}
		return a.run(mode, digest)
	})
	if err != nil {
		return nil, err
	}
	a.Pending = outcome.Pending
	return &a.Applied, nil
}

// applying is one attempt at applying a document.
type applying struct {
	*tx
	Applied
	slug    string
	doc     *Document
	outside map[string]*outsideExport // by activation token
	kept    map[string]bool           // the keys of all that the document names
}

func (a *applying) run(mode ApplyMode, digest string) error {
	var digests []string
	if applied := get[appliedRecord](a.State, kindApplied, a.slug); applied != nil {
		digests = applied.Digests
	}
	old := get[projectRecord](a.State, kindProject, a.slug)
	switch {
	case mode == UpdateOnce && slices.Contains(digests, digest):
		a.Skipped = true
		return nil
	case mode == Create && old != nil:
		return fault.New(fault.Conflict, "project %s exists: apply the document with PUT /v1/projects/%[1]s, or give it another slug", a.slug)
	case old == nil:
		// A gateway that died while importing a very large document leaves pieces.
		if err := a.deleteProject(a.slug); err != nil {
			return err
		}
		a.Created, old = true, &projectRecord{ID: rand.Text(), Slug: a.slug}
	}
	if !slices.Contains(digests, digest) {
		const remembered = 200
		a.put(appliedRecord{Digests: append([]string{digest}, digests[:min(len(digests), remembered)]...)}, kindApplied, a.slug)
	}
	for _, step := range []func() error{func() error { return a.settings(old) }, a.scopes, a.rooms, a.actors, a.links} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (a *applying) settings(old *projectRecord) error {
	next := *old
	next.Settings, next.Implicit, next.SigningKeys = a.doc.Project, false, nil
	next.Settings.Slug = a.slug
	apps := slices.Clone(a.doc.Apps)
	for i := range apps {
		apps[i].Rooms = nil
	}
	if digestOf(apps) != digestOf(old.apps) {
		plain, err := json.Marshal(apps)
		if err != nil {
			return err
		}
		next.Apps = a.keys.Seal(next.ID, plain)
	}
	ids := map[string]string{}
	for _, k := range old.SigningKeys {
		ids[k.Ref] = k.KeyID
	}
	for _, k := range a.doc.SigningKeys {
		shown := SigningKey{Ref: k.Ref, KeyID: ids[k.Ref]}
		if delete(ids, k.Ref); shown.KeyID == "" {
			shown = a.newSigningKey(a.slug, k.Ref)
		}
		a.SigningKeys = append(a.SigningKeys, shown)
		next.SigningKeys = append(next.SigningKeys, signingKeyRecord{SigningKey: k, KeyID: shown.KeyID})
	}
	for _, id := range ids {
		a.delete(kindCredential, id)
	}
	a.put(next, kindProject, a.slug)
	return nil
}

// claim notes that the document names a record, which current returns as it is
// in force. It returns the ownership to store, and false if the record is not to
// be touched. Where the record and the document then differ, the answer says so.
func (a *applying) claim(what string, declared any, current func() any, tokens ...string) (ownership, bool) {
	k := key(tokens...)
	a.kept[k] = true
	owner, missing := a.ownerOf(k)
	digest := digestOf(declared)
	warn := func(text string) { a.Warnings = append(a.Warnings, what+" "+text) }
	switch {
	case missing:
	case owner.Declared != "" && owner.Declared != digest:
		if owner.Suspended {
			warn("stays suspended: resume it through its own route")
		} else if digestOf(current()) != owner.Declared {
			warn("had been changed through its own route, and the document's new entry replaces that")
		}
	default:
		if digestOf(current()) != digest {
			warn("was made or changed through its own route, and is left as it is")
		}
		return owner, false
	}
	owner.Declared = digest
	return owner, true
}

func digestOf(value any) string {
	text, _ := json.Marshal(value) // it came from JSON, or will fail to be stored
	return hex.EncodeToString(hashSecret(string(text))[:16])
}

// dropped lists the keys of what an earlier document made and this one leaves out.
func (a *applying) dropped(kind string) []string {
	var keys []string
	for k := range under[any](a.State, kind, a.slug) {
		if owner, _ := a.ownerOf(k); owner.Declared != "" && !a.kept[k] {
			keys = append(keys, k)
		}
	}
	return keys
}

func (a *applying) scopes() error {
	a.ensureRoot(address.Root{Project: a.slug})
	for _, scope := range a.doc.AccessScopes {
		name := address.Root{Project: a.slug, Scope: scope.Slug}
		next := a.rootOrNew(name)
		scope.IsActive = new(scope.Active())
		if next.Implicit { // an auth source named it, so it has no settings that anyone chose
			next.Scope, next.Implicit, next.Declared = scope, false, digestOf(scope)
			a.putRoot(next)
		}
		if owner, ours := a.claim("scope "+scope.Slug, scope, func() any { return next.current() }, kindRoot, name.String()); ours {
			next.Scope, next.ownership = scope, owner
			a.putRoot(next)
		}
	}
	return nil
}

func (a *applying) rooms() error {
	for _, app := range a.doc.Apps {
		for _, room := range app.Rooms {
			k := key(kindRoom, a.slug, app.Slug, room.Slug)
			current := func() any { return get[roomRecord](a.State, k).current() }
			if owner, ours := a.claim("room "+app.Slug+"/"+room.Slug, room, current, k); ours {
				a.put(roomRecord{ownership: owner, App: app.Slug, Room: room}, k)
			}
		}
	}
	for _, k := range a.dropped(kindRoom) {
		a.delete(k)
	}
	return nil
}

func (a *applying) actors() error {
	for _, actor := range a.doc.Actors {
		k := key(kindActor, a.slug, keyToken(actor.Ref))
		old := get[actorRecord](a.State, k)
		owner, ours := a.claim(fmt.Sprintf("actor %q", actor.Ref), actor, func() any { return old.current() }, k)
		if ours {
			a.Actors = append(a.Actors, a.putActor(a.slug, actor, owner))
		} else {
			a.Actors = append(a.Actors, ActorToken{Ref: actor.Ref, KeyID: old.KeyID})
		}
	}
	for _, k := range a.dropped(kindActor) {
		a.deleteActor(k)
	}
	// Scopes go only now, so that an actor that the document moves keeps its token.
	gone := map[string]bool{}
	for _, k := range a.dropped(kindRoot) {
		gone[k] = true
	}
	return a.deleteRoots(a.slug, func(name address.Root) bool { return gone[key(kindRoot, name.String())] })
}

func (a *applying) links() error {
	var puts []func() error
	add := func(what string, declared any, stored func() any, put func(ownership) error, tokens ...string) {
		if owner, ours := a.claim(what, declared, stored, tokens...); ours {
			puts = append(puts, func() error { return put(owner) })
		}
	}
	for _, e := range a.doc.Exports {
		root := address.Root{Project: a.slug, Scope: e.ScopeSlug}
		k := key(kindExport, root.String(), e.Name)
		add("export "+e.Name+" of "+root.String(), e, func() any { return get[exportRecord](a.State, k).Export },
			func(owner ownership) error { return a.putExport(root, e, owner) }, k)
	}
	for kind, imports := range map[string][]project.Import{kindImport: a.doc.Imports, kindProjectImport: a.doc.ProjectImports} {
		for _, i := range imports {
			at := importSite{kind: kind, root: address.Root{Project: a.slug, Scope: i.ScopeSlug}}
			k := key(kind, at.owner(), i.Name)
			add("import "+i.Name+" of "+at.owner(), i, func() any { return get[importRecord](a.State, k).Import }, func(owner ownership) error {
				record := importRecord{ownership: owner, Root: at.root, Import: i, Outside: a.outside[i.Token]}
				if old := get[importRecord](a.State, k); old != nil && old.Import.From == i.From && old.Import.Token == i.Token {
					record.Severed = old.Severed
					if record.Outside == nil {
						record.Outside = old.Outside
					}
				}
				a.put(record, k)
				return nil
			}, k)
		}
	}
	for _, c := range a.doc.Collectors {
		k := key(kindCollector, a.slug, c.Name)
		add("collector "+c.Name, c, func() any { return get[collectorRecord](a.State, k).Collector },
			func(owner ownership) error { return a.putCollector(a.slug, c, owner) }, k)
	}
	for _, kind := range []string{kindExport, kindImport, kindProjectImport, kindCollector} {
		for _, k := range a.dropped(kind) {
			a.delete(k)
		}
	}
	for _, put := range puts {
		if err := put(); err != nil {
			return err
		}
	}
	if err := a.checkLinks(); err != nil {
		return err
	}
	// Two projects may import from each other, and one must be applied first. So
	// an import that nobody offers is kept, with no traffic until somebody does.
	for _, k := range slices.Concat(a.written(kindImport), a.written(kindProjectImport)) {
		if i := get[importRecord](a.State, k); i != nil {
			if l := a.resolve(i, siteOf(k, i), a.now); l.status != linkActive {
				a.Warnings = append(a.Warnings, fmt.Sprintf("import %s carries no traffic: it is %s", i.Import.Name, l.status))
			}
		}
	}
	return nil
}
