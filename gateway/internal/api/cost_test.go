package api

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/scopewire/scopewire/internal/testkit/heaptest"
)

func TestNoBodyTakesMoreThanThirtyTimesItsSize(t *testing.T) {
	if !heaptest.Isolated(t) {
		return
	}
	const (
		exchange, large = 64 << 10, 512 << 10
		scope           = "/v1/projects/desk/scopes/acme"
		message         = `{"messages":[{"appId":"a","roomId":"r","topic":"t","data":1,`
	)
	f := start(t)
	mux := http.NewServeMux()
	f.api.Public(mux)
	f.api.Admin(mux)
	deep, undeep := strings.Repeat(`{"a":`, 120), strings.Repeat("}", 120)
	for _, c := range []struct {
		key, request, pattern string
		size, status          int
	}{
		{"", "POST /v1/tokens/exchange", strings.Repeat("k", 32<<10) + ":\n«- 1\n»", exchange, 400},
		{"", "POST /v1/tokens/exchange", "- [«1,»]", exchange, 400},
		{"", "POST /v1/tokens/exchange", `{«"@":1,»}`, exchange, 400},
		{"wrong", "POST /v1/publish", `{"messages":[«1,»1]}`, large, 400},
		{"wrong", "POST /v1/publish", message + `"filters":[«1,»1]}]}`, large, 400},
		{admin, "POST /v1/tokens", `{"grants":[«1,»1]}`, large, 400},
		{admin, "POST /v1/roots/desk.acme/publish", `{"topic":"a/b/c","data":[«1,»1]}`, large, 200},
		{admin, "PATCH " + scope, `{"slug":"other","metadata":` + deep + `[«1,»1]` + undeep + "}", large, 400},
		{admin, "PATCH " + scope, `{"slug":"other","metadata":{«"@":{},»"a":1}}`, large, 400},
		{admin, "PATCH " + scope, `{"slug":"other","metadata":{"a":"«<»"}}`, large, 400},
		{admin, "PUT /v1/projects/desk", `{"apps":[«{},»{}]}`, large, 400},
		{admin, "POST /v1/restore", `{"records":{«"@":1,»"a":1}}`, large, 400},
	} {
		method, path, _ := strings.Cut(c.request, " ")
		request := httptest.NewRequest(method, path, strings.NewReader(heaptest.Fill(c.pattern, c.size)))
		request.Header.Set("Authorization", "Bearer "+c.key)
		answer := httptest.NewRecorder()
		times := float64(heaptest.Peak(func() { mux.ServeHTTP(answer, request) })) / float64(c.size)
		t.Logf("%4.1f times: %s %.40q", times, c.request, c.pattern)
		if times > 30 || answer.Code != c.status {
			t.Errorf("%s %.40q: took %.1f times its size, and got %d %.200s", c.request, c.pattern, times, answer.Code, answer.Body)
		}
	}
}
