package api

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/scopewire/scopewire/internal/project"
	"github.com/scopewire/scopewire/internal/testkit/heaptest"
	"github.com/scopewire/scopewire/internal/textfile"
)

// mergeValues is the algorithm of RFC 7396.
func mergeValues(target, patch any) any {
	changes, ok := patch.(map[string]any)
	if !ok {
		return patch
	}
	result, ok := target.(map[string]any)
	if !ok {
		result = map[string]any{}
	}
	for name, value := range changes {
		result[name] = mergeValues(result[name], value)
		if value == nil {
			delete(result, name)
		}
	}
	return result
}

func FuzzPatch(f *testing.F) {
	f.Add(`{"a":{"b":1,"c":[{"d":null}],"\u003c":{"e":2}},"f":3,"g":null}`, `{"a":{"b":null,"<":{"h":{"i":null}}},"f":{"j":[null]}}`)
	f.Add(`{"a":{"b":1}}`, `{"a":12345678901234567890,"":{}}`)
	f.Fuzz(func(t *testing.T, target, changes string) {
		read := func(text []byte) (compact json.RawMessage, value any) {
			if textfile.Strict(text, &compact) != nil {
				t.Skip()
			}
			in := json.NewDecoder(bytes.NewReader(compact))
			in.UseNumber()
			if err := in.Decode(&value); err != nil {
				t.Fatal(err)
			}
			return compact, value
		}
		type record struct {
			Data json.RawMessage `json:"data"`
		}
		current, old := read([]byte(target))
		text, change := read([]byte(changes))
		var merged record
		err := patch(`{"data":`+string(text)+`}`).apply(record{current}, &merged)
		if err != nil && !strings.Contains(err.Error(), "nested") {
			t.Fatal(err)
		}
		if _, got := read(merged.Data); !reflect.DeepEqual(got, mergeValues(old, change)) {
			t.Fatalf("got %s", merged.Data)
		}
	})
}

// BenchmarkDeepPatch reports seconds per MiB of a patch that is as deep and as large as its target.
func BenchmarkDeepPatch(b *testing.B) {
	text := heaptest.Fill(`{"slug":"a","name":"a","metadata":`+strings.Repeat(`{"a":`, 120)+`{«"@":1,»"z":1}`+strings.Repeat("}", 121), 1<<20)
	for b.Loop() {
		if err := patch(text).apply(json.RawMessage(text), &project.Scope{}); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "s/MiB")
}
