package gateway_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
)

const (
	ticket      = "help/t-7/messages"
	catsEntry   = `"roomAccess": [{"appSlug": "help", "roomSlug": "t-7", "permission": "pubSub"}],`
	catsActor   = `{"ref": "cat", ` + catsEntry + ` "name": "Cat", "actorType": "user", "scopeSlug": "north", ` + helpAccess + `},`
	helpAccess  = `"appAccess": [{"appSlug": "help", "permission": "pubSub"}]`
	northScope  = `{"slug": "north", "name": "North"}, `
	ticketsRoom = `"name": "T-7"`
)

// tickets returns a project in which cat has the room t-7 and dan has t-8, less the parts given.
func tickets(slug string, without ...string) string {
	document := `{"version": 1, "project": {"name": "` + slug + `"},
	"accessScopes": [` + northScope + `{"slug": "south", "name": "South"}],
	"apps": [{"slug": "help", "name": "Help", "accessMode": "restricted", "topics": ["messages"], "topicConfigs": {"messages": {"history": {}}},
		"rooms": [{"slug": "t-7", ` + ticketsRoom + `}, {"slug": "t-8", "name": "T-8"}]}],
	"actors": [` + catsActor + `{"ref": "dan", "name": "Dan", "actorType": "user", "scopeSlug": "south", ` + helpAccess + `,
		"roomAccess": [{"appSlug": "help", "roomSlug": "t-8", "permission": "pubSub"}]}]}`
	for _, part := range without {
		document = strings.Replace(document, part, "", 1)
	}
	return document
}

func withInRoom(document, field string) string {
	return strings.Replace(document, ticketsRoom, ticketsRoom+", "+field, 1)
}

func wantTicketClosed(t *testing.T, gw *gatewaytest.Server, slug string) {
	t.Helper()
	dan := login(t, gw, gw.Token(slug+".south", "dan").Token)
	for _, kind := range []string{"subscribe", "history"} {
		dan.Want(frame{"type": kind, "topic": ticket}, frame{"error": "unknown_topic"})
	}
}

func wantTicketOpen(t *testing.T, gw *gatewaytest.Server, slug string) {
	t.Helper()
	login(t, gw, gw.Token(slug+".south", "dan").Token, ticket)
}

func TestARoomStaysPrivateWhenItsLastMemberGoes(t *testing.T) {
	t.Parallel()
	gw := gatewaytest.Start(t)
	for slug, route := range map[string]struct {
		request, body string
		status        int
	}{
		"patch-actor":    {"PATCH /actors/cat", `{"roomAccess": null}`, 200},
		"put-actor":      {"PUT /actors/cat", `{"name": "Cat", "actorType": "user"}`, 200},
		"delete-actor":   {"DELETE /actors/cat", "", 204},
		"delete-scope":   {"DELETE /scopes/north", "", 204},
		"document-entry": {"PUT ", tickets("document-entry", catsEntry), 200},
		"document-actor": {"PUT ", tickets("document-actor", catsActor), 200},
		"document-scope": {"PUT ", tickets("document-scope", catsActor, northScope), 200},
	} {
		t.Run(slug, func(t *testing.T) {
			project := " /v1/projects/" + slug
			room := project + "/apps/help/rooms/t-7"
			gw.Apply(tickets(slug))
			asAdmin(t, gw, strings.Replace(route.request, " ", project, 1), route.body).want(route.status, "stays private", "help/t-7")
			wantTicketClosed(t, gw, slug)
			asAdmin(t, gw, "GET"+room, "").want(200, `"private":true`, "!typeGrants")

			gw.Apply(strings.Replace(tickets(slug, catsActor), "T-7", "Renamed", 1))
			asAdmin(t, gw, "PUT"+room, `{"name": "Again"}`).want(200, `"private":true`, "stays private")
			wantTicketClosed(t, gw, slug)
			asAdmin(t, gw, "PUT"+room, `{"name": "Open", "private": false}`).want(200, "!warnings")
			wantTicketOpen(t, gw, slug)
		})
	}
}

