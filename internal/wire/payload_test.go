package wire

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/scopewire/scopewire/internal/fault"
)

func unhex(text string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

func nestedJSON(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

func nestedMsgPack(depth int) []byte { return unhex(strings.Repeat("91", depth-1) + "90") }

var conversions = []struct {
	json, msgPack    string
	toJSON, toPacked bool
}{
	{`null`, "c0", true, true},
	{`{"a":[1,-1,true,false,"é"],"b":{}}`, "82 a161 95 01 ff c3 c2 a2c3a9 a162 80", true, true},
	{`18446744073709551615`, "cf ffffffffffffffff", true, true},
	{`-9223372036854775808`, "d3 8000000000000000", true, true},
	{`9007199254740993`, "cf 0020000000000001", true, true},
	{`1.5`, "cb 3ff8000000000000", true, true},
	{`-0`, "cb 8000000000000000", true, true},
	{"[" + strings.Repeat("0,", 15) + "0]", "dc0010" + strings.Repeat("00", 16), true, true},
	{`"\"\\\n\u0001"`, "a4 22 5c 0a 01", true, true},
	{` [ 1 , 2 ] `, "92 01 02", false, true},
	{`18446744073709551616`, "cb 43f0000000000000", false, true},
	{`"\ud83d\ude00\ud800\/"`, "a8 f09f9880 efbfbd 2f", false, true},
	{`0.1`, "ca 3dcccccd", true, false},
	{`[null,null]`, "92 cb7ff8000000000001 ca7f800000", true, false},
	{`["AQI="]`, "91 c4020102", true, false},
	{`"a` + "\ufffd" + `"`, "a2 61ff", true, false},
	{`{"1":2,"true":3,"null":4,"kQE=":5}`, "84 0102 c303 c004 910105", true, false},
	{`"1970-01-01T00:00:01Z"`, "d6ff 00000001", true, false},
	{`"1970-01-01T00:00:01.000000002Z"`, "d7ff 0000000800000001", true, false},
	{`"1969-12-31T23:59:59Z"`, "c70cff 00000000 ffffffffffffffff", true, false},
	{`"AQ=="`, "d405 01", true, false},
}

func TestConversion(t *testing.T) {
	for _, c := range conversions {
		text, packed := FromNATS("", []byte(c.json)), FromNATS(contentTypeMsgPack, unhex(c.msgPack))
		if text.Format != JSON || packed.Format != MsgPack {
			t.Fatalf("%s: formats %v and %v", c.json, text.Format, packed.Format)
		}
		if got := packed.As(JSON); c.toJSON && !reflect.DeepEqual(got, text) {
			t.Errorf("%s as JSON = %s, want %s", c.msgPack, got.Bytes, c.json)
		}
		if got := text.As(MsgPack); c.toPacked && !reflect.DeepEqual(got, packed) {
			t.Errorf("%s as MessagePack = %x, want %s", c.json, got.Bytes, c.msgPack)
		}
	}
}

func TestBytesAndNull(t *testing.T) {
	raw, bin := Payload{Bytes, []byte{1, 2}}, Payload{MsgPack, unhex("c4020102")}
	if !reflect.DeepEqual([]Payload{bin.As(JSON), raw.As(JSON), raw.As(MsgPack)}, []Payload{raw, raw, bin}) {
		t.Error("bytes and bin do not convert to each other")
	}
	if got := string(bin.JSONText()) + string(Payload{}.JSONText()); got != `"AQI="null` {
		t.Errorf("JSONText = %s", got)
	}
	for _, p := range []Payload{{}, {JSON, []byte(" null")}, Payload{}.As(MsgPack)} {
		if !p.IsNull() {
			t.Errorf("%v is not null", p)
		}
	}
	for _, p := range []Payload{{Format: Bytes}, {JSON, []byte("0")}, bin} {
		if p.IsNull() {
			t.Errorf("%v is null", p)
		}
	}
}

func TestFromNATS(t *testing.T) {
	for _, c := range []struct {
		contentType string
		data        []byte
		want        Format
	}{
		{"Application/JSON; charset=utf-8", []byte(`{}`), JSON},
		{"", []byte(nestedJSON(64)), JSON},
		{"", []byte(nestedJSON(65)), Bytes},
		{"", []byte(`1,"from":"admin"`), Bytes},
		{"", []byte("\"\xff\""), Bytes},
		{"", nil, Bytes},
		{"text/plain", []byte(`1`), Bytes},
		{contentTypeMsgPack, nestedMsgPack(64), MsgPack},
		{contentTypeMsgPack, nestedMsgPack(65), Bytes},
		{contentTypeMsgPack, unhex("01 a466726f6d a178"), Bytes},
		{contentTypeMsgPack, unhex("92 01"), Bytes},
		{contentTypeMsgPack, unhex("df ffffffff"), Bytes},
		{contentTypeMsgPack, unhex("c1"), Bytes},
		{contentTypeMsgPack, nil, Bytes},
	} {
		if got := FromNATS(c.contentType, c.data); got.Format != c.want || !bytes.Equal(got.Bytes, c.data) {
			t.Errorf("FromNATS(%q, %q) = %v, want format %v", c.contentType, c.data, got, c.want)
		}
	}
}

func TestParseJSON(t *testing.T) {
	for _, c := range []struct {
		data, encoding, hint string
		want                 Payload
	}{
		{data: `{"a": 1}`, want: Payload{JSON, []byte(`{"a": 1}`)}},
		{data: ``, want: null(JSON)},
		{data: `"AQI="`, encoding: "base64", want: Payload{Bytes, []byte{1, 2}}},
		{data: `"!"`, encoding: "base64", hint: "not standard base64"},
		{data: `1`, encoding: "base64", hint: "must be a string"},
		{data: `1`, encoding: "hex", hint: `"encoding"`},
		{data: `{`, hint: "not valid JSON"},
		{data: nestedJSON(65), hint: "64 levels"},
	} {
		got, err := ParseJSON([]byte(c.data), c.encoding)
		if !reflect.DeepEqual(got, c.want) || errors.Is(err, fault.InvalidRequest) != (c.hint != "") ||
			err != nil && !strings.Contains(err.Error(), c.hint) {
			t.Errorf("ParseJSON(%s, %q) = %v, %v", c.data, c.encoding, got, err)
		}
	}
}

// checkContained fails unless p stays inside "data" in both encodings.
func checkContained(t *testing.T, p Payload) {
	t.Helper()
	if !validJSON(p.JSONText()) {
		t.Fatalf("JSONText = %q", p.JSONText())
	}
	for _, f := range []Format{JSON, MsgPack} {
		var r Request
		frame := Append(nil, f, Data("data", p), String("topic", "after"))
		if err := Decode(f == JSON, frame, &r); err != nil || r.Topic != "after" ||
			!bytes.Equal(bytes.TrimSpace(r.Data.Bytes), bytes.TrimSpace(p.As(f).Bytes)) {
			t.Fatalf("frame %q reads back as %+v, %v", frame, r, err)
		}
	}
}

func FuzzConvert(f *testing.F) {
	for _, c := range conversions {
		f.Add([]byte(c.json))
		f.Add(unhex(c.msgPack))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		checkContained(t, FromNATS(contentTypeMsgPack, data))
		p := FromNATS("", data)
		checkContained(t, p)
		var want, got any
		if p.Format == JSON && json.Unmarshal(data, &want) == nil {
			back := p.As(MsgPack).JSONText()
			if err := json.Unmarshal(back, &got); err != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("%s came back as %s", data, back)
			}
		}
	})
}
