package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/tailscale/hujson"

	"github.com/scopewire/scopewire/internal/fault"
)

var tooDeep = fmt.Sprintf("lists and objects are nested more than %d deep", maxDepth)

// parseJSON reads the value that begins at start.
func parseJSON(text []byte, start int) (*node, *fault.Problem) {
	// Spaces keep the offsets true, and the newline ends a last // comment.
	padded := append(append(bytes.Repeat([]byte(" "), start), text[start:]...), '\n')
	if offset := firstTooDeep(padded); offset >= 0 {
		return nil, problemAt(text, offset, tooDeep)
	}
	value, err := hujson.Parse(padded)
	if err != nil {
		return nil, problemAt(text, errorOffset(padded, err), "invalid JSON: "+jsonCause(err))
	}
	return fromJSON(&value), nil
}

// firstTooDeep runs ahead of the parser, whose recursion has no bound.
func firstTooDeep(text []byte) int {
	skipPast := func(i int, end string) int {
		if n := bytes.Index(text[i:], []byte(end)); n >= 0 {
			return i + n + len(end) - 1
		}
		return len(text)
	}
	depth := 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '{', '[':
			if depth++; depth > maxDepth {
				return i
			}
		case '}', ']':
			depth--
		case '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		case '/':
			if bytes.HasPrefix(text[i:], []byte("//")) {
				i = skipPast(i+2, "\n")
			} else if bytes.HasPrefix(text[i:], []byte("/*")) {
				i = skipPast(i+2, "*/")
			}
		}
	}
	return -1
}

// errorOffset recovers the place, which hujson gives only in its message.
func errorOffset(text []byte, err error) int {
	var line, column int
	if _, err := fmt.Sscanf(err.Error(), "hujson: line %d, column %d:", &line, &column); err != nil {
		return 0
	}
	rest := text
	for range line - 1 {
		_, rest, _ = bytes.Cut(rest, []byte("\n"))
	}
	return len(text) - len(rest) + column - 1
}

// jsonCause words a syntax error without the literal at fault, which may be a secret.
func jsonCause(err error) string {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return "the text ends too early: a closing quote, bracket or brace is missing"
	}
	if inner := errors.Unwrap(err); inner != nil {
		err = inner
	}
	switch cause := err.Error(); {
	case strings.HasPrefix(cause, `invalid literal: "`):
		return `the string holds a line break, a control character or a bad escape: check its closing quote, and write a backslash as \\`
	case strings.HasPrefix(cause, "invalid literal"):
		return "expected a string in double quotes, a decimal number, true, false or null"
	case strings.Contains(cause, "at start of value"):
		return cause + ": strings and keys take straight double quotes"
	default:
		return cause
	}
}

func fromJSON(v *hujson.Value) *node {
	n := &node{at: place{offset: v.StartOffset}, end: v.EndOffset}
	switch value := v.Value.(type) {
	case *hujson.Object:
		n.kind, n.members = kindObject, make([]member, len(value.Members))
		for i := range value.Members {
			m := &value.Members[i]
			literal, _ := m.Name.Value.(hujson.Literal)
			key, whole := unquote(literal)
			n.members[i] = member{key, place{offset: m.Name.StartOffset}, fromJSON(&m.Value)}
			if !whole {
				n.members[i].value = &node{kind: kindRefused, text: halfCharacter, at: n.members[i].at}
			}
		}
	case *hujson.Array:
		n.kind, n.items = kindList, make([]*node, len(value.Elements))
		for i := range value.Elements {
			n.items[i] = fromJSON(&value.Elements[i])
		}
	case hujson.Literal:
		n.kind, n.text = jsonScalar(value)
	}
	return n
}

const halfCharacter = `a \u escape holds half of a surrogate pair`

func jsonScalar(literal hujson.Literal) (kind, string) {
	switch literal[0] {
	case 'n':
		return kindNull, ""
	case 't', 'f':
		return kindBool, string(literal)
	case '"':
		if text, whole := unquote(literal); whole {
			return kindString, text
		}
		return kindRefused, halfCharacter
	}
	return kindNumber, string(literal)
}

// unquote reports false for a lone surrogate. It would become U+FFFD, and two
// different names would be one.
func unquote(literal hujson.Literal) (text string, whole bool) {
	if bytes.IndexByte(literal, '\\') < 0 {
		return string(literal[1 : len(literal)-1]), true
	}
	text = literal.String()
	written := bytes.Count(literal, []byte("\uFFFD")) + bytes.Count(bytes.ToLower(literal), []byte(`\ufffd`))
	return text, strings.Count(text, "\uFFFD") <= written
}
