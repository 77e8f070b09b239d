package session_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"runtime/metrics"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
	"github.com/scopewire/scopewire/internal/testkit/wiretest"
)

func page(t *testing.T, c *client, f frame) (data, next string) {
	t.Helper()
	got := c.Want(f, frame{"type": "history", "topic": f["topic"]})
	return column(t, got, "messages", "data"), got.String("next")
}

func pageIs(t *testing.T, c *client, f frame, want string) (next string) {
	t.Helper()
	data, next := page(t, c, f)
	equal(t, "page", data, want)
	return next
}

func TestHistory(t *testing.T) {
	t.Parallel()
	first, second := pair(t)
	c := cases{t, first, unlimited}

	c.run("resuming during a stream loses and repeats nothing", func(t *testing.T, s site) {
		const count, step = 200, 20
		bob := s.join("bob")
		cursor := bob.Subscribe(journal).String("cursor")
		for i := range count {
			bob.Send(publish(journal, i))
		}
		for from := 0; from < count; from += step {
			ann := s.on([]*server{first, second}[from/step%2]).join("ann")
			ann.Send(subscribe(journal, "since", cursor))
			ann.Expect(frame{"type": "subscribed", "recovered": true})
			for i := from; i < from+step; i++ {
				cursor = ann.Expect(frame{"data": i, "from": "bob"}).String("cursor")
			}
			ann.Close()
		}
	})

	c.run("a cursor is worthless elsewhere, or once too old", func(t *testing.T, s site) {
		ann, stranger := s.join("ann"), s.in("globex").join("ann")
		cursor := wiretest.Match(t, ann.Subscribe(recent), frame{"recovered": nil}).String("cursor")
		stranger.Publish(recent, "globex")
		ann.Publish(journal, "journal")
		ann.Publish(recent, 0)
		stranger.Want(subscribe(recent, "since", cursor), frame{"recovered": false})
		stranger.Want(history(recent, "before", cursor), failure("invalid_cursor"))
		pageIs(t, stranger, history(recent), "globex")
		other := s.join("other")
		for _, f := range []frame{
			subscribe(journal, "since", cursor), subscribe(messages, "since", cursor), subscribe("chat/+/recent", "since", cursor),
			subscribe(recent, "since", "nonsense"), subscribe(recent, "since", strings.Repeat(cursor, 100)),
		} {
			other.Want(f, frame{"type": "subscribed", "recovered": false})
		}
		equal(t, "replayed frames", len(other.Drain())+len(stranger.Drain()), 0)
		for i := range 3 {
			ann.Publish(recent, i+1)
		}
		s.join("late").Want(subscribe(recent, "since", cursor), frame{"recovered": false})
	})

	c.run("pages obey grants and filters", func(t *testing.T, s site) {
		ann := s.join("ann")
		for i := range 5 {
			ann.Want(publish(journal, i, "filter", []string{"even", "odd"}[i%2], "echo", false), published)
		}
		next := pageIs(t, ann, history("chat/acme/general/journal", "limit", 3), "2 3 4")
		equal(t, "next at the beginning", pageIs(t, ann, history(journal, "limit", 3, "before", next), "0 1"), "")
		pageIs(t, ann, history(journal, "filter", "odd"), "1 3")
		ann.Want(subscribe(journal, "filters", []string{"even"}), subscribed)
		pageIs(t, ann, history(journal), "0 2 4")
		pageIs(t, ann, history(journal, "filters", []string{"odd"}), "1 3")
		ann.Want(history(messages), failure("no_history"))
		ann.Want(history("chat/+/journal"), failure("invalid_topic"))
		writer := s.login(s.mint(accounts.TokenRequest{Actor: "writer", Grants: grant(address.Publish, "#")}).Token)
		for _, topic := range []string{journal, messages} {
			writer.Want(history(topic), failure("unknown_topic"))
		}
		_, listed := s.api(http.MethodGet, "/history?topic="+journal, nil)
		equal(t, "the route", column(t, listed, "items", "data"), "0 1 2 3 4")
	})

	c.run("a retried publish is stored and delivered once", func(t *testing.T, s site) {
		watcher, retry := s.join("watcher"), publish(journal, "once", "idempotencyKey", "k")
		watcher.Subscribe(journal)
		id := s.join("ann").Want(retry, published).String("msgId")
		s.on(second).join("ann").Want(retry, frame{"msgId": id})
		s.join("bob").Want(publish(journal, "bob", "idempotencyKey", "k"), published)
		watcher.Expect(frame{"data": "once", "msgId": id})
		watcher.Message(journal, "bob")
		stranger := s.in("globex").join("ann")
		stranger.Want(retry, published)
		pageIs(t, stranger, history(journal), "once")
		pageIs(t, watcher, history(journal), "once bob")
		watcher.Want(publish(journal, 1, "idempotencyKey", strings.Repeat("k", 256)), failure("invalid_request"))
	})

	c.run("direct publishes are stored once, and calls not at all", func(t *testing.T, s site) {
		a, b, direct := s.join("a"), s.on(second).join("b"), s.direct("device")
		a.Subscribe(journal)
		b.Subscribe("chat/general/+")
		for i := range 5 {
			direct.Send(s.subject(journal), fmt.Sprint(i))
		}
		for i := range 5 {
			equal(t, "cursors", a.Expect(frame{"data": i, "from": nil}).String("cursor") == "" || b.Expect(frame{"data": i}).String("cursor") == "", false)
		}
		a.Want(request(journal, "call", "timeoutMs", 10), failure("timeout"))
		a.Publish(journal, "last")
		pageIs(t, b, history(journal), "0 1 2 3 4 last")
	})

	c.run("echo false", func(t *testing.T, s site) {
		ann, bob := s.join("ann"), s.on(second).join("bob")
		ann.Subscribe(journal)
		bob.Subscribe(journal)
		ann.Want(publish(journal, "quiet", "echo", false), published)
		ann.Publish(journal, "loud")
		ann.Message(journal, "loud")
		bob.Message(journal, "quiet")
		bob.Message(journal, "loud")
	})

	c.run("a replay of twice the send queue waits for its reader", func(t *testing.T, s site) {
		resume, finish := s.backlog(33, 512<<10)
		stalled, quick := s.packedSocket(s.token("ann")), s.packedSocket(s.token("cat"))
		must(t, errors.Join(resume(stalled), resume(quick), finish(quick)))
		s.join("bob").Publish(journal, "later")
		must(t, finish(stalled))
		read(t, stalled, frame{"data": "later"})
	})

	c.run("a scope that is made again starts empty", func(t *testing.T, s site) {
		ann, stranger := s.join("ann"), s.in("globex").join("ann")
		cursor := ann.Subscribe(journal).String("cursor")
		for _, c := range []*client{ann, stranger} {
			c.Want(publish(journal, "old", "retain", true), published)
		}
		_, err := first.Accounts().DeleteScope(t.Context(), s.slug, "acme")
		must(t, err)
		ann.Closed(4001)
		_, _, err = first.Accounts().PutScope(t.Context(), s.slug, accounts.Scope{Slug: "acme", Name: "Acme"})
		must(t, err)
		ann = s.on(second).login(s.token("ann"), reconnect)
		equal(t, "restored", restored(t, ann), "")
		ann.Want(subscribe(journal, "since", cursor), frame{"recovered": false})
		pageIs(t, ann, history(journal), "")
		hears(t, ann, ann, "")
		pageIs(t, stranger, history(journal), "old")
	})
}

