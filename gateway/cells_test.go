package gateway_test

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/client"
	"github.com/scopewire/scopewire/gateway"
	"github.com/scopewire/scopewire/internal/control"
	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/wiretest"
)

const (
	inHub, inEast, inWest = "p.hub", "p.east", "p.west"
	live, stored          = "chat/general/live", "chat/general/stored"
	eastNode, westNode    = 2, 3
)

// archipelago has one scope in each of three cells.
const archipelago = `
version: 1
project: {name: p, limits: {rateLimit: 0}}
accessScopes: [{slug: hub, name: H, cell: hub}, {slug: east, name: E, cell: east}, {slug: west, name: W, cell: west}]
apps: [{slug: chat, name: Chat, topics: [live, stored], topicConfigs: {stored: {history: {}}}, rooms: [{slug: general, name: G}]}]
`

func openCells(t *testing.T) *counter {
	t.Helper()
	t.Parallel()
	c := &counter{T: t, cluster: natstest.Supercluster(t, "hub", "hub", "east", "west")}
	// The second gateway lists the first cell last.
	urls := strings.Split(c.cluster.URL(), ",")
	slices.Reverse(urls)
	c.first, c.second = gatewaytest.Start(t, gatewaytest.On(c.cluster)), gatewaytest.Start(t, gatewaytest.On(c.cluster, urls...))
	// A node that was slow to answer a gateway's first survey takes no roots for a few more.
	for _, gw := range []*gatewaytest.Server{c.first, c.second} {
		natstest.Eventually(t, "every cell can take roots", func() bool { return len(control.Of(gw.Accounts()).Cluster.Cells().Usable()) == 3 })
	}
	c.api = adminAPI(c.first)
	c.first.Apply(archipelago)
	return c
}

// pair is a root's users on two gateways.
type pair struct{ writer, reader *wiretest.Client }

func (c *counter) pairIn(root string) pair {
	c.Helper()
	p := pair{login(c, c.first, c.first.Token(root, "writer", "#").Token), login(c, c.second, c.first.Token(root, "reader", "#").Token, live, stored)}
	c.cluster.AwaitInterest()
	return p
}

// wantUndisturbed shows that the reader has had no gap notice, since it would come first.
func (p pair) wantUndisturbed(data any) {
	for _, topic := range []string{live, stored} {
		p.writer.Publish(topic, data)
		p.reader.Message(topic, data)
	}
}

// awaitFlow returns once a live message gets through, with what the reader got before.
func (p pair) awaitFlow(t *testing.T) (earlier []frame) {
	t.Helper()
	natstest.Eventually(t, "a message to get through", func() bool {
		id := p.writer.Ask(frame{"type": "publish", "topic": live})["msgId"]
		earlier = append(earlier, p.reader.Drain()...)
		return id != nil && slices.ContainsFunc(earlier, func(f frame) bool { return f["type"] == "message" && f["topic"] == live })
	})
	return earlier
}

func awaitGap(reader *wiretest.Client, topic string) {
	for f := reader.Next(); f["type"] != "gap" || f["topic"] != topic; {
		f = reader.Next()
	}
}

// connectionsOf counts a root's connections on a node, or is -1 if the node has not loaded its account.
func (c *counter) connectionsOf(root string, node int) int {
	c.Helper()
	info, err := c.api.Root(c.Context(), root)
	check(c, err)
	loaded, err := c.cluster.Server(node).Accountz(&server.AccountzOptions{})
	check(c, err)
	if !slices.Contains(loaded.Accounts, info.Account) {
		return -1
	}
	connections, err := c.cluster.Server(node).Connz(&server.ConnzOptions{Account: info.Account})
	check(c, err)
	return connections.NumConns
}

func (c *counter) awaitConnections(root string, node, count int) {
	c.Helper()
	natstest.Eventually(c, fmt.Sprintf("%s to have %d connections on node %d", root, count, node), func() bool { return c.connectionsOf(root, node) == count })
}

