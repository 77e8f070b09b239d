package session_test

import (
	"math"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/wiretest"
)

// answer expects a call with the question, and replies.
func answer(responder *client, question, data any) frame {
	call := responder.Expect(frame{"type": "request", "data": question})
	responder.Send(frame{"type": "reply", "id": call["id"], "data": data})
	return call
}

func TestRequests(t *testing.T) {
	t.Parallel()
	first, second := pair(t)
	c := cases{t, first, unlimited}

	c.run("across gateways and encodings", func(t *testing.T, s site) {
		caller, responder := s.join("ann"), s.on(second).joinPacked("tree")
		responder.Want(serve(treeInbox), frame{"type": "serving", "topic": treeInbox})
		caller.Publish(treeInbox, "not a call")
		caller.Send(request("flowpad/acme/tree/$inbox", 1, "msgRef", "a"))
		call := wiretest.Match(t, answer(responder, 1, uint64(math.MaxUint64)), frame{"topic": treeInbox, "from": "ann"})
		caller.Expect(frame{"type": "response", "msgRef": "a", "data": uint64(math.MaxUint64)})
		responder.Want(frame{"type": "reply", "id": call["id"]}, failure("unknown_request"))

		caller.Send(request(treeInbox, 2, "msgRef", "b"))
		id := responder.Next()["id"]
		s.on(second).join("tree").Want(frame{"type": "reply", "id": id}, failure("unknown_request"))
		responder.Send(frame{"type": "reply", "id": id, "error": "no\r\nsuch: leaf"})
		caller.Expect(frame{"error": "service_error", "msgRef": "b", "hint": "no  such: leaf"})
		s.in("globex").join("ann").Want(request(treeInbox, 1), failure("no_responders"))
	})

	c.run("refusals and time-outs", func(t *testing.T, s site) {
		ann := s.join("ann")
		ann.Want(request(treeInbox, 1), failure("no_responders"))
		s.on(second).join("listener").Subscribe(treeInbox)
		ann.Want(request(treeInbox, 1, "timeoutMs", 50), frame{"error": "timeout", "topic": treeInbox})
		// The last wraps around to under a millisecond, in nanoseconds.
		for _, ms := range []int64{-1, 120_001, math.MaxUint64/1_000_000 + 1} {
			ann.Want(request(treeInbox, 1, "timeoutMs", ms), failure("malformed_frame"))
		}
		ann.Send(request(treeInbox, 1))
		ann.Expect(failure("malformed_frame"))
		s.login(s.mint(accounts.TokenRequest{Actor: "r", Grants: grant(address.Subscribe, "#")}).Token).Want(request(treeInbox, 1), failure("unknown_topic"))
		s.login(s.mint(accounts.TokenRequest{Actor: "w", Grants: grant(address.Publish, "#")}).Token).Want(serve(treeInbox), failure("unknown_topic"))
		for range 1024 {
			ann.Send(request(treeInbox, 1, "msgRef", "pending", "timeoutMs", 120_000))
		}
		ann.Want(request(treeInbox, 1), failure("rate_limit_exceeded"))
	})

	c.run("a browser calls stock responders", func(t *testing.T, s site) {
		direct, ann := s.direct("stock", grant(address.Subscribe, "stock/#")...), s.join("ann")
		_, err := direct.Subscribe(s.subject("stock/plain"), func(m *nats.Msg) { _ = m.Respond([]byte("[" + string(m.Data) + "]")) })
		must(t, err)
		service, err := micro.AddService(direct.Conn, micro.Config{Name: "stock", Version: "1.0.0", Endpoint: &micro.EndpointConfig{
			Subject: s.subject("stock/micro"),
			Handler: micro.HandlerFunc(func(r micro.Request) {
				if string(r.Data()) == "0" {
					_ = r.Error("400", "zero", nil) // the caller would time out
					return
				}
				_ = r.Respond(r.Data())
			}),
		}})
		must(t, err)
		defer func() { _ = service.Stop() }()
		direct.Sync()
		ann.Want(request("stock/plain", 1), frame{"type": "response", "data": []int{1}})
		ann.Want(request("stock/micro", 7), frame{"type": "response", "data": 7})
		ann.Want(request("stock/micro", 0), frame{"error": "service_error", "hint": "zero"})
	})

	c.run("a stock client calls a browser", func(t *testing.T, s site) {
		responder, direct := s.join("tree"), s.direct("stock", grant(address.Publish, treeInbox)...)
		responder.Want(serve(treeInbox), serving)
		inbox := direct.NewInbox()
		replies := direct.Listen(inbox)
		must(t, direct.PublishRequest(s.subject(treeInbox), inbox, []byte("1")))
		wiretest.Match(t, answer(responder, 1, 2), frame{"from": nil})
		natstest.Next(t, replies, "2")
		must(t, direct.PublishRequest(s.subject(treeInbox), inbox, []byte("1")))
		responder.Send(frame{"type": "reply", "id": responder.Next()["id"], "error": "broken"})
		equal(t, "error header", natstest.Next(t, replies, "").Header.Get(micro.ErrorHeader), "broken")
	})

	c.run("only the caller reads a reply", func(t *testing.T, s site) {
		alice, responder, bob, bobDirect := s.join("alice"), s.join("tree"), s.join("bob"), s.direct("bob")
		responder.Want(serve(treeInbox), serving)
		bob.Subscribe("#")
		bob.Subscribe("_INBOX/#")
		everything := bobDirect.Listen(s.root().String() + ".>")
		alice.Send(request(treeInbox, "question", "msgRef", "1"))
		reply := natstest.Next(t, everything, `"question"`).Reply
		for _, subject := range []string{reply, ">", "_INBOX.>", "*.*.*"} {
			equal(t, "refused "+subject, bobDirect.Refused(func() { bobDirect.Listen(subject) }), true)
		}
		answer(responder, "question", "secret")
		alice.Expect(frame{"type": "response", "data": "secret"})
		hears(t, bob, responder, "question")
		natstest.Next(t, everything, "null") // the marker that hears published
	})

	c.run("forged reply subjects and headers land nowhere", func(t *testing.T, s site) {
		responder, watcher, mallory := s.join("tree"), s.direct("watcher"), s.direct("mallory", grant(address.Publish, treeInbox)...)
		responder.Want(serve(treeInbox), serving)
		vault, inbox := watcher.Listen(s.subject("vault/door")), watcher.NewInbox()
		replies := watcher.Listen(inbox + ".>")
		for _, reply := range []string{vault.Subject, "$SYS.REQ.USER.INFO", "_SCOPEWIRE.pool.x", inbox + "." + strings.Repeat("x", 600)} {
			must(t, mallory.PublishMsg(&nats.Msg{Subject: s.subject(treeInbox), Reply: reply, Data: []byte("1"), Header: nats.Header{
				"Scopewire-From": {"admin"}, "Nats-Msg-Id": {"x"}, "Nats-Rollup": {"all"}, "Nats-Schedule-Target": {vault.Subject},
			}}))
			wiretest.Match(t, answer(responder, 1, "forged"), frame{"from": nil})
		}
		// NATS itself publishes to the subject in this header, if the publisher may.
		must(t, mallory.PublishMsg(&nats.Msg{Subject: s.subject(treeInbox), Header: nats.Header{"Nats-Trace-Dest": {vault.Subject}}}))
		mallory.Sync()
		must(t, watcher.PublishRequest(s.subject(treeInbox), inbox+".honest", []byte("1")))
		answer(responder, 1, "honest")
		equal(t, "headers on a reply", len(natstest.Next(t, replies, `"honest"`).Header), 0)
		responder.Publish("vault/door", "first")
		natstest.Next(t, vault, `"first"`)
	})
}
