package gateway_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
)

// answer is what a call to the HTTP API gave.
type answer struct {
	t       *testing.T
	request string
	status  int
	// text is the body, and then any Warning headers.
	text string
}

// call sends a request such as "GET /health".
func call(t *testing.T, gw *gatewaytest.Server, key, request, body string) answer {
	t.Helper()
	method, path, _ := strings.Cut(request, " ")
	r, err := http.NewRequestWithContext(t.Context(), method, gw.URL+path, strings.NewReader(body))
	check(t, err)
	r.Close = true
	if key != "" {
		r.Header.Set("Authorization", "Bearer "+key)
	}
	response, err := http.DefaultClient.Do(r)
	check(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	check(t, err)
	return answer{t, request, response.StatusCode, string(data) + strings.Join(response.Header.Values("Warning"), "\n")}
}

func asAdmin(t *testing.T, gw *gatewaytest.Server, request, body string) answer {
	t.Helper()
	return call(t, gw, gatewaytest.AdminKey, request, body)
}

// want checks the status, and that the answer holds each text, or with a leading ! lacks it.
func (a answer) want(status int, texts ...string) answer {
	a.t.Helper()
	ok := a.status == status
	for _, text := range texts {
		text, lacks := strings.CutPrefix(text, "!")
		ok = ok && strings.Contains(a.text, text) != lacks
	}
	if !ok {
		a.t.Fatalf("%s\ngot  %d %.2000s\nwant %d %q", a.request, a.status, a.text, status, texts)
	}
	return a
}
