package gateway_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/gateway"
	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

const doorsProject = `
version: 1
project: {name: p}
accessScopes: [{slug: a, name: A, limits: {jetstream: {maxBytes: 1000}}}, {slug: b, name: B}]
apps: [{slug: chat, name: Chat, topics: [messages, log], topicConfigs: {log: {history: {}}}, rooms: [{slug: general, name: G}]}]
exports: [{scopeSlug: b, name: news, kind: stream, address: news/#, to: [p.a]}, {scopeSlug: b, name: quotes, kind: service, address: chat/general/+, to: [p.a]}]
imports: [{scopeSlug: a, name: news, from: p.b, export: news}, {scopeSlug: a, name: quotes, from: p.b, export: quotes}]
collectors: [{name: all, address: logs/#, to: p.b}]
`

// tracesAt publishes with a trace header in the raw protocol, since a stock client would not
// send one to a door node. It reports whether the trace came.
func tracesAt(t *testing.T, url string, token *accounts.Token) bool {
	t.Helper()
	raw, err := (&net.Dialer{}).DialContext(t.Context(), "tcp", strings.TrimPrefix(url, "nats://"))
	check(t, err)
	defer raw.Close()
	check(t, raw.SetDeadline(time.Now().Add(30*time.Second)))
	hello, err := json.Marshal(frame{"jwt": token.Token, "headers": true, "verbose": false})
	check(t, err)
	inbox := token.InboxPrefix + ".trace"
	header := "NATS/1.0\r\nNats-Trace-Dest: " + inbox + "\r\n\r\n"
	lines := bufio.NewScanner(raw)
	lines.Scan()
	fmt.Fprintf(raw, "CONNECT %s\r\nSUB %s 1\r\nPING\r\n", hello, inbox)
	for lines.Scan() && lines.Text() != "PONG" {
	}
	if lines.Text() != "PONG" {
		t.Fatalf("the login failed: %v", lines.Err())
	}
	fmt.Fprintf(raw, "HPUB p.a.untraced.x.y %d %d\r\n%s\r\n", len(header), len(header), header)
	for lines.Scan() {
		if strings.HasPrefix(lines.Text(), "MSG "+inbox) {
			return true
		}
	}
	check(t, lines.Err()) // NATS has hung up
	return false
}

func TestDirectClientsAtADoorNode(t *testing.T) {
	t.Parallel()
	cluster := natstest.WithDoors(t, 2)
	door, doors := cluster.NodeURL(3), cluster.NodeURL(3)+","+cluster.NodeURL(4)
	gw := gatewaytest.Start(t, gatewaytest.On(cluster), func(c *gateway.Config) { c.NATSDoorURL = strings.ReplaceAll(doors, "//", "//user:secret@") })
	gw.Apply(doorsProject)
	token := gw.Token("p.a", "stock", "#", "$shared/#", "$services/#")
	stock := direct(t, door, token)

	t.Run("are sent there, and backends with JetStream are not", func(t *testing.T) {
		if string(token.NATSURLs) != doors || len(stock.DiscoveredServers()) > 0 {
			t.Errorf("the mint names %s, and the node %q", token.NATSURLs, stock.DiscoveredServers())
		}
		backend := openStreams(t, gw, "p.a")
		backend.awaitAPI()
		if slices.Contains(backend.Servers(), door) {
			t.Errorf("the backend may move to %q", backend.Servers())
		}
	})

	t.Run("cannot have a message traced", func(t *testing.T) {
		if !tracesAt(t, cluster.NodeURL(0), token) {
			t.Error("an ordinary node sent no trace, so this shows nothing")
		}
		if tracesAt(t, door, token) {
			t.Error("the door node sent a trace")
		}
	})

	t.Run("talk to the gateway door and to each other, with history and links", func(t *testing.T) {
		const log = "chat/general/log"
		browser := login(t, gw, gw.Token("p.a", "ann").Token, general, log)
		partner := login(t, gw, gw.Token("p.b", "partner", "#").Token)
		heard, shared := direct(t, cluster.NodeURL(4), token).Listen(generalInA), stock.Listen("p.a.$shared.news.>")
		cluster.AwaitInterest()

		stock.Send(generalInA, "1")
		browser.Message(general, 1)
		natstest.Next(t, heard, "1")
		browser.Publish(general, 2)
		natstest.Next(t, heard, "2")
		browser.Message(general, 2)
		stock.Send("p.a.chat.general.log", "3")
		if stored := browser.Expect(frame{"data": 3}); stored["cursor"] == nil {
			t.Errorf("it was not stored: %v", stored)
		}
		partner.Publish("news/eur", 4)
		natstest.Next(t, shared, "4")
	})

	t.Run("never pass for a partner's own clients, nor reach it without a name", func(t *testing.T) {
		reader := login(t, gw, gw.Token("p.b", "reader").Token, "chat/general/log")
		partner := login(t, gw, gw.Token("p.b", "partner", "#", "$scopes/#").Token, "$scopes/#")
		partner.Want(frame{"type": "serve", "topic": "chat/general/quote"}, frame{"type": "serving"})
		named := direct(t, cluster.NodeURL(0), token)
		cluster.AwaitInterest()

		check(t, stock.PublishRequest("p.a.$services.quotes.quote", stock.NewInbox(), []byte("1")))
		stock.Send("p.a.logs.x", "2")
		stock.Send("p.a.$services.quotes.log", "3")
		natstest.Eventually(t, "all three to be dropped", func() bool {
			metrics := asAdmin(t, gw, "GET /metrics", "").text
			return strings.Contains(metrics, `reason="unknown_caller"} 2`) && strings.Contains(metrics, `reason="capture_unknown_origin"} 1`)
		})
		direct(t, cluster.NodeURL(0), gw.Token("p.b", "own")).Send("p.b.chat.general.log", "0")
		reader.Expect(frame{"type": "message", "data": 0})
		check(t, named.PublishRequest("p.a.$services.quotes.quote", named.NewInbox(), []byte("4")))
		partner.Expect(frame{"type": "request", "data": 4, "fromRoot": "p.a"})
		named.Send("p.a.logs.x", "5")
		partner.Expect(frame{"data": 5, "fromRoot": "p.a"})
	})

	t.Run("are revoked, and a door node that has not answered is named", func(t *testing.T) {
		asAdmin(t, gw, "POST /v1/roots/p.a/revoke", `{"actor": "stock"}`).want(200)
		stock.WaitClosed()
		wantRefusedDirect(t, door, token)
		gw.Stop()
		cluster.Stop(4)
		gw.Resume()
		asAdmin(t, gw, "POST /v1/roots/p.a/revoke", `{"actor": "ann"}`).want(202)
		check(t, gw.Accounts().Ready())
	})

	t.Run("a gateway refuses to use one", func(t *testing.T) {
		_, err := gateway.New(t.Context(), gateway.Config{NATSURL: cluster.URL() + "," + door, KeysFile: cluster.KeysFile, AdminKey: gatewaytest.AdminKey})
		if err == nil || !strings.Contains(err.Error(), "nats-4 takes no headers") {
			t.Errorf("got %v", err)
		}
	})
}
