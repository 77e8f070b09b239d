package gateway

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/gateway/internal/claimbus"
	"github.com/scopewire/scopewire/gateway/internal/guard"
	"github.com/scopewire/scopewire/gateway/internal/history"
	"github.com/scopewire/scopewire/gateway/internal/login"
	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/gateway/internal/metrics"
	"github.com/scopewire/scopewire/gateway/internal/presence"
	"github.com/scopewire/scopewire/gateway/internal/relay"
	"github.com/scopewire/scopewire/gateway/internal/restore"
	"github.com/scopewire/scopewire/gateway/internal/retained"
	"github.com/scopewire/scopewire/gateway/internal/session"
	"github.com/scopewire/scopewire/gateway/internal/tenant"
	"github.com/scopewire/scopewire/gateway/internal/webhook"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/fleet"
)

func (g *Gateway) openLogins(context.Context) (err error) {
	s := &g.settings
	g.logins = &login.Sources{Brake: guard.NewBrake()}
	if s.AuthFile != "" {
		g.logins.File, err = login.ReadFile(s.AuthFile, s.Log)
		if err != nil {
			return err
		}
	}
	if s.AuthURL != "" {
		g.logins.Backend, err = login.NewBackend(s.AuthURL, s.AuthSecret, s.AuthRecheck, s.Log)
		if err != nil {
			return err
		}
		g.onClose(g.logins.Backend.Close)
	}
	return nil
}

func (g *Gateway) openStore(ctx context.Context) (err error) {
	s := &g.settings
	g.broker, err = openBroker(ctx, s)
	if err != nil {
		return err
	}
	if embedded := g.broker.embedded; embedded != nil {
		g.onClose(func() {
			if err := embedded.Close(); err != nil {
				s.Log.Warn("could not unlock the data folder", "error", err)
			}
		})
	}
	if s.AdminKey == "" {
		s.AdminKey, err = loadAdminKey(s.DataDir, s.Log)
		if err != nil {
			return err
		}
	}
	cfg := accounts.Config{Keys: g.broker.keys, Dial: g.dialLasting, Name: s.Name, AcceptLoss: s.AcceptStateLoss, Log: s.Log}
	if g.broker.embedded != nil {
		cfg.Alone, cfg.HeadFile = true, filepath.Join(s.DataDir, headFile)
	}
	g.store, err = accounts.Open(ctx, cfg)
	if err != nil {
		return err
	}
	g.logins.Store = g.store
	g.onClose(g.store.Close)
	return nil
}

func (g *Gateway) openServices(ctx context.Context) (err error) {
	keys, log, backend, measured := g.broker.keys, g.settings.Log, g.store.Backend(), metrics.New()
	services := &tenant.Services{EnforceClaims: g.settings.EnforceClaims, Config: relay.Config{
		Store: g.store, Dial: g.dialRelay, Stamper: message.NewStamper(keys.Secret.Derive("stamps")), Metrics: measured, Log: log,
	}}
	token, seed := keys.StoreSecret().GatewayUser(0)
	stored, err := g.dialLasting(accounts.Lasting(g.settings.Name+" store", token, seed)...)
	if err != nil {
		return fmt.Errorf("open the store account: %w", err)
	}
	g.onClose(stored.Close)
	g.store.Steer(stored)

	services.Claims, err = claimbus.Open(ctx, claimbus.Config{Conn: backend.Control, Replicas: backend.Replicas, Gateway: backend.Gateway, Log: log})
	if err != nil {
		return fmt.Errorf("open the claim registry: %w", err)
	}
	g.closers = append(g.closers, services.Claims.Close)

	services.Webhooks, err = webhook.Open(ctx, webhook.Config{
		Conn: backend.Control, Replicas: backend.Replicas, Keys: keys, Allow: g.settings.webhookAllow, Log: log,
		Observe: func(outcome string) { measured.Webhooks.WithLabelValues(outcome).Inc() },
	})
	if err != nil {
		return fmt.Errorf("open the webhook queue: %w", err)
	}
	g.closers = append(g.closers, services.Webhooks.Close)

	services.Presence = presence.Start(presence.Config{Heartbeats: fleet.Of(g.store).Heartbeats(), Gateway: backend.Gateway, Log: log})
	g.onClose(services.Presence.Close)

	services.History, err = history.Open(ctx, history.Config{
		Conn: stored, Replicas: backend.Replicas, Log: log, Gateway: backend.Gateway, Secret: keys.Secret.Derive("cursors"),
		Stamper: services.Stamper, Lookup: g.historyTopic, OnDrop: func(reason string) { measured.Drops.WithLabelValues(reason).Inc() },
	})
	if err != nil {
		return fmt.Errorf("open history: %w", err)
	}
	g.onClose(services.History.Close)

	services.Retained, err = retained.Open(ctx, retained.Config{Conn: stored, Replicas: backend.Replicas, Log: log})
	if err != nil {
		return fmt.Errorf("open retained values: %w", err)
	}
	g.onClose(services.Retained.Close)

	g.records, err = restore.Open(ctx, restore.Config{Conn: stored, Gateway: backend.Gateway, Replicas: backend.Replicas, Log: log})
	if err != nil {
		return fmt.Errorf("open remembered subscriptions: %w", err)
	}
	g.onClose(g.records.Close)

	g.tenants = tenant.NewSet(services)
	g.onClose(g.tenants.Close)
	measured.CountDeliveries(g.tenants.Delivered)
	g.sessions = session.NewManager(g.tenants, g.logins, g.records)
	g.closers = append(g.closers, g.sessions.Close)
	return g.tenants.ServeUsage()
}