func TestWhatOpensARoom(t *testing.T) {
	t.Parallel()
	gw := gatewaytest.Start(t)
	const (
		opened  = `"private": false`
		forBots = `"typeGrants": [{"actorType": "service", "permission": "pubSub"}]`
	)
	t.Run("the member that lost it is out too, and after a restart", func(t *testing.T) {
		cat := login(t, gw, gw.Apply(tickets("out"))["cat"], ticket)
		gw.Apply(tickets("out", catsEntry))
		cat.Expect(frame{"type": "unsubscribed", "topic": ticket})
		gw.Restart()
		wantTicketClosed(t, gw, "out")
	})
	t.Run("removing its only type grants does", func(t *testing.T) {
		gw.Apply(withInRoom(tickets("typed", catsEntry), forBots))
		wantTicketClosed(t, gw, "typed")
		gw.Apply(tickets("typed", catsEntry))
		wantTicketOpen(t, gw, "typed")
	})
	t.Run("removing type grants and members does not", func(t *testing.T) {
		gw.Apply(withInRoom(tickets("both"), forBots))
		gw.Apply(withInRoom(tickets("both", catsEntry), forBots))
		login(t, gw, gw.Apply(strings.Replace(withInRoom(tickets("both"), forBots), `"cat", `+catsEntry+` "name": "Cat", "actorType": "user"`, `"bot", "name": "B", "actorType": "service"`, 1))["bot"], ticket)
		gw.Apply(tickets("both", catsEntry))
		wantTicketClosed(t, gw, "both")
	})
	t.Run("leaving private: true out does not", func(t *testing.T) {
		gw.Apply(withInRoom(tickets("marked", catsEntry), `"private": true`))
		wantTicketClosed(t, gw, "marked")
		gw.Apply(tickets("marked", catsEntry))
		wantTicketClosed(t, gw, "marked")
		gw.Apply(withInRoom(tickets("marked", catsEntry), opened))
		wantTicketOpen(t, gw, "marked")
	})
	t.Run("a document's private: false does once the member is gone", func(t *testing.T) {
		asAdmin(t, gw, "PUT /v1/projects/late", withInRoom(tickets("late"), opened)).want(http.StatusCreated, "in spite of private: false")
		wantTicketClosed(t, gw, "late")
		gw.Apply(withInRoom(tickets("late", catsEntry), opened))
		wantTicketOpen(t, gw, "late")
	})
	t.Run("a private: false from before the member came does not", func(t *testing.T) {
		document := withInRoom(tickets("stale", catsEntry), opened)
		gw.Apply(document)
		asAdmin(t, gw, "PATCH /v1/projects/stale/actors/cat", "{"+strings.TrimSuffix(catsEntry, ",")+"}").want(200)
		asAdmin(t, gw, "PATCH /v1/projects/stale/actors/cat", `{"roomAccess": null}`).want(200)
		asAdmin(t, gw, "PUT /v1/projects/stale", document).want(200, "open it through its own route")
		wantTicketClosed(t, gw, "stale")
	})
	t.Run("a move to another deployment does not", func(t *testing.T) {
		gw.Apply(tickets("moved"))
		gw.Apply(tickets("moved", catsEntry))
		other := gatewaytest.Start(t)
		other.Apply(export(t, gw, "moved"))
		other.Apply(tickets("moved", catsEntry))
		wantTicketClosed(t, other, "moved")
	})
	t.Run("an export from when it was open does not", func(t *testing.T) {
		gw.Apply(tickets("early", catsEntry))
		asAdmin(t, gw, "PUT /v1/projects/early/apps/help/rooms/t-7", `{"name": "T", `+opened+`}`).want(200)
		exported := export(t, gw, "early")
		gw.Apply(tickets("early"))
		gw.Apply(exported)
		wantTicketClosed(t, gw, "early")
	})
	t.Run("deleting it and making it again does not", func(t *testing.T) {
		gw.Apply(tickets("remade"))
		gw.Apply(tickets("remade", catsEntry, `{"slug": "t-7", `+ticketsRoom+`}, `))
		asAdmin(t, gw, "PUT /v1/projects/remade", tickets("remade", catsEntry)).want(200, "stays private")
		wantTicketClosed(t, gw, "remade")
		const room = " /v1/projects/remade/apps/help/rooms/t-7"
		asAdmin(t, gw, "DELETE"+room, "").want(204)
		asAdmin(t, gw, "PUT"+room, `{"name": "T"}`).want(201, `"private":true`)
		asAdmin(t, gw, "DELETE"+room, "").want(204)
		asAdmin(t, gw, "DELETE /v1/projects/remade", "").want(204)
		gw.Apply(tickets("remade", catsEntry))
		wantTicketOpen(t, gw, "remade")
	})
}