func TestARootIsServedInItsCellAlone(t *testing.T) {
	c := openCells(t)
	east, token := c.pairIn(inEast), c.first.Mint(tokenWithClaims(inEast))
	if string(token.NATSURLs) != c.cluster.CellURL("east") {
		t.Errorf("the mint names %q", token.NATSURLs)
	}
	asAdmin(t, c.second, "POST /v1/tokens", `{"root": "p.west", "actor": "a"}`).want(http.StatusOK, `"natsUrls":["`+c.cluster.CellURL("west")+`"]`)
	asAdmin(t, c.second, "POST /v1/tokens", `{"root": "p.west", "actor": "a", "direct": false}`).want(http.StatusOK, "!natsUrls")
	asAdmin(t, c.second, "GET /v1/roots/p.east", "").want(http.StatusOK, `"cell":"east"`, "!failover")
	asAdmin(t, c.second, "GET /v1/cells", "").want(http.StatusOK, `{"name":"east","isFirst":false,"isUp":true,"roots":1,"natsUrls":["`+c.cluster.CellURL("east"), `"isFirst":true`)
	public := gatewaytest.Start(t, gatewaytest.On(c.cluster), func(cfg *gateway.Config) {
		cfg.NATSPublicURLs = []string{"east=e1.test", " east = wss://e2.test/a=b", "tls://all.test:4222"}
	})
	natstest.Eventually(t, "a mint to name its cell's public URLs", func() bool {
		return public.Token(inEast, "a").NATSURLs == "nats://e1.test,wss://e2.test/a=b"
	})
	if urls := public.Token(inHub, "a").NATSURLs; urls != "tls://all.test:4222" {
		t.Errorf("in a cell without public URLs of its own, the mint names %q", urls)
	}
	east.wantUndisturbed(1)

	stock, user := direct(t, string(token.NATSURLs), token), login(t, c.second, token.Token)
	stock.Send(root("p", "east").Subject(stored), `"direct"`)
	east.reader.Message(stored, "direct")
	user.Want(frame{"type": "claim", "prefix": "chat.general"}, frame{"type": "claimed"})
	user.Want(frame{"type": "presence", "roomId": "general"}, frame{"type": "presenceSet"})
	natstest.Eventually(t, "the other gateway to list the member", func() bool {
		return len(east.writer.Ask(frame{"type": "getPresence", "roomId": "general"})["data"].([]any)) == 1
	})
	c.inForce(c.api.Revoke(t.Context(), inEast, "claimer"))
	stock.WaitClosed()
	user.Closed(4001)

	c.awaitConnections(inEast, eastNode, 2)
	for _, node := range []int{0, 1, westNode} {
		if c.connectionsOf(inEast, node) >= 0 {
			t.Errorf("node %d has loaded the account", node)
		}
	}
}

func TestLinksAndRevocationsCrossCells(t *testing.T) {
	c := openCells(t)
	c.first.Apply(archipelago + `
exports:
  - {name: news, scopeSlug: east, kind: stream, address: news/#, to: [p.west]}
  - {name: quote, scopeSlug: east, kind: service, address: quote, to: [p.west]}
imports: [{name: news, scopeSlug: west, from: p.east, export: news}, {name: quote, scopeSlug: west, from: p.east, export: quote}]
collectors: [{name: all, address: chat/#, to: p.hub}]`)
	east, west, hub := c.pairIn(inEast), c.pairIn(inWest), c.pairIn(inHub)
	west.reader.Subscribe("$shared/news/today")
	hub.reader.Subscribe("$scopes/east/" + live)
	c.cluster.AwaitInterest()
	east.writer.Publish("news/today", 1)
	wiretest.Match(t, west.reader.Message("$shared/news/today", 1), frame{"fromRoot": inEast, "from": "writer"})
	east.wantUndisturbed(2)
	hub.reader.Message("$scopes/east/"+live, 2)

	east.reader.Want(frame{"type": "serve", "topic": "quote"}, frame{"type": "serving"})
	c.cluster.AwaitInterest()
	west.writer.Send(frame{"type": "request", "topic": "$services/quote", "msgRef": "q"})
	east.reader.Send(frame{"type": "reply", "id": east.reader.Expect(frame{"type": "request", "fromRoot": inWest})["id"], "data": 3})
	west.writer.Expect(frame{"type": "response", "data": 3})

	// A client at the wrong cell is served and revoked like any other.
	token := c.first.Token(inEast, "stray", "#")
	stray := direct(t, c.cluster.CellURL("west"), token)
	stray.Send(root("p", "east").Subject(live), "4")
	east.reader.Message(live, 4)
	c.inForce(c.api.Revoke(t.Context(), inEast, "stray"))
	stray.WaitClosed()

	c.cluster.Links["east"].Cut()
	awaitGap(west.reader, "$shared/news/today")
	awaitGap(hub.reader, "$scopes/east/"+live)
}

