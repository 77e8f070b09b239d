package claimbus

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/claims"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

// registry is what claims.Registry and the Bus must do alike. They differ on purpose
// in two ways: only the Bus refuses the release of a free prefix, and only there
// does asking again with a TTL restart it.
type registry interface {
	claim(req claims.Request) (claims.Claim, error)
	release(prefix, owner string) error
	lookup(addr string) (claims.Claim, bool)
	list() []claims.Claim
}

type inProcess struct{ claims.Registry }

func (r *inProcess) claim(req claims.Request) (claims.Claim, error) { return r.Claim(req) }
func (r *inProcess) lookup(addr string) (claims.Claim, bool)        { return r.Lookup(addr) }
func (r *inProcess) list() []claims.Claim                           { return r.List() }

func (r *inProcess) release(prefix, owner string) error {
	_, err := r.Release(prefix, owner)
	return err
}

// onBus has each owner connected to a gateway of its own.
type onBus struct {
	t      *testing.T
	owners map[string]*client
}

func (r *onBus) claim(req claims.Request) (claims.Claim, error) {
	// In process a child asserts its delegation. Over the wire the parent must make it.
	if req.DelegatedBy != "" {
		if err := r.owners[req.DelegatedBy].Delegate(r.t.Context(), req.Prefix, req.Owner, 0); err != nil {
			return claims.Claim{}, err
		}
	}
	entry, err := r.owners[req.Owner].Claim(r.t.Context(), Request{Prefix: req.Prefix, Rights: req.Rights, TTL: req.TTL})
	return r.asClaim(entry), err
}

func (r *onBus) release(prefix, owner string) error {
	catchUp(r.t, r.owners[owner].table)
	return r.owners[owner].Release(r.t.Context(), prefix)
}

func (r *onBus) lookup(addr string) (claims.Claim, bool) {
	table := r.owners["ann"].table
	catchUp(r.t, table)
	entry, ok := table.Lookup(addr)
	return r.asClaim(entry), ok
}

func (r *onBus) list() (list []claims.Claim) {
	entries, err := r.owners["ann"].table.List(r.t.Context())
	must(r.t, err)
	for _, entry := range entries {
		list = append(list, r.asClaim(entry))
	}
	return list
}

func (r *onBus) asClaim(e Entry) claims.Claim {
	rights, err := claims.ParseRights(e.Rights)
	must(r.t, err)
	return claims.Claim{Prefix: e.Prefix, Owner: e.Owner, DelegatedBy: e.DelegatedBy, Rights: rights, ClaimedAt: e.ClaimedAt, ExpiresAt: e.ExpiresAt}
}

type contract struct {
	*testing.T
	registry
}

func (c contract) granted(req claims.Request) claims.Claim {
	c.Helper()
	claim, err := c.claim(req)
	must(c, err)
	return claim
}

func (c contract) refused(req claims.Request, code error, text string) {
	c.Helper()
	_, err := c.claim(req)
	wantError(c.T, err, code, text)
}

// settlesOn waits for the list, because on the Bus a child's gateway removes it a moment
// after its parent has ended.
func (c contract) settlesOn(want string) {
	c.Helper()
	natstest.Eventually(c, "the claims "+want, func() bool {
		var got []string
		for _, claim := range c.list() {
			got = append(got, claim.Prefix+":"+claim.Owner)
		}
		return strings.Join(got, " ") == want
	})
}

