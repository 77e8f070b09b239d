package textfile

import (
	"bytes"
	"encoding"
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/scopewire/scopewire/internal/fault"
)

var rawMessage = reflect.TypeFor[json.RawMessage]()

// decoder fills Go values from nodes.
type decoder struct {
	opts     Options
	verbatim bool // json.RawMessage fields get the bytes as they were sent
	source   *Source

	steps              []step // the path of the value being decoded
	problems, warnings []finding
}

// step is a position, and the key there if the parent is an object.
type step struct {
	key      string
	position int
}

func (d *decoder) push(key string, position int) { d.steps = append(d.steps, step{key, position}) }
func (d *decoder) pop()                          { d.steps = d.steps[:len(d.steps)-1] }

var plainKey = regexp.MustCompile(`^[A-Za-z0-9_:$-]{1,100}$`)

// path gives a key by its position if it is secret or would not read as one step.
func (d *decoder) path() string {
	var b strings.Builder
	for i, s := range d.steps {
		if secret := i == 1 && slices.Contains(d.opts.SecretKeys, d.steps[0].key); secret || !plainKey.MatchString(s.key) {
			fmt.Fprintf(&b, "[%d]", s.position)
			continue
		}
		if i > 0 {
			b.WriteByte('.')
		}
		b.WriteString(s.key)
	}
	return b.String()
}

func (d *decoder) note(list *[]finding, at place, format string, args ...any) {
	if len(*list) < MaxProblems {
		*list = append(*list, finding{at, fault.Problem{Path: d.path(), Message: fmt.Sprintf(format, args...)}})
	}
}

// spoil marks the current value as unread, so that Locate adds nothing about it.
func (d *decoder) spoil() {
	if len(d.problems) >= MaxProblems {
		d.source.spoiled = map[string]bool{"": true}
		return
	}
	if d.source.spoiled == nil {
		d.source.spoiled = map[string]bool{}
	}
	d.source.spoiled[d.path()] = true
}

func (d *decoder) refuse(n *node, format string, args ...any) {
	d.note(&d.problems, n.at, format, args...)
	d.spoil()
}

func (d *decoder) expect(n *node, want kind) bool {
	switch {
	case n.kind == want:
		return true
	case n.kind == kindRefused:
		d.refuse(n, "%s", n.text)
	case want == kindString && (n.kind == kindNumber || n.kind == kindBool):
		d.refuse(n, "expected a string, found %s: put it in quotes", n.kind)
	default:
		d.refuse(n, "expected %s, found %s", want, n.kind)
	}
	return false
}

func (d *decoder) value(n *node, v reflect.Value) {
	if len(d.problems) >= MaxProblems {
		d.spoil()
		return
	}
	v = indirect(v)
	switch target := v.Addr().Interface().(type) {
	case *json.RawMessage:
		*target = d.appendJSON(nil, n)
		return
	case encoding.TextUnmarshaler:
		if d.expect(n, kindString) {
			d.check(n, target.UnmarshalText([]byte(n.text)))
		}
		return
	case json.Unmarshaler:
		if v.Kind() != reflect.Struct || layoutOf(v.Type()).rest == nil {
			d.check(n, target.UnmarshalJSON(d.appendJSON(nil, n)))
			return
		}
	}
	switch k := v.Kind(); {
	case k == reflect.Struct:
		d.object(n, v)
	case k == reflect.Map:
		d.dictionary(n, v)
	case k == reflect.Slice:
		d.list(n, v)
	case k == reflect.Interface:
		in := json.NewDecoder(bytes.NewReader(d.appendJSON(nil, n)))
		in.UseNumber()
		d.check(n, in.Decode(v.Addr().Interface()))
	case k == reflect.String:
		if d.expect(n, kindString) {
			v.SetString(n.text)
		}
	case k == reflect.Bool:
		if d.expect(n, kindBool) {
			v.SetBool(n.text == "true")
		}
	case d.expect(n, kindNumber):
		d.number(n, v)
	}
}

func (d *decoder) check(n *node, err error) {
	if err != nil {
		d.refuse(n, "%v", err)
	}
}

func (d *decoder) number(n *node, v reflect.Value) {
	f, err := strconv.ParseFloat(n.text, 64)
	if v.CanFloat() && err == nil && !v.OverflowFloat(f) {
		v.SetFloat(f)
		return
	}
	if f != math.Trunc(f) {
		d.refuse(n, "expected a whole number")
		return
	}
	digits := n.text
	if math.Abs(f) < 1<<53 { // 5.0 and 1e3 are whole too
		digits = strconv.FormatInt(int64(f), 10)
	}
	if i, err := strconv.ParseInt(digits, 10, 64); err == nil && v.CanInt() && !v.OverflowInt(i) {
		v.SetInt(i)
	} else if u, err := strconv.ParseUint(digits, 10, 64); err == nil && v.CanUint() && !v.OverflowUint(u) {
		v.SetUint(u)
	} else {
		d.refuse(n, "the number is out of range")
	}
}

func (d *decoder) list(n *node, v reflect.Value) {
	if !d.expect(n, kindList) {
		return
	}
	v.Set(reflect.MakeSlice(v.Type(), len(n.items), len(n.items)))
	for i, item := range n.items {
		d.push("", i)
		d.value(item, v.Index(i))
		d.pop()
	}
}

