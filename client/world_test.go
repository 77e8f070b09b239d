package client_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/client"
	"github.com/scopewire/scopewire/gateway"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/suite"
)

const (
	acme   = "support.acme"
	globex = "support.globex"

	supportProject = `
version: 1
project: {name: Support}
accessScopes: [{slug: acme, name: Acme}, {slug: globex, name: Globex}]
apps:
  - slug: chat
    name: Chat
    topics: [messages, typing, latest]
    topicConfigs: {messages: {history: {maxMessages: 100}}, latest: {history: {maxMessages: 2}}}
    rooms: [{slug: general, name: General}]
    lobbies: [{slug: everyone, name: Everyone, rooms: [general]}]
`
)

// serveSupport runs a gateway with supportProject until stop is called.
func serveSupport(listen string, cfg gateway.Config) (gw *gateway.Gateway, url string, stop func(), err error) {
	project, err := accounts.ParseDocument([]byte(supportProject))
	if err != nil {
		return nil, "", nil, err
	}
	cfg.Projects, cfg.Log = []*accounts.Document{project}, slog.New(slog.DiscardHandler)
	gw, err = gateway.New(context.Background(), cfg)
	if err != nil {
		return nil, "", nil, err
	}
	listener, err := net.Listen("tcp", listen)
	if err != nil {
		gw.Close()
		return nil, "", nil, err
	}
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: gw}}
	server.Start()
	return gw, server.URL, func() { server.Close(); gw.Close() }, nil
}

// world is a real gateway, and the steps that tests take with its clients.
type world struct {
	t            *testing.T
	ctx          context.Context // bounds every wait
	url, natsURL string
	api          *client.API
	restart      func() error
	// stalls is how many more logins a storm's auth backend leaves unanswered.
	stalls atomic.Int32
}

func newWorld(t *testing.T) *world {
	w := &world{t: t}
	w.start(gateway.Config{NATSWebSocketListen: fmt.Sprint("127.0.0.1:", natstest.FreePort(t))})
	return w
}

func (w *world) start(cfg gateway.Config) {
	ctx, cancel := context.WithTimeout(w.t.Context(), 4*time.Minute)
	w.t.Cleanup(cancel)
	listen := fmt.Sprint("127.0.0.1:", natstest.FreePort(w.t))
	cfg.DataDir = suite.TempDir(w.t)
	gw, url, stop, err := serveSupport(listen, cfg)
	w.check(err)
	var running atomic.Pointer[func()]
	running.Store(&stop)
	w.t.Cleanup(func() { (*running.Load())() })
	w.ctx, w.url, w.natsURL, w.api = ctx, url, gw.NATSWebSocketURL(), client.NewAPI(url, gw.AdminKey())
	w.restart = func() error {
		(*running.Load())()
		_, _, stop, err := serveSupport(listen, cfg)
		if err == nil {
			running.Store(&stop)
		}
		return err
	}
}

// newStormWorld has a slow auth backend, to which any token is an actor of that name.
func newStormWorld(t *testing.T) *world {
	w := &world{t: t}
	backend := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		var login struct{ AccessToken string }
		if err := json.NewDecoder(r.Body).Decode(&login); err != nil {
			http.Error(rw, err.Error(), http.StatusBadRequest)
			return
		}
		delay := 100 * time.Millisecond
		if w.stalls.Add(-1) >= 0 {
			delay = 6 * time.Second // past the gateway's patience
		}
		select {
		case <-time.After(delay):
		case <-r.Context().Done():
		}
		fmt.Fprintf(rw, `{"result": "allow", "client_attrs": {"actor_token_id": %q, "project_id": "support", "scope_slug": "acme",
			"apps": [{"allowed_topics": [{"pattern": "chat/#", "permission": "pubSub"}]}]}}`, login.AccessToken)
	}))
	t.Cleanup(backend.Close)
	w.start(gateway.Config{AuthURL: backend.URL, AuthSecret: "a secret for the storm's backend", AuthRecheck: time.Hour})
	return w
}

// restartUnderLoad restarts the gateway, and fills all its connections to the
// auth backend with logins that time out.
func (w *world) restartUnderLoad() error {
	w.stalls.Store(128)
	return w.restart()
}

