package textfile

import (
	"bytes"
	"errors"
	"io"

	"go.yaml.in/yaml/v4"

	"github.com/scopewire/scopewire/internal/fault"
)

// What the YAML parser keeps in memory, in bytes.
const (
	nodeSize    = 180 // for each key and value, until the document ends
	commentSize = 420
	// heldSize is for each key and value within brackets that a colon could yet
	// turn into a key, as those of a list's item could, until they close.
	heldSize = 900
)

const tooDense = "this YAML holds more values than can be read for its size: write long lists with one item a line, or use JSON"

// meter hands a text to the YAML parser, and stops it when the budget is spent.
// The parser builds a tree and tells nothing of its size, so the meter charges
// for every character that could start a node. It errs on the high side.
type meter struct {
	*Source
	offset  int
	problem *fault.Problem

	bracket   byte // the innermost open one, or 0 if a string might hide others
	prepaid   int  // the nodes of the next pair that its comma or brace paid for
	inComment bool
	isValue   bool // the latest bracket that could be outermost follows a key
	holdFrom  int  // the depth of brackets from which the parser holds nodes back
	holding   bool
	held      int
}

// opened is called by the parser for each list or object that it enters.
func (m *meter) opened(depth int, in *yaml.DepthContext) error {
	if depth > maxDepth {
		return errors.New(tooDeep)
	}
	inBrackets := in.Kind == yaml.DepthKindFlow
	if inBrackets && depth == 1 {
		m.holdFrom = 1
		if m.isValue {
			m.holdFrom = 2
		}
	}
	if !inBrackets || depth <= m.holdFrom {
		m.holding, m.held = inBrackets && depth == m.holdFrom, 0
	}
	return nil
}

// Read stops before each bracket, so that the parser calls opened before the meter
// has counted anything past that bracket. It ends the last line if the text does not.
func (m *meter) Read(p []byte) (n int, err error) {
	for ; n < len(p) && m.offset < len(m.text); n++ {
		p[n] = m.text[m.offset]
		if n > 0 && (p[n] == '[' || p[n] == '{') {
			break
		}
		nodes := m.count(m.text[:m.offset], m.text[m.offset:])
		m.budget -= nodes * nodeSize
		if m.holding {
			m.held += nodes * heldSize
		}
		if m.problem == nil && m.held > m.budget {
			m.problem = problemAt(m.text, m.offset, tooDense)
		}
		m.offset++
	}
	switch {
	case m.problem != nil:
		return 0, errors.New(m.problem.Message)
	case n > 0:
		return n, nil
	case m.offset == len(m.text) && !bytes.HasSuffix(m.text, []byte("\n")):
		m.offset++
		return copy(p, "\n"), nil
	}
	return 0, io.EOF
}

// count returns the most nodes that the first character of rest can add.
func (m *meter) count(before, rest []byte) (nodes int) {
	// Beyond ASCII, some characters end a line too.
	separates := func(c byte) bool { return c <= ' ' || c > '~' }
	apart := len(before) == 0 || separates(before[len(before)-1])
	switch c := rest[0]; {
	case c == '"' || c == '\'' || separates(c) && c != ' ':
		m.bracket, m.inComment = 0, false
	case m.inComment:
	case c == ']' || c == '}':
		m.bracket = 0
	case c == '#':
		m.bracket, m.inComment = 0, apart && (len(before) == 0 || before[len(before)-1] <= ' ')
		if apart || before[len(before)-1] != '/' {
			m.budget -= commentSize
		}
	case c == '%' && apart && bytes.HasPrefix(rest, []byte("%TAG")) && !bytes.HasSuffix(before, []byte(" ")):
		m.problem = problemAt(m.text, m.offset, "YAML tags are not supported") // the parser takes quadratic time over these
	case c == '[' || c == '{':
		m.bracket = c
		if line := before[max(len(before)-128, 0):]; !afterBracket(line) {
			m.isValue = afterKey(line)
		}
		fallthrough
	case c == ',':
		switch m.bracket {
		case '[':
			nodes, m.prepaid = 1, 0
		case '{':
			nodes, m.prepaid = 2, 2
		default:
			nodes, m.prepaid = 2, 1
		}
	case c == ':':
		nodes, m.prepaid = 2-m.prepaid, 0
	case c == '?':
		return 2
	case c == '&', c == '-' && (len(rest) == 1 || separates(rest[1])):
		return 1
	}
	return nodes
}

func afterBracket(before []byte) bool {
	return bytes.HasSuffix(before, []byte("[")) || bytes.HasSuffix(before, []byte("[ "))
}

// afterKey reports whether the text ends in a plain key, a colon and a space.
func afterKey(before []byte) bool {
	key, ok := bytes.CutSuffix(before, []byte(": "))
	rest := bytes.TrimRight(key, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")
	return ok && len(rest) < len(key) && (len(rest) == 0 && len(before) < 128 || bytes.HasSuffix(rest, []byte(" ")) || bytes.HasSuffix(rest, []byte("\n")))
}
