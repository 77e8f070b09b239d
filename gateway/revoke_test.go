package gateway_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/wiretest"
)

// effect is what a change does to a token.
type effect int

const (
	spared   effect = iota
	narrowed        // it loses billing at the gateway door, and dies at the direct door
	ended           // it is closed and refused at both doors
)

// holders are the tokens that every case watches, all in the scope north but one.
var holders = map[string]accounts.TokenRequest{
	"ann":         {Root: ".north", Actor: "ann"},
	"ann, listed": {Root: ".north", Actor: "ann", Grants: pubSub(general, billing)},
	"ned":         {Root: ".north", Actor: "ned"},
	"ad hoc":      {Root: ".north", Actor: "guest"},
	"ad hoc bot":  {Root: ".north", Actor: "bot", ActorType: "service"},
	"listed":      {Root: ".north", Actor: "ticket", Grants: pubSub("chat/#")},
	"south":       {Root: ".south", Actor: "sue"},
}

func onAnn(e effect) map[string]effect { return map[string]effect{"ann": e, "ann, listed": e} }

func onAllBut(spare string) map[string]effect {
	effects := map[string]effect{}
	for name := range holders {
		if name != spare {
			effects[name] = ended
		}
	}
	return effects
}

type revocation struct {
	change  func(d done, s *accounts.Store, slug string)
	effects map[string]effect
	// annsOwn is what happens to a connection that uses Ann's actor token.
	annsOwn effect
	// timed is set if the change only sets an expiry, a second away.
	timed bool
}

// reaction bounds the wait for a door that the API says has acted. The promise is
// one second, which the benchmark measures; the rest is for a busy machine.
const reaction = 5 * time.Second

func editAnn(edit func(*accounts.Actor)) func(done, *accounts.Store, string) {
	return func(d done, s *accounts.Store, slug string) {
		d.put(s.UpdateActor(d.Context(), slug, "ann", func(a *accounts.Actor) error { edit(a); return nil }))
	}
}

func setNorthActive(d done, s *accounts.Store, slug string, active bool) {
	d.put(s.UpdateScope(d.Context(), slug, "north", func(scope *accounts.Scope) error { scope.IsActive = &active; return nil }))
}

