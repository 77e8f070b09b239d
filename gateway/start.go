package gateway

import (
	"context"
	"fmt"
	"path/filepath"
	"sync"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/gateway/internal/guard"
	"github.com/scopewire/scopewire/gateway/internal/login"
	"github.com/scopewire/scopewire/gateway/internal/root"
	"github.com/scopewire/scopewire/gateway/internal/session"
	"github.com/scopewire/scopewire/gateway/internal/socket"
	"github.com/scopewire/scopewire/internal/control"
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
	control.Of(g.store).PublicURLs = g.broker.publicURLs(s)
	warnOfPublicURLs(s, control.Of(g.store).Cluster.Cells().Names)
	g.logins.Store = g.store
	g.onClose(g.store.Close)
	return nil
}

func (g *Gateway) openRoots(ctx context.Context) (err error) {
	s, keys := &g.settings, g.broker.keys
	g.roots, err = root.Open(ctx, root.Config{
		Store: g.store, Keys: keys, Logins: g.logins, DialLasting: control.Of(g.store).Cluster.InFirstCell(g.dialLasting), Dial: g.dialRelay,
		EnforceClaims: s.EnforceClaims, WebhookAllow: s.webhookAllow, StorageBudget: s.StorageBudget, MaxHistoryTopics: s.MaxHistoryTopics, Log: s.Log,
		OnClose: func(closer func(context.Context)) { g.closers = append(g.closers, closer) },
	})
	if err != nil {
		return err
	}
	g.sessions = session.NewServer(g.roots, socket.Config{})
	g.closers = append(g.closers, g.sessions.Close)
	// A client that is ended by its root knows which messages it still gets.
	g.onClose(g.roots.EndClients)
	return nil
}

func (g *Gateway) start(ctx context.Context) error {
	if err := g.store.Start(ctx, g.roots.Hooks()); err != nil {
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
			g.roots.RecheckAll()
			ensureRoots(watchCtx)
		})
	})
	g.onClose(watching.Wait)
	g.onClose(stop)
}
