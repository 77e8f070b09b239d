package jstream_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/internal/jsapi"
	"github.com/scopewire/scopewire/internal/jstream"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

// proxiedStream plays JetStream behind a proxy, so that the test decides when answers come.
type proxiedStream struct {
	t    *testing.T
	conn *nats.Conn
	// markers are the calls that the proxy makes of its own accord.
	calls, markers chan *nats.Msg
}

func newProxiedStream(t *testing.T) *proxiedStream {
	node := natstest.JetStream(t, 1)
	s := &proxiedStream{t: t, conn: node.Connect(t), calls: make(chan *nats.Msg, 100), markers: make(chan *nats.Msg, 100)}
	_, err := s.conn.Subscribe(jsapi.Unlimited+">", func(msg *nats.Msg) {
		if string(msg.Data) == jsapi.MarkerBody && msg.Subject == jsapi.Unlimited+"DIRECT.GET.S" || msg.Subject == jsapi.Unlimited+"INFO" {
			s.markers <- msg
		} else {
			s.calls <- msg
		}
	})
	must(t, err)
	own := node.Connect(t)
	proxy, err := jstream.StartProxy(own, "A", func() jsapi.Trust { return jsapi.Trust{} }, jstream.NewProxyTurns())
	must(t, err)
	t.Cleanup(proxy.Close)
	must(t, own.Flush())
	return s
}

func (s *proxiedStream) ask(call, reply, body string) {
	must(s.t, s.conn.PublishRequest(jsapi.Asked+"DIRECT.GET."+call, reply, []byte(body)))
}

func (s *proxiedStream) next(from chan *nats.Msg) *nats.Msg {
	s.t.Helper()
	select {
	case msg := <-from:
		return msg
	case <-time.After(30 * time.Second):
		s.t.Fatal("nothing was passed on")
		return nil
	}
}

// wantNoCall can miss a fault, since nothing shows that a call is being held back.
func (s *proxiedStream) wantNoCall() {
	s.t.Helper()
	select {
	case msg := <-s.calls:
		s.t.Fatalf("%s %s was passed on", msg.Subject, msg.Data)
	case <-time.After(50 * time.Millisecond):
	}
}

func TestGetsArePassedOnOnlyAsTheirAnswersLeave(t *testing.T) {
	const turns = 32
	s := newProxiedStream(t)
	for range turns + 1 {
		s.ask("S.some.key", "backend", "")
	}
	s.ask("S", "backend", `{"seq": 1, "batch": 2}`)
	for range turns {
		if get := s.next(s.calls); get.Reply != "backend" || get.Subject != jsapi.Unlimited+"DIRECT.GET.S.some.key" {
			t.Fatalf("%s is to be answered on %s", get.Subject, get.Reply)
		}
	}
	s.wantNoCall()
	must(t, s.next(s.markers).Respond(nil))
	s.next(s.calls)
	for range turns - 1 {
		must(t, s.next(s.markers).Respond(nil))
	}
	s.wantNoCall() // a batch runs alone
	must(t, s.next(s.markers).Respond(nil))
	s.next(s.calls)
}

func TestABatchOfGetsIsBounded(t *testing.T) {
	s := newProxiedStream(t)
	type bounds struct {
		Batch    int
		MaxBytes int `json:"max_bytes"`
	}
	for body, want := range map[string]bounds{
		`{"seq": 1}`: {},
		`{"seq": 1, "batch": 9, "max_bytes": 1000}`:                 {9, 1000},
		`{"seq": 1, "batch": 9}` + "\n":                             {9, 64 << 20},
		`{"seq": 1, "batch": 50000000, "max_bytes": 1000}`:          {10_000, 1000},
		`{"multi_last": ["}"]}`:                                     {0, 64 << 20},
		`{"BATCH": 10001, "max_bytes": 1, "MAX_BYTES": 9000000000}`: {10_000, 64 << 20},
	} {
		s.ask("S", "backend", body)
		var passed bounds
		must(t, json.Unmarshal(s.next(s.calls).Data, &passed))
		if passed != want {
			t.Errorf("%s may take %+v, not %+v", body, passed, want)
		}
		must(t, s.next(s.markers).Respond(nil))
	}
}

func TestGetsThatCouldHarmOthersAreDropped(t *testing.T) {
	s := newProxiedStream(t)
	s.ask("S."+strings.Repeat("k", 2048), "backend", "")
	s.ask("S.key", "$SYS.REQ.ACCOUNT.PING.STATZ", "")
	s.ask("S", "backend", strings.Repeat(" ", 64<<10))
	s.ask("S", "backend", "for NATS to refuse")
	if first := s.next(s.calls); string(first.Data) != "for NATS to refuse" {
		t.Errorf("%.80s was passed on", first.Subject)
	}
}

func TestBackendsChangesGiveWayToCallsThatOnlyDescribe(t *testing.T) {
	const turns = 4
	s := newProxiedStream(t)
	pass := func(call string) {
		answer, err := s.conn.SubscribeSync(nats.NewInbox())
		must(t, err)
		must(t, s.conn.PublishRequest(jsapi.Asked+call, answer.Subject, nil))
		must(t, s.next(s.calls).Respond([]byte("{}")))
		_, err = answer.NextMsg(30 * time.Second)
		must(t, err)
	}
	for range 2 * turns {
		pass("CONSUMER.INFO.S.worker")
	}
	pass("STREAM.PURGE.S")
	follower := s.next(s.calls)
	if follower.Subject != jsapi.Unlimited+"STREAM.INFO.S" {
		t.Errorf("%s follows a purge, and may be served by another node", follower.Subject)
	}
	must(t, follower.Respond([]byte("{}")))
	for range turns {
		pass("CONSUMER.DELETE.S.worker")
	}
	must(t, s.conn.PublishRequest(jsapi.Asked+"CONSUMER.DELETE.S.worker", "backend", nil))
	s.wantNoCall()
	must(t, s.next(s.markers).Respond([]byte("{}")))
	s.next(s.calls)
}
