// Package wire reads and writes the frames of the WebSocket protocol, in JSON
// and MessagePack, and converts payloads between the two. It does no I/O.
package wire

import (
	"bytes"
	"encoding/base64"
	"errors"
	"strings"

	"github.com/tinylib/msgp/msgp"

	"github.com/scopewire/scopewire/internal/fault"
)

// Format says how bytes are to be read. JSON and MsgPack are also the two
// encodings of a connection.
type Format uint8

// The formats of a payload.
const (
	JSON Format = iota
	MsgPack
	Bytes
)

const (
	contentTypeMsgPack = "application/msgpack"
	contentTypeBytes   = "application/octet-stream"
	encodingBase64     = "base64"

	// maxDepth is how many lists and maps may nest in one field of a frame.
	maxDepth = 64
)

// What can be wrong with a value. Each text completes a sentence about it.
var (
	errTooDeep   = errors.New("is nested more than 64 levels deep")
	errTruncated = errors.New("is cut short")
)

var (
	nullJSON    = []byte("null")
	nullMsgPack = []byte{0xc0}
)

// Payload is an application's data, byte for byte as it was sent. The zero
// value is null. Its bytes are shared and must not be changed.
//
// Frames embed those bytes unchecked, so a JSON or MsgPack payload from outside
// must come through Decode, FromNATS or ParseJSON.
type Payload struct {
	Format Format
	Bytes  []byte
}

// null is spelled out, because an empty NATS message reads back as Bytes.
func null(f Format) Payload {
	if f == MsgPack {
		return Payload{MsgPack, nullMsgPack[:1:1]}
	}
	return Payload{JSON, nullJSON[:4:4]}
}

// As returns the payload for a receiver that speaks f, which is JSON or
// MsgPack, converting only if it must. JSON has no bytes, so for JSON both
// Bytes and a top-level MessagePack bin give Bytes.
//
// Other things that JSON lacks become the nearest thing it has: a timestamp is
// an RFC 3339 string, a nested bin or other extension a base64 string, NaN and
// the infinities null, any map key a string, and invalid UTF-8 U+FFFD.
func (p Payload) As(f Format) Payload {
	switch {
	case p.Format == Bytes && f == MsgPack:
		return Payload{MsgPack, msgp.AppendBytes(nil, p.Bytes)}
	case p.Format == Bytes:
		return p
	case len(p.Bytes) == 0:
		return null(f)
	case p.Format == f:
		return p
	case f == MsgPack:
		converted, _ := jsonToMsgPack(make([]byte, 0, len(p.Bytes)+8), p.Bytes)
		return Payload{MsgPack, converted}
	}
	if t, err := readToken(p.Bytes); err == nil && t.kind == kindBytes {
		return Payload{Bytes, p.Bytes[t.head:t.size]}
	}
	converted, _ := msgPackToJSON(make([]byte, 0, len(p.Bytes)*3/2+8), p.Bytes)
	return Payload{JSON, converted}
}

// JSONText returns the payload as valid JSON, in which bytes are a base64 string.
func (p Payload) JSONText() []byte {
	p = p.As(JSON)
	if p.Format == Bytes {
		return appendBase64(nil, p.Bytes)
	}
	return p.Bytes
}

// IsNull reports whether the payload is absent, JSON's null or MessagePack's nil.
func (p Payload) IsNull() bool {
	switch p.Format {
	case JSON:
		text := skipSpace(p.Bytes)
		return len(text) == 0 || text[0] == 'n'
	case MsgPack:
		return len(p.Bytes) == 0 || msgp.IsNil(p.Bytes)
	default:
		return false
	}
}

// ContentType returns the header that marks the payload on NATS; JSON needs none.
func (p Payload) ContentType() string {
	switch p.Format {
	case MsgPack:
		return contentTypeMsgPack
	case Bytes:
		return contentTypeBytes
	default:
		return ""
	}
}

// FromNATS reads a message that anyone may have published. It is MsgPack or
// JSON only if it is exactly one well-formed value of its content type, where
// no content type means JSON. Anything else is Bytes. The result aliases data.
func FromNATS(contentType string, data []byte) Payload {
	media, _, _ := strings.Cut(contentType, ";")
	media = strings.ToLower(strings.TrimSpace(media))
	switch {
	case media == contentTypeMsgPack, media == "application/x-msgpack", media == "application/vnd.msgpack":
		if rest, err := skipMsgPack(data, maxDepth); err == nil && len(rest) == 0 {
			return Payload{MsgPack, data}
		}
	case media == "", media == "application/json", strings.HasSuffix(media, "+json"):
		if _, err := skipJSON(skipSpace(data)); err == nil && validJSON(data) {
			return Payload{JSON, data}
		}
	}
	return Payload{Bytes, data}
}

// ParseJSON reads the data field of an HTTP body; empty means null. With the
// encoding "base64" it must be a string, and gives Bytes. Errors are
// fault.InvalidRequest. The result may alias data.
func ParseJSON(data []byte, encoding string) (Payload, error) {
	p := null(JSON)
	if len(data) > 0 {
		if _, err := skipJSON(skipSpace(data)); errors.Is(err, errTooDeep) {
			return Payload{}, fault.New(fault.InvalidRequest, `"data" %v`, err)
		}
		if !validJSON(data) {
			return Payload{}, fault.New(fault.InvalidRequest, `"data" %v`, jsonProblem(data))
		}
		p.Bytes = data
	}
	p, err := applyEncoding(p, encoding)
	if err != nil {
		return Payload{}, fault.New(fault.InvalidRequest, "%v", err)
	}
	return p, nil
}

// applyEncoding reads a valid JSON payload as its sibling "encoding" says.
func applyEncoding(p Payload, encoding string) (Payload, error) {
	if encoding == "" {
		return p, nil
	}
	if encoding != encodingBase64 {
		return Payload{}, errors.New(`"encoding" must be "base64" or left out`)
	}
	text := bytes.TrimSpace(p.Bytes)
	if text[0] != '"' {
		return Payload{}, errors.New(`"data" must be a string when "encoding" is "base64"`)
	}
	decoded, err := base64.RawStdEncoding.AppendDecode(nil, bytes.TrimRight(unquote(text), "=\r\n"))
	if err != nil {
		return Payload{}, errors.New(`"data" is not standard base64`)
	}
	return Payload{Bytes, decoded}, nil
}
