package gateway_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

func apply(t *testing.T, gw *gatewaytest.Server, document string, mode accounts.ApplyMode) (*accounts.Applied, error) {
	t.Helper()
	doc, err := accounts.ParseDocument([]byte(document))
	check(t, err)
	return gw.Accounts().Apply(t.Context(), doc, mode)
}

func export(t *testing.T, gw *gatewaytest.Server, slug string) string {
	t.Helper()
	doc, err := gw.Accounts().State().Document(slug)
	check(t, err)
	text, err := json.Marshal(doc)
	check(t, err)
	return string(text)
}

func TestApply(t *testing.T) {
	t.Parallel()
	gw := gatewaytest.Start(t)
	store := gw.Accounts()

	t.Run("again changes nothing and shows no secret", func(t *testing.T) {
		tokens := gw.Apply(desk("again"))
		before, err := store.Backup(t.Context())
		check(t, err)
		applied, err := apply(t, gw, desk("again"), accounts.Update)
		check(t, err)
		after, err := store.Backup(t.Context())
		check(t, err)
		if applied.Created || applied.Actors[0].AccessToken != "" || applied.SigningKeys[0].SigningKey != "" || string(before) != string(after) {
			t.Fatalf("a second apply gave %+v, and changed state: %v", applied, string(before) != string(after))
		}
		if _, secret, _ := strings.Cut(tokens["ann"], "."); strings.Contains(string(after), secret) {
			t.Error("state holds an actor's token")
		}
		login(t, gw, tokens["ann"], general)
		_, err = apply(t, gw, desk("again"), accounts.Create)
		wantErr(t, err, fault.Conflict)
	})
	t.Run("leaves alone what the API made or suspended", func(t *testing.T) {
		d, tokens := done{t}, gw.Apply(desk("kept"))
		d.put(store.PutScope(t.Context(), "kept", accounts.Scope{Slug: "west", Name: "West"}))
		d.change(store.PutRoom(t.Context(), "kept", "chat", accounts.Room{Slug: "extra", Name: "X"}))
		wes, _, err := store.PutActor(t.Context(), "kept", accounts.Actor{Ref: "wes@example.org", Name: "Wes", ActorType: "user", ScopeSlug: "west"})
		check(t, err)
		editAnn(func(a *accounts.Actor) { a.Status = "disabled" })(d, store, "kept")
		d.put(store.PutScope(t.Context(), "kept", accounts.Scope{Slug: "south", Name: "South", IsActive: new(false)}))
		staff := []accounts.TypeGrant{{ActorType: "service", Permission: "pubSub"}}
		d.change(store.PutRoom(t.Context(), "kept", "chat", accounts.Room{Slug: "billing", Name: "B", TypeGrants: staff}))
		applied, err := apply(t, gw, strings.Replace(strings.Replace(desk("kept"), "Ann", "Anne", 1), `{"slug": "east", "name": "East"}`, `{"slug": "west", "name": "Other"}`, 1), accounts.Update)
		check(t, err)
		if len(applied.Warnings) != 4 || !strings.Contains(applied.Warnings[1], "scope west") {
			t.Errorf("warnings: %v", applied.Warnings)
		}
		wantRights(login(t, gw, wes.AccessToken, "chat/extra/messages"), narrowed)
		wantRefused(t, gw, tokens["ann"])
		wantRefused(t, gw, tokens["sue"])
		_, err = store.State().Scope("kept", "east")
		wantErr(t, err, fault.NotFound)
	})
	t.Run("an edit of an inactive scope is no suspension", func(t *testing.T) {
		gw.Apply(strings.Replace(desk("idle"), `"name": "North"`, `"name": "North", "isActive": false`, 1))
		done{t}.put(store.UpdateScope(t.Context(), "idle", "north", func(s *accounts.Scope) error { s.Description = "soon"; return nil }))
		gw.Apply(desk("idle"))
		login(t, gw, gw.Token("idle.north", "ann").Token)
	})
	t.Run("once does not undo later changes", func(t *testing.T) {
		gw.Apply(desk("once"))
		done{t}.change(store.DeleteProject(t.Context(), "once"))
		applied, err := apply(t, gw, desk("once"), accounts.UpdateOnce)
		check(t, err)
		if _, err := store.State().Project("once"); !applied.Skipped || err == nil {
			t.Fatal("the deleted project is back")
		}
	})
	t.Run("a refused document changes nothing", func(t *testing.T) {
		gw.Apply(desk("whole"))
		before := export(t, gw, "whole")
		bad := strings.Replace(strings.Replace(desk("whole"), "Ann", "Anne", 1), `"signingKeys"`,
			`"collectors": [{"name": "all", "address": "chat/#", "to": "missing._"}], "signingKeys"`, 1)
		_, err := apply(t, gw, bad, accounts.Update)
		wantErr(t, err, fault.InvalidRequest)
		if export(t, gw, "whole") != before {
			t.Fatal("the project changed")
		}
	})
	t.Run("an export imports again", func(t *testing.T) {
		gw.Apply(strings.Replace(desk("trip"), `"signingKeys"`, `
			"exports": [{"name": "feed", "scopeSlug": "north", "kind": "stream", "address": "news/#", "to": ["trip.*"]}],
			"imports": [{"name": "mine", "from": "trip.north", "export": "feed", "allow": ["*"]}],
			"projectImports": [{"name": "ours", "from": "trip.north", "export": "feed"}],
			"collectors": [{"name": "all", "address": "chat/#", "to": "trip._"}], "signingKeys"`, 1))
		first := export(t, gw, "trip")
		done{t}.change(store.DeleteProject(t.Context(), "trip"))
		gw.Apply(first)
		if export(t, gw, "trip") != first {
			t.Fatalf("got %s, want %s", export(t, gw, "trip"), first)
		}
		reader := login(t, gw, gw.Token("trip._", "reader").Token, "$shared/mine/#")
		login(t, gw, gw.Token("trip.north", "writer", "news/#").Token).Publish("news/today", 1)
		reader.Expect(frame{"address": "$shared/mine/today", "fromRoot": "trip.north"})
	})
}

