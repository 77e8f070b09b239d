package session_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"testing"

	"github.com/coder/websocket"
	"github.com/nats-io/nats.go"
	"github.com/tinylib/msgp/msgp"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/wiretest"
)

func TestPubSub(t *testing.T) {
	t.Parallel()
	c := cases{t, gatewaytest.Start(t), unlimited}

	c.run("roots with the same names stay apart", func(t *testing.T, s site) {
		clients := map[string]*client{}
		for _, scope := range []string{"acme", "globex", ""} {
			clients[scope] = s.in(scope).join("ann")
			clients[scope].Subscribe(messages)
		}
		for scope, ann := range clients {
			ann.Publish(messages, "in-"+scope)
		}
		for scope, ann := range clients {
			hears(t, ann, ann, "in-"+scope)
		}
	})

	c.run("a delivery names its sender and id", func(t *testing.T, s site) {
		ann, bob := s.login(s.applied.Actors[0].AccessToken), s.join("bob")
		wiretest.Match(t, ann.Auth, frame{"actorTokenId": "declared", "projectId": s.slug, "actorType": "user", "root": s.slug + ".acme", "authExpiresAt": nil})
		wiretest.Match(t, bob.Subscribe(messages), frame{"subject": s.slug + ".acme.chat.general.messages"})
		ack := ann.Want(publish(messages, 1, "from", "mallory", "root", s.slug+".globex"), published)
		bob.Expect(frame{"data": 1, "from": "declared", "fromType": "actor", "msgId": ack.String("msgId"), "address": nil})
	})

	c.run("encodings convert with 64-bit integers intact", func(t *testing.T, s site) {
		text, packed := s.join("text"), s.joinPacked("packed")
		text.Subscribe(messages)
		packed.Subscribe(messages)
		value := map[string]any{"max": uint64(math.MaxUint64), "min": int64(math.MinInt64), "odd": int64(1<<53 + 1), "list": []any{0.5, "李", nil, true}}
		for _, sender := range []*client{text, packed} {
			sender.Publish(messages, value)
			text.Message(messages, value)
			packed.Message(messages, value)
		}
		packed.Publish(messages, []byte{0, 255})
		text.Expect(frame{"data": "AP8=", "encoding": "base64"})
	})

	c.run("payloads reach the direct door byte for byte", func(t *testing.T, s site) {
		sub := s.direct("watcher").Listen(s.subject(messages))
		const spaced = `{ "b": 1.50, "a": 1e3 }`
		s.join("text").SendRaw([]byte(`{"type":"publish","topic":"` + messages + `","data":` + spaced + `}`))
		natstest.Next(t, sub, spaced)
		s.joinPacked("packed").Publish(messages, "hi")
		equal(t, "content type", natstest.Next(t, sub, string(msgp.AppendString(nil, "hi"))).Header.Get("Content-Type"), "application/msgpack")
	})

	c.run("a direct publish is JSON if it parses, and has no sender", func(t *testing.T, s site) {
		ann, direct := s.join("ann"), s.direct("device")
		ann.Subscribe(messages)
		direct.Send(s.subject(messages), `{"n":9007199254740993}`)
		ann.Expect(frame{"data": frame{"n": json.Number("9007199254740993")}, "from": nil})
		direct.Send(s.subject(messages), "\x00\xff")
		ann.Expect(frame{"data": "AP8=", "encoding": "base64"})
	})

	c.run("a copied or forged stamp names no sender", func(t *testing.T, s site) {
		ann, direct := s.join("ann"), s.direct("mallory")
		sub := direct.Listen(s.subject(messages))
		ann.Subscribe(typing)
		ann.Publish(messages, 1)
		for _, header := range []nats.Header{natstest.Next(t, sub, "1").Header, {"Scopewire-From": {"ann"}}} {
			must(t, direct.PublishMsg(&nats.Msg{Subject: s.subject(typing), Header: header, Data: []byte("1")}))
			ann.Expect(frame{"topic": typing, "from": nil, "fromType": nil})
		}
	})

	c.run("versions", func(t *testing.T, s site) {
		token := s.token("ann", messages)
		for asked, agreed := range map[any]int{nil: 1, 0: 1, "2": 1, 1: 1, 2: 2, 9: 2} {
			ann := s.login(token, frame{"protocolVersion": asked})
			wiretest.Match(t, ann.Auth, frame{"protocolVersion": agreed})
			refusal := frame{"error": "unknown_topic", "code": 42940, "topic": typing}
			if agreed == 1 {
				refusal = frame{"error": "not_authorized", "code": nil, "topic": typing}
			}
			ann.Want(subscribe(typing), refusal)
			ann.Want(publish(typing, 1), refusal)
		}
	})

	c.run("echo false hides a message from its connection only", func(t *testing.T, s site) {
		tab, other := s.join("ann"), s.join("ann")
		tab.Subscribe(messages)
		other.Subscribe(messages)
		tab.Want(publish(messages, "quiet", "echo", false), published)
		tab.Publish(messages, "loud")
		hears(t, tab, tab, "loud")
		hears(t, other, tab, "quiet loud")
	})

	c.run("each spelling is answered as written", func(t *testing.T, s site) {
		const full = "chat/acme/general/messages"
		short, long := s.join("ann", messages), s.join("bob", messages)
		short.Subscribe(messages)
		long.Subscribe(full)
		s.login(s.mint(accounts.TokenRequest{Actor: "sensor", Grants: grant(address.Publish, messages)}).Token).Publish(messages, 1)
		long.Publish(full, 2)
		for _, n := range []int{1, 2} {
			short.Message(messages, n)
			long.Message(full, n)
		}
		for _, f := range []frame{subscribe("chat/globex/general/messages"), publish("chat/globex/general/messages", 1)} {
			short.Want(f, frame{"error": "unknown_topic", "code": 42940})
		}
	})

	c.run("wildcards", func(t *testing.T, s site) {
		ann, bob := s.join("ann", "chat/+/messages", "desk/#"), s.join("bob")
		for _, wider := range []string{"#", "chat/#", "chat/+/+", "+/general/messages"} {
			ann.Want(subscribe(wider), failure("unknown_topic"))
		}
		ann.Subscribe("chat/+/messages")
		ann.Subscribe("desk/acme/#")
		for _, topic := range []string{typing, "chat/a/messages/deeper", messages, "desk", "desk/t-1/notes"} {
			bob.Publish(topic, 1)
		}
		ann.Expect(frame{"topic": "chat/+/messages", "address": messages})
		ann.Expect(frame{"topic": "desk/acme/#", "address": "desk"})
		ann.Expect(frame{"topic": "desk/acme/#", "address": "desk/acme/t-1/notes"})
	})

	c.run("characters that NATS gives a meaning stay literal", func(t *testing.T, s site) {
		ann := s.join("ann")
		odd := []string{"chat/*/x", "chat/>/x", "chat/a.b/x", "chat/a/b/x", "chat/a b/x", "chat/a%2Eb/x", "chat/李/x"}
		for _, topic := range odd {
			ann.Subscribe(topic)
		}
		for i, topic := range odd {
			ann.Publish(topic, i)
		}
		hears(t, ann, ann, "0 1 2 3 4 5 6")
	})

	c.run("subscribing twice delivers once, and unsubscribing ends it", func(t *testing.T, s site) {
		ann := s.join("ann")
		ann.Subscribe(messages)
		ann.Subscribe(messages)
		ann.Publish(messages, 1)
		for range 2 {
			ann.Want(build("unsubscribe", messages, nil), frame{"type": "unsubscribed", "topic": messages, "reason": nil})
		}
		ann.Publish(messages, 2)
		hears(t, ann, ann, "1")
	})

	c.run("heartbeats are echoed after login", func(t *testing.T, s site) {
		for _, encoding := range []wiretest.Encoding{wiretest.JSON, wiretest.MsgPack} {
			ann := wiretest.Dial(t, s.gw.URL, encoding)
			ann.SendRaw(nil)
			ann.Send(frame{"type": "auth", "token": s.token("ann")})
			ann.SendRaw(nil)
			ann.Expect(frame{"success": true})
			ann.Expect(frame{"type": "heartbeat"})
		}
	})

	c.run("a token expires without heartbeats", func(t *testing.T, s site) {
		token := s.mint(accounts.TokenRequest{Actor: "ann", TTL: "8s"}).Token
		wiretest.Match(t, s.login(token).Closed(4003)[0], frame{"type": "disconnect", "reason": "token_expired"})
		late := wiretest.TryLogin(t, s.gw.URL, token, wiretest.JSON)
		wiretest.Match(t, late.Auth, frame{"success": false, "error": "token_expired"})
		late.Want(frame{"type": "auth", "token": s.token("ann")}, frame{"success": true})
	})

	c.run("reauth outlives the first token", func(t *testing.T, s site) {
		token := s.mint(accounts.TokenRequest{Actor: "ann", TTL: "8s"}).Token
		ann, unrenewed := s.login(token), s.login(token)
		ann.Subscribe(messages)
		next := s.mint(accounts.TokenRequest{Actor: "ann"})
		ann.Want(frame{"type": "reauth", "token": next.Token}, frame{"type": "reauth", "success": true, "authExpiresAt": next.ExpiresAt.Unix()})
		unrenewed.Closed(4003)
		ann.Publish(messages, 1)
		ann.Message(messages, 1)
	})

	c.run("reauth keeps the actor and root, and ends what it no longer grants", func(t *testing.T, s site) {
		ann := s.join("ann")
		ann.Subscribe(messages)
		ann.Subscribe(typing)
		for token, code := range map[string]string{s.token("bob"): "actor_mismatch", s.in("globex").token("ann"): "actor_mismatch", "nonsense": "access_denied"} {
			ann.Want(frame{"type": "reauth", "token": token}, frame{"type": "reauth", "success": false, "error": code})
		}
		ann.Want(frame{"type": "reauth", "token": s.token("ann", messages)}, frame{"success": true})
		ann.Expect(frame{"type": "unsubscribed", "topic": typing, "reason": "not_authorized"})
		bob := s.join("bob")
		bob.Publish(typing, 1)
		bob.Publish(messages, 2)
		ann.Message(messages, 2)
	})

	c.run("a reader that stalls is closed and its neighbour gets all 50 MB", func(t *testing.T, s site) {
		stalled, healthy, sender := s.packedSocket(s.token("stalled")), s.packedSocket(s.token("healthy")), s.direct("sender")
		for _, conn := range []*websocket.Conn{stalled, healthy} {
			write(t, conn, subscribe(messages))
			read(t, conn, subscribed)
		}
		const count, size = 200, 256 << 10
		payload := make([]byte, size)
		var got bytes.Buffer
		for i := range count {
			number := fmt.Appendf(payload[:0], "<%03d>", i)
			must(t, sender.Publish(s.subject(messages), payload))
			must(t, readInto(t.Context(), healthy, &got))
			if !bytes.Contains(got.Bytes(), number) || got.Len() < size {
				t.Fatalf("message %d is not the one that was sent", i)
			}
		}
		var last string
		for n := 0; ; n++ {
			if err := readInto(t.Context(), stalled, &got); err != nil {
				equal(t, "close code", websocket.CloseStatus(err), 4008)
				break
			}
			last = got.String()
			if n >= count/2 {
				t.Fatal("the gateway queued over 25 MB for one reader")
			}
		}
		contains(t, last, "slow_consumer")
	})
}
