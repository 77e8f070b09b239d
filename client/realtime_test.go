package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/scopewire/scopewire/client"
)

const (
	live   = "chat/general/typing"   // has no history
	stored = "chat/general/messages" // has history
)

func TestPublishAndSubscribe(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	ann, bob := w.connect("ann"), w.connect("bob")
	stranger := w.dial(w.url, client.Options{Token: w.mint(tokenSpec{Root: globex, Actor: "eve"})})
	if id := ann.Identity(); id.Root != acme || id.Actor != "ann" || !strings.HasPrefix(id.Account, "A") {
		t.Errorf("identity %+v", id)
	}
	exact, wild, own, foreign := w.subscribe(bob, live, nil), w.subscribe(bob, "chat/+/typing", nil), w.subscribe(ann, live, nil), w.subscribe(stranger, live, nil)
	if got := exact.Subject(); got != acme+".chat.general.typing" {
		t.Errorf("subject %q", got)
	}

	id := w.publish(ann, live, map[string]any{"n": int64(1<<62 + 1), "html": "<b>"}, &client.PublishOptions{NoEcho: true})
	m := w.want(exact, `{"html":"<b>","n":4611686018427387905}`)
	if id == "" || m.ID != id || m.From != "ann" || m.FromType != "actor" || m.Address != live || m.Time.IsZero() {
		t.Errorf("published %q, got %+v", id, m)
	}
	if m := w.next(wild); m.Topic != "chat/+/typing" || m.Address != live {
		t.Errorf("through a pattern: %+v", m)
	}

	raw := []byte{0, 1, 254, 255}
	w.publish(ann, live, raw, nil)
	if m := w.next(own); !m.Binary || !bytes.Equal(m.Data, raw) || m.Decode(new(any)) == nil {
		t.Errorf("the publisher's first message is %+v, want the bytes", m)
	}
	w.publish(stranger, live, "mine", nil)
	w.want(foreign, `"mine"`)

	exact.Close()
	w.next(exact) // the bytes
	_, err := exact.Next(w.ctx)
	wantCode(t, err, client.ErrClosed)
}

func TestSubscriptionsShareATopic(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	c := w.connect("ann")
	w.publish(c, live, "kept", &client.PublishOptions{Retain: true, Filter: "red"})
	red := w.subscribe(c, live, &client.SubscribeOptions{Filters: [][]string{{"red"}}})
	w.want(red, `"kept"`)
	pair := w.subscribe(c, live, &client.SubscribeOptions{Filters: [][]string{{"B", "a"}}})
	all := w.subscribe(c, live, nil)
	w.want(all, `"kept"`)

	w.publish(c, live, 1, nil)
	w.publish(c, live, 2, &client.PublishOptions{Filters: []string{"A", "b"}})
	w.publish(c, live, 3, &client.PublishOptions{Filter: "red"})
	w.want(all, "1", "2", "3")
	w.want(pair, "2")
	w.want(red, "3")

	all.Close()
	pair.Close()
	_, err := c.Subscribe(w.ctx, live, &client.SubscribeOptions{LoadBalance: true})
	wantCode(t, err, client.ErrConflict)
	if _, err := c.Subscribe(w.ctx, live, &client.SubscribeOptions{Filters: [][]string{{"a/b"}}}); err == nil {
		t.Error("a bad filter was accepted")
	}
	w.publish(c, live, 4, &client.PublishOptions{Filter: "red"})
	w.want(red, "4")
}

func TestLoadBalancing(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	const count = 40
	got := make(chan string, 2*count)
	for _, actor := range []string{"one", "two"} {
		sub := w.subscribe(w.connect(actor), live, &client.SubscribeOptions{Group: "workers"})
		go func() {
			for m, err := sub.Next(w.ctx); err == nil; m, err = sub.Next(w.ctx) {
				got <- string(m.Data)
			}
		}()
	}
	publisher, seen := w.connect("ann"), map[string]bool{}
	for i := range count {
		w.publish(publisher, live, i, nil)
		seen[receive(w, got)] = true
	}
	if len(seen) != count {
		t.Errorf("%d distinct messages, want %d", len(seen), count)
	}
}