var revocations = map[string]revocation{
	"revoke an actor": {effects: onAnn(ended), change: func(d done, s *accounts.Store, slug string) {
		d.change(s.Revoke(d.Context(), root(slug, "north"), "ann"))
	}},
	"revoke an ad hoc actor": {effects: map[string]effect{"listed": ended}, change: func(d done, s *accounts.Store, slug string) {
		d.change(s.Revoke(d.Context(), root(slug, "north"), "ticket"))
	}},
	"declare an ad hoc actor with less": {effects: map[string]effect{"ad hoc": ended}, change: func(d done, s *accounts.Store, slug string) {
		readOnly := []accounts.AppAccess{{AppSlug: "chat", Permission: address.Subscribe}}
		d.put(s.PutActor(d.Context(), slug, accounts.Actor{Ref: "guest", Name: "G", ActorType: "user", ScopeSlug: "north", AppAccess: readOnly}))
	}},
	"revoke a root": {effects: onAllBut("south"), change: func(d done, s *accounts.Store, slug string) {
		d.change(s.Revoke(d.Context(), root(slug, "north"), ""))
	}},
	"disable an actor": {effects: onAnn(ended), annsOwn: ended, change: editAnn(func(a *accounts.Actor) { a.Status = "disabled" })},
	"move an actor":    {effects: onAnn(ended), annsOwn: ended, change: editAnn(func(a *accounts.Actor) { a.ScopeSlug = "south" })},
	"delete an actor": {effects: onAnn(ended), annsOwn: ended, change: func(d done, s *accounts.Store, slug string) {
		d.change(s.DeleteActor(d.Context(), slug, "ann"))
	}},
	"an actor expires": {effects: onAnn(ended), annsOwn: ended, timed: true, change: editAnn(func(a *accounts.Actor) { a.ExpiresAt.Time = time.Now().Add(time.Second) })},
	"rename an actor":  {change: editAnn(func(a *accounts.Actor) { a.Name = "Anne" })},
	"add a room": {change: func(d done, s *accounts.Store, slug string) {
		d.change(s.PutRoom(d.Context(), slug, "chat", accounts.Room{Slug: "new", Name: "New"}))
	}},
	"make a room private": {
		effects: map[string]effect{"ann": narrowed, "ann, listed": narrowed, "ad hoc": narrowed, "south": narrowed}, annsOwn: narrowed,
		change: func(d done, s *accounts.Store, slug string) {
			staff := []accounts.TypeGrant{{ActorType: "service", Permission: address.PubSub}}
			d.change(s.PutRoom(d.Context(), slug, "chat", accounts.Room{Slug: "billing", Name: "B", TypeGrants: staff}))
		},
	},
	"a room grant that expires": {
		effects: map[string]effect{"ann": narrowed, "ann, listed": narrowed, "ned": narrowed, "ad hoc": narrowed, "ad hoc bot": narrowed, "south": narrowed},
		annsOwn: narrowed, timed: true,
		change: editAnn(func(a *accounts.Actor) {
			a.RoomAccess = []accounts.RoomAccess{{AppSlug: "chat", RoomSlug: "billing", Permission: address.PubSub}}
			a.RoomAccess[0].ExpiresAt.Time = time.Now().Add(time.Second)
		}),
	},
	"a document drops a room": {
		effects: map[string]effect{"ann": narrowed, "ann, listed": narrowed, "ned": narrowed, "ad hoc": narrowed, "ad hoc bot": narrowed, "south": narrowed},
		annsOwn: narrowed,
		change: func(d done, s *accounts.Store, slug string) {
			doc, err := accounts.ParseDocument([]byte(strings.Replace(desk(slug), `, {"slug": "billing", "name": "B"}`, "", 1)))
			check(d, err)
			applied, err := s.Apply(d.Context(), doc, accounts.Update)
			check(d, err)
			d.change(applied.Outcome, nil)
		},
	},
	"deactivate a scope": {effects: onAllBut("south"), annsOwn: ended, change: func(d done, s *accounts.Store, slug string) { setNorthActive(d, s, slug, false) }},
	"deactivate a scope and undo it": {effects: onAllBut("south"), annsOwn: ended, change: func(d done, s *accounts.Store, slug string) {
		setNorthActive(d, s, slug, false)
		setNorthActive(d, s, slug, true)
	}},
	"delete a scope and make it again": {effects: onAllBut("south"), annsOwn: ended, change: func(d done, s *accounts.Store, slug string) {
		d.change(s.DeleteScope(d.Context(), slug, "north"))
		d.put(s.PutScope(d.Context(), slug, accounts.Scope{Slug: "north", Name: "Another"}))
	}},
	"deactivate a project": {effects: onAllBut(""), annsOwn: ended, change: func(d done, s *accounts.Store, slug string) {
		d.change(s.SetProjectActive(d.Context(), slug, false))
	}},
	"delete a project": {effects: onAllBut(""), annsOwn: ended, change: func(d done, s *accounts.Store, slug string) {
		d.change(s.DeleteProject(d.Context(), slug))
	}},
}

// wantAtGatewayDoor needs no clock for a change that is not timed: its effect must
// be queued by the time of the API's answer, and so come before a probe's.
func (r revocation) wantAtGatewayDoor(t *testing.T, c *wiretest.Client, e effect) {
	t.Helper()
	c.Patience = r.patience()
	if !r.timed {
		c.Probe()
	}
	switch e {
	case ended:
		wiretest.Match(t, c.Closed(4001)[0], frame{"type": "disconnect", "reason": "token_revoked"})
		return
	case narrowed:
		c.Expect(frame{"type": "unsubscribed", "topic": billing, "reason": "not_authorized"})
	case spared:
	}
	c.Patience = wiretest.Patience
	wantRights(c, e)
}

func (r revocation) wantClosedDirect(t *testing.T, d *natstest.Direct) {
	t.Helper()
	closed := d.StatusChanged(nats.CLOSED)
	if d.IsClosed() {
		return
	}
	select {
	case <-closed:
	case <-time.After(r.patience()):
		t.Fatalf("the direct door was still open after %s", r.patience())
	}
}

