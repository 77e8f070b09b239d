package session_test

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/gateway"
	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/wiretest"
)

func TestBadInput(t *testing.T) {
	t.Parallel()
	c := cases{t, gatewaytest.Start(t), unlimited}
	silent := wiretest.Dial(t, c.gw.URL, wiretest.MsgPack)
	// Last, so that the other cases run during the wait.
	t.Cleanup(func() {
		wiretest.Match(t, silent.Closed(1008)[0], frame{"type": "disconnect", "reason": "login_timeout"})
	})

	c.run("malformed frames", func(t *testing.T, s site) {
		text, packed := s.join("ann"), s.joinPacked("ann")
		const head = `{"type":"publish","topic":"a","data":`
		for _, raw := range []string{
			`{`, `[]`, `"auth"`, `{"type":1}`, `{"type":"publish","topic":["a"]}`, `{"type":"publish","topic":"a","topic":"b"}`,
			head + `1} 2`, head + `"!","encoding":"base64"}`, head + strings.Repeat("[", 100_000) + strings.Repeat("]", 100_000) + `}`,
			`{"type":"subscribe","topic":"a","msgRef":"` + strings.Repeat("r", 5000) + `"}`,
		} {
			text.SendRaw([]byte(raw))
			if text.Expect(failure("malformed_frame")).String("hint") == "" {
				t.Errorf("no hint for %.40s", raw)
			}
		}
		deep := append([]byte("\x83\xa4type\xa7publish\xa5topic\xa1a\xa4data"), append(bytes.Repeat([]byte{0x91}, 100_000), 1)...)
		for _, raw := range [][]byte{{0xc1}, {0x90}, {0x81, 0xa4, 't'}, {0xdf, 0xff, 0xff, 0xff, 0xff}, deep} {
			packed.SendRaw(raw)
			packed.Expect(failure("malformed_frame"))
		}
		text.Subscribe(messages)
		packed.Publish(messages, 1)
		text.Message(messages, 1)
	})

	c.run("frames out of place", func(t *testing.T, s site) {
		ann := wiretest.Dial(t, s.gw.URL, wiretest.JSON)
		for _, kind := range []string{"publish", "subscribe", "reauth", "claim", "presence", "history"} {
			ann.Want(build(kind, messages, nil), failure("not_authenticated"))
		}
		ann.Want(frame{"type": "auth", "token": s.token("ann")}, frame{"success": true})
		ann.Subscribe(messages)
		contains(t, ann.Want(frame{"type": "dance"}, failure("unknown_type")).String("hint"), "dance")
		ann.Want(frame{"type": "auth", "token": s.in("globex").token("bob")}, failure("already_authenticated"))
		ann.Publish(messages, 1)
		ann.Expect(frame{"data": 1, "from": "ann"})
	})

	c.run("bad addresses", func(t *testing.T, s site) {
		ann := s.join("ann")
		for _, topic := range []string{"", "/a", "a//b", "a/", "a/#/b", "a/b+", strings.Repeat("a/", 16) + "a", strings.Repeat("a", 513)} {
			for _, kind := range []string{"subscribe", "publish", "serve", "request", "history"} {
				ann.Want(build(kind, topic, nil), failure("invalid_topic"))
			}
		}
		contains(t, ann.Want(publish("chat/+/messages", 1), failure("invalid_topic")).String("hint"), "'+'")
		contains(t, ann.Want(publish("chat/#", 1), failure("invalid_topic")).String("hint"), "'#'")
		for _, f := range []frame{publish("$shared/a", 1), publish("$scopes/a", 1), subscribe("$services/a"), serve("$shared/a")} {
			ann.Want(f, failure("unknown_topic"))
		}
	})

	c.run("control characters are refused by name", func(t *testing.T, s site) {
		ann, bob := s.joinPacked("ann"), s.join("bob")
		bob.Subscribe("#")
		for text, name := range map[string]string{"a\nb": "newline", "a\tb": "tab", "a\x00b": "NUL", "a\r\nPING": "carriage return"} {
			for _, f := range []frame{
				subscribe("chat/" + text), publish("chat/"+text, 1), serve("chat/" + text), request("chat/"+text, 1),
				subscribe(messages, "filters", []string{text}), publish(messages, 1, "filter", text), publish(messages, 1, "filters", []string{text}),
				{"type": "claim", "prefix": text}, {"type": "release", "prefix": text}, {"type": "delegate", "prefix": "a.b", "to": text},
			} {
				contains(t, ann.Want(f, frame{"type": "error"}).String("hint"), name)
			}
			// These two are hashed, so any text is safe in them.
			ann.Want(subscribe(typing, "loadBalance", true, "loadBalanceGroup", text), subscribed)
			s.joinPacked("cat", frame{"clientId": text, "reconnect": true})
		}
		ann.Publish(messages, "fine")
		hears(t, bob, ann, "fine")
	})

	c.run("size", func(t *testing.T, s site) {
		ann := s.join("ann")
		ann.Want(publish(messages, strings.Repeat("x", 2<<20-100)), frame{"error": "message_too_large", "code": 42930, "maxSizeBytes": 921600, "topic": messages})
		ann.Publish(messages, strings.Repeat("x", 921600-2))
		ann.Want(frame{"type": "presence", "roomId": "general", "data": strings.Repeat("x", 9000)}, frame{"error": "message_too_large", "maxSizeBytes": 8192})
		ann.Send(publish(messages, strings.Repeat("x", 2<<20)))
		wiretest.Match(t, ann.Closed(1009)[0], frame{"type": "disconnect", "reason": "frame_too_large"})
	})

	c.run("work before login", func(t *testing.T, s site) {
		huge, chatty := wiretest.Dial(t, s.gw.URL, wiretest.JSON), wiretest.Dial(t, s.gw.URL, wiretest.JSON)
		huge.Send(frame{"type": "auth", "token": strings.Repeat("x", 129<<10)})
		huge.Closed(1009)
		for range 3 {
			chatty.Send(frame{"type": "publish", "data": strings.Repeat("x", 43<<10)})
		}
		chatty.Closed(1009)

		conn, resp, err := websocket.Dial(patient(t), s.gw.URL+"/ws", &websocket.DialOptions{CompressionMode: websocket.CompressionContextTakeover}) //nolint:bodyclose // the library closes it
		must(t, err)
		defer conn.CloseNow()
		equal(t, "compression", resp.Header.Get("Sec-WebSocket-Extensions"), "")
	})
}