func (g *Gateway) historyTopic(account, addr string) (history.Topic, bool) {
	state := g.store.State()
	name, _ := state.RootOf(account)
	root, err := state.ActiveRoot(name)
	if err != nil {
		return history.Topic{}, false
	}
	return tenant.HistoryTopic(root, addr)
}

func (g *Gateway) start(ctx context.Context) error {
	t := g.tenants
	err := g.store.Start(ctx, accounts.Hooks{
		Changed: t.Changed, Disturbed: t.Disturbed,
		// The others soon stop waiting for a gateway that NATS has lost, so it must
		// deliver nothing until it has caught up with them.
		Disconnected: func() {
			for _, open := range t.All() {
				open.Drop()
			}
		},
		Stale: func() {
			for _, member := range t.Members() {
				member.End(fault.New(fault.BrokerUnavailable, "the gateway is cut off from control state: connect again"))
			}
		},
		Pushed: func(complete bool) {
			t.Metrics.Pushes.WithLabelValues(map[bool]string{true: "complete", false: "partial"}[complete]).Inc()
		},
		Erase: func(ctx context.Context, account string) error {
			return errors.Join(t.History.Erase(ctx, account), t.Retained.Erase(ctx, account), g.records.Erase(ctx, account),
				t.Webhooks.Erase(ctx, account), t.Claims.Erase(ctx, account))
		},
	})
	if err != nil {
		return err
	}
	if err := g.applyProjects(ctx); err != nil {
		return err
	}
	if g.logins.File != nil {
		g.watchAuthFile(ctx)
	}
	return nil
}

func (g *Gateway) applyProjects(ctx context.Context) error {
	log := g.settings.Log
	for _, doc := range g.settings.Projects {
		applied, err := g.store.Apply(accounts.WithCaller(ctx, "start-up"), doc, accounts.UpdateOnce)
		if err != nil {
			return fmt.Errorf("apply project %s: %w", doc.Slug(), err)
		}
		if applied.Skipped {
			log.Info("this document was applied before, so the project stays as it is; scopewire project apply applies it again", "project", doc.Slug())
		}
		for _, change := range applied.Changes {
			if change.Action == "delete" && change.Kind == "scope" {
				log.Warn("the document removed a scope; scopewire scope undelete brings it back for seven days", "project", doc.Slug(), "scope", change.Name)
			}
		}
		for _, warning := range applied.Warnings {
			log.Warn("project document", "project", doc.Slug(), "warning", warning)
		}
	}
	return nil
}

func (g *Gateway) watchAuthFile(ctx context.Context) {
	// A login makes a missing root too. Making them now lets a backend mint there.
	ensureRoots := func(ctx context.Context) {
		for _, actor := range g.logins.File.Current().Tokens {
			if _, err := g.store.EnsureRoot(accounts.WithCaller(ctx, "auth file"), actor.Root, actor.ScopeName); err != nil {
				g.settings.Log.Warn("an actor of the auth file has no root and cannot log in", "actor", actor.Actor, "root", actor.Root, "error", err)
			}
		}
	}
	ensureRoots(ctx)
	watchCtx, stop := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() {
		g.logins.File.Watch(watchCtx, func() {
			for _, member := range g.tenants.Members() {
				member.Recheck()
			}
			ensureRoots(watchCtx)
		})
	})
	g.onClose(func() { stop(); watching.Wait() })
}
