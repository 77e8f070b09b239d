//go:build unix

package integration

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/scopewire/scopewire/client"
	"github.com/scopewire/scopewire/integration/internal/rig"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/wiretest"
)

func unknownTopic(t *testing.T, c *wiretest.Client, topic string) {
	t.Helper()
	for _, kind := range []string{"subscribe", "publish"} {
		c.Want(frame{"type": kind, "topic": topic, "data": "stray"}, frame{"type": "error", "error": "unknown_topic", "code": 42940})
	}
}

// ends reads on until the gateway closes the connection for the reason.
func ends(t *testing.T, c *wiretest.Client, reason client.Code) {
	t.Helper()
	wiretest.Match(t, await(c, "disconnect"), frame{"reason": reason})
}

// keepsRootsApart has every root use one address through each gateway and each
// direct door. All in a root hear that root's messages, and nothing else.
func keepsRootsApart(t *testing.T, gateways []*rig.Gateway, directDoors ...string) {
	t.Helper()
	type party struct {
		say  func(text string)
		hear func(text string)
	}
	parties := map[string][]party{}
	for _, root := range []string{east, west, unscoped} {
		token := mint(t, gateways[0].API, root, "same-name")
		for _, url := range directDoors {
			d := direct(t, url, token)
			sub := d.Listen(root + callsTokens)
			parties[root] = append(parties[root], party{
				func(text string) { d.Send(root+callsTokens, `"`+text+`"`) },
				func(text string) { natstest.Next(t, sub, `"`+text+`"`) },
			})
		}
		for _, g := range gateways {
			c := login(t, g, token.Token)
			c.Subscribe(calls)
			parties[root] = append(parties[root], party{
				func(text string) { c.Publish(calls, text) },
				func(text string) { wiretest.Match(t, await(c, "message"), frame{"topic": calls, "data": text}) },
			})
		}
	}
	// A stray message would stand in line before the next one that is expected.
	for range 2 {
		for root, members := range parties {
			for _, speaker := range members {
				speaker.say(root)
				for _, listener := range members {
					listener.hear(root)
				}
			}
		}
	}
}

