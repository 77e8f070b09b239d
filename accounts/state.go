package accounts

import (
	"iter"
	"strings"

	iradix "github.com/hashicorp/go-immutable-radix/v2"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/project"
	"github.com/scopewire/scopewire/natsauth"
)

// State is all control state at one moment. It never changes, so it needs no
// lock, and neither may anything that its methods return.
type State struct {
	tree *iradix.Tree[entry]
	// removed indexes the tombstones that have a Removal, by root and account.
	removed *iradix.Tree[*accountRecord]
	sum     checksum
	seq     uint64 // of the head record in the stream
	head    head
}

func emptyState() *State {
	return &State{tree: iradix.New[entry](), removed: iradix.New[*accountRecord]()}
}

// with returns the state in which the key holds the entry, or with the zero entry
// nothing. It is the only way from one state to the next, in a transaction and in
// a reader alike, and the result has no head yet.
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
	if shapesRules(old.value) || shapesRules(e.value) {
		next.forgetRules(projectOf(k))
	}
	if a, ok := old.value.(*accountRecord); ok && a.Removal != nil {
		next.removed, _, _ = next.removed.Delete([]byte(a.removedKey()))
	}
	if a, ok := e.value.(*accountRecord); ok && a.Removal != nil {
		next.removed, _, _ = next.removed.Insert([]byte(a.removedKey()), a)
	}
	return next
}

// withStored is with for records as the journal holds them.
func (s *State) withStored(keys *natsauth.Keys, records []stored) (*State, error) {
	for _, record := range records {
		switch {
		case record.key == headKey:
		case record.data == nil:
			s = s.with(record.key, entry{})
		default:
			decoded, err := decode(keys, record.key, record.data)
			if err != nil {
				return nil, err
			}
			s = s.with(record.key, decoded)
		}
	}
	return s, nil
}

// at returns the state as of a head in the stream.
func (s *State) at(seq uint64, top head) *State {
	placed := *s
	placed.seq, placed.head = seq, top
	return &placed
}

// shapesRules reports whether a project's rules are built from the record.
func shapesRules(record any) bool {
	switch r := record.(type) {
	case *roomRecord:
		return true
	case *actorRecord:
		return len(r.Actor.RoomAccess) > 0
	}
	return false
}

// forgetRules is for a state that nobody else holds yet.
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

// record returns what the key holds, or nil.
func (s *State) record(k string) any {
	found, _ := s.tree.Get([]byte(k))
	return found.value
}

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

// Page asks for part of a list: up to Limit items (default 100) past the cursor
// After, which is the Next of the previous page.
type Page struct {
	After string
	Limit int
}

func (p Page) size() int {
	if p.Limit <= 0 {
		return 100
	}
	return min(p.Limit, 1000)
}

// List is one page of items. Next is empty on the last page.
type List[T any] struct {
	Items []T    `json:"items"`
	Next  string `json:"next,omitzero"`
}

// list pages through the records under the tokens that view keeps.
func list[R, T any](s *State, page Page, view func(*R) (T, bool), tokens ...string) List[T] {
	prefix, result, last := key(tokens...)+".", List[T]{Items: []T{}}, ""
	for k, record := range after[R](s, prefix, page.After) {
		item, keep := view(record)
		if !keep {
			continue
		}
		if len(result.Items) == page.size() {
			result.Next = last
			break
		}
		result.Items, last = append(result.Items, item), k[len(prefix):]
	}
	return result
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

// Root is what a gateway needs to serve one root.
type Root struct {
	Name address.Root
	// Account is the public key of its NATS account. A root that is deleted and
	// made again has a new one, so data is kept by Account, never by Name.
	Account   string
	ScopeName string
	Active    bool
	Limits    project.Effective
	// EnforceClaims is nil when the project leaves that to the gateway.
	EnforceClaims *bool
	Rules         *project.Rules

	record  *rootRecord
	project *projectRecord
}

// Root looks a root up, active or not.
func (s *State) Root(name address.Root) (*Root, error) {
	p, err := s.project(name.Project)
	if err != nil {
		return nil, err
	}
	r := get[rootRecord](s, kindRoot, name.String())
	if r == nil {
		return nil, fault.New(fault.NotFound, "project %s has no scope %.120q: create it first", p.Slug, name.Scope)
	}
	if root := r.view.Load(); root != nil && root.project == p {
		return root, nil
	}
	root := &Root{
		Name: name, Account: r.Account, ScopeName: r.Scope.Name, Active: r.active() && !p.Suspended,
		Limits:        r.Scope.Limits.Over(p.Settings.Limits).Effective(),
		EnforceClaims: p.Settings.EnforceClaims, Rules: s.rules(p.Slug), record: r, project: p,
	}
	r.view.Store(root)
	return root, nil
}

// ActiveRoot is Root, but refuses a root whose scope or project is inactive.
func (s *State) ActiveRoot(name address.Root) (*Root, error) {
	root, err := s.Root(name)
	if err == nil && !root.Active {
		return nil, fault.New(fault.Inactive, "the root %s is inactive: set isActive on its scope and project", name)
	}
	return root, err
}

// RootOf returns the name of the root that has the account, if one does.
func (s *State) RootOf(account string) (address.Root, bool) {
	if a := get[accountRecord](s, kindAccount, account); a != nil && !a.Deleted {
		return a.Root, true
	}
	return address.Root{}, false
}

// LimitsWith returns the root's limits for an actor that brings its own. Those
// can tighten what the project or scope sets, and replace only defaults.
func (r *Root) LimitsWith(own *Limits) project.Effective {
	if own == nil {
		return r.Limits
	}
	set := r.record.Scope.Limits.Over(r.project.Settings.Limits)
	ownFirst, setFirst := own.Over(set).Effective(), set.Over(own).Effective()
	tighter := func(a, b int64) int64 {
		if a == 0 || b == 0 { // no limit
			return max(a, b)
		}
		return min(a, b)
	}
	setFirst.MaxConnections = tighter(ownFirst.MaxConnections, setFirst.MaxConnections)
	setFirst.MaxMessageSize = tighter(ownFirst.MaxMessageSize, setFirst.MaxMessageSize)
	setFirst.RateLimit = tighter(ownFirst.RateLimit, setFirst.RateLimit)
	return setFirst
}

// Apps returns the slugs of the project's apps, in the document's order.
func (r *Root) Apps() []string {
	slugs := make([]string, len(r.project.apps))
	for i := range slugs {
		slugs[i] = r.project.apps[i].Slug
	}
	return slugs
}

// GatewayUser returns credentials for a gateway's own connection to the root.
func (r *Root) GatewayUser() (token, seed string) { return r.record.secret.GatewayUser(0) }

// Secret derives a key for one purpose that is the same on every gateway and
// different in every root.
func (r *Root) Secret(purpose string) natsauth.Secret { return r.record.secret.Derive("use", purpose) }

func (r *rootRecord) active() bool { return r.Scope.Active() && !r.Suspended }
