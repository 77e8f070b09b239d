package api

import (
	"encoding/json"
	"fmt"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nkeys"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/gateway/internal/root"
)

func TestProjects(t *testing.T) {
	f := start(t)
	f.want(409, admin, "POST /v1/projects/import", document("desk", ""))
	f.want(201, admin, "PUT /v1/projects/shop", document("shop", ""), `"projectId":"shop"`, `"accessToken"`, `"signingKey"`)
	f.want(200, admin, "PUT /v1/projects/shop", document("shop", ""), `"keyId"`, `!"accessToken"`)
	f.want(400, admin, "PUT /v1/projects/shop", document("shop", `, "limts": {}`), "invalid_document", `"line":1`, "limits")
	exported := f.want(200, admin, "GET /v1/projects/shop/export", "").body
	f.want(200, admin, "PUT /v1/projects/shop", exported)
	f.want(200, admin, "PATCH /v1/projects/shop", `{"isActive": false}`, `"isActive":false`)
	f.want(403, admin, "POST /v1/tokens", `{"root": "shop.acme", "actor": "u"}`, "inactive")
	f.want(200, admin, "POST /v1/projects/shop/signing-keys/web/rotate", "", `"signingKey"`)
	f.want(200, admin, "POST /v1/projects/shop/actors/alice/token", "", `"accessToken"`)
	f.want(200, admin, "GET /v1/projects/shop/audit", "", `"by":"admin"`, "project.suspend", "!desk")
	f.want(204, admin, "DELETE /v1/projects/shop", "")
	f.want(404, admin, "GET /v1/projects/shop", "")
	backup := f.want(200, admin, "GET /v1/backup", "").body
	f.want(409, admin, "POST /v1/restore", backup, "already holds state")
}

func TestAnAnswerCanBePutBack(t *testing.T) {
	f := start(t)
	outsider, err := nkeys.CreateAccount()
	f.check(err)
	account, err := outsider.PublicKey()
	f.check(err)
	things := [][2]string{
		{"/v1/projects/desk/scopes/initech", `{"name": "Initech", "limits": {"rateLimit": 5}}`},
		{"/v1/projects/desk/actors/a%2Fb@c.test", `{"name": "A", "actorType": "user", "scopeSlug": "acme"}`},
		{"/v1/projects/desk/apps/chat/rooms/sales", `{"name": "Sales"}`},
		{"/v1/roots/desk.acme/exports/feed", `{"kind": "stream", "address": "news/#", "to": ["desk.globex", "` + account + `"], "expiresAt": "2100-01-01"}`},
		{"/v1/roots/desk.globex/imports/feed", `{"from": "desk.acme", "export": "feed", "allow": ["*"]}`},
		{"/v1/roots/desk._/exports/billing", `{"kind": "service", "address": "billing/#", "to": ["desk.*"]}`},
		{"/v1/projects/desk/imports/billing", `{"from": "desk._", "export": "billing"}`},
		{"/v1/projects/desk/collectors/all", `{"address": "chat/#", "to": "desk._"}`},
	}
	for _, thing := range things {
		path := thing[0]
		f.want(201, admin, "PUT "+path, thing[1])
		got := f.want(200, admin, "GET "+path, "", "!accessToken").body
		f.want(200, admin, "PUT "+path, got)
		f.want(400, admin, "PUT "+path+"-2", got, "renamed")
		f.want(200, admin, "GET "+path[:strings.LastIndex(path, "/")], "", `"items":[{`)
	}
	f.want(200, admin, "GET /v1/roots/desk.globex/offers", "", `"export":"feed"`)
	reader := f.key(`"root": "desk.acme", "can": ["read"]`)
	f.want(200, admin, "GET /v1/roots/desk.acme/exports/feed", "", "activations")
	f.want(200, reader, "GET /v1/roots/desk.acme/exports/feed", "", "!activations")
	f.want(200, reader, "GET /v1/roots/desk.acme/exports", "", "feed", "!activations")
	for _, thing := range things {
		f.want(204, admin, "DELETE "+thing[0], "")
		f.want(404, admin, "GET "+thing[0], "")
	}
}

func TestMergePatch(t *testing.T) {
	f := start(t)
	const scope, alice = " /v1/projects/desk/scopes/acme", " /v1/projects/desk/actors/alice"
	var editors sync.WaitGroup
	var all []string
	for i := range 8 {
		field := fmt.Sprintf(`"k%d":9007199254740993`, i)
		all = append(all, field)
		editors.Go(func() { f.want(200, admin, "PATCH"+scope, `{"metadata": {`+field+`}}`) })
	}
	editors.Wait()
	f.want(200, admin, "GET"+scope, "", all...)
	f.want(200, admin, "PATCH"+scope, `{"metadata": {"k0": null}}`, "!k0", "k1", `"name":"Acme"`)
	f.want(200, admin, "PATCH"+scope, `{"metadata": null}`, "!metadata")
	f.want(400, admin, "PATCH"+scope, `{"isActiv": false}`, "isActive", `!"line"`)
	f.want(400, admin, "PATCH"+scope, `{"limts": null}`, "limits")
	f.want(400, admin, "PATCH"+scope, `{"isActive": false, "isActive": true}`)
	f.want(400, admin, "PATCH"+scope, `{"name": null}`, "name")
	f.want(400, admin, "PATCH"+scope, `[]`, "object")
	f.want(404, admin, "PATCH /v1/projects/desk/scopes/nobody", `{}`)
	f.want(400, admin, "PATCH"+alice, `{"root": "desk.globex"}`, "scopeSlug")
	f.want(200, admin, "PATCH"+alice, `{"scopeSlug": "globex"}`, `"root":"desk.globex"`)
}

