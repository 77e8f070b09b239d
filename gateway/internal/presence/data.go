package presence

import (
	"bytes"
	"encoding/json"

	"github.com/tinylib/msgp/msgp"

	"github.com/scopewire/scopewire/internal/wire"
)

// wakeKey holds, in NoLag's persistent presence, a URL that is not for peers.
const wakeKey = "wake"

// shareable returns a copy of a member's data that the room may see.
func shareable(p wire.Payload) wire.Payload {
	if p.IsNull() {
		return wire.Payload{}
	}
	if p.Format == wire.MsgPack {
		// NoLag's SDKs drop a frame for one map key that is not a string, so one
		// member could blank everybody's lists. JSON makes strings of them.
		if _, _, err := msgp.ReadIntfBytes(p.Bytes); err != nil {
			p = p.As(wire.JSON)
		}
	}
	switch p.Format {
	case wire.JSON:
		p.Bytes = withoutWakeJSON(p.Bytes)
	case wire.MsgPack:
		p.Bytes = withoutWakeMsgPack(p.Bytes)
	}
	p.Bytes = bytes.Clone(p.Bytes)
	return p
}

func withoutWakeJSON(data []byte) []byte {
	var fields map[string]json.RawMessage
	if json.Unmarshal(data, &fields) != nil || !bytes.HasPrefix(fields[wakeKey], []byte("{")) {
		return data
	}
	delete(fields, wakeKey)
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if encoder.Encode(fields) != nil {
		return nil
	}
	return bytes.TrimSpace(out.Bytes())
}

func withoutWakeMsgPack(data []byte) []byte {
	count, rest, err := msgp.ReadMapHeaderBytes(data)
	if err != nil {
		return data
	}
	var entries []byte
	kept := count
	for range count {
		key, value, err := msgp.ReadMapKeyZC(rest)
		if err != nil {
			return nil
		}
		next, err := msgp.Skip(value)
		if err != nil {
			return nil
		}
		if string(key) == wakeKey && msgp.NextType(value) == msgp.MapType {
			kept--
		} else {
			entries = append(entries, rest[:len(rest)-len(next)]...)
		}
		rest = next
	}
	if kept == count {
		return data
	}
	return append(msgp.AppendMapHeader(nil, kept), entries...)
}
