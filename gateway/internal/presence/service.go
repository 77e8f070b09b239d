// Package presence keeps who is in which room, for each root, across gateways.
//
// A gateway is the authority on its own connections. It tells the root's other
// gateways of them over the root's own NATS account, and holds a copy of what
// they tell it, so lists and lobbies are answered from memory. One heartbeat per
// gateway, in the control account, says whose members are still there.
package presence

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	beatSubject  = "scopewire.presence.beat"
	beatInterval = time.Second

	// Silence is counted in this gateway's own heartbeats as they come back, so
	// a gateway that is cut off from NATS does not take the others for dead.
	suspectBeats = 4
	deadBeats    = 9
)

// Config says how a Service reaches the other gateways.
type Config struct {
	// Control is in the control account and reconnects by itself. It carries
	// heartbeats, never members.
	Control *nats.Conn
	// Gateway is unique to this start of the process.
	Gateway string
	Log     *slog.Logger
}

// Service is one gateway's heartbeat and its view of the others'.
type Service struct {
	config  Config
	started time.Time
	beats   *nats.Subscription
	stop    context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex     // taken after a Rooms' lock, never before
	silence map[string]int // beats since each other live gateway was heard
	roots   map[*Rooms]struct{}
	opened  uint64 // how many Rooms there have been
}

// Start begins the heartbeat.
func Start(cfg Config) (*Service, error) {
	if cfg.Control == nil || cfg.Gateway == "" {
		return nil, errors.New("presence needs a control connection and a gateway name")
	}
	if cfg.Log == nil {
		cfg.Log = slog.Default()
	}
	s := &Service{config: cfg, started: time.Now(), silence: map[string]int{}, roots: map[*Rooms]struct{}{}}
	heard := make(chan *nats.Msg, 1024)
	var err error
	s.beats, err = cfg.Control.ChanSubscribe(beatSubject, heard)
	if err != nil {
		return nil, fmt.Errorf("listen for gateways' heartbeats: %w", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.running.Go(func() { s.run(ctx, heard) })
	return s, nil
}

// Close closes every Rooms that is still open, and ends the heartbeat.
func (s *Service) Close() {
	var closing sync.WaitGroup
	for _, r := range s.openRoots() {
		closing.Go(r.Close)
	}
	closing.Wait()
	s.stop()
	s.running.Wait()
	_ = s.beats.Unsubscribe() // fails only if the connection is closed already
}

func (s *Service) run(ctx context.Context, heard <-chan *nats.Msg) {
	ticker := time.NewTicker(beatInterval)
	defer ticker.Stop()
	s.beat()
	var counted time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			s.beat()
		case msg := <-heard:
			switch gateway := string(msg.Data); {
			case gateway != s.config.Gateway:
				s.hear(gateway)
			case time.Since(counted) > beatInterval*3/4: // a burst after a stall counts once
				counted = time.Now()
				s.age()
			}
		}
	}
}

func (s *Service) beat() {
	if s.config.Control.IsConnected() {
		_ = s.config.Control.Publish(beatSubject, []byte(s.config.Gateway)) // the next beat is the retry
	}
}

func (s *Service) hear(gateway string) {
	s.mu.Lock()
	_, known := s.silence[gateway]
	s.silence[gateway] = 0
	s.mu.Unlock()
	if known {
		return
	}
	s.beat() // so that a newcomer need not wait to learn of this gateway
	for _, r := range s.openRoots() {
		r.gatewayAppeared(gateway)
	}
}

func (s *Service) age() {
	s.mu.Lock()
	for gateway := range s.silence {
		s.silence[gateway]++
		if s.silence[gateway] >= deadBeats {
			delete(s.silence, gateway)
		}
	}
	s.mu.Unlock()
	for _, r := range s.openRoots() {
		r.tick()
	}
}

func (s *Service) openRoots() []*Rooms {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.roots))
}

// silentFor returns how many beats a gateway has missed, at most deadBeats.
func (s *Service) silentFor(gateway string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if beats, ok := s.silence[gateway]; ok {
		return beats
	}
	return deadBeats
}

// others returns the other live gateways.
func (s *Service) others() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.silence))
}
