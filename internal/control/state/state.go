// Package state is control state and its rules: the records, what they give each
// actor, the edits, and what each edit revokes and signs. It does no I/O. The journal
// stores what a [Tx] writes, and package accounts is the public face of both.
package state

import (
	"iter"
	"strings"

	iradix "github.com/hashicorp/go-immutable-radix/v2"

	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/project"
	"github.com/scopewire/scopewire/natsauth"
)

// State is all control state at one moment. It never changes, so it needs no
// lock. Callers must not change what its methods return.
type State struct {
	tree *iradix.Tree[entry]
	// removed indexes the tombstones that have a Removal, by root and account.
	removed *iradix.Tree[*Account]
	sum     checksum
}

// Empty returns the state of a new deployment.
func Empty() *State {
	return &State{tree: iradix.New[entry](), removed: iradix.New[*Account]()}
}

// with returns the state in which the key holds the entry, or with the zero entry
// nothing. Transactions and readers both get from one state to the next with it.
//
// A project's rules are cached on its record, which many states share. So a
// change to what the rules are built from gives the new state a copy of that
// record with an empty cache, and no other state ever sees the result.
func (s *State) with(k string, e entry) *State {
	next := &State{removed: s.removed}
	var old entry
	if e.value == nil {
		next.tree, old, _ = s.tree.Delete([]byte(k))
	} else {
		next.tree, old, _ = s.tree.Insert([]byte(k), e)
	}
	next.sum = s.sum.toggle(k, old).toggle(k, e)
	if shapesRules := kindOf(k).shapesRules; shapesRules(old.value) || shapesRules(e.value) {
		next.forgetRules(projectOf(k))
	}
	if a, ok := old.value.(*Account); ok && a.Removal != nil {
		next.removed, _, _ = next.removed.Delete([]byte(a.removedKey()))
	}
	if a, ok := e.value.(*Account); ok && a.Removal != nil {
		next.removed, _, _ = next.removed.Insert([]byte(a.removedKey()), a)
	}
	return next
}

// Stored is a record as the journal holds it. Nil Data means that it was deleted.
type Stored struct {
	Key  string
	Data []byte
}

// With returns the state that follows from reading a stored record.
func With(s *State, keys *natsauth.Keys, record Stored) (*State, error) {
	if record.Data == nil {
		if s.record(record.Key) == nil {
			return s, nil
		}
		return s.with(record.Key, entry{}), nil
	}
	decoded, err := decode(keys, record.Key, record.Data)
	if err != nil {
		return nil, err
	}
	return s.with(record.Key, decoded), nil
}

// Checksum sums up all of the records.
func Checksum(s *State) string { return s.sum.String() }

// Len counts the records.
func Len(s *State) int { return s.tree.Len() }

// RecordKeys returns every record's key.
func RecordKeys(s *State) []string {
	keys := make([]string, 0, s.tree.Len())
	for k := range after[any](s, "", "") {
		keys = append(keys, k)
	}
	return keys
}

// forgetRules empties the cache of a project's rules. It changes s, so nobody else
// may hold s yet.
func (s *State) forgetRules(slug string) {
	k := []byte(key(kindProject, slug))
	e, exists := s.tree.Get(k)
	if !exists {
		return
	}
	fresh := *e.value.(*projectRecord)
	fresh.derived = &derivedRules{}
	e.value = &fresh
	s.tree, _, _ = s.tree.Insert(k, e)
}

// entry returns what the key holds, or the zero entry.
func (s *State) entry(k string) entry {
	found, _ := s.tree.Get([]byte(k))
	return found
}

// record returns the decoded record that the key holds, or nil.
func (s *State) record(k string) any { return s.entry(k).value }

func get[T any](s *State, tokens ...string) *T {
	record, _ := s.record(key(tokens...)).(*T)
	return record
}

// under yields the records whose keys start with the tokens, in key order.
func under[T any](s *State, tokens ...string) iter.Seq2[string, *T] {
	return after[T](s, key(tokens...)+".", "")
}

// after is under, starting past the key prefix+cursor.
func after[T any](s *State, prefix, cursor string) iter.Seq2[string, *T] {
	return func(yield func(string, *T) bool) {
		it := s.tree.Root().Iterator()
		if cursor == "" {
			it.SeekPrefix([]byte(prefix))
		} else {
			it.SeekLowerBound([]byte(prefix + cursor + "\x00"))
		}
		for k, e, ok := it.Next(); ok && strings.HasPrefix(string(k), prefix); k, e, ok = it.Next() {
			if record, _ := e.value.(*T); !yield(string(k), record) {
				return
			}
		}
	}
}

func (s *State) count(tokens ...string) (n int) {
	for range under[any](s, tokens...) {
		n++
	}
	return n
}

func (s *State) project(slug string) (*projectRecord, error) {
	if p := get[projectRecord](s, kindProject, slug); p != nil {
		return p, nil
	}
	return nil, fault.New(fault.NotFound, "there is no project %.120q: import its document first", slug)
}

// apps returns the project's apps with their rooms.
func (s *State) apps(p *projectRecord) []project.App {
	apps := append([]project.App(nil), p.apps...)
	for i := range apps {
		for _, r := range under[roomRecord](s, kindRoom, p.Slug, apps[i].Slug) {
			apps[i].Rooms = append(apps[i].Rooms, r.current())
		}
	}
	return apps
}

// rules returns the rules of a project that exists. It looks the record up itself,
// so that it cannot fill another state's cache from this one.
func (s *State) rules(slug string) *project.Rules {
	p := get[projectRecord](s, kindProject, slug)
	p.derived.once.Do(func() {
		var actors []project.Actor
		for _, a := range under[actorRecord](s, kindActor, p.Slug) {
			if len(a.Actor.RoomAccess) > 0 {
				actors = append(actors, a.Actor)
			}
		}
		p.derived.rules, p.derived.linked = project.NewRules(s.apps(p), actors), newLinkedCache()
	})
	return p.derived.rules
}

// ownerOf returns a record's ownership, and true if there is no such record yet.
func (s *State) ownerOf(tokens ...string) (owner ownership, missing bool) {
	if record, ok := s.record(key(tokens...)).(owned); ok {
		return record.owner(), false
	}
	return ownership{}, true
}