// members calls each for the first member with every key, and refuses repeats.
func (d *decoder) members(n *node, each func(position int, m member)) {
	const fewEnoughToScan = 16
	var seen map[string]bool
	if len(n.members) > fewEnoughToScan {
		seen = make(map[string]bool, len(n.members))
	}
	for i, m := range n.members {
		repeated := seen[m.key]
		if seen != nil {
			seen[m.key] = true
		} else {
			repeated = slices.ContainsFunc(n.members[:i], func(earlier member) bool { return earlier.key == m.key })
		}
		if !repeated {
			each(i, m)
			continue
		}
		key := m.key
		if d.mayBeSecret(m) && !slices.Contains(d.opts.SecretKeys, key) {
			key = ""
		}
		d.push(key, i)
		d.note(&d.problems, m.at, "duplicate key: the object already has it")
		d.pop()
	}
}

// mayBeSecret reports whether a key could be a secret that a slip of a brace or
// of the indentation has moved out of its map.
func (d *decoder) mayBeSecret(m member) bool {
	return len(d.opts.SecretKeys) > 0 && (len(d.steps) == 0 || m.value.kind == kindObject || m.value.kind == kindNull)
}

func (d *decoder) dictionary(n *node, v reflect.Value) {
	if !d.expect(n, kindObject) {
		return
	}
	v.Set(reflect.MakeMapWithSize(v.Type(), len(n.members)))
	d.members(n, func(position int, m member) {
		comment := d.opts.WarnUnknown && strings.HasPrefix(m.key, "_") && m.value.kind == kindString && v.Type().Elem().Kind() == reflect.Struct
		if !comment && (m.value.kind != kindNull || v.Type().Elem() == rawMessage) {
			d.entry(v, position, m)
		}
	})
}

func (d *decoder) entry(dictionary reflect.Value, position int, m member) {
	t := dictionary.Type()
	if dictionary.IsNil() {
		dictionary.Set(reflect.MakeMap(t))
	}
	element := reflect.New(t.Elem()).Elem()
	d.push(m.key, position)
	d.value(m.value, element)
	d.pop()
	dictionary.SetMapIndex(reflect.ValueOf(m.key).Convert(t.Key()), element)
}

func (d *decoder) object(n *node, v reflect.Value) {
	l := layoutOf(v.Type())
	if l.short != nil && n.kind == kindString {
		d.value(n, fieldAt(v, l.short))
		return
	}
	if !d.expect(n, kindObject) {
		return
	}
	given := make([]bool, len(l.fields))
	d.members(n, func(position int, m member) {
		i := slices.Index(l.names, m.key)
		if i < 0 {
			if meant := slices.Index(l.names, d.unknown(n, v, position, m)); meant >= 0 {
				given[meant] = true
			}
			return
		}
		d.push(m.key, position)
		given[i] = d.field(m.value, v, l.fields[i]) || given[i]
		d.pop()
	})
	for i, f := range l.fields {
		if f.required && !given[i] {
			d.push(l.names[i], 0)
			d.refuse(n, "this field is required")
			d.pop()
		}
	}
}

// field decodes one field of a struct, and reports whether it was given.
func (d *decoder) field(n *node, parent reflect.Value, f field) bool {
	if d.verbatim && parent.Type().FieldByIndex(f.index).Type == rawMessage {
		sent := d.source.text[n.at.offset:max(n.end, n.at.offset)]
		if !json.Valid(sent) {
			sent = d.appendJSON(nil, n)
		}
		fieldAt(parent, f.index).SetBytes(bytes.Clone(sent))
		return true
	}
	if n.kind != kindNull {
		d.value(n, fieldAt(parent, f.index))
	}
	return n.kind != kindNull
}

// unknown deals with a key that is not a field. If it refuses the key as a
// misspelling, it returns the field that was meant.
func (d *decoder) unknown(n *node, v reflect.Value, position int, m member) string {
	if d.opts.WarnUnknown && strings.HasPrefix(m.key, "_") || len(d.problems) >= MaxProblems {
		return ""
	}
	l := layoutOf(v.Type())
	likely := Likely(m.key, l.names)
	what := fmt.Sprintf("unknown field %.100q", m.key)
	if likely == "" && d.mayBeSecret(m) {
		what = "unknown field (not shown, in case it is a secret)"
	}
	switch {
	case likely != "" && (d.opts.Vital == nil || slices.Contains(d.opts.Vital, likely) && n.child(likely) == nil):
		d.note(&d.problems, m.at, "%s; did you mean %q?", what, likely)
		d.push(likely, position)
		d.spoil()
		d.pop()
		return likely
	case l.rest != nil:
		if m.value.kind != kindNull {
			d.entry(fieldAt(v, l.rest), position, m)
		}
	case d.opts.WarnUnknown:
		d.note(&d.warnings, m.at, "%s is ignored", what)
	default:
		d.note(&d.problems, m.at, "%s; the fields here are: %s", what, strings.Join(l.names, ", "))
	}
	return ""
}

// appendJSON writes a node as compact JSON, escaped as encoding/json would, so
// that storing it changes nothing.
func (d *decoder) appendJSON(out []byte, n *node) []byte {
	switch n.kind {
	case kindBool, kindNumber:
		return append(out, n.text...)
	case kindString:
		return appendString(out, n.text)
	case kindList:
		out = append(out, '[')
		for i, item := range n.items {
			if i > 0 {
				out = append(out, ',')
			}
			d.push("", i)
			out = d.appendJSON(out, item)
			d.pop()
		}
		return append(out, ']')
	case kindObject:
		out = append(out, '{')
		d.members(n, func(position int, m member) {
			if position > 0 {
				out = append(out, ',')
			}
			d.push(m.key, position)
			out = d.appendJSON(append(appendString(out, m.key), ':'), m.value)
			d.pop()
		})
		return append(out, '}')
	case kindRefused:
		d.refuse(n, "%s", n.text)
	case kindNull:
	}
	return append(out, "null"...)
}

func appendString(out []byte, s string) []byte {
	encoded, _ := json.Marshal(s) // a string always encodes
	return append(out, encoded...)
}
