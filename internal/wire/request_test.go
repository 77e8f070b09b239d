package wire

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/scopewire/scopewire/internal/fault"
)

func pack(text string) []byte { return Payload{JSON, []byte(text)}.As(MsgPack).Bytes }

var requests = map[string]func(*Request){
	`{"x":{"type":1},"Type":2,"topic":null,"data":null,"echo":true}`: func(*Request) {},
	`{"t\u0079pe":"a","token":"b","topic":"c","msgRef":"d","clientId":"e","filter":"f","loadBalanceGroup":"g","roomId":"h"}`: func(r *Request) {
		r.Type, r.Token, r.Topic, r.MsgRef, r.ClientID, r.Filter, r.LoadBalanceGroup, r.RoomID = "a", "b", "c", "d", "e", "f", "g", "h"
	},
	`{"lobbyId":"a","prefix":"b","owner":"c","to":"d","ttl":"e","id":"f","since":"g","before":"h","idempotencyKey":"i"}`: func(r *Request) {
		r.LobbyID, r.Prefix, r.Owner, r.To, r.TTL, r.ID, r.Since, r.Before, r.IdempotencyKey = "a", "b", "c", "d", "e", "f", "g", "h", "i"
	},
	`{"reconnect":true,"retain":true,"echo":false}`: func(r *Request) { r.Reconnect, r.Retain, r.NoEcho = true, true, true },
	`{"loadBalance":true,"wait":true}`:              func(r *Request) { r.LoadBalance, r.Wait = true, true },
	`{"limit":1e2,"timeoutMs":99999999999}`:         func(r *Request) { r.Limit, r.TimeoutMs = 100, 1<<31-1 },
	`{"protocolVersion":7,"qos":0}`:                 func(r *Request) { r.ProtocolVersion, r.QoS = 2, 0 },
	`{"protocolVersion":"2","qos":3,"filters":"a"}`: func(*Request) {},
	`{"filters":["a",["b","c"]],"rights":[]}`:       func(r *Request) { r.Filters, r.Rights = [][]string{{"a"}, {"b", "c"}}, []string{} },
	`{"error":"no","rights":["read"]}`:              func(r *Request) { r.Error, r.Rights = "no", []string{"read"} },
	`{"error":{"code":1}}`:                          func(r *Request) { r.Error = `{"code":1}` },
	`{"data":` + nestedJSON(64) + `}`:               func(r *Request) { r.Data = Payload{JSON, []byte(nestedJSON(64))}.As(r.Data.Format) },
}

func TestDecode(t *testing.T) {
	for text, expect := range requests {
		for format, frame := range map[Format][]byte{JSON: []byte(text), MsgPack: pack(text)} {
			want := Request{ProtocolVersion: 1, QoS: 1, Data: null(format)}
			expect(&want)
			got := Request{Token: "left over"}
			if err := Decode(format == JSON, frame, &got); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%s in format %v:\n got %+v, %v\nwant %+v", text, format, got, err, want)
			}
		}
	}
}

func TestDecodeKeepsDataAndCopiesStrings(t *testing.T) {
	var r Request
	frame := []byte(`{"topic":"a", "data": {"n": 1.0} }`)
	if err := Decode(true, frame, &r); err != nil || string(r.Data.Bytes) != `{"n": 1.0}` {
		t.Errorf("data = %s, %v", r.Data.Bytes, err)
	}
	clear(frame)
	if r.Topic != "a" {
		t.Errorf("topic = %q", r.Topic)
	}
	if err := Decode(true, []byte(`{"data":"AQI=","encoding":"base64"}`), &r); err != nil || !reflect.DeepEqual(r.Data, Payload{Bytes, []byte{1, 2}}) {
		t.Errorf("data = %v, %v", r.Data, err)
	}
}

func TestDecodeNamesTheCause(t *testing.T) {
	check := func(text bool, frame []byte, hint, msgRef string) {
		t.Helper()
		var r Request
		err := Decode(text, frame, &r)
		if !errors.Is(err, fault.MalformedFrame) || !strings.Contains(err.Error(), hint) || r.MsgRef != msgRef {
			t.Errorf("%.60q: %v with msgRef %q, want %q with %q", frame, err, r.MsgRef, hint, msgRef)
		}
	}
	for entry, hint := range map[string]string{
		`"topic":1`:                    `"topic" must be a string, not a number`,
		`"retain":"yes"`:               `"retain" must be a boolean`,
		`"limit":1.5`:                  `"limit" must be a whole number`,
		`"rights":"read"`:              `"rights" must be a list`,
		`"filters":[[1]]`:              `"filters" has an item that must be a string`,
		`"data":null,"d\u0061ta":2`:    `"data" appears twice`,
		`"data":` + nestedJSON(65):     `"data" is nested more than 64`,
		`"other":` + nestedJSON(20000): `nested more than 64`,
		`"filters":[` + strings.Repeat(`"",`, maxListItems) + `""]`: `"filters" has more than`,
	} {
		text := "{" + entry + `,"msgRef":"r"}`
		check(true, []byte(text), hint, "r")
		check(false, pack(text), hint, "r")
	}
	whole := pack(`{"msgRef":"r","topic":"abc"}`)
	check(false, whole[:len(whole)-1], "cut short", "r")
	check(false, append(whole, 0), "trailing bytes", "r")
	check(false, unhex("81 a5746f706963 a1ff"), "UTF-8", "")
	check(false, []byte(`{}`), "not a map", "")
	check(false, nil, "empty", "")
	check(true, []byte(`[]`), "not a map", "")
	check(true, []byte(`{"msgRef":"r"} x`), "not valid JSON", "r")
	check(true, []byte(`{"msgRef":"r","data":{`), "not valid JSON", "r")
	check(true, []byte("{\"data\":\"\xff\"}"), "UTF-8", "")
}

func FuzzDecode(f *testing.F) {
	for text := range requests {
		f.Add(true, []byte(text))
		f.Add(false, pack(text))
	}
	f.Fuzz(func(t *testing.T, text bool, frame []byte) {
		var r Request
		if err := Decode(text, frame, &r); err != nil {
			if !errors.Is(err, fault.MalformedFrame) {
				t.Fatal(err)
			}
			return
		}
		checkContained(t, r.Data)
		if got := FromNATS(r.Data.ContentType(), r.Data.Bytes); got.Format != r.Data.Format {
			t.Fatalf("%v crosses NATS as %v", r.Data, got)
		}
	})
}
