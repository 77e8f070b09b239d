package gateway_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
	"github.com/scopewire/scopewire/internal/testkit/wiretest"
)

// field decodes one top-level field of the answer.
func field[T any](a answer, name string) (value T) {
	a.t.Helper()
	var fields map[string]json.RawMessage
	check(a.t, json.Unmarshal([]byte(a.text), &fields))
	check(a.t, json.Unmarshal(fields[name], &value))
	return value
}

func wantChanges(a answer, want ...string) {
	a.t.Helper()
	var got []string
	for _, c := range field[[]map[string]string](a, "changes") {
		got = append(got, c["action"]+" "+c["kind"]+" "+c["name"])
	}
	if !slices.Equal(got, want) {
		a.t.Fatalf("%s changes %q, want %q", a.request, got, want)
	}
}

func TestAnExportKeepsTrackOfWhatTheAPIDid(t *testing.T) {
	t.Parallel()
	old, fresh := gatewaytest.Start(t), gatewaytest.Start(t)
	old.Apply(desk("p"))
	for _, edit := range [][2]string{
		{"PUT /v1/projects/p/scopes/west", `{"name": "West"}`},
		{"PUT /v1/projects/p/apps/chat/rooms/extra", `{"name": "X"}`},
		{"PUT /v1/projects/p/actors/wes", `{"name": "Wes", "actorType": "user", "scopeSlug": "west"}`},
		{"PUT /v1/roots/p.west/exports/feed", `{"kind": "stream", "address": "news/#", "to": ["p.*"]}`},
		{"PUT /v1/roots/p._/imports/mine", `{"from": "p.west", "export": "feed"}`},
		{"PUT /v1/projects/p/imports/ours", `{"from": "p.west", "export": "feed"}`},
		{"PUT /v1/projects/p/collectors/all", `{"address": "chat/#", "to": "p._"}`},
	} {
		asAdmin(t, old, edit[0], edit[1]).want(201)
	}
	asAdmin(t, old, "PATCH /v1/projects/p/scopes/south", `{"isActive": false}`).want(200)
	asAdmin(t, old, "PATCH /v1/projects/p/actors/ann", `{"appAccess": null}`).want(200)
	exported := export(t, old, "p")

	asAdmin(t, fresh, "POST /v1/projects/import", exported).want(201)
	for _, gw := range []*gatewaytest.Server{old, fresh} {
		for _, document := range []string{desk("p"), exported, desk("p")} {
			applied := asAdmin(t, gw, "PUT /v1/projects/p", document).want(200)
			if got := export(t, gw, "p"); got != exported {
				t.Fatalf("the project became %s\nand was %s", got, exported)
			}
			wantChanges(applied)
		}
	}
	// The same export does not undo what the API has done since.
	asAdmin(t, fresh, "PATCH /v1/projects/p/actors/ann", `{"claims": ["since"]}`).want(200)
	wantChanges(asAdmin(t, fresh, "PUT /v1/projects/p", exported).want(200, "actor ann"))

	// The document still rules over its own entries, and still lifts no suspension.
	next := strings.NewReplacer(`, {"slug": "east", "name": "East"}`, "", `"South"`, `"Far south"`).Replace(desk("p"))
	wantChanges(asAdmin(t, fresh, "PUT /v1/projects/p", next).want(200, "stays suspended"), "delete scope east", "update scope south")
}

