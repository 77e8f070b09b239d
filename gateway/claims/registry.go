// Package claims gives a prefix one owner inside a process, so that two
// components that would answer on the same inbox collide at start-up. It does
// no I/O and starts no goroutines.
//
// Code in one process is trusted to say who it is: the owner's name is its
// identity. Between connections and gateways, a name proves nothing.
package claims

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/scopewire/scopewire/internal/fault"
)

// Errors to test for with [errors.Is]. The error's text names the cause.
var (
	ErrInvalidPrefix error = fault.InvalidPrefix
	ErrDenied        error = fault.ClaimDenied
)

// Request asks for a prefix.
type Request struct {
	Prefix string // in either spelling of [ParsePrefix]
	Owner  string
	// DelegatedBy names the owner of the nearest claim above Prefix. Without
	// it, only that owner may claim there.
	DelegatedBy string
	Rights      Rights        // zero means DefaultRights
	TTL         time.Duration // zero means until released
}

// Claim is one owner's hold on a prefix and everything under it.
type Claim struct {
	Prefix      string    `json:"prefix"` // in the canonical spelling
	Owner       string    `json:"owner"`
	DelegatedBy string    `json:"delegatedBy,omitempty"`
	Rights      Rights    `json:"rights"`
	ClaimedAt   time.Time `json:"claimedAt"`
	ExpiresAt   time.Time `json:"expiresAt,omitzero"`
}

func (c *Claim) live() bool {
	return c != nil && (c.ExpiresAt.IsZero() || time.Now().Before(c.ExpiresAt))
}

// Registry holds claims. The zero value is empty and ready. All methods may
// run together, and look-ups take no lock.
type Registry struct {
	root node

	mu        sync.Mutex // serialises changes
	nextSweep int        // claims to grant before expired ones are swept out
}

// node is one segment of the tree of prefixes.
type node struct {
	claim    atomic.Pointer[Claim]
	children sync.Map // segment → *node

	// Under Registry.mu.
	above   *node
	segment string
	parent  *Claim // the claim that this one was made under
}

// Claim grants a prefix or fails with [ErrDenied], naming who is in the way.
//
// A claim under another is that claim's child: its rights and lifetime are cut
// down to the parent's, and it ends with the parent. A claim above someone
// else's is denied. Asking again for a prefix that the owner holds returns the
// claim unchanged.
func (r *Registry) Claim(req Request) (Claim, error) {
	prefix, err := ParsePrefix(req.Prefix)
	switch {
	case err != nil:
		return Claim{}, err
	case req.Owner == "":
		return Claim{}, fault.New(fault.ClaimDenied, "a claim needs an owner")
	case req.TTL < 0:
		return Claim{}, fault.New(fault.ClaimDenied, "the ttl %s is negative", req.TTL)
	}
	r.mu.Lock()
	defer r.mu.Unlock()

	parent, at := r.root.walk(prefix.path, "/")
	if parent != nil && parent.Prefix == prefix.String() {
		if parent.Owner != req.Owner {
			return Claim{}, heldBy(parent)
		}
		return *parent, nil
	}
	claim, err := derive(prefix, req, parent)
	if err != nil {
		return Claim{}, err
	}
	for n := range at.all {
		if below := n.claim.Load(); below.live() && below.Owner != req.Owner {
			return Claim{}, heldBy(below)
		}
	}
	at = r.root.grow(prefix.path)
	at.parent = parent
	at.claim.Store(claim)
	r.nextSweep--
	if r.nextSweep < 0 {
		r.nextSweep = r.root.sweep()
	}
	return *claim, nil
}

// derive makes the claim that req may have under parent, which may be nil.
func derive(prefix Prefix, req Request, parent *Claim) (*Claim, error) {
	claim := &Claim{
		Prefix: prefix.String(), Owner: req.Owner, DelegatedBy: req.DelegatedBy,
		Rights: cmp.Or(req.Rights, DefaultRights) & DefaultRights, ClaimedAt: time.Now(),
	}
	if req.TTL > 0 {
		claim.ExpiresAt = claim.ClaimedAt.Add(req.TTL)
	}
	switch {
	case parent == nil && req.DelegatedBy != "":
		return nil, fault.New(fault.ClaimDenied, "%q holds no claim that covers %q, so it cannot delegate it", req.DelegatedBy, prefix)
	case parent == nil:
		return claim, nil
	case parent.Owner != cmp.Or(req.DelegatedBy, req.Owner):
		return nil, heldBy(parent)
	}
	claim.Rights &= parent.Rights
	if claim.Rights == 0 {
		return nil, fault.New(fault.ClaimDenied, "%q holds %q with only the rights %s", parent.Owner, parent.Prefix, parent.Rights)
	}
	if !parent.ExpiresAt.IsZero() && (req.TTL == 0 || claim.ExpiresAt.After(parent.ExpiresAt)) {
		claim.ExpiresAt = parent.ExpiresAt
	}
	return claim, nil
}

