package wire

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"unicode/utf8"

	"github.com/tinylib/msgp/msgp"
)

// value is one whole value inside a frame, in either encoding.
type value struct {
	Payload
	kind kind
}

// cursor walks the children of a list or map; a map's keys and values alternate.
type cursor struct {
	format Format
	rest   []byte
	left   int // MessagePack only
}

// open starts on the list or map that b begins with.
func open(f Format, b []byte) cursor {
	if f == JSON {
		return cursor{format: f, rest: b[1:]}
	}
	t, _ := readToken(b)
	return cursor{format: f, rest: b[t.size:], left: t.children}
}

func (c *cursor) more() bool {
	if c.format == MsgPack {
		return c.left > 0
	}
	c.rest = skipSeparators(c.rest)
	return len(c.rest) > 0 && c.rest[0] != ']' && c.rest[0] != '}'
}

// next returns the next child. After errTooDeep the walk may go on; any other
// error ends it.
func (c *cursor) next() (value, error) {
	var err error
	b := c.rest
	if c.format == JSON {
		b = skipSeparators(b)
		c.rest, err = skipJSON(b)
	} else {
		c.left--
		c.rest, err = skipMsgPack(b, maxDepth)
	}
	if err != nil {
		if len(c.rest) == 0 {
			c.left = 0
		}
		return value{}, err
	}
	size := len(b) - len(c.rest)
	return value{Payload{c.format, b[:size:size]}, kindOf(c.format, b)}, nil
}

// kindOf names the value that b, which is not empty, starts with.
func kindOf(f Format, b []byte) kind {
	if f == MsgPack {
		t, _ := readToken(b)
		return t.kind
	}
	switch b[0] {
	case '"':
		return kindString
	case '[':
		return kindList
	case '{':
		return kindMap
	case 't', 'f':
		return kindBool
	case 'n':
		return kindNull
	default:
		return kindFloat
	}
}

func (v value) mismatch(want string) error { return fmt.Errorf("must be %s, not %v", want, v.kind) }

// content returns the bytes of a string, which may alias the frame.
func (v value) content() []byte {
	if v.Format == JSON {
		return unquote(v.Bytes)
	}
	text, _, _ := msgp.ReadStringZC(v.Bytes)
	return text
}

func (v value) text() (string, error) {
	if v.kind != kindString {
		return "", v.mismatch("a string")
	}
	text := v.content()
	if !utf8.Valid(text) {
		return "", errors.New("is not valid UTF-8")
	}
	return string(text), nil
}

func (v value) boolean() (bool, error) {
	if v.kind != kindBool {
		return false, v.mismatch("a boolean")
	}
	return v.Bytes[0] == 't' || v.Bytes[0] == 0xc3, nil
}

// integer reads a whole number, however it is spelled, clamped to 32 bits.
func (v value) integer() (int, error) {
	var f float64
	switch {
	case v.kind == kindInt:
		n, _, _ := msgp.ReadInt64Bytes(v.Bytes)
		f = float64(n)
	case v.kind == kindUint:
		n, _, _ := msgp.ReadUint64Bytes(v.Bytes)
		f = float64(n)
	case v.kind != kindFloat:
		return 0, v.mismatch("a whole number")
	case v.Format == JSON:
		f, _ = strconv.ParseFloat(string(v.Bytes), 64)
	default:
		f, _, _ = msgp.ReadFloat64Bytes(v.Bytes)
	}
	if f != math.Trunc(f) {
		return 0, errors.New("must be a whole number")
	}
	return int(max(math.MinInt32, min(f, math.MaxInt32))), nil
}
