// Package gateway is the Scopewire server: WebSocket clients at /ws, the HTTP
// API and the console, on an embedded or external NATS. A [Gateway] is an
// http.Handler, so a Go program can serve it beside its own routes.
package gateway

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/gateway/internal/login"
	"github.com/scopewire/scopewire/gateway/internal/root"
	"github.com/scopewire/scopewire/gateway/internal/session"
)

// Gateway is a running server. Its methods may be called concurrently.
type Gateway struct {
	settings settings
	broker   *broker
	store    *accounts.Store
	logins   *login.Sources
	roots    *root.Set
	sessions *session.Server

	all, public, admin *http.ServeMux

	// closers undo New, and run last to first. closeAPI runs before them.
	closers  []func(context.Context)
	closeAPI func()
	closing  sync.Once
	// connected ends when Close calls cutOff, which breaks every connection to NATS.
	connected context.Context
	cutOff    context.CancelFunc
}

// New starts a gateway and returns once it can serve clients. It waits for an
// external NATS until ctx ends; ctx has no say after that.
func New(ctx context.Context, cfg Config) (_ *Gateway, err error) {
	g := &Gateway{closeAPI: func() {}}
	g.settings, err = cfg.parse()
	if err != nil {
		return nil, err
	}
	g.connected, g.cutOff = context.WithCancel(context.Background())
	defer func() {
		if err != nil {
			g.Close()
		}
	}()
	for _, step := range []func(context.Context) error{g.openLogins, g.openStore, g.openRoots, g.start} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	g.route()
	return g, nil
}

func (g *Gateway) onClose(closer func()) {
	g.closers = append(g.closers, func(context.Context) { closer() })
}

// Accounts returns the control state, through which a program does without HTTP
// all that the admin key can do: apply projects, mint, revoke, link roots.
func (g *Gateway) Accounts() *accounts.Store { return g.store }

// AdminKey returns the admin key, which New may have made.
func (g *Gateway) AdminKey() string { return g.settings.AdminKey }

// NATSURL returns where direct clients connect, or "" if the embedded NATS has
// no client port.
func (g *Gateway) NATSURL() string {
	if g.broker.embedded != nil {
		return g.broker.embedded.ClientURL()
	}
	return g.broker.url
}

// NATSWebSocketURL returns the embedded NATS's own WebSocket port, or "".
func (g *Gateway) NATSWebSocketURL() string {
	if g.broker.embedded != nil {
		return g.broker.embedded.WebSocketURL()
	}
	return ""
}

// Drain turns readiness off and closes the clients with code 1012, spread over at
// most the given time. Call Close afterwards.
func (g *Gateway) Drain(ctx context.Context, over time.Duration) { g.roots.Drain(ctx, over) }