var contractRules = map[string]func(c contract){
	"a claim covers whole segments, in either spelling": func(c contract) {
		got := c.granted(claims.Request{Prefix: "pad/tree", Owner: "ann"})
		if got.Prefix != "pad.tree" || got.Owner != "ann" || got.Rights != claims.DefaultRights || !got.ExpiresAt.IsZero() {
			c.Errorf("granted %+v", got)
		}
		for addr, want := range map[string]bool{"pad/tree": true, "pad/tree/$inbox": true, "pad": false, "pad/treehouse": false} {
			if _, covered := c.lookup(addr); covered != want {
				c.Errorf("%s is covered: %v", addr, covered)
			}
		}
		c.granted(claims.Request{Prefix: "pad.treehouse", Owner: "bob"})
		c.settlesOn("pad.tree:ann pad.treehouse:bob")
	},
	"nobody else claims at, above or under it, or releases it": func(c contract) {
		c.granted(claims.Request{Prefix: "pad.tree", Owner: "ann"})
		for _, prefix := range []string{"pad", "pad.tree", "pad.tree.leaf"} {
			c.refused(claims.Request{Prefix: prefix, Owner: "bob"}, fault.ClaimDenied, `"ann"`)
		}
		wantError(c.T, c.release("pad.tree", "bob"), fault.ClaimDenied, `"ann"`)
		must(c, c.release("pad/tree", "ann"))
		c.granted(claims.Request{Prefix: "pad", Owner: "bob"})
	},
	"asking again changes nothing": func(c contract) {
		first := c.granted(claims.Request{Prefix: "pad", Owner: "ann", Rights: claims.Emit})
		if again := c.granted(claims.Request{Prefix: "pad", Owner: "ann"}); again != first {
			c.Errorf("got %+v, then %+v", first, again)
		}
	},
	"a bad request leaves no trace": func(c contract) {
		c.refused(claims.Request{Prefix: "pad.*", Owner: "ann"}, fault.InvalidPrefix, "'*'")
		c.refused(claims.Request{Prefix: "pad", Owner: "ann", TTL: -1}, fault.ClaimDenied, "negative")
		c.refused(claims.Request{Prefix: "pad.x", Owner: "bob", DelegatedBy: "ann"}, fault.ClaimDenied, "cannot delegate")
		if err := c.release("pad..x", "ann"); !errors.Is(err, fault.InvalidPrefix) {
			c.Errorf("releasing a bad prefix: %v", err)
		}
		c.settlesOn("")
	},
	"a child has no more than its parent, and ends with it": func(c contract) {
		parent := c.granted(claims.Request{Prefix: "pad", Owner: "ann", Rights: claims.Read | claims.Emit, TTL: time.Hour})
		child := c.granted(claims.Request{Prefix: "pad.tree", Owner: "bob", DelegatedBy: "ann", Rights: claims.Emit | claims.Write, TTL: 2 * time.Hour})
		if child.DelegatedBy != "ann" || child.Rights != claims.Emit || !child.ExpiresAt.Equal(parent.ExpiresAt) {
			c.Errorf("the child got %+v under %+v", child, parent)
		}
		if nearest, _ := c.lookup("pad/tree/leaf"); nearest.Owner != "bob" {
			c.Errorf("the nearest claim is %+v", nearest)
		}
		c.refused(claims.Request{Prefix: "pad.x", Owner: "ann", Rights: claims.Write}, fault.ClaimDenied, "only the rights read,emit")
		c.granted(claims.Request{Prefix: "pad.own", Owner: "ann"})
		c.settlesOn("pad:ann pad.own:ann pad.tree:bob")
		must(c, c.release("pad", "ann"))
		c.settlesOn("")
	},
	"an earlier claim underneath is no child": func(c contract) {
		c.granted(claims.Request{Prefix: "pad.tree", Owner: "ann"})
		c.granted(claims.Request{Prefix: "pad", Owner: "ann"})
		must(c, c.release("pad", "ann"))
		c.refused(claims.Request{Prefix: "pad.tree", Owner: "bob"}, fault.ClaimDenied, `"ann"`)
		c.settlesOn("pad.tree:ann")
	},
	"an expired claim frees its prefix": func(c contract) {
		c.granted(claims.Request{Prefix: "pad", Owner: "ann", TTL: 50 * time.Millisecond})
		c.settlesOn("")
		c.granted(claims.Request{Prefix: "pad", Owner: "bob"})
	},
}

func TestRegistryAndBusKeepOneContract(t *testing.T) {
	t.Parallel()
	url := natstest.JetStream(t, 1).URL()
	one, two := open(t, url, Config{Gateway: "one", Lease: longLease}), open(t, url, Config{Gateway: "two", Lease: longLease})
	roots := 0
	for name, rule := range contractRules {
		t.Run("registry/"+name, func(t *testing.T) { rule(contract{t, &inProcess{}}) })
		t.Run("bus/"+name, func(t *testing.T) {
			roots++
			account, root := fmt.Sprint("A", roots), address.Root{Project: "desk"}
			rule(contract{t, &onBus{t, map[string]*client{
				"ann": connect(one.Root(account, root), "ann", "pad"),
				"bob": connect(two.Root(account, root), "bob", "pad"),
			}}})
		})
	}
}
