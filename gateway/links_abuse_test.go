package gateway_test

import (
	"strings"
	"testing"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
)

func deskWithHistory(slug string) string {
	return strings.Replace(desk(slug), `"topics": ["messages"]`, `"topics": ["messages"], "topicConfigs": {"messages": {"history": {}}}`, 1)
}

// NATS sends a partner's answer to whatever reply subject the caller named.
func TestAnswerOverLinkCannotBeAimed(t *testing.T) {
	t.Parallel()
	gw := gatewaytest.Start(t)
	gw.Apply(deskWithHistory("p"))
	link(t, gw, "service", "echo", root("p", "south"), "echo", root("p", "north"))
	link(t, gw, "stream", "feed", root("p", "east"), "feed/#", root("p", "north"))
	server, victim := login(t, gw, gw.Token("p.south", "echo", "#").Token), login(t, gw, gw.Token("p.north", "victim", "#").Token, "#")
	server.Want(frame{"type": "serve", "topic": "echo"}, frame{"type": "serving"})
	caller := direct(t, gw.NATSURL(), gw.Token("p.north", "caller", "$services/echo"))
	for _, target := range []string{"p.north.vault.x", "p.north.$shared.feed.eur", "p.north.chat.general.messages"} {
		check(t, caller.PublishRequest("p.north.$services.echo", target, []byte("0")))
		server.Send(frame{"type": "reply", "id": server.Expect(frame{"type": "request"})["id"], "data": "aimed"})
	}
	server.Publish("barrier", 0)
	for _, addr := range []string{"vault.x", "chat.general.messages"} {
		direct(t, gw.NATSURL(), gw.Token("p.north", "honest", "#")).Send("p.north."+addr, "1")
		victim.Message("#", 1)
	}
}

// A call over a link also matches the exporter's own collectors and history.
func TestPartnersCallIsNotTheScopeSpeaking(t *testing.T) {
	t.Parallel()
	gw := gatewaytest.Start(t)
	gw.Apply(deskWithHistory("p"))
	link(t, gw, "service", "chat", root("p", "north"), "chat/#", root("p", "south"))
	done{t}.change(gw.Accounts().PutCollector(t.Context(), "p", accounts.Collector{Name: "all", Address: "chat/#", To: "p._"}))
	backend, member := login(t, gw, gw.Token("p._", "backend", "#").Token, "$scopes/#"), login(t, gw, gw.Token("p.north", "member").Token, general)
	partner := gw.Token("p.south", "partner", "#")
	login(t, gw, partner.Token).Publish("$services/chat/general/messages", 1)
	member.Expect(frame{"data": 1, "fromRoot": "p.south", "from": "partner", "cursor": nil})
	direct(t, gw.NATSURL(), partner).Send("p.south.$services.chat.general.messages", "2")
	member.Expect(frame{"data": 2, "cursor": nil})
	direct(t, gw.NATSURL(), gw.Token("p.north", "own")).Send("p.north.chat.general.messages", "3")
	member.Message(general, 3)
	backend.Expect(frame{"data": 3, "fromRoot": "p.north"})
}

// NATS refuses an account with both m.*.* and m.eu.>, though neither holds the other.
func TestNoSetOfExportsBlocksAChange(t *testing.T) {
	t.Parallel()
	gw := gatewaytest.Start(t)
	gw.Apply(desk("p"))
	north, store := root("p", "north"), gw.Accounts()
	link(t, gw, "stream", "a", north, "m/#", root("p", ""))
	link(t, gw, "stream", "b", north, "m/eu/#", root("p", "south"))
	link(t, gw, "stream", "c", north, "m/+/+", root("p", "east"))
	done{t}.change(store.DeleteExport(t.Context(), north, "a"))
	done{t}.change(store.Revoke(t.Context(), north, "ann"))
	south, east := login(t, gw, gw.Token("p.south", "x", "#").Token, "$shared/#"), login(t, gw, gw.Token("p.east", "x", "#").Token, "$shared/#")
	writer := login(t, gw, gw.Token("p.north", "x", "#").Token)
	for _, addr := range []string{"m/us/a/deep", "m/eu/a/deep", "m/us/a"} {
		writer.Publish(addr, addr)
	}
	south.Expect(frame{"data": "m/eu/a/deep"})
	east.Expect(frame{"data": "m/us/a"})

	// Nor does one scope's import stand in the way of its project's.
	done{t}.put(store.PutExport(t.Context(), root("p", ""), accounts.Export{Name: "news", Kind: "stream", Address: "news", To: []string{"p.*"}}))
	done{t}.put(store.PutImport(t.Context(), north, accounts.Import{Name: "mine", From: "p._", Export: "news"}))
	done{t}.put(store.PutProjectImport(t.Context(), "p", accounts.Import{Name: "ours", From: "p._", Export: "news"}))
	wantStatus(t, gw, north, "mine", "overlapping")
}