func heldBy(c *Claim) error {
	return fault.New(fault.ClaimDenied, "%q is held by %q", c.Prefix, c.Owner)
}

// Release ends the owner's claim on exactly that prefix, and its descendants.
// It returns what ended, sorted by prefix: nothing if the prefix was free. It
// fails with [ErrDenied] if someone else holds the prefix.
func (r *Registry) Release(prefix, owner string) ([]Claim, error) {
	p, err := ParsePrefix(prefix)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()

	claim, at := r.root.walk(p.path, "/")
	if claim == nil || claim.Prefix != p.String() {
		return nil, nil
	}
	if claim.Owner != owner {
		return nil, heldBy(claim)
	}
	var ended []Claim
	gone := map[*Claim]bool{}
	for n := range at.all {
		if c := n.claim.Load(); c.live() && (n == at || gone[n.parent]) {
			gone[c] = true
			ended = append(ended, *c)
			n.claim.Store(nil)
		}
	}
	at.sweep()
	for n := at; n.above != nil && n.empty(); n = n.above {
		n.above.children.Delete(n.segment)
	}
	return sorted(ended), nil
}

// Lookup returns the nearest claim that covers a subject, which is dotted or,
// if it holds a slash, an address. It does not allocate, and its cost depends
// on the subject's depth alone.
func (r *Registry) Lookup(subject string) (Claim, bool) {
	separator := "."
	if strings.Contains(subject, "/") {
		separator = "/"
	}
	if claim, _ := r.root.walk(subject, separator); claim != nil {
		return *claim, true
	}
	return Claim{}, false
}

// List returns every claim, sorted by prefix.
func (r *Registry) List() []Claim {
	r.mu.Lock()
	defer r.mu.Unlock()
	var list []Claim
	for n := range r.root.all {
		if c := n.claim.Load(); c.live() {
			list = append(list, *c)
		}
	}
	return sorted(list)
}

func sorted(list []Claim) []Claim {
	slices.SortFunc(list, func(a, b Claim) int { return cmp.Compare(a.Prefix, b.Prefix) })
	return list
}

// walk returns the deepest live claim on the way to path, and path's own node.
// Either may be nil.
func (n *node) walk(path, separator string) (nearest *Claim, at *node) {
	for more := true; more; {
		var segment string
		segment, path, more = strings.Cut(path, separator)
		child, ok := n.children.Load(segment)
		if !ok {
			return nearest, nil
		}
		n = child.(*node)
		if c := n.claim.Load(); c.live() {
			nearest = c
		}
	}
	return nearest, n
}

func (n *node) grow(path string) *node {
	for segment := range strings.SplitSeq(path, "/") {
		child, _ := n.children.LoadOrStore(segment, &node{above: n, segment: segment})
		n = child.(*node)
	}
	return n
}

// all yields n and the nodes under it, each before its children.
func (n *node) all(yield func(*node) bool) {
	if n != nil {
		n.visit(yield)
	}
}

func (n *node) visit(yield func(*node) bool) bool {
	more := yield(n)
	if more {
		n.children.Range(func(_, child any) bool {
			more = child.(*node).visit(yield)
			return more
		})
	}
	return more
}

// sweep drops the branches that hold no live claim, and counts the claims left.
func (n *node) sweep() (claims int) {
	if n.claim.Load().live() {
		claims++
	}
	for segment, child := range n.children.Range {
		below := child.(*node).sweep()
		if below == 0 {
			n.children.Delete(segment)
		}
		claims += below
	}
	return claims
}

func (n *node) empty() bool {
	for range n.children.Range {
		return false
	}
	return !n.claim.Load().live()
}