// patience is longer for an expiry, whose own change of state queues behind those
// of all the other cases.
func (r revocation) patience() time.Duration {
	if r.timed {
		return 2 * reaction
	}
	return reaction
}

func wantRights(c *wiretest.Client, e effect) {
	c.Subscribe(general)
	if e == narrowed {
		c.Want(frame{"type": "subscribe", "topic": billing}, frame{"error": "unknown_topic"})
	} else {
		c.Subscribe(billing)
	}
}

// Every change is made on one gateway and watched on another, at both doors, and
// checked again after NATS and the gateways have restarted.
func TestRightsTakenAway(t *testing.T) {
	t.Parallel()
	cluster := natstest.Operator(t, 1)
	first, second := gatewaytest.Start(t, gatewaytest.On(cluster)), gatewaytest.Start(t, gatewaytest.On(cluster))
	tokens := map[string]map[string]*accounts.Token{}
	stillHolds := func(t *testing.T, name string) {
		for holder, token := range tokens[name] {
			t.Log(holder)
			e := revocations[name].effects[holder]
			if e == ended {
				wantRefused(t, second, token.Token)
			} else {
				wantRights(login(t, second, token.Token), e)
			}
			if e == spared {
				direct(t, cluster.URL(), token)
			} else {
				wantRefusedDirect(t, cluster.URL(), token)
			}
		}
	}
	// Refused logins are slow to come back from NATS, so the cases overlap.
	each := func(phase string, test func(t *testing.T, name string)) {
		var running sync.WaitGroup
		for name := range revocations {
			running.Go(func() { t.Run(phase+"/"+name, func(t *testing.T) { test(t, name) }) })
		}
		running.Wait()
	}
	slugs := map[string]string{}
	for name := range revocations {
		slugs[name], tokens[name] = fmt.Sprint("p", len(slugs)), map[string]*accounts.Token{}
	}
	each("live", func(t *testing.T, name string) {
		c, slug := revocations[name], slugs[name]
		own := login(t, second, first.Apply(desk(slug))["ann"], general, billing)
		clients, directs := map[string]*wiretest.Client{}, map[string]*natstest.Direct{}
		for holder, request := range holders {
			request.Root = slug + request.Root
			token := first.Mint(request)
			tokens[name][holder], clients[holder], directs[holder] = token, login(t, second, token.Token, general, billing), direct(t, cluster.URL(), token)
		}
		c.change(done{t}, first.Accounts(), slug)
		c.wantAtGatewayDoor(t, own, c.annsOwn)
		for holder := range holders {
			t.Log(holder)
			c.wantAtGatewayDoor(t, clients[holder], c.effects[holder])
			if c.effects[holder] == spared {
				directs[holder].Sync()
			} else {
				c.wantClosedDirect(t, directs[holder])
			}
		}
		stillHolds(t, name)
	})
	first.Stop()
	second.Stop()
	cluster.Stop(0)
	cluster.Start(0)
	second.Resume()
	each("restarted", stillHolds)
}

func TestTokenMintedStraightAfterRevocationWorks(t *testing.T) {
	t.Parallel()
	gw := gatewaytest.Start(t)
	gw.Apply(desk("p"))
	var earlier []*accounts.Token
	for _, actor := range []string{"ann", "ann", "", "ann", "", ""} {
		done{t}.change(gw.Accounts().Revoke(t.Context(), root("p", "north"), actor))
		for _, old := range earlier {
			wantRefused(t, gw, old.Token)
			wantRefusedDirect(t, gw.NATSURL(), old)
		}
		token := gw.Token("p.north", "ann")
		login(t, gw, token.Token, general)
		direct(t, gw.NATSURL(), token)
		earlier = append(earlier, token)
	}
}

