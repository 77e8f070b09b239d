package api

import (
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/deploy"
	"github.com/scopewire/scopewire/gateway/internal/root"
	"github.com/scopewire/scopewire/internal/origin"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/suite"
)

func TestMain(m *testing.M) { suite.Main(m, 4) }

const admin = "the-admin-key-of-these-tests"

// document returns a project with two scopes, each with an actor. More goes into
// its "project" object.
func document(slug, more string) string {
	return `{"version": 1, "project": {"name": "` + slug + `"` + more + `},
		"accessScopes": [{"slug": "acme", "name": "Acme"}, {"slug": "globex", "name": "Globex"}],
		"apps": [{"slug": "chat", "name": "Chat", "accessMode": "open", "topics": ["messages"], "rooms": [{"slug": "general", "name": "General"}]}],
		"actors": [{"ref": "alice", "name": "Alice", "actorType": "user", "scopeSlug": "acme"},
			{"ref": "bob", "name": "Bob", "actorType": "user", "scopeSlug": "globex"}],
		"signingKeys": [{"ref": "web", "name": "Web"}]}`
}

// fixture is the API on a real store, with the project desk.
type fixture struct {
	*testing.T
	nats  *deploy.Embedded
	store *accounts.Store
	api   *API
	url   string
	roots *root.Set
	heard inbox
}

func start(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{T: t}
	var err error
	f.nats, err = deploy.StartEmbedded(t.Context(), deploy.EmbeddedConfig{DataDir: suite.TempDir(t), Listen: "127.0.0.1:" + strconv.Itoa(natstest.FreePort(t))})
	f.check(err)
	t.Cleanup(func() { f.nats.Close() })
	f.store, err = accounts.Open(t.Context(), accounts.Config{Keys: f.nats.Keys(), Name: "test", Log: slog.New(slog.DiscardHandler), Dial: func(options ...nats.Option) (*nats.Conn, error) {
		return nats.Connect("", append(options, nats.InProcessServer(f.nats))...)
	}})
	f.check(err)
	t.Cleanup(f.store.Close)
	f.openRoots()
	origins, err := origin.Parse([]string{"https://app.test"})
	f.check(err)
	f.api = New(Config{
		Roots: f.roots, AdminKeys: []string{admin, "the-previous-admin-key-here", ""}, Origins: origins, Pprof: true,
		Metrics: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "up 1") }),
	})
	mux := http.NewServeMux()
	f.api.Public(mux)
	f.api.Admin(mux)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	f.url = server.URL
	f.want(201, admin, "POST /v1/projects/import", document("desk", ""))
	return f
}

func (f *fixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

type reply struct {
	status int
	header http.Header
	body   string
}

// field returns a top-level string of the body.
func (r reply) field(name string) string {
	var fields map[string]any
	_ = json.Unmarshal([]byte(r.body), &fields) // the caller's comparison shows the failure
	text, _ := fields[name].(string)
	return text
}

// call sends a request such as "GET /health", with headers as name and value.
func (f *fixture) call(key, request, body string, headers ...string) reply {
	f.Helper()
	method, path, _ := strings.Cut(request, " ")
	r, err := http.NewRequestWithContext(f.Context(), method, f.url+path, strings.NewReader(body))
	f.check(err)
	if key != "" {
		r.Header.Set("Authorization", "Bearer "+key)
	}
	for header := range slices.Chunk(headers, 2) {
		r.Header.Set(header[0], header[1])
	}
	response, err := http.DefaultTransport.RoundTrip(r)
	f.check(err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	f.check(err)
	return reply{response.StatusCode, response.Header, string(data)}
}

// want checks the status, and that the body holds each text, or with a leading ! lacks it.
func (f *fixture) want(status int, key, request, body string, texts ...string) reply {
	f.Helper()
	got := f.call(key, request, body)
	ok := got.status == status
	for _, text := range texts {
		text, lacks := strings.CutPrefix(text, "!")
		ok = ok && strings.Contains(got.body, text) != lacks
	}
	if !ok {
		f.Errorf("%s %.200s\ngot  %d %.600s\nwant %d %q", request, body, got.status, got.body, status, texts)
	}
	return got
}

// key makes an API key from the fields of its request.
func (f *fixture) key(fields string) string {
	f.Helper()
	return f.want(201, admin, "POST /v1/keys", `{"name": "test", `+fields+`}`).field("key")
}