func TestApplyReportsAndAuditsEachChange(t *testing.T) {
	t.Parallel()
	gw := gatewaytest.Start(t)
	gw.Apply(desk("p"))
	gw.Apply(desk("partner"))
	asAdmin(t, gw, "PUT /v1/projects/p/actors/eve", `{"name": "Eve", "actorType": "user", "scopeSlug": "east"}`).want(201)
	asAdmin(t, gw, "PUT /v1/roots/partner._/exports/hidden", `{"kind": "stream", "address": "news/#", "to": ["p.east", "p.north"]}`).want(201)
	keyID := field[string](asAdmin(t, gw, "POST /v1/keys", `{"name": "k", "root": "p.east"}`).want(201), "id")
	next := strings.NewReplacer(`"east", "name": "East"`, `"west", "name": "West"`, `"Ann"`, `"Anne"`, `"Ops"`, `"Operations"`, `"web"`, `"app"`,
		`, {"slug": "billing", "name": "B"}`, "").Replace(deskWith("p", "", "", anExport))
	want := []string{
		"update app ops", "create signingKey app", "delete signingKey web", "delete scope east", "create scope west",
		"delete room chat/billing", "update actor ann", "delete actor eve", "create export north/feed", "delete key " + keyID,
	}

	before := asAdmin(t, gw, "GET /v1/backup", "").text
	wantChanges(asAdmin(t, gw, "POST /v1/projects/p/plan", next).want(200, "!accessToken", "!sk_live_"), want...)
	asAdmin(t, gw, "POST /v1/projects/p/plan", deskWith("p", "", "", overlappingImports)).want(409, "overlaps")
	asAdmin(t, gw, "POST /v1/projects/new/plan", desk("new")).want(200, `{"action":"create","kind":"project","name":"new"}`)
	asAdmin(t, gw, "GET /v1/projects/p/audit", "").want(200, "!.delete")
	if asAdmin(t, gw, "GET /v1/backup", "").text != before {
		t.Fatal("a dry run changed state")
	}

	wantChanges(asAdmin(t, gw, "PUT /v1/projects/p", next).want(200), want...)
	var audited []string
	for _, event := range field[[]accounts.Event](asAdmin(t, gw, fmt.Sprint("GET /v1/projects/p/audit?limit=", len(want)+1), ""), "items")[1:] {
		kind, action, _ := strings.Cut(event.Action, ".")
		audited = slices.Insert(audited, 0, action+" "+kind+" "+event.Target)
	}
	if !slices.Equal(audited, want) {
		t.Errorf("the audit log has %q", audited)
	}
	asAdmin(t, gw, "GET /v1/projects/partner/audit?limit=1", "").want(200, "export.update", "hidden")
	wantChanges(asAdmin(t, gw, "PUT /v1/projects/p", next).want(200))
}

// storeIn publishes a message to the history of a root of tickets, and retains it.
func storeIn(t *testing.T, gw *gatewaytest.Server, root, text string) {
	t.Helper()
	asAdmin(t, gw, "POST /v1/roots/"+root+"/publish", `{"topic": "`+ticket+`", "data": "`+text+`", "retain": true}`).want(200)
}

func historyOf(t *testing.T, gw *gatewaytest.Server, root string) answer {
	t.Helper()
	return asAdmin(t, gw, "GET /v1/roots/"+root+"/history?topic="+ticket, "")
}

