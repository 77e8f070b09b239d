package claimbus

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/suite"
)

func TestMain(m *testing.M) { suite.Main(m, 8) }

const longLease = time.Minute // never lapses in a test

func open(t testing.TB, url string, cfg Config) *Bus {
	t.Helper()
	conn, err := nats.Connect(url, nats.MaxReconnects(-1), nats.ReconnectWait(20*time.Millisecond), nats.ReconnectBufSize(-1))
	must(t, err)
	t.Cleanup(conn.Close)
	cfg.Conn = conn
	b, err := Open(t.Context(), cfg)
	must(t, err)
	t.Cleanup(func() { b.Close(context.Background()) })
	return b
}

func acme(b *Bus) *Table { return b.Root("AACME", address.Root{Project: "desk", Scope: "acme"}) }

// pair returns one root as two gateways see it.
func pair(t *testing.T) (one, two *Table) {
	t.Parallel()
	url := natstest.JetStream(t, 1).URL()
	return acme(open(t, url, Config{Gateway: "one", Lease: longLease})), acme(open(t, url, Config{Gateway: "two", Lease: longLease}))
}

// client is a holder that keeps what it was told.
type client struct {
	*Holder
	told chan string
}

func connect(table *Table, actor string, allowed ...string) *client {
	c := &client{told: make(chan string, 64)}
	c.Holder = table.NewHolder(actor, func(prefix, reason string) { c.told <- prefix + " " + reason })
	c.Allow(allowed)
	return c
}

func (c *client) take(t testing.TB, req Request) Entry {
	t.Helper()
	entry, err := c.Claim(t.Context(), req)
	must(t, err)
	return entry
}

func (c *client) try(t testing.TB, prefix string) error {
	_, err := c.Claim(t.Context(), Request{Prefix: prefix})
	return err
}

type outcome struct {
	entry Entry
	err   error
}

// standBy returns once the client is waiting for the prefix.
func (c *client) standBy(ctx context.Context, t *testing.T, prefix string) <-chan outcome {
	done := make(chan outcome, 1)
	go func() {
		entry, err := c.Claim(ctx, Request{Prefix: prefix, Wait: true})
		done <- outcome{entry, err}
	}()
	natstest.Eventually(t, "the standby waits", func() bool {
		c.table.bus.mu.Lock()
		defer c.table.bus.mu.Unlock()
		return c.waits > 0
	})
	return done
}

func (c *client) wantTold(t *testing.T, want string) {
	t.Helper()
	if got := receive(t, c.told); got != want {
		t.Fatalf("told %q, want %q", got, want)
	}
}

func (c *client) wantAlreadyTold(t *testing.T, want string) {
	t.Helper()
	if len(c.told) == 0 {
		t.Fatalf("not yet told %q", want)
	}
	c.wantTold(t, want)
}

func receive[T any](t *testing.T, ch <-chan T) T {
	t.Helper()
	select {
	case v := <-ch:
		return v
	case <-time.After(time.Minute):
		t.Fatal("nothing arrived")
		panic("unreachable")
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, code error, text string) {
	t.Helper()
	if !errors.Is(err, code) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want %v naming %q", err, code, text)
	}
}

func wantPrefixes(t *testing.T, table *Table, want string) {
	t.Helper()
	list, err := table.List(t.Context())
	must(t, err)
	var got []string
	for _, e := range list {
		got = append(got, e.Prefix)
	}
	if strings.Join(got, " ") != want {
		t.Fatalf("claims are %q, want %q", got, want)
	}
}
