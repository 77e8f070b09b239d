package state

import (
	"maps"
	"slices"

	iradix "github.com/hashicorp/go-immutable-radix/v2"
)

// editing is the way from one state to the next, for transactions and readers alike. It
// keeps the indexes and the checksum in step with the records.
type editing struct {
	from      *State
	records   *iradix.Txn[entry]
	removed   *iradix.Txn[*Account]
	owners    *iradix.Txn[*rootRecord]
	members   *iradix.Txn[int]
	belonging *iradix.Txn[struct{}]
	sum       checksum
	// keys are those whose records have changed.
	keys []string
}

func (s *State) edit() *editing {
	return &editing{
		from: s, records: s.tree.Txn(), removed: s.removed.Txn(), owners: s.owners.Txn(),
		members: s.members.Txn(), belonging: s.belonging.Txn(), sum: s.sum,
	}
}

// set makes the key hold the entry, or with the zero entry nothing.
func (e *editing) set(k string, now entry) {
	old, _ := e.records.Get([]byte(k))
	if old.sum == now.sum {
		return
	}
	if now.value == nil {
		e.records.Delete([]byte(k))
	} else {
		e.records.Insert([]byte(k), now)
	}
	e.sum = e.sum.toggle(k, old).toggle(k, now)
	e.moveBelongings(belongingNames(k, old.value), belongingNames(k, now.value))
	e.index(k, old.value, -1)
	e.index(k, now.value, 1)
	e.keys = append(e.keys, k)
	if now.value != nil && isActivation(k) {
		e.activate(k)
	}
}

func (e *editing) moveBelongings(from, to []string) {
	if slices.Equal(from, to) {
		return
	}
	for _, name := range from {
		e.belonging.Delete([]byte(name))
	}
	for _, name := range to {
		e.belonging.Insert([]byte(name), struct{}{})
	}
}

// index adds a record to the other indexes, or with a count of -1 takes it out.
func (e *editing) index(k string, record any, count int) {
	switch r := record.(type) {
	case *Account:
		if r.Removal != nil {
			setOrDelete(e.removed, r.removedKey(), r, count > 0)
		}
	case *rootRecord:
		// Inside a transaction, this would be a sixth of the cost of a new scope; see RootOf.
		if e.from.reads == nil {
			setOrDelete(e.owners, r.Account, r, count > 0)
		}
	case *actorRecord:
		for _, room := range roomsOf(k, r) {
			e.from.reads.note(membersName + room)
			members, _ := e.members.Get([]byte(room))
			setOrDelete(e.members, room, members+count, members+count > 0)
		}
	}
}

func setOrDelete[V any](index *iradix.Txn[V], k string, value V, set bool) {
	if set {
		index.Insert([]byte(k), value)
	} else {
		index.Delete([]byte(k))
	}
}

// finish returns the new state.
//
// A project's rules are cached on its record, which many states share. So a change to what
// the rules are built from gives the new state a copy of that record with an empty cache,
// and no other state ever sees the result.
func (e *editing) finish() *State {
	next := &State{
		tree: e.records.CommitOnly(), removed: e.removed.CommitOnly(), owners: e.owners.CommitOnly(), members: e.members.CommitOnly(),
		belonging: e.belonging.CommitOnly(), sum: e.sum, reads: e.from.reads,
	}
	for slug := range maps.Keys(projectsWithNewRules(e.from, next, e.keys)) {
		k := []byte(key(kindProject, slug))
		if cached, exists := next.tree.Get(k); exists {
			fresh := *cached.value.(*projectRecord)
			fresh.derived = &derivedRules{}
			cached.value = &fresh
			next.tree, _, _ = next.tree.Insert(k, cached)
		}
	}
	return next
}

// projectsWithNewRules names the projects whose rooms, or the privacy of those, differ
// between two states that differ in these keys.
func projectsWithNewRules(before, after *State, keys []string) map[string]bool {
	var slugs map[string]bool
	for _, k := range keys {
		if kind := kindOf(k); kind != nil && kind.shapesRules(before, after, k) {
			if slugs == nil {
				slugs = map[string]bool{}
			}
			slugs[projectOf(k)] = true
		}
	}
	return slugs
}

// with returns the state in which the key holds the entry, or with the zero entry nothing.
func (s *State) with(k string, e entry) *State {
	edit := s.edit()
	edit.set(k, e)
	return edit.finish()
}
