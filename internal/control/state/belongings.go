package state

import (
	"cmp"
	"iter"
	"slices"
	"strings"
)

// Some records matter to a root or project that their own keys do not name: API keys and
// scopes' actors to their owner, links to the project at their far end, and imports to their
// exporter too. An index finds them, scopes by their externalId and paused accounts, so that
// an edit neither costs what other tenants hold nor conflicts with their edits.

// belongingNames returns a record's names in that index.
func belongingNames(k string, record any) (names []string) {
	var owners []string
	switch r := record.(type) {
	case *actorRecord:
		if r.Actor.ScopeSlug != "" {
			owners = append(owners, key(projectOf(k), r.Actor.ScopeSlug))
		}
	case *rootRecord:
		if r.Scope.ExternalID != "" {
			owners = append(owners, externalIDOwner(r.Name.Project, r.Scope.ExternalID))
		}
	case *Account:
		if r.CapturePaused {
			owners = append(owners, pausedOwner)
		}
	case *apiKeyRecord:
		owners = append(owners, r.Key.owner())
	case *exportRecord:
		owners = projectsOf(r.Export.To...)
	case *importRecord:
		owners = projectsOf(r.Import.From)
		if len(owners) > 0 {
			owners = append(owners, r.Import.From)
		}
	case *collectorRecord:
		owners = projectsOf(r.To.String())
	}
	for _, owner := range owners {
		names = append(names, belongingsName+key(owner, k))
	}
	return names
}

// projectsOf returns the roots' projects as owners. It passes over outside accounts.
func projectsOf(roots ...string) (owners []string) {
	for _, root := range roots {
		if slug, _, isRoot := strings.Cut(root, "."); isRoot {
			owners = append(owners, everyRootOf(slug))
		}
	}
	slices.Sort(owners)
	return slices.Compact(owners)
}

// owner names what the key is bound to, in two tokens as a root is named.
func (k *Key) owner() string { return cmp.Or(k.Root, everyRootOf(k.Project)) }

// belongings returns the keys of the records of one kind that the index has for an owner.
func (s *State) belongings(owner, kind string) (keys []string) {
	start := belongingsName + owner + "."
	s.reads.notePrefix(start + kind + ".")
	s.belonging.Root().WalkPrefix([]byte(start+kind+"."), func(name []byte, _ struct{}) (stop bool) {
		keys = append(keys, strings.TrimPrefix(string(name), start))
		return false
	})
	return keys
}

// belongingsAfter is belongings from past a key on. It costs only as much as is taken from it.
func (s *State) belongingsAfter(owner, kind, past string) iter.Seq[string] {
	return func(yield func(string) bool) {
		start := belongingsName + owner + "."
		prefix := start + kind + "."
		s.reads.notePrefix(prefix)
		it := s.belonging.Root().Iterator()
		it.SeekLowerBound([]byte(max(prefix, start+past+"\x00")))
		for name, _, ok := it.Next(); ok && strings.HasPrefix(string(name), prefix); name, _, ok = it.Next() {
			if !yield(string(name[len(start):])) {
				return
			}
		}
	}
}

// reaching yields the links of one kind whose far end is in the project, in key order.
func reaching[T any](s *State, kind, slug string) iter.Seq2[string, *T] {
	return func(yield func(string, *T) bool) {
		for _, k := range s.belongings(everyRootOf(slug), kind) {
			if !yield(k, get[T](s, k)) {
				return
			}
		}
	}
}
