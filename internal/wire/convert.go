package wire

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/tinylib/msgp/msgp"
)

// jsonToMsgPack appends the valid JSON value that text starts with. It
// counts the bytes left, because returning a slice of text from mutual recursion
// would make every Field escape to the heap.
func jsonToMsgPack(dst, text []byte) (out []byte, left int) {
	text = skipSeparators(text)
	if len(text) == 0 {
		return msgp.AppendNil(dst), 0
	}
	if text[0] == '[' || text[0] == '{' {
		return containerToMsgPack(dst, text)
	}
	rest, err := skipJSON(text)
	if err != nil {
		return msgp.AppendNil(dst), 0
	}
	scalar := text[:len(text)-len(rest)]
	switch scalar[0] {
	case '"':
		return msgp.AppendStringFromBytes(dst, unquote(scalar)), len(rest)
	case 't', 'f':
		return msgp.AppendBool(dst, scalar[0] == 't'), len(rest)
	case 'n':
		return msgp.AppendNil(dst), len(rest)
	default:
		return numberToMsgPack(dst, scalar), len(rest)
	}
}

// containerToMsgPack learns the count only at the end, so it leaves one byte
// for the header and moves the content if that was too little.
func containerToMsgPack(dst, text []byte) (out []byte, left int) {
	start := len(dst)
	dst = append(dst, 0)
	var count uint32
	rest := skipSeparators(text[1:])
	for ; len(rest) > 0; rest = skipSeparators(rest) {
		if rest[0] == ']' || rest[0] == '}' {
			rest = rest[1:]
			break
		}
		dst, left = jsonToMsgPack(dst, rest)
		rest = rest[len(rest)-left:]
		count++
	}
	header := make([]byte, 0, 5)
	if text[0] == '{' {
		header = msgp.AppendMapHeader(header, count/2)
	} else {
		header = msgp.AppendArrayHeader(header, count)
	}
	return slices.Replace(dst, start, start+1, header...), len(rest)
}

func numberToMsgPack(dst, number []byte) []byte {
	if !bytes.ContainsAny(number, ".eE") {
		if number[0] != '-' {
			if n, err := strconv.ParseUint(string(number), 10, 64); err == nil {
				return msgp.AppendUint64(dst, n)
			}
		} else if n, err := strconv.ParseInt(string(number), 10, 64); err == nil && n != 0 {
			return msgp.AppendInt64(dst, n)
		}
	}
	// Out of range gives an infinity, as it does in JavaScript.
	f, _ := strconv.ParseFloat(string(number), 64)
	return msgp.AppendFloat64(dst, f)
}

// msgPackToJSON appends the valid MessagePack value that b starts with.
func msgPackToJSON(dst, b []byte) (out, rest []byte) {
	t, err := readToken(b)
	if err != nil {
		return append(dst, "null"...), nil
	}
	rest = b[t.size:]
	switch t.kind {
	case kindList:
		dst = append(dst, '[')
		for i := range t.children {
			dst, rest = msgPackToJSON(appendComma(dst, i), rest)
		}
		return append(dst, ']'), rest
	case kindMap:
		dst = append(dst, '{')
		for i := range t.children / 2 {
			dst, rest = keyToJSON(appendComma(dst, i), rest)
			dst, rest = msgPackToJSON(append(dst, ':'), rest)
		}
		return append(dst, '}'), rest
	default:
		return scalarToJSON(dst, t, b), rest
	}
}

func appendComma(dst []byte, written int) []byte {
	if written > 0 {
		return append(dst, ',')
	}
	return dst
}

// keyToJSON spells any value as a string. A list or map becomes the base64 of
// its MessagePack: quoting its JSON would double the escapes at every level.
func keyToJSON(dst, b []byte) (out, rest []byte) {
	t, err := readToken(b)
	if err != nil || t.kind == kindList || t.kind == kindMap {
		rest = skipAnyDepth(b)
		return appendBase64(dst, b[:len(b)-len(rest)]), rest
	}
	start := len(dst)
	dst = scalarToJSON(dst, t, b)
	if dst[start] != '"' {
		dst = append(slices.Insert(dst, start, '"'), '"')
	}
	return dst, b[t.size:]
}

// scalarToJSON drops msgp's errors because readToken has checked type and length.
func scalarToJSON(dst []byte, t token, b []byte) []byte {
	content := b[t.head:t.size]
	switch t.kind {
	case kindBool:
		return strconv.AppendBool(dst, b[0] == 0xc3)
	case kindInt:
		n, _, _ := msgp.ReadInt64Bytes(b)
		return strconv.AppendInt(dst, n, 10)
	case kindUint:
		n, _, _ := msgp.ReadUint64Bytes(b)
		return strconv.AppendUint(dst, n, 10)
	case kindFloat:
		f, _, _ := msgp.ReadFloat64Bytes(b)
		return appendFloat(dst, f, len(content)*8)
	case kindString:
		return appendQuoted(dst, content)
	case kindExtension:
		if when, ok := timestamp(b[t.head-1], content); ok {
			return append(when.AppendFormat(append(dst, '"'), time.RFC3339Nano), '"')
		}
		return appendBase64(dst, content)
	case kindBytes:
		return appendBase64(dst, content)
	default:
		return append(dst, "null"...)
	}
}

func appendFloat(dst []byte, f float64, bits int) []byte {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return append(dst, "null"...)
	}
	// From 2^53 on, the shortest digits would read back as a different integer.
	if size := math.Abs(f); size != 0 && (size < 1e-6 || size >= 1<<53) {
		return strconv.AppendFloat(dst, f, 'e', -1, bits)
	}
	return strconv.AppendFloat(dst, f, 'f', -1, bits)
}

// timestamp reads extension -1, if it is a time that RFC 3339 can spell.
func timestamp(extension byte, content []byte) (time.Time, bool) {
	const year0, year10000 = -62167219200, 253402300800
	var seconds, nanos int64
	switch {
	case extension != 0xff:
		return time.Time{}, false
	case len(content) == 4:
		seconds = int64(binary.BigEndian.Uint32(content))
	case len(content) == 8:
		both := binary.BigEndian.Uint64(content)
		seconds, nanos = int64(both&(1<<34-1)), int64(both>>34)
	case len(content) == 12:
		seconds, nanos = int64(binary.BigEndian.Uint64(content[4:])), int64(binary.BigEndian.Uint32(content))
	default:
		return time.Time{}, false
	}
	return time.Unix(seconds, nanos).UTC(), nanos < 1e9 && seconds >= year0 && seconds < year10000
}
