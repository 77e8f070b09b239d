package api

import (
	"net/http"
	"slices"
	"strings"
	"testing"
)

const oneMessage = `{"appId": "chat", "roomId": "general", "topic": "messages", "data": 1, "qos": 1}`

func batchOf(n int, messages ...string) string {
	return `{"messages": [` + strings.Join(slices.Repeat(messages, n), ",") + `]}`
}

func changed(old, with string) string { return strings.Replace(oneMessage, old, with, 1) }

// wantSent also checks that the answers given name the ids of those messages, in order.
func (f *fixture) wantSent(want string, answers ...reply) {
	f.Helper()
	got, ids := f.heard.take()
	if got != want {
		f.Errorf("published %q, want %q", got, want)
	}
	for _, answer := range answers {
		if listed := `{"id":"` + strings.Join(ids, `"},{"id":"`) + `"}`; !strings.Contains(answer.body, listed) {
			f.Errorf("the answer is %s, want %s in it", answer.body, listed)
		}
	}
}

func TestPublish(t *testing.T) {
	f := start(t)
	const route = "POST /v1/roots/desk.acme/publish"
	f.listen("desk.acme", "desk.globex")
	answer := f.want(200, admin, route, `{"topic": "chat/acme/general/messages", "data": {"b": 1.0,  "a": "<\u00e9>"}}`)
	f.wantSent(`desk.acme chat/general/messages server admin {"b": 1.0,  "a": "<\u00e9>"}`, answer)
	f.want(200, admin, route, `{"topic": "chat/globex/general/messages", "data": "aGk=", "encoding": "base64", "actor": "bot"}`)
	f.wantSent("desk.acme chat/globex/general/messages actor bot hi")
	f.want(200, admin, route, `{"topic": "a", "data": null, "retain": true}`)
	f.wantSent("desk.acme a server admin null")
	f.want(400, admin, route, `{"topic": "chat/#", "data": 1}`, "invalid_topic")
	f.want(400, admin, route, `{"topic": "a", "data": 1, "actor": "a\r\nPING"}`, "actor")
	f.want(400, admin, route, `{"topic": "a", "data": 1, "filter": "a/b"}`, "invalid_filter")
	f.wantSent("")
}

func TestBatchPublish(t *testing.T) {
	f := start(t)
	const route = "POST /v1/publish"
	key, rootKey := f.key(`"project": "desk"`), f.key(`"root": "desk.acme"`)
	from := func(key string) string { return " server " + strings.Split(key, ".")[0] + " 1" }
	f.listen("desk._", "desk.acme", "desk.globex", "static._", "hosted.acme")
	answer := f.want(200, key, route, batchOf(1, oneMessage, changed("{", `{"scopeId": "globex", `)), `{"messages":[{"id":"`)
	f.wantSent("desk._ chat/general/messages"+from(key)+"\ndesk.globex chat/general/messages"+from(key), answer)
	f.want(200, rootKey, route, batchOf(1, oneMessage))
	f.wantSent("desk.acme chat/general/messages" + from(rootKey))
	f.want(200, "file-key", route, batchOf(1, oneMessage))
	f.wantSent("static._ chat/general/messages server file 1")
	f.want(200, "backend-key", route, batchOf(1, oneMessage))
	f.wantSent("hosted.acme app/room/messages server backend 1")

	f.want(401, "", route, batchOf(1, oneMessage), `"code":40100,"message":"missing_api_key"`)
	f.want(401, "wrong", route, batchOf(1, oneMessage), `"code":40100,"message":"invalid_api_key"`, "!index")
	f.want(503, "key-in-an-outage", route, batchOf(1, oneMessage), `"code":50300,"message":"control_plane_unavailable"`)
	f.want(405, key, "GET /v1/publish", "", `"code":40500,"message":"method_not_allowed"`)
	f.want(400, key, route, "{", `"code":40000,"message":"invalid_json"`)
	f.want(400, key, route, batchOf(0), "40000", "1 to 100")
	f.want(400, key, route, batchOf(101, oneMessage), "40000", "1 to 100")
	f.want(400, admin, route, batchOf(1, oneMessage), "projectId")
	f.want(400, key, route, batchOf(1, oneMessage, changed(`"chat"`, "5")), "appId", `"index":1`)
	f.want(400, key, route, batchOf(1, oneMessage, changed("{", `{"filter": "a/b", `)), `"code":42960,"message":"invalid_filter","index":1`)
	f.want(404, key, route, batchOf(1, oneMessage, changed("{", `{"scopeId": "nobody", `)), `"code":42940,"message":"unknown_topic","index":1`)
	f.want(404, key, route, batchOf(1, changed("chat", "shop")), "unknown_topic", `"index":0`)
	f.want(403, rootKey, route, batchOf(1, oneMessage, changed("{", `{"scopeId": "globex", `)), `"code":40300,"message":"forbidden","index":1`)
	f.want(403, "file-key", route, batchOf(1, changed("messages", "typing")), "40300")
	f.want(413, "file-key", route, batchOf(1, changed("1", `"more than ten bytes"`)), `"code":42930,"message":"message_too_large"`)
	f.wantSent("")
}

func TestBatchRateIsPerKey(t *testing.T) {
	f := start(t)
	busy, calm := f.key(`"project": "desk"`), f.key(`"project": "desk"`)
	f.want(200, busy, "POST /v1/publish", batchOf(100, oneMessage))
	f.want(200, busy, "POST /v1/publish", batchOf(100, oneMessage))
	for range 50 {
		if got := f.call(busy, "POST /v1/publish", batchOf(100, oneMessage)); got.status == http.StatusTooManyRequests {
			if !strings.Contains(got.body, `"code":42910,"message":"rate_limit_exceeded"`) || got.header.Get("Retry-After") != "1" {
				t.Errorf("got %v %s", got.header, got.body)
			}
			f.want(200, calm, "POST /v1/publish", batchOf(100, oneMessage))
			return
		}
	}
	t.Error("5,000 messages met no limit")
}
