package wire

import (
	"bytes"
	"testing"
)

func TestAppend(t *testing.T) {
	entries := []Field{
		OptString("none", ""), String("s", "a\"\xff"), Int("n", -5), If(false, Int("no", 1)), If(true, Bool("b", true)),
		Object("o", Field{}, Data("data", Payload{})), List("l", Field{}, Int("ignored", 1), Object("")), Strings("t", []string{"x", "y"}),
	}
	const want = `{"s":"a\"` + "\ufffd" + `","n":-5,"b":true,"o":{"data":null},"l":[1,{}],"t":["x","y"]}`
	if got := Append([]byte("> "), JSON, entries...); string(got) != "> "+want {
		t.Errorf("JSON = %s", got)
	}
	if got := Append(nil, MsgPack, entries...); !bytes.Equal(got, pack(want)) {
		t.Errorf("MessagePack = %x", got)
	}
	got := Append(nil, JSON, Object("m", Data("data", Payload{MsgPack, unhex("c4020102")})))
	if string(got) != `{"m":{"data":"AQI=","encoding":"base64"}}` {
		t.Errorf("bytes = %s", got)
	}
}

func TestAppendAllocatesNothing(t *testing.T) {
	buffer := make([]byte, 0, 256)
	for _, f := range []Format{JSON, MsgPack} {
		p := Payload{JSON, []byte(`[1]`)}.As(f)
		if n := testing.AllocsPerRun(10, func() {
			buffer = Append(buffer[:0], f, String("topic", "李"), Data("data", p), Object("meta", Int("at", 1), List("l", Bool("", true))))
		}); n != 0 {
			t.Errorf("format %v: %v allocations", f, n)
		}
	}
}
