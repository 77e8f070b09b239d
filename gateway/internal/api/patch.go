package api

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/textfile"
)

// patch is a JSON merge patch (RFC 7396): an object, as compact and valid JSON.
type patch json.RawMessage

func (c *call) readPatch() (patch, error) {
	var text json.RawMessage
	if err := c.decode(&text); err != nil {
		return nil, err
	}
	if text[0] != '{' {
		return nil, fault.New(fault.InvalidRequest, "the body must be an object with the fields to change")
	}
	return patch(text), nil
}

// apply patches current, and reads the result strictly.
func (p patch) apply(current, into any) error {
	text, err := marshal(current)
	if err != nil {
		return err
	}
	target := outline(newWalker(text))
	err = textfile.Strict(merge(make([]byte, 0, len(text)+len(p)), newWalker(p), target), into)
	if err == nil {
		return nil
	}
	// The caller never saw the merged text, so its lines would mislead.
	problems := slices.Clone(fault.From(err).Problems)
	for i := range problems {
		problems[i].Line, problems[i].Column = 0, 0
	}
	return textfile.Refuse(fault.InvalidRequest, problems)
}

// walker reads compact JSON that is known to be valid, so its reads cannot fail.
// Both sides of a merge are read once, however deep they are nested.
type walker struct {
	*jsontext.Decoder
	text []byte
}

func newWalker(text []byte) walker {
	return walker{jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)), text}
}

// members calls each, which must read the value, for every key of the next object.
func (w walker) members(each func(name string)) {
	_, _ = w.ReadToken()
	for w.PeekKind() == '"' {
		name, _ := w.ReadToken()
		each(name.String())
	}
	_, _ = w.ReadToken()
}

// member is a key and value of a patch's target.
type member struct {
	name  string
	value []byte   // nil once it has been patched
	inner []member // sorted by name, if the value is an object
}

// outline returns the members of the next value.
func outline(w walker) (members []member) {
	if w.PeekKind() != '{' {
		_ = w.SkipValue()
		return nil
	}
	w.members(func(name string) {
		start := w.InputOffset() + int64(len(":"))
		inner := outline(w)
		members = append(members, member{name, w.text[start:w.InputOffset()], inner})
	})
	slices.SortFunc(members, func(a, b member) int { return strings.Compare(a.name, b.name) })
	return members
}

// merge appends the result of applying the next value of a patch to target.
func merge(out []byte, p walker, target []member) []byte {
	if p.PeekKind() != '{' {
		value, _ := p.ReadValue()
		return append(out, value...)
	}
	outermost := p.StackDepth() == 0
	out = append(out, '{')
	p.members(func(name string) {
		var old []member
		if i, found := slices.BinarySearchFunc(target, name, func(m member, name string) int { return strings.Compare(m.name, name) }); found {
			old, target[i].value = target[i].inner, nil
		}
		// An outermost null stays: it reads as absent, but has its spelling checked.
		if p.PeekKind() == 'n' && !outermost {
			_ = p.SkipValue()
			return
		}
		out = append(merge(appendName(out, name), p, old), ',')
	})
	for _, m := range target {
		if m.value != nil {
			out = append(append(appendName(out, m.name), m.value...), ',')
		}
	}
	return append(bytes.TrimSuffix(out, []byte(",")), '}')
}

func appendName(out []byte, name string) []byte {
	out, _ = jsontext.AppendQuote(out, name) // fails only for invalid UTF-8
	return append(out, ':')
}
