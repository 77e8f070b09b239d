package textfile

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// layout is how a struct type appears in a text.
type layout struct {
	fields      []field
	names       []string // of fields, in the same order
	rest, short []int    // indexes of the specially tagged fields, or nil
}

type field struct {
	index    []int
	required bool
}

var layouts sync.Map // by reflect.Type

func layoutOf(t reflect.Type) *layout {
	cached, ok := layouts.Load(t)
	if !ok {
		l := &layout{}
		l.add(t, nil)
		cached, _ = layouts.LoadOrStore(t, l)
	}
	l, _ := cached.(*layout)
	return l
}

// add takes in the fields of t. As in encoding/json, an embedded struct's
// fields are promoted, and the shallower of two with one name wins.
func (l *layout) add(t reflect.Type, parent []int) {
	for f := range t.Fields() {
		index := append(slices.Clone(parent), f.Index...)
		name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
		switch f.Tag.Get("textfile") {
		case "rest":
			l.rest = index
		case "short":
			l.short = index
		}
		inner := f.Type
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		switch {
		case name == "-":
		case f.Anonymous && name == "" && inner.Kind() == reflect.Struct:
			l.add(inner, index)
		case f.IsExported():
			optional := strings.Contains(options, "omitzero") || strings.Contains(options, "omitempty")
			l.put(cmp.Or(name, f.Name), field{index, !optional})
		}
	}
}

func (l *layout) put(name string, f field) {
	switch i := slices.Index(l.names, name); {
	case i < 0:
		l.names, l.fields = append(l.names, name), append(l.fields, f)
	case len(f.index) < len(l.fields[i].index):
		l.fields[i] = f
	}
}

// fieldAt is [reflect.Value.FieldByIndex], but fills in nil embedded pointers.
func fieldAt(v reflect.Value, index []int) reflect.Value {
	for _, i := range index {
		v = indirect(v).Field(i)
	}
	return v
}

func indirect(v reflect.Value) reflect.Value {
	for v.Kind() == reflect.Pointer {
		if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
		}
		v = v.Elem()
	}
	return v
}
