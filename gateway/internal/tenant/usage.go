package tenant

import (
	"context"
	"encoding/json"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
)

// Usage is what a root uses. The last three count from each gateway's start.
type Usage struct {
	Connections, Subscriptions           int64
	Published, Delivered, PublishedBytes int64
}

type counters struct {
	connections, subscriptions           atomic.Int64
	published, delivered, publishedBytes atomic.Int64
}

// Subscribed counts subscriptions in or, when negative, out.
func (t *Tenant) Subscribed(count int64) {
	t.counters.subscriptions.Add(count)
	t.set.Metrics.Subscriptions.Add(float64(count))
}

// Delivered counts a message that was queued for a client.
func (t *Tenant) Delivered() { t.counters.delivered.Add(1) }

// Delivered returns how many messages this gateway has queued for clients. It is
// summed on demand, to keep one shared counter off the path of every delivery.
func (s *Set) Delivered() float64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	total := s.deliveredToDeleted
	for _, c := range s.usage {
		total += c.delivered.Load()
	}
	return float64(total)
}

func (s *Set) localUsage(accounts []string) []Usage {
	s.mu.Lock()
	defer s.mu.Unlock()
	usage := make([]Usage, len(accounts))
	for i, account := range accounts {
		if c := s.usage[account]; c != nil {
			usage[i] = Usage{c.connections.Load(), c.subscriptions.Load(), c.published.Load(), c.delivered.Load(), c.publishedBytes.Load()}
		}
	}
	return usage
}

func usageSubject(gateway string) string { return "scopewire.gateway." + gateway + ".usage" }

// ServeUsage answers other gateways' Usage calls until the control connection closes.
func (s *Set) ServeUsage() error {
	backend := s.Store.Backend()
	_, err := backend.Control.Subscribe(usageSubject(backend.Gateway), func(msg *nats.Msg) {
		var accounts []string
		if json.Unmarshal(msg.Data, &accounts) == nil {
			answer, _ := json.Marshal(s.localUsage(accounts)) // numbers always encode
			_ = msg.Respond(answer)                           // the asker does without
		}
	})
	return err
}

// Usage sums each account's usage over the gateways that answer within a second.
func (s *Set) Usage(ctx context.Context, accounts []string) []Usage {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	var (
		mu     sync.Mutex
		asking sync.WaitGroup
	)
	total, backend := s.localUsage(accounts), s.Store.Backend()
	question, _ := json.Marshal(accounts) // strings always encode
	for _, gateway := range s.Store.State().Gateways() {
		if gateway == backend.Gateway {
			continue
		}
		asking.Go(func() {
			var theirs []Usage
			msg, err := backend.Control.RequestWithContext(ctx, usageSubject(gateway), question)
			if err != nil || json.Unmarshal(msg.Data, &theirs) != nil || len(theirs) != len(total) {
				return
			}
			mu.Lock()
			defer mu.Unlock()
			for i, u := range theirs {
				sum := &total[i]
				sum.Connections, sum.Subscriptions = sum.Connections+u.Connections, sum.Subscriptions+u.Subscriptions
				sum.Published, sum.Delivered, sum.PublishedBytes = sum.Published+u.Published, sum.Delivered+u.Delivered, sum.PublishedBytes+u.PublishedBytes
			}
		})
	}
	asking.Wait()
	return total
}
