package fleet

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/internal/jstream"
)

// beatSubject is where every release listens for heartbeats. Each holds a gateway's id.
const beatSubject = "scopewire.presence.beat"

// DeadBeats is how many heartbeats a gateway may miss before it is forgotten.
const DeadBeats = 9

// Heartbeats sends this gateway's heartbeat, and knows whose it hears.
//
// Silence is counted in this gateway's own heartbeats as they come back from NATS,
// so a gateway that is cut off does not take the others for dead.
type Heartbeats struct {
	conn     *nats.Conn
	id       string
	interval time.Duration

	mu       sync.Mutex     // no other lock is taken under it
	missed   map[string]int // own heartbeats since each other gateway was heard
	watchers []Watcher
}

// Watcher is told of heartbeats, one call at a time. It must not block.
type Watcher struct {
	// Appeared is called for a gateway that is new, or was forgotten.
	Appeared func(id string)
	// Tick is called for each of this gateway's own heartbeats that comes back.
	Tick func()
}

// NewHeartbeats takes a connection to the control account. Until Start, it has heard nobody.
func NewHeartbeats(conn *nats.Conn, id string, interval time.Duration) *Heartbeats {
	return &Heartbeats{conn: conn, id: id, interval: interval, missed: map[string]int{}}
}

// Start beats and listens until stop. It is for a process that serves clients, since the
// others wait for the presence of every gateway that they hear.
func (h *Heartbeats) Start() (stop func(), err error) {
	heard := make(chan *nats.Msg, 1024)
	sub, err := h.conn.ChanSubscribe(beatSubject, heard)
	if err != nil {
		return nil, fmt.Errorf("listen for gateways' heartbeats: %w", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { h.run(ctx, heard) })
	return func() {
		cancel()
		running.Wait()
		jstream.Unsubscribe(sub)
	}, nil
}

// Notify adds a Watcher.
func (h *Heartbeats) Notify(w Watcher) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.watchers = append(h.watchers, w)
}

// Missed returns how many of this gateway's heartbeats have come back since it heard
// another's. That is 0 or 1 for a sound gateway, and DeadBeats for an unknown one.
func (h *Heartbeats) Missed(id string) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	if beats, known := h.missed[id]; known {
		return beats
	}
	return DeadBeats
}

// Others returns the ids of the other gateways that have missed fewer than DeadBeats.
func (h *Heartbeats) Others() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Keys(h.missed))
}

func (h *Heartbeats) run(ctx context.Context, heard <-chan *nats.Msg) {
	ticker := time.NewTicker(h.interval)
	defer ticker.Stop()
	h.beat()
	var counted time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			h.beat()
		case msg := <-heard:
			switch id := string(msg.Data); {
			case id != h.id:
				h.hear(id)
			case time.Since(counted) > h.interval*3/4: // a burst after a stall counts once
				counted = time.Now()
				h.count()
			}
		}
	}
}

func (h *Heartbeats) beat() {
	if h.conn.IsConnected() {
		_ = h.conn.Publish(beatSubject, []byte(h.id)) // the next beat is the retry
	}
}

func (h *Heartbeats) hear(id string) {
	h.mu.Lock()
	_, known := h.missed[id]
	h.missed[id] = 0
	watchers := h.watchers
	h.mu.Unlock()
	if known {
		return
	}
	h.beat() // so that a newcomer need not wait to learn of this gateway
	for _, w := range watchers {
		w.Appeared(id)
	}
}

func (h *Heartbeats) count() {
	h.mu.Lock()
	for id := range h.missed {
		h.missed[id]++
		if h.missed[id] >= DeadBeats {
			delete(h.missed, id)
		}
	}
	watchers := h.watchers
	h.mu.Unlock()
	for _, w := range watchers {
		w.Tick()
	}
}
