package root

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/gateway/internal/backup"
	"github.com/scopewire/scopewire/gateway/internal/claimbus"
	"github.com/scopewire/scopewire/gateway/internal/history"
	"github.com/scopewire/scopewire/gateway/internal/livegrants"
	"github.com/scopewire/scopewire/gateway/internal/login"
	"github.com/scopewire/scopewire/gateway/internal/membership"
	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/gateway/internal/metrics"
	"github.com/scopewire/scopewire/gateway/internal/presence"
	"github.com/scopewire/scopewire/gateway/internal/relay"
	"github.com/scopewire/scopewire/gateway/internal/restore"
	"github.com/scopewire/scopewire/gateway/internal/retained"
	"github.com/scopewire/scopewire/gateway/internal/webhook"
	"github.com/scopewire/scopewire/gateway/internal/work"
	"github.com/scopewire/scopewire/internal/control"
	"github.com/scopewire/scopewire/internal/control/nodes"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/natsauth"
)

// Config is what Open needs.
type Config struct {
	Store  *accounts.Store
	Keys   *natsauth.Keys
	Logins *login.Sources
	// DialLasting makes a connection that the gateway keeps for life.
	DialLasting nodes.Dialer
	// Dial makes a root's own connection.
	Dial relay.Dialer
	// EnforceClaims applies to projects that do not say.
	EnforceClaims bool
	// WebhookAllow lists the private IP ranges that webhooks may call.
	WebhookAllow []netip.Prefix
	// StorageBudget, if set, lowers the budget for roots' data from what JetStream has room for.
	StorageBudget int64
	// MaxHistoryTopics, if set, replaces history's bound on the patterns that one root subscribes to.
	MaxHistoryTopics int
	Log              *slog.Logger
	// OnClose is given a function for each part that Open starts. The caller must run them
	// last to first, even if Open fails. A part stops waiting for NATS when the context ends.
	OnClose func(func(context.Context))
}

// Open starts every feature, and returns a Set with no root open yet. Pass its Hooks to
// the Store's Start.
func Open(ctx context.Context, cfg Config) (_ *Set, err error) {
	parts, measured, log := control.Of(cfg.Store), metrics.New(), cfg.Log
	onClose := func(closer func()) { cfg.OnClose(func(context.Context) { closer() }) }
	s := &Set{
		Config: relay.Config{
			Store: cfg.Store, Dial: cfg.Dial, Pace: relay.NewPace(parts.Cluster), Stamper: message.NewStamper(cfg.Keys.LiveKeys("stamps")...), Metrics: measured, Log: log,
		},
		Logins: cfg.Logins, enforceClaims: cfg.EnforceClaims, open: map[string]*Root{}, kept: map[string]*kept{},
		erasures: newErasureTurns(), refusals: newRefusalRates(), opened: make(chan struct{}),
	}

	s.Budget.OnRefuse = s.logRefusal
	parts.CellsMoved, parts.CellsDisturbed, parts.OpenSince = s.reconsiderCells, s.reportGapsIn, s.openSince

	conns, err := dialAll(ctx, cfg)
	if err != nil {
		return nil, err
	}
	// History comes first, because in a full store it makes the room that the others need to start.
	s.history, err = history.Open(ctx, history.Config{
		Conn: conns.store, UpkeepConn: conns.upkeep, CaptureConn: conns.capture, UpdatesConn: conns.updates,
		Accounts: s.storedAccounts, KeepsHistory: s.keepsHistory, BesideOlder: s.besideOlder, Scrub: s.scrub, OnScrubbed: s.logScrubbed,
		Pause: control.Of(s.Store).PauseCapture, Paused: s.pausedCaptures,
		MayBeRestoring: s.mayBeRestoring, MaxRootPatterns: cfg.MaxHistoryTopics,
		Budget: &s.Budget, Replicas: parts.Replicas, Log: log, Gateway: parts.Fleet.ID(), Secret: cfg.Keys.Secret.Derive("cursors"),
		Stamper: s.Stamper, Lookup: s.lookUpTopic, OnDrop: func(reason string) { measured.Drops.WithLabelValues(reason).Inc() },
	})
	if err != nil {
		return nil, fmt.Errorf("open history: %w", err)
	}
	onClose(s.history.Close)

	s.Claims, err = claimbus.Open(ctx, claimbus.Config{Conn: conns.claims.Conn, Replicas: parts.Replicas, Gateway: parts.Fleet.ID(), Log: log})
	if err != nil {
		return nil, fmt.Errorf("open the claim registry: %w", err)
	}
	cfg.OnClose(s.Claims.Close)

	s.Grants, err = livegrants.Open(ctx, livegrants.Config{Conn: conns.grants, Control: parts, Budget: &s.Budget, Log: log})
	if err != nil {
		return nil, fmt.Errorf("open live grants: %w", err)
	}
	onClose(s.Grants.Close)

	s.Webhooks, err = webhook.Open(ctx, webhook.Config{
		Conn: conns.webhooks, Budget: &s.Budget, Replicas: parts.Replicas, Keys: cfg.Keys, Allow: cfg.WebhookAllow, Log: log,
		Gateway: parts.Fleet.ID(), Roster: parts.Fleet.Roster, StillWakes: s.stillWakes,
		Observe: func(outcome string) { measured.Webhooks.WithLabelValues(outcome).Inc() },
	})
	if err != nil {
		return nil, fmt.Errorf("open the webhook queue: %w", err)
	}
	cfg.OnClose(s.Webhooks.Close)

	stopHeartbeats, err := parts.Fleet.Heartbeats().Start()
	if err != nil {
		return nil, err
	}
	onClose(stopHeartbeats)
	s.members, err = membership.Open(ctx, membership.Config{
		Conn: conns.webhooks, Budget: &s.Budget, Replicas: parts.Replicas, Keys: cfg.Keys, Log: log,
		Policy: memberPolicy{s}, Gateway: parts.Fleet.ID(), Fleet: s.livingGateways,
	})
	if err != nil {
		return nil, fmt.Errorf("open the records of rooms' members: %w", err)
	}
	cfg.OnClose(s.members.Close)
	s.presence = presence.Start(presence.Config{Heartbeats: parts.Fleet.Heartbeats(), Gateway: parts.Fleet.ID(), Log: log})
	onClose(s.presence.Close)

	s.retained, err = retained.Open(ctx, retained.Config{Conn: conns.store, Budget: &s.Budget, Replicas: parts.Replicas, Log: log})
	if err != nil {
		return nil, fmt.Errorf("open retained values: %w", err)
	}
	onClose(s.retained.Close)

	s.remembered, err = restore.Open(ctx, restore.Config{Conn: conns.store, Budget: &s.Budget, Gateway: parts.Fleet.ID(), Replicas: parts.Replicas, Log: log})
	if err != nil {
		return nil, fmt.Errorf("open remembered subscriptions: %w", err)
	}
	onClose(s.remembered.Close)

	s.Work, err = work.Open(ctx, work.Config{
		Conn: conns.store, History: s.history, Budget: &s.Budget, Replicas: parts.Replicas, Log: log,
		Gateway: parts.Fleet.ID(), Roster: s.upgradedRoster, Exists: s.keepsDataOf, Secret: cfg.Keys.Secret.Derive("cursors"),
	})
	if err != nil {
		return nil, fmt.Errorf("open work queues: %w", err)
	}
	cfg.OnClose(s.Work.Close)
	s.trackAllowances()
	stopBudget, err := s.keepBudget(ctx, cfg.StorageBudget, conns.claims)
	if err != nil {
		return nil, fmt.Errorf("measure what is stored: %w", err)
	}
	onClose(stopBudget)
	onClose(s.reportFailingStorage(conns))
	s.reportQueues(conns)

	if err := s.openUsage(ctx, cfg, conns); err != nil {
		return nil, fmt.Errorf("open usage: %w", err)
	}

	s.Backups = backup.New(backup.Config{Store: cfg.Store, Keys: cfg.Keys, Conn: conns.grants, Parts: s.backupParts(conns.grants)})

	s.ctx, s.stop = context.WithCancel(context.Background())
	onClose(s.close)
	close(s.opened)
	return s, s.serveQuestions()
}

