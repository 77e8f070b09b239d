// Package gatewaytest runs real gateways inside a test, on loopback.
package gatewaytest

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/suite"
)

// AdminKey opens every gateway that this package starts.
const AdminKey = "an-admin-key-for-tests-only"

// Option changes a gateway's settings before it starts.
type Option = func(*gateway.Config)

// Server is a gateway on an HTTP listener. It stops when the test ends.
type Server struct {
	*gateway.Gateway
	// URL is http://HOST:PORT, and stays the same across restarts.
	URL string

	t      testing.TB
	listen string
	config gateway.Config
	stop   func()
}

// Start runs a gateway on an embedded NATS with both of its ports open, unless an
// option says otherwise. Its warnings go to the test's log.
func Start(t testing.TB, options ...Option) *Server {
	t.Helper()
	free := func() string { return "127.0.0.1:" + strconv.Itoa(natstest.FreePort(t)) }
	s := &Server{t: t, listen: free()}
	s.URL = "http://" + s.listen
	s.config = gateway.Config{
		DataDir: suite.TempDir(t), NATSListen: free(), NATSWebSocketListen: free(), AdminKey: AdminKey, Name: s.listen,
		Log: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	}
	for _, option := range options {
		option(&s.config)
	}
	s.Resume()
	t.Cleanup(s.Stop)
	return s
}

// On puts the gateway on an external cluster, through the URLs given or else all
// of its nodes.
func On(cluster *natstest.Cluster, urls ...string) Option {
	return func(c *gateway.Config) {
		c.NATSURL, c.KeysFile = cmp.Or(strings.Join(urls, ","), cluster.URL()), cluster.KeysFile
	}
}

// Stop closes the gateway and its listener. It may be called again.
func (s *Server) Stop() { s.stop() }

// Resume starts a stopped gateway again, on the same ports and data.
func (s *Server) Resume() {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	gw, err := gateway.New(ctx, s.config)
	if err != nil {
		s.t.Fatalf("start the gateway: %v", err)
	}
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", s.listen)
	if err != nil {
		gw.Close()
		s.t.Fatal(err)
	}
	server, served := &http.Server{Handler: gw, ReadHeaderTimeout: time.Minute}, make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	s.Gateway, s.stop = gw, sync.OnceFunc(func() {
		_ = server.Close() // Serve reports what matters
		gw.Close()
		if err := <-served; !errors.Is(err, http.ErrServerClosed) {
			s.t.Error(err)
		}
	})
}

// Restart stops the gateway and starts it again.
func (s *Server) Restart() {
	s.t.Helper()
	s.Stop()
	s.Resume()
}

// Apply stores a project document, and returns its new actors' tokens by ref.
func (s *Server) Apply(document string) map[string]string {
	s.t.Helper()
	doc, err := accounts.ParseDocument([]byte(document))
	if err != nil {
		s.t.Fatal(err)
	}
	applied, err := s.Accounts().Apply(context.Background(), doc, accounts.Update)
	if err != nil {
		s.t.Fatal(err)
	}
	tokens := map[string]string{}
	for _, actor := range applied.Actors {
		tokens[actor.Ref] = actor.AccessToken
	}
	return tokens
}

// Mint returns a token, or fails the test.
func (s *Server) Mint(request accounts.TokenRequest) *accounts.Token {
	s.t.Helper()
	token, err := s.Accounts().Mint(context.Background(), request)
	if err != nil {
		s.t.Fatalf("mint: %v", err)
	}
	return token
}

// Token mints pubSub on the patterns, or with none what the rules give the actor.
func (s *Server) Token(root, actor string, patterns ...string) *accounts.Token {
	s.t.Helper()
	request := accounts.TokenRequest{Root: root, Actor: actor}
	for _, pattern := range patterns {
		request.Grants = append(request.Grants, address.Grant{Pattern: pattern, Permission: address.PubSub})
	}
	return s.Mint(request)
}