func TestNewRootsFillTheEmptiestCell(t *testing.T) {
	c := openCells(t)
	for _, used := range []string{inHub, inEast} {
		c.first.Token(used, "a")
	}
	homes := func() (cells []string) {
		for i := range 7 {
			info, err := adminAPI(c.second).Root(t.Context(), fmt.Sprint("p.s", i))
			check(t, err)
			cells = append(cells, info.Cell)
		}
		return cells
	}
	for i := range 7 {
		_, _, err := c.api.PutScope(t.Context(), "p", client.Scope{Slug: fmt.Sprint("s", i), Name: "S"})
		check(t, err)
		c.first.Token(fmt.Sprint("p.s", i), "a")
	}
	c.inForce(c.api.RevokeAll(t.Context(), "p.s0")) // which signs its account anew
	c.first.Token("p._", "a")
	asAdmin(t, c.first, "GET /v1/roots/p._", "").want(http.StatusOK, `"cell":"hub"`)
	want := []string{"west", "east", "hub", "west", "east", "hub", "west"}
	if got := homes(); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	asAdmin(t, c.first, "PATCH /v1/projects/p/scopes/s0", `{"cell": "eats"}`).want(http.StatusBadRequest, "the cells are east, hub, west")
}

func TestACellIsIgnoredWithoutASupercluster(t *testing.T) {
	t.Parallel()
	gw := gatewaytest.Start(t)
	asAdmin(t, gw, "POST /v1/projects/import", archipelago).want(http.StatusCreated, "no effect here")
	token := gw.Token(inEast, "a")
	login(t, gw, token.Token, live)
	direct(t, string(token.NATSURLs), token)
}

func TestMovingARootLosesNothingStored(t *testing.T) {
	c := openCells(t)
	east, west := c.pairIn(inEast), c.pairIn(inWest)
	moved := make(chan struct{})
	go func() {
		defer close(moved)
		if _, _, err := c.api.PatchScope(t.Context(), "p", "east", client.Patch{"cell": "west"}); err != nil {
			t.Error(err)
		}
	}()
	sent := 0
	for ; sent < 20 || c.connectionsOf(inEast, westNode) != 2; sent++ {
		east.writer.Publish(stored, sent)
	}
	<-moved
	for got, gaps := 0, 0; got < sent || gaps == 0; {
		if f := east.reader.Next(); f["type"] == "gap" && f["topic"] == live {
			gaps++
		} else {
			wiretest.Match(t, f, frame{"topic": stored, "data": got})
			got++
		}
	}
	c.awaitConnections(inEast, eastNode, 0)
	east.awaitFlow(t)
	west.wantUndisturbed(1)
	if token := c.second.Token(inEast, "a"); string(token.NATSURLs) != c.cluster.CellURL("west") {
		t.Errorf("the mint names %q", token.NATSURLs)
	}
}