// Hooks returns what the Set must be told by its Store.
func (s *Set) Hooks() accounts.Hooks {
	return accounts.Hooks{
		Recheck: s.recheck, Disturbed: s.reportGaps, Disconnected: s.dropConnections, Stale: s.endStaleClients, Pushed: s.countPush, Erase: s.erase,
	}
}

// reportGaps tells every subscriber that messages may have been missed.
func (s *Set) reportGaps() {
	for _, r := range s.all() {
		r.relay.Gap()
		r.resyncPresence()
	}
	s.history.Resync()
	s.doubtCaptureFrom(control.Of(s.Store).Cluster.Cells().Names)
}

// dropConnections breaks every root's connection to NATS. The other gateways soon stop
// waiting for one that NATS has lost, so it must deliver nothing until it has caught up.
func (s *Set) dropConnections() {
	for _, r := range s.all() {
		r.relay.Drop()
	}
}

// endStaleClients closes every client, since their rights can no longer be confirmed.
func (s *Set) endStaleClients() {
	for _, c := range s.clients() {
		c.conn.End(fault.New(fault.BrokerUnavailable, "the gateway is cut off from control state: connect again"))
	}
}

func (s *Set) countPush(complete bool) {
	result := "partial"
	if complete {
		result = "complete"
	}
	s.Metrics.Pushes.WithLabelValues(result).Inc()
}

// erase removes what the features keep for a deleted root's account.
func (s *Set) erase(ctx context.Context, account string) error {
	// History comes after the first three, because its record of the erasure has their streams scrubbed.
	return errors.Join(s.retained.Erase(ctx, account), s.members.Erase(ctx, account), s.Webhooks.Erase(ctx, account), s.history.Erase(ctx, account),
		s.remembered.Erase(ctx, account), s.Claims.Erase(ctx, account), s.Grants.Erase(ctx, account), s.Work.Erase(ctx, account), s.eraseUsage(ctx, account))
}
