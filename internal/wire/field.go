package wire

import (
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/tinylib/msgp/msgp"
)

type fieldKind uint8

const (
	fieldOmitted fieldKind = iota
	fieldString
	fieldInt
	fieldBool
	fieldData
	fieldObject
	fieldList
	fieldStrings
)

// Field is one entry of an outgoing frame. The zero Field is left out.
// Making one allocates nothing.
type Field struct {
	kind     fieldKind
	format   Format
	flag     bool
	key      string
	text     string
	number   int64
	data     []byte
	children []Field
	texts    []string
}

// String is a string, in which invalid UTF-8 becomes U+FFFD.
func String(key, v string) Field { return Field{kind: fieldString, key: key, text: v} }

// OptString is a String that is left out if it is empty.
func OptString(key, v string) Field { return If(v != "", String(key, v)) }

// Int is an integer.
func Int(key string, v int64) Field { return Field{kind: fieldInt, key: key, number: v} }

// Bool is a boolean.
func Bool(key string, v bool) Field { return Field{kind: fieldBool, key: key, flag: v} }

// Data is a payload, converted with As if need be. In JSON, bytes are a base64
// string, and the map that holds them gains "encoding":"base64".
func Data(key string, p Payload) Field {
	return Field{kind: fieldData, key: key, format: p.Format, data: p.Bytes}
}

// Object is a map.
func Object(key string, fields ...Field) Field {
	return Field{kind: fieldObject, key: key, children: fields}
}

// List is a list, in which the items' keys are ignored.
func List(key string, items ...Field) Field {
	return Field{kind: fieldList, key: key, children: items}
}

// Strings is a list of strings; nil is an empty list.
func Strings(key string, v []string) Field { return Field{kind: fieldStrings, key: key, texts: v} }

// If is f if cond holds, and is otherwise left out.
func If(cond bool, f Field) Field {
	if cond {
		return f
	}
	return Field{}
}

// Append appends one map in the encoding f, which is JSON or MsgPack.
func Append(dst []byte, f Format, fields ...Field) []byte {
	frame := Object("", fields...)
	if f == MsgPack {
		return frame.appendMsgPack(dst)
	}
	dst, _ = frame.appendJSON(dst)
	return dst
}

func (f *Field) appendMsgPack(dst []byte) []byte {
	switch f.kind {
	case fieldString:
		return appendMsgPackString(dst, f.text)
	case fieldInt:
		return msgp.AppendInt64(dst, f.number)
	case fieldBool:
		return msgp.AppendBool(dst, f.flag)
	case fieldData:
		if f.format == Bytes {
			return msgp.AppendBytes(dst, f.data)
		}
		return append(dst, Payload{f.format, f.data}.As(MsgPack).Bytes...)
	case fieldStrings:
		dst = msgp.AppendArrayHeader(dst, uint32(len(f.texts)))
		for _, text := range f.texts {
			dst = appendMsgPackString(dst, text)
		}
		return dst
	default:
		return f.appendMsgPackChildren(dst)
	}
}

func (f *Field) appendMsgPackChildren(dst []byte) []byte {
	var count uint32
	for i := range f.children {
		if f.children[i].kind != fieldOmitted {
			count++
		}
	}
	if f.kind == fieldObject {
		dst = msgp.AppendMapHeader(dst, count)
	} else {
		dst = msgp.AppendArrayHeader(dst, count)
	}
	for i := range f.children {
		child := &f.children[i]
		if child.kind == fieldOmitted {
			continue
		}
		if f.kind == fieldObject {
			dst = appendMsgPackString(dst, child.key)
		}
		dst = child.appendMsgPack(dst)
	}
	return dst
}

// appendMsgPackString repairs text, since strict decoders drop a whole frame
// for one invalid string.
func appendMsgPackString(dst []byte, text string) []byte {
	if utf8.ValidString(text) {
		return msgp.AppendString(dst, text)
	}
	return msgp.AppendString(dst, strings.ToValidUTF8(strings.Clone(text), string(utf8.RuneError)))
}

// appendJSON also reports whether the value is bytes, written as base64.
func (f *Field) appendJSON(dst []byte) (out []byte, isBase64 bool) {
	switch f.kind {
	case fieldString:
		return appendQuoted(dst, f.text), false
	case fieldInt:
		return strconv.AppendInt(dst, f.number, 10), false
	case fieldBool:
		return strconv.AppendBool(dst, f.flag), false
	case fieldData:
		p := Payload{f.format, f.data}.As(JSON)
		if p.Format == Bytes {
			return appendBase64(dst, p.Bytes), true
		}
		return append(dst, p.Bytes...), false
	case fieldStrings:
		dst = append(dst, '[')
		for i, text := range f.texts {
			dst = appendQuoted(appendComma(dst, i), text)
		}
		return append(dst, ']'), false
	default:
		return f.appendJSONChildren(dst), false
	}
}

func (f *Field) appendJSONChildren(dst []byte) []byte {
	brackets := "[]"
	if f.kind == fieldObject {
		brackets = "{}"
	}
	dst = append(dst, brackets[0])
	written, anyBase64 := 0, false
	for i := range f.children {
		child := &f.children[i]
		if child.kind == fieldOmitted {
			continue
		}
		dst = appendComma(dst, written)
		written++
		if f.kind == fieldObject {
			dst = append(appendQuoted(dst, child.key), ':')
		}
		var isBase64 bool
		dst, isBase64 = child.appendJSON(dst)
		anyBase64 = anyBase64 || isBase64
	}
	if anyBase64 && f.kind == fieldObject {
		dst = append(dst, `,"encoding":"base64"`...)
	}
	return append(dst, brackets[1])
}