func TestLimits(t *testing.T) {
	t.Parallel()
	c := cases{t: t, gw: gatewaytest.Start(t)}

	c.with("limits: {maxSubscriptions: 2}").run("subscriptions", func(t *testing.T, s site) {
		ann, direct := s.join("ann"), s.direct("ann")
		ann.Subscribe("a")
		ann.Want(serve("b"), serving)
		ann.Want(subscribe("c"), failure("too_many_subscriptions"))
		ann.Subscribe("a")
		ann.Want(subscribe("a", "loadBalance", true, "filters", []string{"x", "y"}), failure("too_many_subscriptions"))
		ann.Want(build("unserve", "b", nil), frame{"type": "unserved"})
		ann.Subscribe("c")
		for _, topic := range []string{"a", "b", "c"} {
			direct.Listen(s.subject(topic))
		}
		contains(t, fmt.Sprint(direct.LastError()), "maximum subscriptions")
	})

	c.with("limits: {maxMessageSizeBytes: 100}").run("message size", func(t *testing.T, s site) {
		ann, direct := s.join("ann"), s.direct("ann")
		ann.Publish(messages, strings.Repeat("x", 98))
		for _, f := range []frame{publish(messages, strings.Repeat("x", 99)), request(messages, strings.Repeat("x", 99))} {
			ann.Want(f, frame{"error": "message_too_large", "maxSizeBytes": 100})
		}
		sub := s.direct("bob").Listen(s.subject(messages))
		direct.Send(s.subject(messages), strings.Repeat("x", 100))
		natstest.Next(t, sub, strings.Repeat("x", 100))
		// The client library refuses it if NATS has announced the limit by now.
		if direct.Publish(s.subject(messages), make([]byte, 101)) == nil {
			direct.WaitClosed()
		}
	})

	// flood publishes until it is refused, and returns the hint.
	flood := func(t *testing.T, ann *client) string {
		t.Helper()
		for range 1000 {
			if answer := ann.Ask(publish(messages, 1)); answer["type"] == "error" {
				return wiretest.Match(t, answer, frame{"error": "rate_limit_exceeded", "code": 42910, "topic": messages, "retryable": true}).String("hint")
			}
		}
		t.Fatal("nothing was refused")
		return ""
	}
	c.with("limits: {rateLimit: 2}").run("rate of a connection", func(t *testing.T, s site) {
		ann := s.join("ann")
		contains(t, flood(t, ann), "raise rateLimit")
		s.join("ann").Publish(messages, 1)
		natstest.Eventually(t, "it may publish again", func() bool { return ann.Ask(publish(messages, 1))["type"] == "published" })
	})

	c.with("limits: {rateLimit: 0, rootRateLimit: 2}").run("rate of a root", func(t *testing.T, s site) {
		contains(t, flood(t, s.join("ann")), "raise rootRateLimit")
		s.in("globex").join("ann").Publish(messages, 1)
	})

	c.with("limits: {maxConnections: 2}").run("connections, door by door", func(t *testing.T, s site) {
		oldest, newest := s.join("ann"), s.join("bob")
		refused := wiretest.TryLogin(t, s.gw.URL, s.token("cat"), wiretest.JSON)
		wiretest.Match(t, refused.Auth, frame{"success": false, "error": "connection_limit_reached", "retryable": true})
		s.direct("ann")
		s.direct("bob")
		token := s.mint(accounts.TokenRequest{Actor: "cat"})
		_, err := natstest.TryDirect(t, s.gw.NATSURL(), token.Token, token.InboxPrefix)
		contains(t, fmt.Sprint(err), "maximum account active connections")
		s.in("globex").join("cat")

		s.leave(newest)
		refused.Want(frame{"type": "auth", "token": s.token("cat")}, frame{"success": true})
		_, _, err = s.gw.Accounts().UpdateScope(t.Context(), s.slug, "acme", func(scope *accounts.Scope) error {
			scope.Limits = &accounts.Limits{MaxConnections: new(int64(1))}
			return nil
		})
		must(t, err)
		refused.Closed(4002)
		oldest.Publish(messages, 1)
	})
}

