package state

import (
	"slices"
	"strings"
	"sync"
)

// Difference is what others have changed between two states. It is safe for concurrent use.
type Difference struct {
	before, after *State
	keys          []string
	// byName lists the changed records under all their names, sorted. With it, each small edit
	// that has waited for a large one is checked at the cost of its own reads.
	byName func() []namedKey
}

type namedKey struct{ name, key string }

// Between describes two states that differ in these keys at most.
func Between(before, after *State, keys []string) *Difference {
	d := &Difference{before: before, after: after, keys: keys}
	d.byName = sync.OnceValue(func() (all []namedKey) {
		for _, k := range keys {
			for _, name := range d.namesOf(k) {
				all = append(all, namedKey{name, k})
			}
		}
		slices.SortFunc(all, func(a, b namedKey) int { return strings.Compare(a.name, b.name) })
		return all
	})
	return d
}

// namesOf returns the names of a record before and after, or none if it was only written again.
func (d *Difference) namesOf(k string) []string {
	old, now := d.before.entry(k), d.after.entry(k)
	if old.sum == now.sum {
		return nil
	}
	names, later := namesOf(k, old.value), namesOf(k, now.value)
	if slices.Equal(names, later) {
		return names
	}
	return append(names, later...)
}

// namesOf returns the names under which a record can have been read.
func namesOf(k string, record any) []string {
	names := append(belongingNames(k, record), k)
	switch r := record.(type) {
	case *actorRecord:
		for _, room := range roomsOf(k, r) {
			names = append(names, membersName+room)
		}
	case *rootRecord:
		names = append(names, ownerName+r.Account)
	case *Account:
		if r.Removal != nil {
			names = append(names, removedName+r.Root.Project)
		}
	}
	return names
}

// Conflicts returns the changed keys that the edit's outcome may depend on.
func (t *Tx) Conflicts(d *Difference) []string {
	read := d.searchKeys
	if len(d.keys) > len(t.reads.names)+len(t.reads.prefixes) {
		read = d.searchReads
	}
	isOwn := func(k string) bool { return t.early[k] && d.after.entry(k).sum == t.entry(k).sum }
	return slices.DeleteFunc(read(t.reads), isOwn)
}

// searchKeys returns the changed keys that have been read, at the cost of the difference.
func (d *Difference) searchKeys(r *reads) (keys []string) {
	for _, k := range d.keys {
		if slices.ContainsFunc(d.namesOf(k), r.includes) {
			keys = append(keys, k)
		}
	}
	return keys
}

// searchReads finds the same keys, at the cost of the reads.
func (d *Difference) searchReads(r *reads) (keys []string) {
	all := d.byName()
	collect := func(start string, matches func(name, start string) bool) {
		i, _ := slices.BinarySearchFunc(all, start, func(n namedKey, start string) int { return strings.Compare(n.name, start) })
		for ; i < len(all) && matches(all[i].name, start); i++ {
			keys = append(keys, all[i].key)
		}
	}
	for name := range r.names {
		collect(name, func(name, wanted string) bool { return name == wanted })
	}
	for prefix := range r.prefixes {
		collect(prefix, strings.HasPrefix)
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}