func (w *world) sockets() (int64, error) {
	root, err := w.api.Root(w.ctx, acme)
	if err != nil || root.Usage == nil {
		return 0, cmp.Or(err, errors.New("the root has no usage"))
	}
	return root.Usage.Connections, nil
}

// tokenSpec defaults to acme, with the apps chat and jobs.
type tokenSpec struct {
	Root, Actor, TTL string
	Patterns         []string
}

func (w *world) tryMint(ctx context.Context, spec tokenSpec) (client.MintedToken, error) {
	ttl, err := time.ParseDuration(cmp.Or(spec.TTL, "15m"))
	if err != nil {
		return client.MintedToken{}, err
	}
	request := client.TokenRequest{Root: cmp.Or(spec.Root, acme), Actor: spec.Actor, TTL: ttl, Claims: []string{"jobs"}}
	if spec.Patterns == nil {
		spec.Patterns = []string{"chat/#", "jobs/#"}
	}
	for _, pattern := range spec.Patterns {
		request.Grants = append(request.Grants, client.Grant{Pattern: pattern, Permission: "pubSub"})
	}
	return w.api.Mint(ctx, request)
}

func (w *world) revoke(ctx context.Context, actor string) error {
	_, err := w.api.Revoke(ctx, acme, actor)
	return err
}

func (w *world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) mint(spec tokenSpec) string {
	w.t.Helper()
	minted, err := w.tryMint(w.ctx, spec)
	w.check(err)
	return minted.Token
}

func (w *world) dial(url string, options client.Options) *client.Client {
	w.t.Helper()
	c, err := client.Connect(w.ctx, url, options)
	w.check(err)
	w.t.Cleanup(c.Close)
	return c
}

func (w *world) connect(actor string) *client.Client {
	w.t.Helper()
	return w.dial(w.url, client.Options{Token: w.mint(tokenSpec{Actor: actor})})
}

func (w *world) subscribe(c *client.Client, address string, options *client.SubscribeOptions) *client.Subscription {
	w.t.Helper()
	sub, err := c.Subscribe(w.ctx, address, options)
	w.check(err)
	return sub
}

func (w *world) publish(c *client.Client, address string, data any, options *client.PublishOptions) string {
	w.t.Helper()
	id, err := c.Publish(w.ctx, address, data, options)
	w.check(err)
	return id
}

func (w *world) next(sub *client.Subscription) client.Message {
	w.t.Helper()
	m, err := sub.Next(w.ctx)
	w.check(err)
	return m
}

// want checks the data of the next messages, where a gap reads as gap, and returns the last.
func (w *world) want(sub *client.Subscription, data ...string) (m client.Message) {
	w.t.Helper()
	for _, want := range data {
		var err error
		m, err = sub.Next(w.ctx)
		if errors.Is(err, client.ErrGap) {
			m.Data, err = []byte("gap"), nil
		}
		if err != nil || string(m.Data) != want {
			w.t.Fatalf("got %.80s, %v; want %.80s", m.Data, err, want)
		}
	}
	return m
}

type presenceSource interface {
	Next(context.Context) (client.PresenceEvent, error)
}

func (w *world) wantEvents(source presenceSource, events ...string) {
	w.t.Helper()
	for _, want := range events {
		e, err := source.Next(w.ctx)
		if got := fmt.Sprintf("%s %s %s", e.Type, e.Actor, e.Data); err != nil || got != want || e.Room != "general" {
			w.t.Fatalf("got %q in %q, %v; want %q", got, e.Room, err, want)
		}
	}
}

func (w *world) wantLost(claim *client.Claim, reason string) {
	w.t.Helper()
	receive(w, claim.Done())
	if err := claim.Err(); !errors.Is(err, client.ErrClaimLost) || err.Error() != "claim_lost: "+reason {
		w.t.Fatalf("the claim ended with %v, want %s", err, reason)
	}
}

func receive[T any](w *world, from <-chan T) (value T) {
	w.t.Helper()
	select {
	case value = <-from:
	case <-w.ctx.Done():
		w.t.Fatal("nothing came")
	}
	return value
}

func wantCode(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
