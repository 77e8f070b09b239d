package textfile

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/scopewire/scopewire/internal/fault"
)

// maxDepth bounds the nesting of lists and objects.
const maxDepth = 128

type kind uint8

const (
	kindNull kind = iota
	kindBool
	kindNumber
	kindString
	kindList
	kindObject
	kindRefused // a scalar that cannot be read safely; text says why
)

func (k kind) String() string {
	return [...]string{"null", "true or false", "a number", "a string", "a list", "an object", "a value"}[k]
}

// node is one value, from either syntax.
type node struct {
	kind    kind
	text    string // a string's value, or the literal of a number or boolean
	items   []*node
	members []member
	at      place
	end     int // the offset after a JSON value; 0 in YAML
}

type member struct {
	key   string
	at    place
	value *node
}

// place is a line and column or, while line is 0, a byte offset.
type place struct{ offset, line, column int }

// finding is a problem whose line and column are not yet counted.
type finding struct {
	at place
	fault.Problem
}

// Source is a parsed text. It gives places to problems found after decoding.
type Source struct {
	// Warnings are the unknown keys that Options.WarnUnknown let pass.
	Warnings []fault.Problem

	text    []byte
	root    *node
	spoiled map[string]bool // the paths that could not be decoded
}

// Locate gives each problem the line and column of its path, or of the nearest
// enclosing value that exists, and returns them in file order. It drops those
// about a value for which Decode already reported one.
func (s *Source) Locate(problems []fault.Problem) []fault.Problem {
	var findings []finding
	for _, p := range problems {
		if !s.isSpoiled(p.Path) {
			_, at := s.find(p.Path)
			findings = append(findings, finding{at, p})
		}
	}
	return s.resolve(findings)
}

// Keys returns the keys of the object at path, in file order.
func (s *Source) Keys(path string) []string {
	n, _ := s.find(path)
	if n == nil {
		return nil
	}
	var keys []string
	for _, m := range n.members {
		keys = append(keys, m.key)
	}
	return keys
}

func (s *Source) isSpoiled(path string) bool {
	for ; path != ""; path = path[:max(strings.LastIndexAny(path, ".["), 0)] {
		if s.spoiled[path] {
			return true
		}
	}
	return s.spoiled[""]
}

// find returns the node at path, or nil, and the nearest place that exists.
func (s *Source) find(path string) (*node, place) {
	n := s.root
	for step := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '.' || r == '[' }) {
		next := n.child(step)
		if next == nil {
			return nil, n.at
		}
		n = next
	}
	return n, n.at
}

// child follows a key, or a position written "3]".
func (n *node) child(step string) *node {
	if digits, ok := strings.CutSuffix(step, "]"); ok {
		switch i, err := strconv.Atoi(digits); {
		case err != nil || i < 0:
		case i < len(n.items):
			return n.items[i]
		case i < len(n.members):
			return n.members[i].value
		}
		return nil
	}
	for _, m := range n.members {
		if m.key == step {
			return m.value
		}
	}
	return nil
}

// resolve counts lines and columns in one pass over the text.
func (s *Source) resolve(findings []finding) []fault.Problem {
	slices.SortStableFunc(findings, func(a, b finding) int {
		return cmp.Or(cmp.Compare(a.at.offset, b.at.offset), cmp.Compare(a.at.line, b.at.line), cmp.Compare(a.at.column, b.at.column))
	})
	var problems []fault.Problem
	cursor := place{line: 1, column: 1}
	for _, f := range findings {
		if f.at.line == 0 {
			cursor = advance(s.text, cursor, f.at.offset)
			f.at = cursor
		}
		f.Line, f.Column = f.at.line, f.at.column
		problems = append(problems, f.Problem)
	}
	return problems
}

// advance moves a place forward to offset. Columns count characters.
func advance(text []byte, at place, offset int) place {
	for ; at.offset < min(offset, len(text)); at.offset++ {
		switch c := text[at.offset]; {
		case c == '\n':
			at.line, at.column = at.line+1, 1
		case utf8.RuneStart(c):
			at.column++
		}
	}
	return at
}

func problemAt(text []byte, offset int, message string) *fault.Problem {
	at := advance(text, place{line: 1, column: 1}, offset)
	return &fault.Problem{Line: at.line, Column: at.column, Message: message}
}
