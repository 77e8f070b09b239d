package state

import "strings"

// reads is all that a transaction has looked at. If nothing in it has changed, the edit
// would write the same again, so it can be committed after others without being rerun.
// Every write looks at its key first. A nil reads notes nothing.
//
// It holds names. A record's name is its key, and the indexes have the names below.
type reads struct {
	names, prefixes map[string]bool
	// ended is set once the edit is over, when several goroutines may use its states.
	ended bool
}

const (
	membersName    = "members."    // then a room's key
	ownerName      = "owner."      // then an account
	belongingsName = "belongings." // then an owner and a key
	removedName    = "removed."    // then a project
)

func (r *reads) note(name string) {
	if r != nil && !r.ended {
		r.names[name] = true
	}
}

// notePrefix notes all names that start with the whole tokens in prefix.
func (r *reads) notePrefix(prefix string) {
	if r != nil && !r.ended {
		r.prefixes[prefix[:strings.LastIndexByte(prefix, '.')+1]] = true
	}
}

func (r *reads) includes(name string) bool {
	_, scanned := r.prefixOf(name)
	return scanned || r.names[name]
}

// prefixOf returns the shortest noted prefix that the name has.
func (r *reads) prefixOf(name string) (prefix string, found bool) {
	for end := range len(name) + 1 {
		if (end == 0 || name[end-1] == '.') && r.prefixes[name[:end]] {
			return name[:end], true
		}
	}
	return "", false
}

// untracked returns the same state, whose reads no transaction notes.
func (s *State) untracked() *State {
	plain := *s
	plain.reads = nil
	return &plain
}

// Place returns a name for a record that starts with its kind and its project, so that a
// prefix stands for a project's records of one kind. It is for records that the
// transaction wrote or that are in s.
func (t *Tx) Place(s *State, k string) (place, kindInProject string) {
	kind, rest, _ := strings.Cut(k, ".")
	project, _, _ := strings.Cut(rest, ".")
	for _, holder := range []*State{s, t.State, t.Before} {
		switch r := holder.record(k).(type) {
		case *Account:
			project = r.Root.Project
		case *Gateway:
			project = ""
		case *credentialRecord:
			project = r.Project
		case *apiKeyRecord:
			project, _, _ = strings.Cut(r.Key.owner(), ".")
		}
	}
	kindInProject = key(kind, project, "")
	return kindInProject + rest + " ", kindInProject
}

// Contested is Place for a record that the edit conflicts with. If the edit did not look it up
// by its key but came across it, the result is a prefix that also covers the next of its like.
func (t *Tx) Contested(s *State, k string) (place, kindInProject string) {
	place, kindInProject = t.Place(s, k)
	kind, _, _ := strings.Cut(k, ".")
	switch prefix, scanned := t.reads.prefixOf(k); {
	case scanned && prefix != "":
		return kindInProject + prefix[len(kind)+1:], kindInProject
	case scanned || !t.reads.names[k]:
		return kindInProject, kindInProject
	}
	return place, kindInProject
}

// ReadsMuch reports whether the edit has looked at more than a small edit does.
func (t *Tx) ReadsMuch() bool {
	const many = 200
	return len(t.reads.names) > many
}
