package session_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/coder/websocket"
	"github.com/tinylib/msgp/msgp"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/wiretest"
)

// habits is what one of NoLag's SDKs sends.
type habits struct {
	auth         frame
	refs         bool // puts a msgRef on publishes
	acks         bool
	resubscribes bool
}

var sdks = map[string]habits{
	"old JS": {acks: true},
	"new JS": {auth: frame{"protocolVersion": 2, "clientId": "tab-1", "projectId": "ignored"}, refs: true, acks: true},
	"Go":     {auth: frame{"protocolVersion": 2}, resubscribes: true},
	"Python": {auth: frame{"protocolVersion": 2, "loadBalance": true, "loadBalanceGroup": "ignored"}, refs: true},
}

// typedKeys are the top-level keys that the Go SDK decodes into a struct. A value
// of another type makes it lose the whole frame.
var typedKeys = map[msgp.Type]string{
	msgp.StrType:   "type topic token id filter error hint msgRef msgId actorTokenId projectId actorType lobbyId roomId actorId event loadBalanceGroup",
	msgp.IntType:   "code qos protocolVersion",
	msgp.BoolType:  "success isReplay retain echo loadBalance reconnect",
	msgp.MapType:   "meta options",
	msgp.ArrayType: "restoredSubscriptions",
}

// sdk is a connection that fails the test on a frame that any of the SDKs would drop.
type sdk struct {
	habits
	t    *testing.T
	conn *websocket.Conn
	raw  []byte // the last frame
}

func (s site) sdk(h habits, token string, extra frame) (*sdk, frame) {
	s.t.Helper()
	c, auth := &sdk{habits: h, t: s.t, conn: wiretest.Socket(s.t, s.gw.URL)}, frame{"type": "auth", "token": token}
	c.conn.SetReadLimit(1 << 20)
	maps.Copy(auth, h.auth)
	maps.Copy(auth, extra)
	c.send(auth)
	return c, c.expect(frame{"type": "auth", "success": true, "error": nil})
}

func (c *sdk) send(f frame) {
	c.t.Helper()
	data, err := msgp.AppendIntf(nil, map[string]any(f))
	must(c.t, err)
	must(c.t, c.conn.Write(patient(c.t), websocket.MessageBinary, data))
}

func (c *sdk) publish(f frame) {
	c.t.Helper()
	if c.refs {
		f["msgRef"] = "ref"
	}
	c.send(f)
	if c.refs {
		c.expect(frame{"type": "published", "topic": f["topic"], "msgRef": "ref"})
	}
}

func (c *sdk) expect(want frame) (got frame) {
	c.t.Helper()
	kind, data, err := c.conn.Read(patient(c.t))
	must(c.t, err)
	equal(c.t, "kind of frame", kind, websocket.MessageBinary)
	c.raw = data
	size, rest, err := msgp.ReadMapHeaderBytes(data)
	must(c.t, err)
	for range size {
		var key string
		key, rest, err = msgp.ReadStringBytes(rest)
		must(c.t, err)
		found := msgp.NextType(rest)
		if found == msgp.UintType {
			found = msgp.IntType
		}
		for wanted, keys := range typedKeys {
			if found != wanted && found != msgp.NilType && slices.Contains(strings.Fields(keys), key) {
				c.t.Fatalf("%s is %v, and the Go SDK needs %v", key, found, wanted)
			}
		}
		if text, _, notText := msgp.ReadStringBytes(rest); notText == nil && !utf8.ValidString(text) {
			c.t.Fatalf("%s is not UTF-8", key)
		}
		rest, err = msgp.Skip(rest)
		must(c.t, err)
	}
	var text bytes.Buffer
	_, err = msgp.UnmarshalAsJSON(&text, data)
	must(c.t, err)
	decoder := json.NewDecoder(&text)
	decoder.UseNumber()
	must(c.t, decoder.Decode(&got))
	return wiretest.Match(c.t, got, want)
}