func TestScopes(t *testing.T) {
	takeTurn(t)
	g := programs.Embedded(t).Up()
	tokens := importHarbor(t, g.API)
	doors := []string{g.NATSURL, g.NATSWebSocketURL}

	t.Run("one address, three roots, every door", func(t *testing.T) {
		keepsRootsApart(t, []*rig.Gateway{g}, doors...)
	})

	t.Run("the own scope may be written out, and deliveries keep the subscriber's spelling", func(t *testing.T) {
		const long = "dock/east/crane/calls"
		edda, emil := login(t, g, tokens["edda"]), wiretest.Login(t, g.URL, tokens["emil"], wiretest.MsgPack)
		edda.Subscribe(calls)
		emil.Subscribe(long)
		for _, spelling := range []string{calls, long} {
			edda.Publish(spelling, spelling)
			edda.Message(calls, spelling)
			wiretest.Match(t, emil.Message(long, spelling), frame{"from": "edda"})
		}
	})

	t.Run("an actor that may only publish needs no scope in its address", func(t *testing.T) {
		token, err := g.API.Mint(bounded(t), client.TokenRequest{Root: east, Actor: "buoy", Grants: []client.Grant{{Pattern: calls, Permission: "publish"}}})
		rig.Check(t, err)
		edda, buoy := login(t, g, tokens["edda"]), login(t, g, token.Token)
		edda.Subscribe(calls)
		for _, spelling := range []string{calls, "dock/east/crane/calls"} {
			buoy.Publish(spelling, spelling)
			edda.Message(calls, spelling)
		}
		buoy.Want(frame{"type": "subscribe", "topic": calls}, frame{"type": "error"})
		for _, url := range doors {
			if d := direct(t, url, token); !d.Refused(func() { d.Listen(east + callsTokens) }) {
				t.Errorf("%s let it subscribe", url)
			}
		}
	})

	t.Run("another scope's address, or one that fits no grant, is unknown", func(t *testing.T) {
		edda, pilot := login(t, g, tokens["edda"]), login(t, g, tokens["pilot"])
		for _, topic := range []string{"dock/west/crane/calls", "dock/_/crane/calls", "dock/crane/unheard-of", "dock/attic/calls"} {
			unknownTopic(t, edda, topic)
		}
		unknownTopic(t, pilot, "dock/east/crane/calls")
		for _, url := range doors {
			d := direct(t, url, mint(t, g.API, east, "wide", "#"))
			for _, subject := range []string{west + callsTokens, unscoped + callsTokens, "harbor.*" + callsTokens, ">"} {
				if !d.Refused(func() { d.Listen(subject) }) || !d.Refused(func() { d.Send(subject, "stray") }) {
					t.Errorf("%s admits %s to a token of %s", url, subject, east)
				}
			}
		}
	})

	t.Run("under the widest grant another scope's slug is only a name", func(t *testing.T) {
		wide, wanda := login(t, g, mint(t, g.API, east, "wide", "#").Token), login(t, g, tokens["wanda"])
		wide.Subscribe("dock/west/crane/calls")
		wanda.Subscribe(calls)
		for range 2 {
			wide.Publish("dock/west/crane/calls", "from east")
			wide.Message("dock/west/crane/calls", "from east")
			wanda.Publish(calls, "from west")
			wanda.Message(calls, "from west")
		}
	})

	t.Run("every app has the same scopes", func(t *testing.T) {
		const desk = "office/desk/calls"
		edda, wanda := login(t, g, tokens["edda"]), login(t, g, tokens["wanda"])
		wiretest.Match(t, edda.Subscribe(desk), frame{"subject": "harbor.east.office.desk.calls"})
		wiretest.Match(t, wanda.Subscribe(desk), frame{"subject": "harbor.west.office.desk.calls"})
	})

	t.Run("presence and lobbies stay in the root", func(t *testing.T) {
		for _, ref := range []string{"edda", "wanda", "pilot"} {
			c := login(t, g, tokens[ref])
			c.Want(frame{"type": "presence", "roomId": "crane", "data": ref}, frame{"type": "presenceSet"})
			members, _ := c.Ask(frame{"type": "getPresence", "roomId": "crane"})["data"].([]any)
			rooms, _ := c.Ask(frame{"type": "lobbySubscribe", "lobbyId": "tower"})["presence"].(map[string]any)
			if crane, _ := rooms["crane"].(map[string]any); len(members) != 1 || len(crane) != 1 || crane[ref] == nil {
				t.Errorf("%s sees %v in the room and %v in the lobby, want only itself", ref, members, rooms)
			}
		}
	})

	t.Run("an actor's scope must be one of its project's", func(t *testing.T) {
		_, _, err := g.API.PutActor(bounded(t), "harbor", client.Actor{Ref: "lost", Name: "Lost", ActorType: "user", ScopeSlug: "north"})
		if err == nil {
			t.Error("an actor was put into a scope that does not exist")
		}
		for _, slug := range []string{"North", "-north", "north-", "north.quay", "_"} {
			if _, _, err := g.API.PutScope(bounded(t), "harbor", client.Scope{Slug: slug, Name: "North"}); err == nil {
				t.Errorf("%q was accepted as a scope's slug", slug)
			}
		}
	})

	t.Run("a move ends what the actor had in its old scope", func(t *testing.T) {
		emil, minted := login(t, g, tokens["emil"]), mint(t, g.API, east, "edda")
		emil.Subscribe(calls)
		onNATS, err := g.API.Mint(bounded(t), client.TokenRequest{Root: east, Actor: "emil"})
		rig.Check(t, err)
		d := direct(t, g.NATSURL, onNATS)
		_, _, err = g.API.PatchActor(bounded(t), "harbor", "emil", client.Patch{"scopeSlug": "west"})
		rig.Check(t, err)
		wiretest.Match(t, emil.Next(), frame{"type": "disconnect"})
		d.WaitClosed()
		wiretest.Match(t, login(t, g, tokens["emil"]).Auth, frame{"root": west})
		rig.Check(t, knock(g.NATSURL, minted.Token))
	})

	t.Run("an inactive or deleted scope refuses its actors", func(t *testing.T) {
		token := mint(t, g.API, west, "guest")
		wanda, overTCP, overWebSocket := login(t, g, tokens["wanda"]), direct(t, doors[0], token), direct(t, doors[1], token)
		refused := func() {
			t.Helper()
			for _, secret := range []string{tokens["wanda"], token.Token} {
				wiretest.Match(t, wiretest.TryLogin(t, g.URL, secret, wiretest.JSON).Auth, frame{"success": false, "retryable": false})
			}
			for _, url := range doors {
				wantRefused(t, url, token.Token)
			}
		}
		_, _, err := g.API.PatchScope(bounded(t), "harbor", "west", client.Patch{"isActive": false})
		rig.Check(t, err)
		ends(t, wanda, client.ErrTokenRevoked)
		overTCP.WaitClosed()
		overWebSocket.WaitClosed()
		refused()

		_, _, err = g.API.PatchScope(bounded(t), "harbor", "west", client.Patch{"isActive": true})
		rig.Check(t, err)
		wiretest.Match(t, login(t, g, tokens["wanda"]).Auth, frame{"root": west})

		for _, ref := range []string{"wanda", "emil"} {
			_, err = g.API.DeleteActor(bounded(t), "harbor", ref)
			rig.Check(t, err)
		}
		_, err = g.API.DeleteScope(bounded(t), "harbor", "west")
		rig.Check(t, err)
		refused()
	})
}

func TestAuthFileTokensStayInTheirScope(t *testing.T) {
	takeTurn(t)
	file := filepath.Join(t.TempDir(), "auth.yaml")
	rig.Check(t, os.WriteFile(file, []byte(`tokens:
  the-secret-of-edda:
    {actorTokenId: edda, projectId: harbor, scopeSlug: east, allowedTopics: [
      {pattern: "dock/east/crane/#", permission: pubSub}, {pattern: "dock/west/crane/#", permission: pubSub}]}
  the-secret-of-wanda:
    {actorTokenId: wanda, projectId: harbor, scopeSlug: west, allowedTopics: [{pattern: "dock/west/crane/#", permission: pubSub}]}
`), 0o600))
	g := programs.Embedded(t, "--auth-file", file).Up()
	edda, wanda := login(t, g, "the-secret-of-edda"), login(t, g, "the-secret-of-wanda")
	edda.Subscribe(calls)
	wanda.Subscribe(calls)
	edda.Publish("dock/west/crane/calls", "meant for west")
	for range 2 {
		wanda.Publish(calls, "west")
		wanda.Message(calls, "west")
		edda.Publish(calls, "east")
		edda.Message(calls, "east")
	}
}