func TestRefusalsKeepTheConnection(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	c := w.connect("ann")
	_, err := c.Subscribe(w.ctx, "secret/a/b", nil)
	if refusal, ok := errors.AsType[*client.Error](err); !ok || refusal.Code != client.ErrUnknownTopic || refusal.Hint == "" {
		t.Errorf("got %v, want unknown_topic with a hint", err)
	}
	for code, data := range map[client.Code]any{client.ErrMessageTooLarge: make([]byte, 2<<20), client.ErrInvalidRequest: func() {}} {
		_, err = c.Publish(w.ctx, live, data, nil)
		wantCode(t, err, code)
	}
	_, err = c.Publish(w.ctx, "chat/+/typing", 1, nil)
	wantCode(t, err, client.ErrInvalidTopic)
	sub := w.subscribe(c, live, nil)
	big := strings.Repeat("x", 900_000)
	w.publish(c, live, big, nil)
	w.want(sub, `"`+big+`"`)

	c.Close()
	_, err = c.Publish(w.ctx, live, 1, nil)
	wantCode(t, err, client.ErrClosed)
	_, err = sub.Next(w.ctx)
	wantCode(t, err, client.ErrClosed)
}

func TestHistory(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	c := w.connect("ann")
	for _, n := range []int{1, 2, 2, 3} {
		w.publish(c, stored, n, &client.PublishOptions{IdempotencyKey: fmt.Sprint("key", n)})
	}
	newest, next, err := c.History(w.ctx, stored, &client.HistoryOptions{Limit: 2})
	w.check(err)
	oldest, _, err := c.History(w.ctx, stored, &client.HistoryOptions{Before: next})
	w.check(err)
	var got []string
	for _, m := range append(oldest, newest...) {
		got = append(got, string(m.Data))
	}
	if !slices.Equal(got, []string{"1", "2", "3"}) {
		t.Fatalf("history %q", got)
	}
	if m := w.want(w.subscribe(c, stored, &client.SubscribeOptions{Since: oldest[0].Cursor}), "2", "3"); !m.Replayed {
		t.Error("a recovered message is not marked")
	}
	_, _, err = c.History(w.ctx, live, nil)
	wantCode(t, err, client.ErrNoHistory)
}

func TestRequestAndServe(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	server, caller := w.connect("server"), w.connect("ann")
	handler := func(ctx context.Context, m client.Message) (any, error) {
		switch m.Address {
		case "jobs/x/fail":
			return nil, errors.New("out of stock")
		case "jobs/x/hang":
			<-ctx.Done()
		case "jobs/x/huge":
			return make([]byte, 2<<20), nil
		}
		return append([]byte(m.From), m.Data...), nil
	}
	service, err := server.Serve(w.ctx, "jobs/x/+", handler, nil)
	w.check(err)
	_, err = server.Serve(w.ctx, "jobs/x/+", handler, nil)
	wantCode(t, err, client.ErrConflict)

	if m, err := caller.Request(w.ctx, "jobs/x/echo", []byte{255}); err != nil || !m.Binary || string(m.Data) != "ann\xff" {
		t.Errorf("response %+v, %v", m, err)
	}
	for address, hint := range map[string]string{"jobs/x/fail": "out of stock", "jobs/x/huge": "message_too_large"} {
		_, err = caller.Request(w.ctx, address, nil)
		if !errors.Is(err, client.ErrService) || !strings.Contains(err.Error(), hint) {
			t.Errorf("%s: got %v, want service_error with %q", address, err, hint)
		}
	}
	short, cancel := context.WithTimeout(w.ctx, 100*time.Millisecond)
	defer cancel()
	_, err = caller.Request(short, "jobs/x/hang", nil)
	wantCode(t, err, client.ErrTimeout)
	wantCode(t, err, context.DeadlineExceeded)

	service.Close()
	wantCode(t, service.Err(), client.ErrClosed)
	_, err = server.Request(w.ctx, "jobs/x/echo", nil)
	wantCode(t, err, client.ErrNoResponders)
}

