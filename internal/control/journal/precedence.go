package journal

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	precedenceSubject = "scopewire.journal.precedence"
	// A request lasts for twice the time that the failed attempt took, within these bounds.
	// It is withdrawn at success, so only a writer that dies makes others wait that long.
	shortestRequest, longestRequest = time.Second, 10 * time.Second
)

// precedence keeps a writer from losing for ever. One that has lost asks to go first at the
// places that were contested, and younger writers on every gateway then wait before they
// write there. Writers elsewhere carry on.
//
// It is only advice: safety rests on the check of each commit. So a lost message, a
// gateway that does not listen, or a wrong clock costs time at most.
type precedence struct {
	conn    *nats.Conn
	gateway string

	mu       sync.Mutex // no other lock is taken under it
	requests map[string]*request
}

// request asks for precedence. One with no places withdraws an earlier one.
type request struct {
	Gateway string `json:"gateway"`
	ID      string `json:"id"`
	// Since is when the writer began, in Unix nanoseconds.
	Since int64 `json:"since"`
	// Places are prefixes of what state.Tx.Place returns.
	Places []string      `json:"places,omitzero"`
	For    time.Duration `json:"for,omitzero"`

	until time.Time
	ended chan struct{} // closed when it is withdrawn or replaced
}

func newPrecedence(conn *nats.Conn) *precedence {
	return &precedence{conn: conn, gateway: rand.Text(), requests: map[string]*request{}}
}

// listen hears other gateways' requests until the connection closes.
func (p *precedence) listen() error {
	_, err := p.conn.Subscribe(precedenceSubject, func(msg *nats.Msg) {
		var r request
		if json.Unmarshal(msg.Data, &r) == nil && r.Gateway != p.gateway {
			p.note(r)
		}
	})
	return err
}

func (p *precedence) note(r request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.requests, func(id string, old *request) bool {
		over := id == r.ID || time.Now().After(old.until)
		if over {
			close(old.ended)
		}
		return over
	})
	if len(r.Places) > 0 {
		r.until, r.ended = time.Now().Add(min(r.For, longestRequest)), make(chan struct{})
		p.requests[r.ID] = &r
	}
}

func (p *precedence) announce(r request) {
	p.note(r)
	data, _ := json.Marshal(r)                  // texts and numbers always encode
	_ = p.conn.Publish(precedenceSubject, data) // it is only advice
}

// olderThan returns the requests in force of writers that began before the given one.
func (p *precedence) olderThan(own *request) (older []*request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range p.requests {
		if r.Since < own.Since && time.Now().Before(r.until) {
			older = append(older, r)
		}
	}
	return older
}

// ticket is one writer's place in line. It is for one goroutine.
type ticket struct {
	all *precedence
	own request
}

func (p *precedence) newTicket() *ticket {
	return &ticket{all: p, own: request{Gateway: p.gateway, ID: rand.Text(), Since: time.Now().UnixNano()}}
}

// ask requests precedence at more places after an attempt that took so long. It returns
// when no older writer wants them.
func (t *ticket) ask(ctx context.Context, places []string, took time.Duration) error {
	t.own.Places = slices.Compact(slices.Sorted(slices.Values(slices.Concat(t.own.Places, places))))
	t.own.For = max(2*took, shortestRequest)
	t.all.announce(t.own)
	began := time.Now()
	err := t.yield(ctx, func() []string { return t.own.Places })
	if time.Since(began) > t.own.For/4 {
		t.all.announce(t.own) // the wait has used up too much of it
	}
	return err
}

// yield waits while an older writer has asked for any of the places. It fails when ctx has ended.
func (t *ticket) yield(ctx context.Context, places func() []string) error {
	places = sync.OnceValue(places)
	for ctx.Err() == nil {
		older := t.all.olderThan(&t.own)
		i := slices.IndexFunc(older, func(r *request) bool { return overlap(r.Places, places()) })
		if i < 0 {
			return nil
		}
		select {
		case <-older[i].ended:
		case <-time.After(time.Until(older[i].until)):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (t *ticket) withdraw() {
	if t.own.Places != nil {
		t.own.Places = nil
		t.all.announce(t.own)
	}
}

func overlap(some, others []string) bool {
	return slices.ContainsFunc(some, func(a string) bool {
		return slices.ContainsFunc(others, func(b string) bool { return strings.HasPrefix(a, b) || strings.HasPrefix(b, a) })
	})
}
