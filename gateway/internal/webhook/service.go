// Package webhook calls applications' endpoints: hydration while a subscriber
// waits, and triggers and member hooks through a queue in JetStream that all
// gateways share.
//
// Each root has its own buffer, its own share of the queue and its own consumer,
// and each project its own limit on calls, so a slow endpoint holds up no other
// project.
package webhook

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/jstream"
	"github.com/scopewire/scopewire/internal/limit"
	"github.com/scopewire/scopewire/internal/project"
	"github.com/scopewire/scopewire/natsauth"
)

const (
	queueStream   = "SCOPEWIRE_WEBHOOKS"
	failureStream = "SCOPEWIRE_WEBHOOK_FAILURES"
	queuePrefix   = "scopewire.webhook.queue."   // then project, account and size
	failurePrefix = "scopewire.webhook.failure." // then project and account

	recordFormat = 1
)

// The outcomes that Config.Observe is told of.
const (
	Delivered = "delivered"
	Retried   = "retried"
	Failed    = "failed"
	Dropped   = "dropped" // never queued
)

// Config is what a Service needs.
type Config struct {
	// Conn is in the control account.
	Conn     *nats.Conn
	Replicas int
	// Keys seal queued calls, which hold headers, signatures and payloads.
	Keys *natsauth.Keys
	// Allow lists the private networks that hooks may reach.
	Allow []netip.Prefix
	// Observe, if set, is told of each outcome, from any goroutine. It must not block.
	Observe func(outcome string)
	// TimeUnit scales the waits between attempts and scans. Zero means a second.
	TimeUnit time.Duration
	Log      *slog.Logger
}

// Source is where an event happened, and the hooks that apply there.
type Source struct {
	Root                               address.Root
	Account, ScopeID, ScopeName        string
	Actor, ActorType                   string
	AppID, RoomID, RoomName, TopicName string
	Hooks                              project.Hooks
}

// rootKey names a root in subjects and maps: its project and its account, each as a token.
type rootKey struct{ project, account string }

func (src *Source) rootKey() rootKey { return rootKey{token(src.Root.Project), token(src.Account)} }

func (root rootKey) String() string { return root.project + "." + root.account }

// token makes one subject token of any name.
func token(name string) string { return "x" + hex.EncodeToString([]byte(name)) }

// Service is one gateway's part in calling hooks. It is safe for concurrent use.
type Service struct {
	// Fixed by Open.
	config          Config
	queue, failures *jstream.Stream
	client          *http.Client
	// What is in progress: calls from the queue by project, and hydrations by both.
	calls, rootHydrations, projectHydrations *limit.Shares
	// Close ends calling at once, and storing when its own context ends.
	calling, storing         context.Context
	stopCalling, stopStoring context.CancelFunc
	callers, storers         sync.WaitGroup

	mu      sync.Mutex
	closed  bool
	buffers map[rootKey]*buffer
	pumps   map[rootKey]struct{}
}

// Open creates the streams, trying until ctx ends, and starts to work the queue.
func Open(ctx context.Context, cfg Config) (*Service, error) {
	cfg.Log = cmp.Or(cfg.Log, slog.Default())
	if cfg.Observe == nil {
		cfg.Observe = func(string) {}
	}
	cfg.TimeUnit = cmp.Or(cfg.TimeUnit, time.Second)
	s := &Service{
		config: cfg, client: newClient(cfg.Allow),
		calls:             limit.NewShares(limit.Bounds{PerKey: callsPerProject}),
		rootHydrations:    limit.NewShares(limit.Bounds{PerKey: hydrationsPerRoot, Callers: maxHydrationsWaiting}),
		projectHydrations: limit.NewShares(limit.Bounds{PerKey: hydrationsPerProject, Callers: maxHydrationsWaiting}),
		buffers:           map[rootKey]*buffer{}, pumps: map[rootKey]struct{}{},
	}
	var err error
	s.queue, err = jstream.Open(ctx, cfg.Conn, jetstream.StreamConfig{
		Name: queueStream, Subjects: []string{queuePrefix + ">"}, Retention: jetstream.WorkQueuePolicy,
		MaxMsgsPerSubject: maxQueued, Discard: jetstream.DiscardNew, DiscardNewPerSubject: true,
		MaxConsumers: maxBusyRoots, Duplicates: time.Minute, Replicas: cfg.Replicas,
	}, cfg.Log)
	if err != nil {
		return nil, err
	}
	s.failures, err = jstream.Open(ctx, cfg.Conn, jetstream.StreamConfig{
		Name: failureStream, Subjects: []string{failurePrefix + ">"},
		MaxMsgsPerSubject: maxFailures, MaxAge: failureAge, Duplicates: time.Minute, Replicas: cfg.Replicas,
	}, cfg.Log)
	if err != nil {
		return nil, err
	}
	s.calling, s.stopCalling = context.WithCancel(context.Background())
	s.storing, s.stopStoring = context.WithCancel(context.Background())
	s.callers.Go(s.scan)
	return s, nil
}

// Close stores what is still buffered, until ctx ends. Calls in flight are cut
// off and go back to the queue.
func (s *Service) Close(ctx context.Context) {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.stopCalling()
	defer context.AfterFunc(ctx, s.stopStoring)()
	s.storers.Wait()
	s.callers.Wait()
	s.stopStoring()
	s.client.CloseIdleConnections()
}

// Erase removes a deleted root's queued hooks and its failures.
func (s *Service) Erase(ctx context.Context, account string) error {
	name := token(account)
	var storing []chan struct{}
	s.mu.Lock()
	for root, b := range s.buffers {
		if root.account == name {
			b.events, b.failures = nil, nil
			storing = append(storing, b.done)
		}
	}
	s.mu.Unlock()
	for _, done := range storing {
		select {
		case <-done:
		case <-ctx.Done():
			return fmt.Errorf("erase webhooks: %w", ctx.Err())
		}
	}
	if err := s.queue.Erase(ctx, queuePrefix+"*."+name+".*"); err != nil {
		return fmt.Errorf("erase queued webhooks: %w", err)
	}
	if err := s.failures.Erase(ctx, failurePrefix+"*."+name); err != nil {
		return fmt.Errorf("erase webhook failures: %w", err)
	}
	return nil
}