func TestEditsOnTwoGatewaysLoseNothing(t *testing.T) {
	t.Parallel()
	cluster := natstest.Operator(t, 1)
	gateways := []*gatewaytest.Server{gatewaytest.Start(t, gatewaytest.On(cluster)), gatewaytest.Start(t, gatewaytest.On(cluster))}
	gateways[0].Apply(desk("p"))
	const edits = 40
	var racing sync.WaitGroup
	for i := range edits {
		racing.Go(func() {
			_, _, err := gateways[i%2].Accounts().UpdateActor(t.Context(), "p", "ann", func(a *accounts.Actor) error {
				a.Claims = append(a.Claims, fmt.Sprint("c", i))
				return nil
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
	racing.Wait()
	for _, gw := range gateways {
		ann, err := gw.Accounts().State().Actor("p", "ann")
		check(t, err)
		if len(slices.Compact(slices.Sorted(slices.Values(ann.Claims)))) != edits || len(ann.Claims) != edits {
			t.Fatalf("claims: %v", ann.Claims)
		}
	}
	done{t}.put(gateways[0].Accounts().PutScope(t.Context(), "p", accounts.Scope{Slug: "west", Name: "West"}))
	token := gateways[1].Token("p.west", "first")
	login(t, gateways[1], token.Token, general)
	direct(t, cluster.URL(), token)
}

// A document with more records than one atomic batch holds.
func TestLargeDocumentReachesEveryGateway(t *testing.T) {
	t.Parallel()
	cluster := natstest.Operator(t, 1)
	first, second := gatewaytest.Start(t, gatewaytest.On(cluster)), gatewaytest.Start(t, gatewaytest.On(cluster))
	const count = 600
	actors := make([]string, count)
	for i := range actors {
		actors[i] = fmt.Sprintf(`{"ref": "a%d", "name": "A", "actorType": "user"}`, i)
	}
	tokens := first.Apply(strings.Replace(desk("p"), `"actors": [`, `"actors": [`+strings.Join(actors, ",")+",", 1))
	second.Restart()
	seen := 0
	for page := (accounts.Page{Limit: 77}); ; {
		list, err := second.Accounts().State().Actors("p", page)
		check(t, err)
		seen, page.After = seen+len(list.Items), list.Next
		if list.Next == "" {
			break
		}
	}
	login(t, second, tokens["a599"], general)
	if seen != count+3 {
		t.Fatalf("the pages hold %d actors", seen)
	}
}
