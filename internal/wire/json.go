package wire

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

func validJSON(text []byte) bool { return utf8.Valid(text) && json.Valid(text) }

// jsonProblem says why validJSON refused text.
func jsonProblem(text []byte) error {
	if !utf8.Valid(text) {
		return errors.New("is not valid UTF-8")
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(json.RawMessage))); ok {
		return fmt.Errorf("is not valid JSON: %w at byte %d", syntax, syntax.Offset)
	}
	return errors.New("is not valid JSON")
}

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\t' || c == '\r' }

func isDelimiter(c byte) bool { return c == ',' || c == ':' || c == ']' || c == '}' || isSpace(c) }

func skipSpace(text []byte) []byte {
	for len(text) > 0 && isSpace(text[0]) {
		text = text[1:]
	}
	return text
}

// skipSeparators moves to the next value or closing bracket.
func skipSeparators(text []byte) []byte {
	for len(text) > 0 && (text[0] == ',' || text[0] == ':' || isSpace(text[0])) {
		text = text[1:]
	}
	return text
}

// skipJSON returns what follows the value that text starts with. It is safe on
// any input, but checks only depth: grammar is left to validJSON. With
// errTooDeep it still returns what follows, if the value ends.
func skipJSON(text []byte) (rest []byte, err error) {
	depth := 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
			if i >= len(text) {
				continue
			}
		case '[', '{':
			depth++
			if depth > maxDepth {
				err = errTooDeep
			}
		case ']', '}':
			depth--
		default:
			for depth == 0 && i+1 < len(text) && !isDelimiter(text[i+1]) {
				i++
			}
		}
		if depth <= 0 {
			return text[i+1:], err
		}
	}
	if err == nil {
		err = errTruncated
	}
	return nil, err
}

// unquote returns the text of a string that skipJSON delimited, aliasing it if
// it has no escapes. A lone surrogate becomes U+FFFD.
func unquote(quoted []byte) []byte {
	text := quoted[1 : len(quoted)-1]
	if bytes.IndexByte(text, '\\') < 0 {
		return text
	}
	out := make([]byte, 0, len(text))
	for len(text) > 0 {
		if text[0] != '\\' || len(text) == 1 {
			out, text = append(out, text[0]), text[1:]
			continue
		}
		r, ok := unicodeEscape(text)
		if !ok {
			out, text = append(out, unescape(text[1])), text[2:]
			continue
		}
		text = text[6:]
		if low, ok := unicodeEscape(text); ok {
			if pair := utf16.DecodeRune(r, low); pair != utf8.RuneError {
				r, text = pair, text[6:]
			}
		}
		out = utf8.AppendRune(out, r)
	}
	return out
}

func unicodeEscape(text []byte) (rune, bool) {
	if len(text) < 6 || text[0] != '\\' || text[1] != 'u' {
		return 0, false
	}
	n, err := strconv.ParseUint(string(text[2:6]), 16, 16)
	return rune(uint16(n)), err == nil
}

func unescape(c byte) byte {
	switch c {
	case 'b':
		return '\b'
	case 'f':
		return '\f'
	case 'n':
		return '\n'
	case 'r':
		return '\r'
	case 't':
		return '\t'
	default:
		return c
	}
}

// appendQuoted appends text as a JSON string, replacing invalid UTF-8.
func appendQuoted[T string | []byte](dst []byte, text T) []byte {
	const hex = "0123456789abcdef"
	dst = append(dst, '"')
	start := 0
	for i := 0; i < len(text); i++ {
		c := text[i]
		if c >= utf8.RuneSelf {
			if _, size := utf8.DecodeRuneInString(string(text[i:min(i+utf8.UTFMax, len(text))])); size > 1 {
				i += size - 1
				continue
			}
		} else if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		dst = append(dst, text[start:i]...)
		start = i + 1
		switch {
		case c >= utf8.RuneSelf:
			dst = utf8.AppendRune(dst, utf8.RuneError)
		case c == '\n':
			dst = append(dst, '\\', 'n')
		case c < ' ':
			dst = append(dst, '\\', 'u', '0', '0', hex[c>>4], hex[c&0xf])
		default:
			dst = append(dst, '\\', c)
		}
	}
	return append(append(dst, text[start:]...), '"')
}

func appendBase64(dst, data []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(dst, '"'), data), '"')
}
