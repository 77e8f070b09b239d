package accounts

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/project"
)

// Change is one thing that applying a document creates, updates or deletes.
type Change struct {
	// Action is create, update or delete.
	Action string `json:"action"`
	// Kind is project, app, signingKey, scope, room, actor, export, import,
	// projectImport, collector or key.
	Kind string `json:"kind"`
	// Name is a slug, ref or id. A room's is app/room, and that of a scope's
	// export or import is scope/name.
	Name string `json:"name"`
}

// entryName names an entry of a project's document.
type entryName struct{ kind, name string }

// shownEntry is a record, or a part of one, as users know it.
type shownEntry struct {
	entryName
	// project holds it. So does root, if that is set, and its audit log shows it.
	project string
	root    address.Root
	content any
}

// entriesOf returns what users know a record as. Bookkeeping gives nothing.
func entriesOf(recordKey string, record any) []shownEntry {
	one := func(kind, name string, root address.Root, content any) []shownEntry {
		return []shownEntry{{entryName: entryName{kind, name}, project: projectOf(recordKey), root: root, content: content}}
	}
	var projectWide address.Root
	switch r := record.(type) {
	case *projectRecord:
		entries := one("project", r.Slug, projectWide, r.Settings)
		for _, app := range r.apps {
			entries = append(entries, one("app", app.Slug, projectWide, app)...)
		}
		for _, k := range r.SigningKeys {
			entries = append(entries, one("signingKey", k.Ref, projectWide, k.SigningKey)...)
		}
		return entries
	case *rootRecord:
		if r.Name.Scope != "" {
			return one("scope", r.Name.Scope, r.Name, r.current())
		}
	case *roomRecord:
		return one("room", r.name(), projectWide, r.current())
	case *actorRecord:
		return one("actor", r.Actor.Ref, projectWide, r.current())
	case *exportRecord:
		return one("export", linkName(r.Root.Scope, r.Export.Name), r.Root, r.Export)
	case *importRecord:
		content := []any{r.Import, r.Severed, r.Outside}
		if siteOf(recordKey, r).kind == kindProjectImport {
			return one("projectImport", r.Import.Name, projectWide, content)
		}
		return one("import", linkName(r.Root.Scope, r.Import.Name), r.Root, content)
	case *collectorRecord:
		return one("collector", r.Collector.Name, projectWide, r.Collector)
	case *apiKeyRecord:
		event := r.Key.event("")
		root, _ := address.ParseRoot(r.Key.Root) // a project's key has none
		return []shownEntry{{entryName: entryName{"key", r.Key.ID}, project: event.Project, root: root, content: r.Key}}
	}
	return nil
}

func linkName(scope, name string) string { return strings.TrimPrefix(scope+"/"+name, "/") }

// entryChange is what a transaction does to one entry.
type entryChange struct {
	shownEntry
	action string
}

func (c entryChange) event() Event {
	event := Event{Action: c.kind + "." + c.action, Project: c.project, Target: c.name}
	if c.root.Project != "" {
		event.Root = c.root.String()
	}
	return event
}

// changes compares the states before and after the transaction, so it also finds
// what went along with something else, such as the actors of a removed scope.
func (t *tx) changes() []entryChange {
	var changes []entryChange
	for k := range t.writes {
		old := map[entryName]shownEntry{}
		for _, e := range entriesOf(k, t.before.record(k)) {
			old[e.entryName] = e
		}
		for _, e := range entriesOf(k, t.record(k)) {
			was, existed := old[e.entryName]
			delete(old, e.entryName)
			if !existed {
				changes = append(changes, entryChange{e, "create"})
			} else if digestOf(was.content) != digestOf(e.content) {
				changes = append(changes, entryChange{e, "update"})
			}
		}
		for e := range maps.Values(old) {
			changes = append(changes, entryChange{e, "delete"})
		}
	}
	kinds := []string{"project", "app", "signingKey", "scope", "room", "actor", "export", "import", "projectImport", "collector", "key"}
	slices.SortFunc(changes, func(a, b entryChange) int {
		return cmp.Or(slices.Index(kinds, a.kind)-slices.Index(kinds, b.kind), strings.Compare(a.name, b.name))
	})
	return changes
}

// apiChanges lists the entries of an exported project that are not as a document
// declared them, so that an import can give each the owner that it has here.
func (s *State) apiChanges(p *projectRecord) []project.APIChange {
	var changes []project.APIChange
	if p.Suspended {
		changes = append(changes, project.APIChange{Kind: "project", Name: p.Slug, Suspended: true})
	}
	if p.OIDCGuarded {
		changes = append(changes, project.APIChange{Kind: "oidc", Name: p.Slug})
	}
	for _, kind := range []string{kindRoot, kindRoom, kindActor, kindExport, kindImport, kindProjectImport, kindCollector} {
		for k := range under[any](s, kind, p.Slug) {
			owner, _ := s.ownerOf(k)
			for _, e := range entriesOf(k, s.record(k)) {
				switch r := s.record(k).(type) {
				case *importRecord:
					e.content = r.Import
				case *roomRecord:
					e.content = exportedRoom(r.current())
				}
				if owner.Suspended || owner.Declared != digestOf(e.content) {
					changes = append(changes, project.APIChange{Kind: e.kind, Name: e.name, Replaces: owner.Declared, Suspended: owner.Suspended})
				}
			}
		}
	}
	return changes
}