func TestBadRequestsNameTheirCause(t *testing.T) {
	f := start(t)
	got := f.want(400, admin, "POST /v1/tokens", `{"root": "desk.acme", "actor": "u", "grant": []}`, `"code":"invalid_request"`, "grants", `"column"`)
	if kind := got.header.Get("Content-Type"); kind != problemType {
		t.Errorf("an error came as %s", kind)
	}
	f.want(400, admin, "GET /v1/projects/desk.acme/scopes", "", "{project}")
	f.want(400, admin, "GET /v1/roots/desk", "", "{root}")
	f.want(400, admin, "GET /v1/projects/desk/actors/a%0D%0APING", "", "{ref}")
	f.want(400, admin, "GET /v1/projects?limit=0", "", "limit")
	f.want(400, admin, "POST /v1/roots/desk.acme/revoke", `{"actor": ""}`, "empty")
	f.want(400, admin, "POST /v1/roots/desk.acme/revoke", `{"actr": "alice"}`, "actor")
	f.want(200, admin, "POST /v1/roots/desk.acme/revoke", "")
	f.want(400, admin, "POST /v1/roots/desk.acme/explain", `{"topic": "a", "action": "publish"}`, "exactly one")
	f.want(404, admin, "GET /v1/nothing", "", "not_found")
	if allow := f.want(405, admin, "POST /v1/projects/desk/scopes/acme", "", "method_not_allowed").header.Get("Allow"); allow != "GET, PUT, PATCH, DELETE" {
		t.Errorf("Allow: %s", allow)
	}
	f.want(413, "", "POST /v1/tokens/exchange", strings.Repeat(" ", maxExchangeBody+1), "body_too_large")
	f.want(200, admin, "GET /debug/pprof/goroutine?debug=1", "", "goroutine profile")
}

func TestPaging(t *testing.T) {
	f := start(t)
	next := f.want(200, admin, "GET /v1/roots?limit=2", "", "desk._", "desk.acme", "!globex", `"usage"`).field("next")
	f.want(200, admin, "GET /v1/roots?limit=2&after="+next, "", "globex", "!acme", "!next")
	f.want(200, admin, "GET /v1/roots?project=desk&q=LOB", "", "globex", "!acme")
	f.want(200, admin, "GET /v1/roots?q=zzz", "", `"items":[]`)

	self := func(s string) string { return s }
	first := pageOf([]string{"c", "b", "a", "b"}, accounts.Page{Limit: 2}, self)
	second := pageOf([]string{"c", "b", "a", "b"}, accounts.Page{Limit: 2, After: first.Next}, self)
	if got := fmt.Sprint(first, second); got != "{[a b b] b} {[c] }" {
		t.Errorf("pages: %s", got)
	}
}

func TestPendingNodesMakeIt202(t *testing.T) {
	outcome := accounts.Outcome{Created: true, Pending: []string{"nats-2"}}
	for want, value := range map[string]any{`{"id":"1","pending":["nats-2"]}`: published{"1"}, `{"pending":["nats-2"]}`: nil} {
		w := httptest.NewRecorder()
		if err := writeAnswer(w, change{value, outcome}); err != nil || w.Code != 202 || w.Body.String() != want+"\n" {
			t.Errorf("got %d %s, %v; want 202 %s", w.Code, w.Body, err, want)
		}
	}
}

func TestOpenAPISchemas(t *testing.T) {
	text, err := New(Config{Roots: &root.Set{}}).openAPI()
	if err != nil {
		t.Fatal(err)
	}
	var doc struct {
		Components struct {
			Schemas map[string]struct{ Required []string }
		}
	}
	if err := json.Unmarshal(text, &doc); err != nil {
		t.Fatal(err)
	}
	for _, ref := range regexp.MustCompile(`#/components/schemas/(\w+)`).FindAllSubmatch(text, -1) {
		if _, ok := doc.Components.Schemas[string(ref[1])]; !ok {
			t.Errorf("%s leads nowhere", ref[0])
		}
	}
	for name, want := range map[string]string{"ScopeBody": "[name]", "TokenRequest": "[root actor]", "ExportBody": "[kind address to]"} {
		if got := fmt.Sprint(doc.Components.Schemas[name].Required); got != want {
			t.Errorf("%s requires %s, want %s", name, got, want)
		}
	}
}