func TestAScopeThatADocumentRemoved(t *testing.T) {
	t.Parallel()
	gw := gatewaytest.Start(t)
	withoutNorth := func(slug string) string { return tickets(slug, catsActor, northScope) }
	undelete := func(t *testing.T, slug, query string) answer {
		t.Helper()
		return asAdmin(t, gw, "POST /v1/projects/"+slug+"/scopes/north/undelete"+query, "")
	}
	removeNorth := func(t *testing.T, slug, text string) {
		t.Helper()
		gw.Apply(tickets(slug))
		storeIn(t, gw, slug+".north", text)
		gw.Apply(withoutNorth(slug))
	}
	t.Run("comes back with its data and none of its rights", func(t *testing.T) {
		catsToken := gw.Apply(tickets("p"))["cat"]
		storeIn(t, gw, "p.north", "kept")
		key := field[string](asAdmin(t, gw, "POST /v1/keys", `{"name": "k", "root": "p.north"}`), "key")
		for _, link := range [][2]string{{"north", "south"}, {"south", "north"}} {
			asAdmin(t, gw, "PUT /v1/roots/p."+link[0]+"/exports/feed", `{"kind": "stream", "address": "news/#", "to": ["p.`+link[1]+`"]}`).want(201)
			asAdmin(t, gw, "PUT /v1/roots/p."+link[1]+"/imports/feed", `{"from": "p.`+link[0]+`", "export": "feed"}`).want(201)
		}
		minted := gw.Token("p.north", "guest", "help/#")
		socket, stock := login(t, gw, minted.Token, "help/live"), direct(t, gw.NATSURL(), minted)

		gw.Apply(withoutNorth("p"))
		wiretest.Match(t, socket.Closed(4001)[0], frame{"reason": "token_revoked"})
		stock.WaitClosed()
		historyOf(t, gw, "p.north").want(404)
		gw.Restart()
		asAdmin(t, gw, "GET /v1/projects/p/removed-scopes", "").want(200, `"slug":"north"`, minted.Account)

		undelete(t, "p", "").want(200, minted.Account)
		gw.Apply(withoutNorth("p"))
		historyOf(t, gw, "p.north").want(200, "kept")
		token := gw.Token("p.north", "guest", "help/#")
		login(t, gw, token.Token, ticket).Expect(frame{"type": "message", "data": "kept"})
		direct(t, gw.NATSURL(), token)

		wantRefused(t, gw, minted.Token)
		wantRefused(t, gw, catsToken)
		wantRefusedDirect(t, gw.NATSURL(), minted)
		call(t, gw, key, "GET /v1/roots/p.north", "").want(401)
		asAdmin(t, gw, "PUT /v1/roots/p.north/imports/feed", `{"from": "p.south", "export": "feed"}`).want(403, "not_offered")
		asAdmin(t, gw, "PUT /v1/roots/p.north/exports/feed", `{"kind": "stream", "address": "news/#", "to": ["p.south"]}`).want(201)
		asAdmin(t, gw, "GET /v1/roots/p.south/imports/feed", "").want(200, "withdrawn")
		asAdmin(t, gw, "GET /v1/projects/p/removed-scopes", "").want(200, "!north")
		undelete(t, "p", "").want(409)
	})
	t.Run("is not the scope that is made again", func(t *testing.T) {
		removeNorth(t, "again", "first")
		first := field[[]map[string]string](asAdmin(t, gw, "GET /v1/projects/again/removed-scopes", ""), "items")[0]["account"]
		asAdmin(t, gw, "PUT /v1/projects/again", tickets("again")).want(200, "new, empty tenant")
		historyOf(t, gw, "again.north").want(200, "!first")
		undelete(t, "again", "").want(409)

		removeNorth(t, "again", "second")
		next := field[string](asAdmin(t, gw, "GET /v1/projects/again/removed-scopes?limit=1", ""), "next")
		asAdmin(t, gw, "GET /v1/projects/again/removed-scopes?after="+next, "").want(200, "north", "!next")
		undelete(t, "again", "?account="+first).want(200)
		historyOf(t, gw, "again.north").want(200, "first", "!second")
	})
	t.Run("is erased by a deletion", func(t *testing.T) {
		removeNorth(t, "erased", "gone")
		asAdmin(t, gw, "DELETE /v1/projects/erased/scopes/north", "").want(204, "!recreate")
		undelete(t, "erased", "").want(404)
		asAdmin(t, gw, "DELETE /v1/projects/erased/scopes/north", "").want(404)

		asAdmin(t, gw, "DELETE /v1/projects/erased/scopes/south", "").want(204, "will recreate it")
		asAdmin(t, gw, "POST /v1/projects/erased/scopes/south/undelete", "").want(404)
	})
	t.Run("is erased with its project", func(t *testing.T) {
		removeNorth(t, "whole", "gone")
		asAdmin(t, gw, "DELETE /v1/projects/whole", "").want(204)
		gw.Apply(withoutNorth("whole"))
		undelete(t, "whole", "").want(404)
	})
}
