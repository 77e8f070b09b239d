package message

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/internal/wire"
)

var (
	origin = Origin{Account: "account", Address: "chat/general/messages", Reply: "_INBOX.x"}
	sentAt = time.UnixMicro(1_700_000_000_000_000)
)

// stamped returns a message, and what a gateway sends to NATS for it.
func stamped(s *Stamper) (*Message, *nats.Msg) {
	m := &Message{
		Address: origin.Address, Payload: wire.Payload{Format: wire.MsgPack, Bytes: []byte{1}}, ID: "id", Time: sentAt,
		From: "李\r\nFrom: a;b", FromType: FromActor, Filter: "a b|é", NoEcho: "echo", Stored: true,
	}
	return m, &nats.Msg{Data: m.Payload.Bytes, Header: s.Header(m, origin, Order{Writer: "writer", Micros: sentAt.UnixMicro()})}
}

func TestAStampCarriesTheWholeMessage(t *testing.T) {
	s := NewStamper([]byte("key"))
	want, msg := stamped(s)
	got, order := s.Read(msg, origin.Address, origin, sentAt.Add(StampLife))
	if !reflect.DeepEqual(got, want) || order != (Order{Writer: "writer", Micros: sentAt.UnixMicro()}) {
		t.Errorf("got %+v from %+v, want %+v", got, order, want)
	}
	if from := msg.Header.Get(fromHeader); strings.ContainsAny(from, "\r\n") {
		t.Errorf("the sender is in a header as %q", from)
	}
}

func TestAStampVouchesForNothingElse(t *testing.T) {
	type reading struct {
		stamper *Stamper
		msg     *nats.Msg
		origin  Origin
		now     time.Time
	}
	changes := map[string]func(*reading){
		"another key":           func(r *reading) { r.stamper = NewStamper([]byte("other")) },
		"another account":       func(r *reading) { r.origin.Account = "other" },
		"another address":       func(r *reading) { r.origin.Address = "chat/general/other" },
		"another reply subject": func(r *reading) { r.origin.Reply = "" },
		"a moved boundary":      func(r *reading) { r.origin.Account, r.origin.Address = "accountchat", "/general/messages" },
		"another payload":       func(r *reading) { r.msg.Data = []byte{2} },
		"a late replay":         func(r *reading) { r.now = sentAt.Add(StampLife + time.Microsecond) },
	}
	for _, header := range []string{typeHeader, fromHeader, filterHeader, stampHeader} {
		changes["a changed "+header] = func(r *reading) { r.msg.Header.Set(header, "x"+r.msg.Header.Get(header)) }
		changes["no "+header] = func(r *reading) { r.msg.Header.Del(header) }
	}
	for name, change := range changes {
		r := reading{stamper: NewStamper([]byte("key")), origin: origin, now: sentAt}
		_, r.msg = stamped(r.stamper)
		change(&r)
		m, order := r.stamper.Read(r.msg, r.origin.Address, r.origin, r.now)
		if order != (Order{}) || m.From+m.FromType+m.ID+m.NoEcho != "" || m.Stored {
			t.Errorf("with %s, the message is read as %+v", name, m)
		}
	}
}

func TestADirectClientsFilterIsTakenOnlyIfItIsPlainText(t *testing.T) {
	for header, want := range map[string]string{"a%20b": "a b", "a%0Ab": "", "%zz": "", strings.Repeat("x", MaxFilterBytes+1): ""} {
		m, _ := NewStamper(nil).Read(&nats.Msg{Header: nats.Header{filterHeader: {header}}}, "a", Origin{}, sentAt)
		if m.Filter != want {
			t.Errorf("the header %.20q gives the filter %.20q, want %q", header, m.Filter, want)
		}
	}
}

func TestTheCallerIsTheAccountThatNATSAppended(t *testing.T) {
	for want, values := range map[string][]string{"true": {`{"acc":"forged"}`, `{"acc":"true"}`}, "": {`{"acc":"forged"}`, `not JSON`}} {
		if got := CallerAccount(&nats.Msg{Header: nats.Header{"Nats-Request-Info": values}}); got != want {
			t.Errorf("%q gives the caller %q, want %q", values, got, want)
		}
	}
}