// liveHeap returns what a collection has found in use. HeapAlloc would add the garbage that
// other goroutines make until this one runs again.
func liveHeap() int {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	runtime.GC()
	metrics.Read(live)
	return int(live[0].Value.Uint64())
}

// backlog publishes numbered messages, and returns a function that resumes from
// before them and one that reads them all.
func (s site) backlog(count, size int) (resume, finish func(*websocket.Conn) error) {
	bob := s.joinPacked("bob")
	since := marshal(s.t, subscribe(journal, "since", s.join("scout").Subscribe(journal)["cursor"]))
	for i := range count {
		if i == count-1 {
			size = 1 // each page of a replay fetches the last message too
		}
		bob.Publish(journal, fmt.Sprint(strings.Repeat("x", size), i, "."))
	}
	resume = func(conn *websocket.Conn) error { return conn.Write(s.t.Context(), websocket.MessageText, since) }
	return resume, func(conn *websocket.Conn) (err error) {
		var got bytes.Buffer
		for i, want := 0, "recovered\xc3"; err == nil && i <= count; i, want = i+1, fmt.Sprint("x", i, ".") {
			err = readInto(s.t.Context(), conn, &got)
			if err == nil && !bytes.Contains(got.Bytes()[max(0, got.Len()-400):], []byte(want)) {
				err = fmt.Errorf("frame %d lacks %s", i, want)
			}
		}
		return err
	}
}

// It is not parallel, since it measures the whole process's heap.
func TestAThousandClientsResume(t *testing.T) {
	s := newSite(t, gatewaytest.Start(t), unlimited, "")
	resume, finish := s.backlog(8, 1<<10)
	token, conns := s.token("ann"), make([]*websocket.Conn, 1000)
	for i := range conns {
		conns[i] = s.packedSocket(token)
	}
	before, growth, done := liveHeap(), 0, make(chan struct{})
	var readers sync.WaitGroup
	for _, conn := range conns {
		readers.Go(func() {
			if err := errors.Join(resume(conn), finish(conn)); err != nil {
				t.Error(err)
			}
		})
	}
	go func() { readers.Wait(); close(done) }()
	for finished := false; !finished; growth = max(growth, liveHeap()-before) {
		select {
		case <-done:
			finished = true
		case <-time.After(500 * time.Millisecond):
		}
	}
	if each := growth / len(conns); each > 64<<10 {
		t.Errorf("the heap grew by %d bytes for each client", each)
	}
}

func readInto(ctx context.Context, conn *websocket.Conn, buffer *bytes.Buffer) error {
	ctx, cancel := context.WithTimeout(ctx, 4*wiretest.Patience)
	defer cancel()
	_, reader, err := conn.Reader(ctx)
	buffer.Reset()
	if err == nil {
		_, err = buffer.ReadFrom(reader)
	}
	return err
}

func TestABatchPublishIsStoredOnceForEachIdempotencyKey(t *testing.T) {
	t.Parallel()
	s := newSite(t, gatewaytest.Start(t), "", "")
	ann := s.join("ann")
	ann.Subscribe(journal)
	for _, key := range []any{"first", "first", 2, 2, "last"} {
		status, _ := call(t, http.MethodPost, s.gw.URL+"/v1/publish", gatewaytest.AdminKey, frame{"messages": []frame{
			{"projectId": s.slug, "scopeId": s.scope, "appId": "chat", "roomId": "general", "topic": "journal", "data": key, "idempotencyKey": key},
		}})
		equal(t, "status", status, http.StatusOK)
	}
	ann.Message(journal, "first")
	ann.Message(journal, 2)
	ann.Message(journal, "last")
}