func dialWith(t *testing.T, gw *server, header http.Header) (*websocket.Conn, int) {
	t.Helper()
	conn, resp, err := websocket.Dial(patient(t), gw.URL+"/ws", &websocket.DialOptions{HTTPHeader: header}) //nolint:bodyclose // the library closes it
	if resp == nil {
		t.Fatal(err)
	}
	if conn != nil {
		t.Cleanup(func() { conn.CloseNow() })
	}
	return conn, resp.StatusCode
}

// loginAs returns the error of a login that claims to come from the address.
func loginAs(t *testing.T, gw *server, forwardedFor, token string) string {
	t.Helper()
	conn, _ := dialWith(t, gw, http.Header{"X-Forwarded-For": {forwardedFor}})
	defer conn.CloseNow()
	write(t, conn, frame{"type": "auth", "token": token})
	return read(t, conn, frame{"type": "auth"}).String("error")
}

// braked reports whether 100 bad logins, from the addresses that from gives, meet the brake.
func braked(t *testing.T, gw *server, from func(i int) string) bool {
	t.Helper()
	for i := range 100 {
		if code := loginAs(t, gw, from(i), "a-guessed-token"); code != "access_denied" {
			equal(t, "error", code, "too_many_attempts")
			return true
		}
	}
	return false
}

func everyAddress(i int) string { return fmt.Sprint("203.0.113.", i) }

func TestOriginsAndTheBrake(t *testing.T) {
	t.Parallel()
	var log logbook
	gw := gatewaytest.Start(t, log.option, func(c *gateway.Config) { c.AllowedOrigins = []string{"https://app.test"} })
	for origin, want := range map[string]int{"": 101, "https://app.test": 101, "null": 403, "http://app.test": 403, "https://app.test.other.test": 403, "https://app.test:444": 403} {
		header := http.Header{}
		if origin != "" {
			header.Set("Origin", origin)
		}
		_, status := dialWith(t, gw, header)
		equal(t, "status for "+origin, status, want)
	}

	guesser := wiretest.Dial(t, gw.URL, wiretest.JSON)
	for range 5 {
		guesser.Want(frame{"type": "auth", "token": "a-guessed-token"}, frame{"success": false, "error": "access_denied", "retryable": false})
	}
	guesser.Closed(1008)

	equal(t, "braked in spite of X-Forwarded-For", braked(t, gw, everyAddress), true)
	equal(t, "a good token from the same address", loginAs(t, gw, "", newSite(t, gw, "", "").token("ann")), "")
	equal(t, "logs the socket's address", log.count("client=127.0.0.1") > 0, true)
	equal(t, "forged addresses and tokens in the log", log.count("203.0.113.")+log.count("a-guessed-token"), 0)
}

func TestTrustedProxy(t *testing.T) {
	t.Parallel()
	gw := gatewaytest.Start(t, func(c *gateway.Config) { c.TrustedProxies = []string{"127.0.0.1"} })
	equal(t, "one client that forges earlier hops is braked", braked(t, gw, func(i int) string { return everyAddress(i) + ", 198.51.100.1" }), true)
	equal(t, "the proxy's other clients are braked", braked(t, gw, everyAddress), false)
}
