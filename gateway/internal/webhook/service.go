// Package webhook calls applications' endpoints: hydration while a subscriber
// waits, and triggers and member hooks through a queue in JetStream that all
// gateways share.
//
// Each root has its own buffer, its own share of the queue and its own consumer,
// and each project its own limit on calls, so nobody waits for a stranger.
package webhook

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/limit"
	"github.com/scopewire/scopewire/internal/pause"
	"github.com/scopewire/scopewire/internal/project"
	"github.com/scopewire/scopewire/natsauth"
)

const (
	queueStream   = "SCOPEWIRE_WEBHOOKS"
	failureStream = "SCOPEWIRE_WEBHOOK_FAILURES"
	queuePrefix   = "scopewire.webhook.queue."   // then project, account and size
	failurePrefix = "scopewire.webhook.failure." // then project and account

	recordFormat = 1
	natsTimeout  = 3 * time.Second
	natsPause    = 250 * time.Millisecond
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
	Log     *slog.Logger
}

// Source is where an event happened, and the hooks that apply there.
type Source struct {
	Root                               address.Root
	Account, ScopeID, ScopeName        string
	Actor, ActorType                   string
	AppID, RoomID, RoomName, TopicName string
	Hooks                              project.Hooks
}

// lane is a root's part of a subject: its project and its account.
type lane struct{ project, account string }

func (src *Source) lane() lane { return lane{token(src.Root.Project), token(src.Account)} }

func (l lane) String() string { return l.project + "." + l.account }

// token makes one subject token of any name.
func token(name string) string { return "x" + hex.EncodeToString([]byte(name)) }

// Service is one gateway's part in calling hooks. It is safe for concurrent use.
type Service struct {
	// Fixed by Open.
	config          Config
	js              jetstream.JetStream
	queue, failures jetstream.Stream
	client          *http.Client
	// What is in progress: calls from the queue by project, and hydrations by both.
	calls, rootHydrations, projectHydrations *limit.Shares
	// Calling ends as soon as Close begins; storing, when its time is up.
	calling, storing         context.Context
	stopCalling, stopStoring context.CancelFunc
	callers, storers         sync.WaitGroup

	mu      sync.Mutex
	closed  bool
	buffers map[lane]*buffer
	pumps   map[lane]struct{}
}

// Open creates the streams, trying until ctx ends, and starts to work the queue.
func Open(ctx context.Context, cfg Config) (*Service, error) {
	if cfg.Conn == nil || cfg.Keys == nil {
		return nil, errors.New("webhooks need a control connection and keys")
	}
	if cfg.Log == nil {
		cfg.Log = slog.Default()
	}
	if cfg.Observe == nil {
		cfg.Observe = func(string) {}
	}
	js, err := jetstream.New(cfg.Conn)
	if err != nil {
		return nil, fmt.Errorf("open JetStream for webhooks: %w", err)
	}
	s := &Service{
		config: cfg, js: js, client: newClient(cfg.Allow),
		calls:             limit.NewShares(limit.Bounds{PerKey: callsPerProject}),
		rootHydrations:    limit.NewShares(limit.Bounds{PerKey: hydrationsPerRoot, Callers: maxHydrationsWaiting}),
		projectHydrations: limit.NewShares(limit.Bounds{PerKey: hydrationsPerProject, Callers: maxHydrationsWaiting}),
		buffers:           map[lane]*buffer{}, pumps: map[lane]struct{}{},
	}
	s.queue, err = s.openStream(ctx, jetstream.StreamConfig{
		Name: queueStream, Subjects: []string{queuePrefix + ">"}, Retention: jetstream.WorkQueuePolicy,
		MaxMsgsPerSubject: maxQueued, Discard: jetstream.DiscardNew, DiscardNewPerSubject: true,
		MaxConsumers: maxBusyRoots, Duplicates: time.Minute,
	})
	if err != nil {
		return nil, err
	}
	s.failures, err = s.openStream(ctx, jetstream.StreamConfig{
		Name: failureStream, Subjects: []string{failurePrefix + ">"},
		MaxMsgsPerSubject: maxFailures, MaxAge: failureAge, Duplicates: time.Minute,
	})
	if err != nil {
		return nil, err
	}
	s.calling, s.stopCalling = context.WithCancel(context.Background())
	s.storing, s.stopStoring = context.WithCancel(context.Background())
	s.callers.Go(s.scan)
	return s, nil
}

// openStream leaves an existing stream as it is: an update would fail the other
// gateways' calls in flight.
func (s *Service) openStream(ctx context.Context, config jetstream.StreamConfig) (stream jetstream.Stream, err error) {
	config.Replicas = max(s.config.Replicas, 1)
	err = persist(ctx, func(ctx context.Context) (err error) {
		stream, err = s.js.Stream(ctx, config.Name)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			stream, err = s.js.CreateStream(ctx, config)
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("open the stream %s: %w", config.Name, err)
	}
	return stream, nil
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
	for l, b := range s.buffers {
		if l.account == name {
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
	if err := s.queue.Purge(ctx, jetstream.WithPurgeSubject(queuePrefix+"*."+name+".*")); err != nil {
		return fmt.Errorf("erase queued webhooks: %w", err)
	}
	if err := s.failures.Purge(ctx, jetstream.WithPurgeSubject(failurePrefix+"*."+name)); err != nil {
		return fmt.Errorf("erase webhook failures: %w", err)
	}
	return nil
}

// persist tries in short attempts, since a request to a leader that has just
// gone is never answered. When ctx ends it returns the last error.
func persist(ctx context.Context, attempt func(context.Context) error) error {
	for {
		short, cancel := context.WithTimeout(ctx, natsTimeout)
		err := attempt(short)
		cancel()
		if err == nil || errors.Is(err, nats.ErrConnectionClosed) || !pause.For(ctx, natsPause) {
			return err
		}
	}
}
