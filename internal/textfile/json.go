package textfile

import (
	"bytes"
	"errors"
	"io"
	"iter"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/jsonc"

	"github.com/scopewire/scopewire/internal/fault"
)

const blanks = " \t\r\n"

// readJSON checks the value that begins at start. Spaces replace what precedes
// it, its comments and its trailing commas, so that offsets stay true.
func (s *Source) readJSON(start int) *fault.Problem {
	s.json = bytes.Repeat([]byte(" "), len(s.text))
	copy(s.json[start:], s.text[start:])
	s.json = jsonc.ToJSONInPlace(s.json)
	in := newReader(s.json)
	opened := false
	for more := true; more; more = in.StackDepth() > 0 {
		before := int(in.InputOffset())
		token, err := in.ReadToken()
		if err != nil {
			return s.syntaxProblem(err)
		}
		kind := token.Kind()
		if opened && (kind == ']' || kind == '}') && hasComma(s.text[before:in.InputOffset()]) {
			return problemAt(s.text, before, "invalid JSON: a comma follows nothing: a value is missing here")
		}
		opened = kind == '[' || kind == '{'
		if in.StackDepth() > maxDepth {
			return problemAt(s.text, int(in.InputOffset())-1, tooDeep)
		}
	}
	if rest := bytes.TrimLeft(in.UnreadBuffer(), blanks); len(rest) > 0 {
		return problemAt(s.text, len(s.json)-len(rest), "invalid JSON: more text follows the last bracket or brace")
	}
	return nil
}

// hasComma reports whether the inside of an empty list or object has a comma
// outside its comments. A template with an empty variable gives [,], and that must
// not read as "none".
func hasComma(inside []byte) bool {
	if !bytes.ContainsRune(inside, ',') {
		return false
	}
	return bytes.ContainsRune(jsonc.ToJSON(bytes.ReplaceAll(inside, []byte(","), []byte(";"))), ';')
}

// syntaxProblem leaves out the literal at fault, which may be a secret.
func (s *Source) syntaxProblem(err error) *fault.Problem {
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	if !ok || errors.Is(err, io.ErrUnexpectedEOF) {
		return problemAt(s.text, len(s.text), "invalid JSON: the text ends too early: a closing quote, bracket or brace is missing")
	}
	cause := syntax.Err.Error()
	switch _, where, misplaced := strings.Cut(cause, " after "); {
	case strings.Contains(cause, "in string"):
		cause = `the string holds a line break, a control character or a bad escape: check its closing quote, and write a backslash as \\`
	case misplaced:
		cause = "unexpected character after " + where
	default:
		cause = "expected a key or string in straight double quotes, a decimal number, true, false or null"
	}
	return problemAt(s.text, int(syntax.ByteOffset), "invalid JSON: "+cause)
}

// reader walks JSON whose syntax has been checked, so its reads cannot fail.
type reader struct {
	*jsontext.Decoder
	text []byte
}

func newReader(text []byte) reader {
	return reader{jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)), text}
}

// offset returns where the next value or key starts.
func (r reader) offset() int {
	return len(r.text) - len(bytes.TrimLeft(r.text[r.InputOffset():], blanks+",:"))
}

// take returns the next value or key as it is written.
func (r reader) take() []byte {
	value, _ := r.ReadValue()
	return value
}

// child is an item of a list, or a member of an object.
type child struct {
	position, offset int
	key              string
	badKey           bool // it holds half of a surrogate pair
}

// children stops before each value in the next list or object, and skips the
// value unless the loop's body reads it. The loop must run to its end.
func (r reader) children() iter.Seq[child] {
	return func(yield func(child) bool) {
		opening, _ := r.ReadToken()
		isObject := opening.Kind() == '{'
		for i := 0; r.PeekKind() != '}' && r.PeekKind() != ']'; i++ {
			c := child{position: i, offset: r.offset()}
			if isObject {
				key, err := jsontext.AppendUnquote(nil, r.take())
				c.key, c.badKey = string(key), err != nil
			}
			before := r.InputOffset()
			if !yield(c) {
				return
			}
			if r.InputOffset() == before {
				r.take()
			}
		}
		_, _ = r.ReadToken()
	}
}

func (r reader) keys() (keys []string) {
	if r.PeekKind() == '{' {
		for c := range r.children() {
			keys = append(keys, c.key)
		}
	}
	return keys
}