// A grant that will expire ends a direct token by its own exp, with no gateway running.
func TestExpiringGrantEndsDirectToken(t *testing.T) {
	t.Parallel()
	cluster := natstest.Operator(t, 1)
	gw := gatewaytest.Start(t, gatewaytest.On(cluster))
	gw.Apply(desk("p"))
	editAnn(func(a *accounts.Actor) { a.AppAccess[0].ExpiresAt.Time = time.Now().Add(5 * time.Second) })(done{t}, gw.Accounts(), "p")
	token := gw.Token("p.north", "ann")
	if unaffected := gw.Token("p.north", "ann", general); !unaffected.DirectExpiresAt.IsZero() || !token.DirectExpiresAt.Before(token.ExpiresAt) {
		t.Fatalf("the direct door ends at %v with the grant and %v without", token.DirectExpiresAt, unaffected.DirectExpiresAt)
	}
	d := direct(t, cluster.URL(), token)
	gw.Stop()
	d.WaitClosed()
}

// Nodes keep whichever account JWT arrives last, and a node that was away keeps its old one.
func TestEveryNodeEndsWithTheLatestAccount(t *testing.T) {
	t.Parallel()
	cluster := natstest.Operator(t, 3)
	gateways := []*gatewaytest.Server{
		gatewaytest.Start(t, gatewaytest.On(cluster, cluster.NodeURL(0))), gatewaytest.Start(t, gatewaytest.On(cluster, cluster.NodeURL(1))),
	}
	gateways[0].Apply(desk("p"))
	var revoked []*accounts.Token
	for i := range 8 {
		revoked = append(revoked, gateways[0].Token("p.north", fmt.Sprint("user-", i)))
	}
	var racing sync.WaitGroup
	for i := range revoked[1:] {
		racing.Go(func() {
			if _, err := gateways[i%2].Accounts().Revoke(t.Context(), root("p", "north"), fmt.Sprint("user-", i+1)); err != nil {
				t.Error(err)
			}
		})
	}
	racing.Wait()
	for node := range 3 {
		direct(t, cluster.NodeURL(node), revoked[0])
		for _, token := range revoked[1:] {
			wantRefusedDirect(t, cluster.NodeURL(node), token)
		}
	}

	cluster.Stop(2)
	outcome, err := gateways[0].Accounts().Revoke(t.Context(), root("p", "north"), "user-0")
	check(t, err)
	if !strings.Contains(fmt.Sprint(outcome.Pending), "nats-3") {
		t.Fatalf("pending is %v, without the stopped node", outcome.Pending)
	}
	cluster.Start(2)
	fresh := gateways[0].Token("p.north", "user-0")
	natstest.Eventually(t, "the node that was away to refuse the token", func() bool {
		_, oldErr := natstest.TryDirect(t, cluster.NodeURL(2), revoked[0].Token, fresh.InboxPrefix)
		_, freshErr := natstest.TryDirect(t, cluster.NodeURL(2), fresh.Token, fresh.InboxPrefix)
		return oldErr != nil && freshErr == nil
	})
}

func TestNarrowingOneActorSparesTheOthers(t *testing.T) {
	t.Parallel()
	cluster := natstest.Operator(t, 1)
	first, second := gatewaytest.Start(t, gatewaytest.On(cluster)), gatewaytest.Start(t, gatewaytest.On(cluster))
	first.Apply(desk("p"))
	editAnn(func(a *accounts.Actor) { a.Claims = []string{"chat"} })(done{t}, first.Accounts(), "p")
	token := first.Mint(accounts.TokenRequest{Root: "p.north", Actor: "ann", Claims: []string{"chat.general"}})
	c, d := login(t, second, token.Token, general, "ops/pager/alerts"), direct(t, cluster.URL(), token)
	other := direct(t, cluster.URL(), first.Token("p.north", "guest"))
	c.Want(frame{"type": "claim", "prefix": "chat.general"}, frame{"type": "claimed"})
	editAnn(func(a *accounts.Actor) { a.AppAccess[0].Permission, a.Claims = address.Publish, nil })(done{t}, first.Accounts(), "p")
	c.Expect(frame{"type": "unsubscribed", "topic": "ops/pager/alerts"})
	c.Expect(frame{"type": "claimLost", "prefix": "chat.general"})
	d.WaitClosed()
	other.Send("p.north.chat.general.messages", "1")
	c.Message(general, 1)
	second.Restart()
	login(t, second, token.Token).Want(frame{"type": "subscribe", "topic": "ops/pager/alerts"}, frame{"error": "unknown_topic"})
	wantRefusedDirect(t, cluster.URL(), token)
}