func TestPresenceAndLobbies(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	ann, bob := w.connect("ann"), w.connect("bob")
	annRoom, err := ann.Join(w.ctx, "general", "here")
	w.check(err)
	lobby, err := ann.WatchLobby(w.ctx, "everyone")
	w.check(err)
	bobRoom, err := bob.Join(w.ctx, "general", 1)
	w.check(err)
	if members := bobRoom.Members(); len(members) != 2 || members[0].Actor != "ann" {
		t.Errorf("members %+v", members)
	}
	w.check(bobRoom.Update(w.ctx, 2))
	bobRoom.Close()
	for _, events := range []presenceSource{annRoom, lobby} {
		w.wantEvents(events, `join ann "here"`, "join bob 1", "update bob 2", "leave bob 2")
	}
	if members, err := bob.Presence(w.ctx, "general"); err != nil || len(members) != 1 {
		t.Errorf("members %+v, %v", members, err)
	}
	wantCode(t, bobRoom.Update(w.ctx, 3), client.ErrClosed)
	_, err = bob.WatchLobby(w.ctx, "nowhere")
	wantCode(t, err, client.ErrNotAuthorized)
}

func TestClaims(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	one, two := w.connect("one"), w.connect("two")
	first, err := one.Claim(w.ctx, "jobs/tree", &client.ClaimOptions{Owner: "tree-1"})
	w.check(err)
	if d := first.Details(); d.Prefix != "jobs.tree" || d.Owner != "tree-1" || d.ClaimedAt.IsZero() {
		t.Errorf("details %+v", d)
	}
	if again, err := one.Claim(w.ctx, "jobs.tree", nil); err != nil || again != first {
		t.Errorf("claiming again gave another claim, or %v", err)
	}
	_, err = two.Claim(w.ctx, "jobs.tree", nil)
	wantCode(t, err, client.ErrClaimDenied)

	w.check(one.Delegate(w.ctx, "jobs.tree.leaf", "two", "emit"))
	child, err := two.Claim(w.ctx, "jobs.tree.leaf", nil)
	w.check(err)
	if rights := child.Details().Rights; !slices.Equal(rights, []string{"emit"}) {
		t.Errorf("the child's rights are %q", rights)
	}
	w.check(one.Release(w.ctx, "jobs.tree.leaf"))
	w.wantLost(child, "parent_ended")

	taken := make(chan *client.Claim, 1)
	go func() {
		claim, _ := two.Claim(w.ctx, "jobs.tree", &client.ClaimOptions{Wait: true, TTL: time.Second})
		taken <- claim
	}()
	w.check(first.Release(w.ctx))
	wantCode(t, first.Err(), client.ErrClosed)
	second := receive(w, taken)
	if second == nil || second.Fence() <= first.Fence() {
		t.Fatalf("the standby got %+v", second)
	}
	w.wantLost(second, "expired")
}

func TestAbandonedWaitGivesTheClaimBack(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	one, two := w.connect("one"), w.connect("two")
	claim, err := one.Claim(w.ctx, "jobs.tree", nil)
	w.check(err)
	short, cancel := context.WithTimeout(w.ctx, 200*time.Millisecond)
	defer cancel()
	_, err = two.Claim(short, "jobs.tree", &client.ClaimOptions{Wait: true})
	wantCode(t, err, context.DeadlineExceeded)
	// The abandoned wait gets its turn in one of these rounds, and would block the next.
	for range 5 {
		w.check(claim.Release(w.ctx))
		claim, err = one.Claim(w.ctx, "jobs.tree", &client.ClaimOptions{Wait: true})
		w.check(err)
	}
}