func TestNoLagSDKs(t *testing.T) {
	t.Parallel()
	c := cases{t, gatewaytest.Start(t), unlimited}
	for name, h := range sdks {
		c.run(name+" publishes and subscribes", func(t *testing.T, s site) {
			const full = "chat/acme/general/messages"
			version, refusal := 2, frame{"error": "unknown_topic", "code": 42940, "topic": "chat/staff/messages"}
			if h.auth == nil {
				version, refusal["error"], refusal["code"] = 1, "not_authorized", nil
			}
			ann, auth := s.sdk(h, s.applied.Actors[0].AccessToken, nil)
			wiretest.Match(t, auth, frame{"actorTokenId": "declared", "projectId": s.slug, "actorType": "user", "protocolVersion": version, "restoredSubscriptions": []any{}})
			bob, _ := s.sdk(h, s.token("bob"), nil)
			ann.send(subscribe("chat/staff/messages"))
			ann.expect(refusal)
			ann.send(subscribe(full, "qos", 1, "loadBalance", false))
			ann.expect(frame{"type": "subscribed", "topic": full, "loadBalance": false})
			bob.publish(publish(messages, "hi", "qos", 2, "echo", true, "options", map[string]any{}))
			got := ann.expect(frame{"type": "message", "topic": full, "data": "hi", "from": "bob", "fromType": "actor", "requiresAck": nil, "isReplay": nil})
			meta := wiretest.Match(t, field(t, got, "meta"), frame{"sender": "bob"})
			equal(t, "seconds", meta.String("timestamp"), got.String("timestamp")[:10])
			if h.acks {
				ann.send(frame{"type": "ack", "msgId": got["msgId"]})
				ann.send(frame{"type": "batchAck", "msgIds": []any{got["msgId"]}})
			}
			bob.publish(build("publish", messages, nil)) // old Go leaves empty data out
			ann.expect(frame{"type": "message", "data": nil})
			bob.publish(publish(messages, strings.Repeat("x", 921600-5)))
			ann.expect(frame{"type": "message"})
			ann.send(publish(full, 1, "filter", "a/b"))
			ann.expect(frame{"error": "invalid_filter", "code": 42960, "topic": full, "detail": "invalid_filter_chars (/, #, +, | not allowed)"})
			ann.send(build("setFilters", full, []any{"filters", []string{"a"}}))
			ann.expect(frame{"type": "filtersUpdated", "topic": full, "filters": []string{"a"}})
			ann.send(build("setFilters", full, nil))
			ann.expect(frame{"type": "filtersUpdated", "filters": []string{}})
			ann.send(build("unsubscribe", full, nil))
			ann.expect(frame{"type": "unsubscribed", "topic": full})
		})

		c.run(name+" reconnects", func(t *testing.T, s site) {
			token, bob := s.token("ann"), s.join("bob")
			ann, _ := s.sdk(h, token, reconnect)
			for _, topic := range []string{journal, messages} {
				ann.send(subscribe(topic))
				ann.expect(subscribed)
			}
			before := s.connections()
			must(t, ann.conn.Close(websocket.StatusNormalClosure, "token_refresh"))
			natstest.Eventually(t, "the connection has ended", func() bool { return s.connections() != before })
			bob.Publish(journal, "missed")

			ann, auth := s.sdk(h, token, reconnect)
			equal(t, "topics", column(t, auth, "restoredSubscriptions", "topic"), journal+" "+messages)
			equal(t, "names", column(t, auth, "restoredSubscriptions", "name"), journal+" "+messages)
			if h.resubscribes {
				ann.send(subscribe(journal))
			}
			ann.expect(frame{"type": "replayStart", "count": 1})
			ann.expect(frame{"type": "message", "topic": journal, "data": "missed", "isReplay": true})
			ann.expect(frame{"type": "replayEnd", "replayed": 1, "count": 1})
			if h.resubscribes {
				ann.expect(subscribed)
			}
			for _, topic := range []string{journal, messages} {
				bob.Publish(topic, "live")
				ann.expect(frame{"type": "message", "topic": topic, "data": "live", "isReplay": nil})
			}
		})

		c.run(name+" uses presence and a lobby", func(t *testing.T, s site) {
			watcher, _ := s.sdk(h, s.applied.Actors[0].AccessToken, nil)
			watcher.send(frame{"type": "presence", "data": map[string]any{}})
			watcher.send(frame{"type": "getPresence"})
			watcher.expect(frame{"type": "presenceList", "data": []any{}})
			watcher.send(frame{"type": "lobbySubscribe", "lobbyId": "none"})
			watcher.expect(frame{"error": "not_authorized", "lobbyId": "none"})
			watcher.send(frame{"type": "lobbySubscribe", "lobbyId": "all"})
			watcher.expect(frame{"type": "lobbySubscribed", "lobbyId": "all", "presence": frame{"general": frame{}}})

			ann, _ := s.sdk(h, s.token("ann"), nil)
			ann.send(frame{"type": "presence", "roomId": "general", "data": map[string]any{"mood": "ok"}})
			member := frame{"actor_token_id": "ann", "actorTokenId": "ann", "presence": frame{"mood": "ok"}, "actor_type": nil}
			for _, event := range []string{"join", "update"} {
				wiretest.Match(t, field(t, ann.expect(frame{"type": "presence", "event": event}), "data"), member)
			}
			watcher.expect(frame{"type": "lobbyPresence", "event": "join", "lobbyId": "all", "roomId": "general", "actorId": "ann", "data": frame{"mood": "ok"}})
			ann.send(frame{"type": "getPresence", "roomId": "general"})
			list := ann.expect(frame{"type": "presenceList", "roomId": "general"})
			equal(t, "ids", column(t, list, "data", "actorTokenId")+" "+column(t, list, "data", "actor_token_id"), "ann ann")
		})
	}

	c.run("JS's binary, date and 64-bit values arrive untouched", func(t *testing.T, s site) {
		ann, _ := s.sdk(sdks["old JS"], s.token("ann"), nil)
		ann.send(subscribe(messages))
		ann.expect(subscribed)
		value := msgp.AppendTimeExt(msgp.AppendUint64(msgp.AppendBytes([]byte{0x93}, []byte{1, 2}), math.MaxUint64), time.Unix(1_700_000_000, 0))
		ann.send(publish(messages, msgp.Raw(value)))
		ann.expect(frame{"type": "message"})
		equal(t, "the same bytes", bytes.Contains(ann.raw, value), true)
	})

	c.run("a hint stays valid text", func(t *testing.T, s site) {
		ann, _ := s.sdk(sdks["Python"], s.token("ann"), nil)
		for _, f := range []frame{subscribe("chat/\xff"), {"type": strings.Repeat("李", 50)}, publish(messages, 1, "filter", "\xff")} {
			ann.send(f)
			ann.expect(frame{"type": "error"})
		}
	})

	c.run("Python's pings are answered", func(t *testing.T, s site) {
		ann, _ := s.sdk(sdks["Python"], s.token("ann"), nil)
		must(t, ann.conn.Ping(ann.conn.CloseRead(patient(t))))
	})

	c.run("new JS is told of expiry before 4003", func(t *testing.T, s site) {
		ann, _ := s.sdk(sdks["new JS"], s.mint(accounts.TokenRequest{Actor: "ann", TTL: "8s"}).Token, nil)
		ann.expect(frame{"type": "disconnect", "reason": "token_expired"})
		_, _, err := ann.conn.Read(patient(t))
		equal(t, "close code", websocket.CloseStatus(err), 4003)
	})
}
