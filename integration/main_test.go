//go:build unix

// Package integration tests the built binary from outside, beside stock
// nats-server processes.
package integration

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/semaphore"

	"github.com/scopewire/scopewire/client"
	"github.com/scopewire/scopewire/integration/internal/rig"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/suite"
	"github.com/scopewire/scopewire/internal/testkit/wiretest"
)

// Roots and addresses of testdata/harbor.yaml. Only logbook has history.
const (
	east, west, unscoped = "harbor.east", "harbor.west", "harbor._"
	calls, logbook       = "dock/crane/calls", "dock/crane/log"
	callsTokens          = ".dock.crane.calls"
)

type frame = wiretest.Frame

var programs rig.Programs

func TestMain(m *testing.M) { os.Exit(run(m)) }

func run(m *testing.M) int {
	suite.Prepare(100) // takeTurn sets the real limit
	dir, err := os.MkdirTemp("", "scopewire-integration")
	if err == nil {
		defer os.RemoveAll(dir) //nolint:errcheck // it is a temporary folder
		programs, err = rig.Build(dir)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return m.Run()
}

// testsAtOnce is more than there are cores, because these tests mostly wait.
const testsAtOnce = 7

var turns = semaphore.NewWeighted(testsAtOnce)

// takeTurn is t.Parallel with a limit. The longest tests call t.Parallel instead,
// so that they start first. So does a test whose subtests take turns.
func takeTurn(t *testing.T) {
	t.Parallel()
	rig.Check(t, turns.Acquire(t.Context(), 1))
	t.Cleanup(func() { turns.Release(1) })
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	t.Cleanup(cancel)
	return ctx
}

// importHarbor creates the project, and returns its actors' tokens by ref.
func importHarbor(t *testing.T, api *client.API) map[string]string {
	t.Helper()
	document, err := os.ReadFile("testdata/harbor.yaml")
	rig.Check(t, err)
	applied, _, err := api.ImportProject(bounded(t), document)
	rig.Check(t, err)
	tokens := map[string]string{}
	for _, actor := range applied.Actors {
		tokens[actor.Ref] = actor.AccessToken
	}
	return tokens
}

// mint returns a token that may claim under dock. With no patterns, its grants
// are what the project's rules give.
func mint(t *testing.T, api *client.API, root, actor string, patterns ...string) client.MintedToken {
	t.Helper()
	request := client.TokenRequest{Root: root, Actor: actor, TTL: time.Hour, Claims: []string{"dock"}}
	for _, pattern := range patterns {
		request.Grants = append(request.Grants, client.Grant{Pattern: pattern, Permission: "pubSub"})
	}
	token, err := api.Mint(bounded(t), request)
	rig.Check(t, err)
	return token
}

func revoke(t *testing.T, api *client.API, root, actor string) (pending []string) {
	t.Helper()
	outcome, err := api.Revoke(bounded(t), root, actor)
	rig.Check(t, err)
	return outcome.Pending
}

func login(t *testing.T, g *rig.Gateway, token string, extra ...frame) *wiretest.Client {
	t.Helper()
	return wiretest.Login(t, g.URL, token, wiretest.JSON, extra...)
}

// loginRefused expects a refusal with the code.
func loginRefused(t *testing.T, g *rig.Gateway, token string, code client.Code) {
	t.Helper()
	wiretest.Match(t, wiretest.TryLogin(t, g.URL, token, wiretest.JSON).Auth, frame{"success": false, "error": code, "retryable": code.Retryable()})
}

func direct(t *testing.T, url string, token client.MintedToken, options ...nats.Option) *natstest.Direct {
	t.Helper()
	return natstest.NewDirect(t, url, token.Token, token.InboxPrefix, options...)
}

// knock tries a bearer token at one node's direct door.
func knock(url, token string) error {
	conn, err := nats.Connect(url, nats.NoReconnect(), nats.Timeout(5*time.Second),
		nats.UserJWT(func() (string, error) { return token, nil }, func([]byte) ([]byte, error) { return nil, nil }))
	if err == nil {
		conn.Close()
	}
	return err
}

// wantRefused expects a node to refuse the token. NATS may close the connection
// before its reason is read, and then the token is tried again.
func wantRefused(t *testing.T, url, token string) {
	t.Helper()
	rig.Eventually(t, url+" gives a reason", func() bool {
		err := knock(url, token)
		if err == nil {
			t.Fatalf("%s admitted the token", url)
		}
		return errors.Is(err, nats.ErrAuthorization) || errors.Is(err, nats.ErrMaxAccountConnectionsExceeded)
	})
}

// await passes over frames until one has the type.
func await(c *wiretest.Client, kind string) frame {
	for {
		if got := c.Next(); got["type"] == kind {
			return got
		}
	}
}

// balancer stands for a load balancer: each new connection goes to the next gateway.
func balancer(first int, gateways ...*rig.Gateway) *http.Client {
	var turn atomic.Int64
	return &http.Client{Transport: &http.Transport{
		DisableKeepAlives: true, ResponseHeaderTimeout: 30 * time.Second,
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, gateways[(first+int(turn.Add(1))-1)%len(gateways)].Addr)
		},
	}}
}

// allUp starts the gateways side by side, and waits for all.
func allUp(gateways ...*rig.Gateway) {
	for _, g := range gateways {
		g.Start()
	}
	for _, g := range gateways {
		g.Up()
	}
}
