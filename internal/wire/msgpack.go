package wire

import "errors"

// kind is the type of a value in either encoding.
type kind uint8

const (
	kindNull kind = iota
	kindBool
	kindInt
	kindUint
	kindFloat
	kindString
	kindBytes
	kindExtension
	kindList
	kindMap
)

func (k kind) String() string {
	return [...]string{
		"null", "a boolean", "a number", "a number", "a number", "a string", "bytes", "an extension", "a list", "a map",
	}[k]
}

var errReservedByte = errors.New("holds the byte 0xc1, which is not MessagePack")

// token is a MessagePack scalar, or the header of a list or map.
type token struct {
	kind     kind
	head     int // bytes before the content; an extension's type is the last of them
	size     int // bytes in all, without the children
	children int // values that follow; a map has two for each entry
}

// layouts describes the type bytes from 0xc0 to 0xdf: how many bytes hold the
// length, or else how long the content is.
var layouts = [32]struct {
	kind         kind
	width, fixed uint8
}{
	{kindNull, 0, 0}, {}, {kindBool, 0, 0}, {kindBool, 0, 0},
	{kindBytes, 1, 0}, {kindBytes, 2, 0}, {kindBytes, 4, 0},
	{kindExtension, 1, 0}, {kindExtension, 2, 0}, {kindExtension, 4, 0},
	{kindFloat, 0, 4}, {kindFloat, 0, 8},
	{kindUint, 0, 1}, {kindUint, 0, 2}, {kindUint, 0, 4}, {kindUint, 0, 8},
	{kindInt, 0, 1}, {kindInt, 0, 2}, {kindInt, 0, 4}, {kindInt, 0, 8},
	{kindExtension, 0, 1}, {kindExtension, 0, 2}, {kindExtension, 0, 4}, {kindExtension, 0, 8}, {kindExtension, 0, 16},
	{kindString, 1, 0}, {kindString, 2, 0}, {kindString, 4, 0},
	{kindList, 2, 0}, {kindList, 4, 0}, {kindMap, 2, 0}, {kindMap, 4, 0},
}

// readToken measures the token that b starts with. It stands in for msgp.Skip,
// which has no useful depth bound, and msgp.NextType, which gives some
// extension numbers meanings of its own.
func readToken(b []byte) (token, error) {
	if len(b) == 0 {
		return token{}, errTruncated
	}
	t := token{head: 1}
	var length int64
	switch c := b[0]; {
	case c < 0x80 || c >= 0xe0:
		t.kind = kindInt
	case c < 0x90:
		t.kind, length = kindMap, int64(c&0x0f)
	case c < 0xa0:
		t.kind, length = kindList, int64(c&0x0f)
	case c < 0xc0:
		t.kind, length = kindString, int64(c&0x1f)
	case c == 0xc1:
		return token{}, errReservedByte
	default:
		layout := layouts[c-0xc0]
		t.kind, length = layout.kind, int64(layout.fixed)
		t.head += int(layout.width)
		if t.head > len(b) {
			return token{}, errTruncated
		}
		for _, digit := range b[1:t.head] {
			length = length<<8 | int64(digit)
		}
	}
	if t.kind == kindExtension {
		t.head++
	}
	if t.kind == kindMap {
		length *= 2
	}
	t.size = t.head
	if t.kind == kindList || t.kind == kindMap {
		// More children than bytes cannot all be there; walking them finds the end.
		t.children = int(min(length, int64(len(b))*2))
		return t, nil
	}
	if length > int64(len(b)-t.head) {
		return token{}, errTruncated
	}
	t.size += int(length)
	return t, nil
}

// skipMsgPack checks the value that b starts with and returns what follows it.
// With errTooDeep it still returns what follows, if the value ends.
func skipMsgPack(b []byte, depth int) (rest []byte, err error) {
	t, err := readToken(b)
	if err != nil {
		return nil, err
	}
	if depth == 0 && (t.kind == kindList || t.kind == kindMap) {
		return skipAnyDepth(b), errTooDeep
	}
	b = b[t.size:]
	var tooDeep error
	for range t.children {
		b, err = skipMsgPack(b, depth-1)
		if errors.Is(err, errTooDeep) {
			tooDeep = err
		} else if err != nil {
			return nil, err
		}
	}
	return b, tooDeep
}

// skipAnyDepth skips one value without recursion. It returns nil for a broken one.
func skipAnyDepth(b []byte) []byte {
	for pending := 1; pending > 0; pending-- {
		t, err := readToken(b)
		if err != nil || pending > len(b) {
			return nil
		}
		b, pending = b[t.size:], pending+t.children
	}
	return b
}