func TestALostCellsRootsAreServedElsewhere(t *testing.T) {
	c := openCells(t)
	east, west, hub := c.pairIn(inEast), c.pairIn(inWest), c.pairIn(inHub)
	revoked := c.first.Token(inEast, "leaver")

	c.cluster.Stop(eastNode)
	awaitGap(east.reader, live)
	east.awaitFlow(t)
	asAdmin(t, c.first, "GET /v1/roots/p.east", "").want(http.StatusOK, `"cell":"east"`, `"failoverCell"`)
	asAdmin(t, c.first, "POST /v1/roots/p.east/revoke", `{"actor": "leaver"}`).want(http.StatusAccepted, "nats-3")
	token := c.first.Token(inEast, "a")
	direct(t, string(token.NATSURLs), token)

	// A gateway that starts now has never seen the cell.
	late := gatewaytest.Start(t, gatewaytest.On(c.cluster))
	login(t, late, token.Token, live)
	asAdmin(t, late, "POST /v1/roots/p.east/revoke", `{"actor": "other"}`).want(http.StatusAccepted, "a NATS node that has not answered")

	c.cluster.Start(eastNode)
	c.awaitConnections(inEast, eastNode, 3)
	natstest.Eventually(t, "the node to refuse the revoked token", func() bool {
		_, err := natstest.TryDirect(t, c.cluster.CellURL("east"), revoked.Token, revoked.InboxPrefix)
		return err != nil
	})
	west.wantUndisturbed(1)
	hub.wantUndisturbed(1)
}

func TestACutLinkIsAGapForTheRootsBehindIt(t *testing.T) {
	c := openCells(t)
	east, west := c.pairIn(inEast), c.pairIn(inWest)
	c.cluster.Links["east"].Cut()
	natstest.Eventually(t, "the link to break", func() bool { return c.cluster.Server(0).NumOutboundGateways() == 1 })
	c.cluster.Links["east"].Restore()
	awaitGap(east.reader, live)
	east.awaitFlow(t)
	west.wantUndisturbed(1)
}

// Each direction of a link is a connection of its own, and a direct client can be in any cell.
func TestDirectPublishesThatALinkLosesAreAGap(t *testing.T) {
	c := openCells(t)
	var clerks []*wiretest.Client
	var publish []func(data string)
	for _, scope := range []string{"east", "west"} {
		token := c.first.Token("p."+scope, "clerk", "#")
		clerk, stock := login(t, c.second, token.Token, stored), direct(t, c.cluster.CellURL("east"), token)
		clerks, publish = append(clerks, clerk), append(publish, func(data string) { stock.Send(root("p", scope).Subject(stored), data) })
		publish[len(publish)-1]("1")
		clerk.Message(stored, 1)
	}
	towardsTheFirst := c.cluster.Links["east"][1:]
	towardsTheFirst.Cut()
	for _, send := range publish {
		send("2")
	}
	towardsTheFirst.Restore()
	for _, clerk := range clerks {
		awaitGap(clerk, stored)
	}
}

func TestANodeThatReturnsUnderAnotherNameIsNotMissed(t *testing.T) {
	c := openCells(t)
	c.cluster.Stop(westNode)
	file := filepath.Join(c.cluster.Dir, "nats-4.conf")
	text, err := os.ReadFile(file)
	check(t, err)
	check(t, os.WriteFile(file, bytes.Replace(text, []byte(`server_name: "nats-4"`), nil, 1), 0o600))
	isMissed := func() bool { return control.Of(c.first.Accounts()).Cluster.Cells().IsDown("nats-4") }
	natstest.Eventually(t, "the node to be missed", isMissed)
	c.cluster.Start(westNode)
	natstest.Eventually(t, "its old name to be forgotten", func() bool { return !isMissed() })
	c.first.Token(inWest, "a")
	natstest.Eventually(t, "a revocation that every node acknowledges", func() bool {
		outcome, err := c.api.Revoke(t.Context(), inWest, "a")
		return err == nil && len(outcome.Pending) == 0
	})
}

func tokenWithClaims(root string) accounts.TokenRequest {
	return accounts.TokenRequest{Root: root, Actor: "claimer", Claims: []string{"chat"}}
}
