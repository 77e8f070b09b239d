package textfile_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/textfile"
)

type named struct {
	Name string `json:"name"`
}

type sample struct {
	named
	Count  *int64           `json:"count,omitzero"`
	Tags   []string         `json:"tags,omitzero"`
	Root   address.Root     `json:"root,omitzero"`
	Data   json.RawMessage  `json:"data,omitzero"`
	Tokens map[string]named `json:"tokens,omitzero"`
}

func TestEveryFormReadsAlike(t *testing.T) {
	const clean = `{"name": "Zoë", "count": 3, "tags": [], "root": "p.s", "data": {"n": 12345678901234567890, "v": [1.10, null]}}`
	const yaml = "# note\nname: Zoë\ncount: 3\ntags: []\nroot: 'p.s'\ntokens:\ndata:\n  n: 12345678901234567890\n  v:\n    - 1.10\n    - ~"
	want := sample{named{"Zoë"}, new(int64(3)), []string{}, address.Root{Project: "p", Scope: "s"}, []byte(`{"n":12345678901234567890,"v":[1.10,null]}`), nil}
	forms := []string{
		clean, "\uFEFF" + clean, "# note\n" + clean, yaml, "---\n" + yaml + "\n...\n", strings.ReplaceAll(yaml, "\n", "\r\n"),
		"/* [ */\r\n" + strings.TrimSuffix(clean, "}") + `, "tokens": null,} // end`,
		strings.Replace(clean, "[]", "[ /* a, b */ ]", 1),
		"# note\n%YAML 1.2\n---\n" + yaml + "\n---\n", strings.ReplaceAll(yaml, "\n", "\r"),
		"<<: &base {name: other, count: 3}\n" + strings.Replace(yaml, "count: 3\n", "", 1),
	}
	for _, order := range []unicode.Endianness{unicode.BigEndian, unicode.LittleEndian} {
		for _, text := range []string{clean, yaml} {
			wide, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
			forms = append(forms, wide)
		}
	}
	for _, form := range forms {
		var got sample
		if _, problems := textfile.Decode([]byte(form), &got, textfile.Options{}); problems != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v, %v", form, got, problems)
		}
	}
}

func TestProblemsHavePlacesAndNoSecrets(t *testing.T) {
	bomb := "name: a\ndata:\n  a0: &a0 [x, x]\n"
	for i := range 40 {
		bomb += fmt.Sprintf("  a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for text, want := range map[string]string{
		" ":                "the text is empty",
		"```json\n{}\n```": "Markdown",
		"{,}":              "a comma follows nothing",
		`{"name": "a", "tags": [ /* none */ , ]}`: "a comma follows nothing",
		"{}":                                   "line 1, column 1: name: this field is required",
		"{\n \"Name\": \"a\"}":                 `line 2, column 2: unknown field "Name"; did you mean "name"?`,
		`{"name": "é", "name": "b"}`:           "line 1, column 15: ",
		`{"name": "a", "tags": ["b", 1]}`:      "column 29: tags[1]: expected a string",
		`{"name": "a", "count": 1.5}`:          "count: expected a whole number",
		`{"name": "a", "count": 1e30}`:         "out of range",
		`{"name": "a", "root": "p"}`:           "root: the root",
		`{"name": "\ud800"}`:                   "surrogate",
		"{\"name\": \"\xe9\"}":                 "column 11: the text is not valid UTF-8",
		`{"name": SECRET}`:                     "column 10: invalid JSON",
		`{name: a}`:                            "invalid JSON",
		`{"name": "SECRET`:                     "ends too early",
		"name: 007":                            "line 1, column 7: name: this value is ambiguous",
		"name: 1.10":                           "put it in quotes",
		"name: no":                             "ambiguous",
		"name: a\n---\nname: b":                "line 3, column 1: a second YAML document",
		"name: *SECRET":                        "no earlier anchor",
		"name: \"SECRET":                       "invalid YAML",
		"name: a\ntokens:\n  SECRET: {}":       "tokens[0].name: this field is required",
		"name: a\nSECRET: {}":                  "not shown",
		"name: a\ntokens:\n SECRET:\n SECRET:": "line 4, column 2: tokens[1]: duplicate key",
		"{\x00}\x00":                           "UTF-16 without a byte-order mark",
		"\xff\xfe\x00\x00{\x00\x00\x00":        "UTF-32",
		"\xff\xfe{\x00\x00\xd8}\x00":           "column 2: the text is not valid UTF-8 or UTF-16",
		"\xef\xbb\xbf{\xe9}":                   "column 2: the text is not valid UTF-8",
		`{"name": "a"} SECRET`:                 "column 15: invalid JSON: more text follows",
		`{"name": "a" /* SECRET`:               "invalid JSON",
		"{\"name\": \"SECRET\n\"}":             "holds a line break",
		`{"name": "a" "SECRET": 1}`:            "column 14: invalid JSON: unexpected character after object value (expecting ',' or '}')",
		"name: a\ntags: [b\ncount: 1":          "line 3, column 6: invalid YAML",
		"name: !SECRET a":                      "tags are not supported",
		"name: ! SECRET":                       "tags are not supported",
		"<<: {name: a, name: b}":               "duplicate key",
		"name: a\n<<: SECRET":                  "merges only objects",
		"name: a\ndata: &a [*a]":               "nested",
		"&a\nname: a\n<<: *a":                  "nested",
		"data: &a [b, 1]\nname: a\ntags: *a":   "line 3, column 7: tags[1]: expected a string",
		"name: a\ndata: {b:SECRET}":            "put a space after its colon",
		`name: "\ud83d\ude00"`:                 "no surrogate pairs",
		"tags:\n\t- a":                         "line 2, column 1: invalid YAML: no value can start with this character: indent with spaces",
		bomb:                                   "aliases expand",
		strings.Repeat("[", 1e5):               "nested",
		"data: " + strings.Repeat("[", 1e4):    "nested",
		strings.Repeat("- ", 1e4) + "a":        "nested",
	} {
		_, problems := textfile.Decode([]byte(text), &sample{}, textfile.Options{SecretKeys: []string{"tokens"}})
		if got := fmt.Sprint(problems); len(problems) != 1 || !strings.Contains(got, want) || strings.Contains(got, "SECRET") {
			t.Errorf("%.60q: got %s, want one problem with %q", text, got, want)
		}
	}
}

func TestStrict(t *testing.T) {
	for _, data := range []string{`{ "a" : "<\u00e9>" }`, "null"} {
		var got sample
		if err := textfile.Strict([]byte(`{"name": "a", "data": `+data+`}`), &got); err != nil || string(got.Data) != data || got.Tags != nil {
			t.Errorf("%s: got %+v, %v", data, got, err)
		}
	}
	err := textfile.Strict([]byte(`{"tags": [1, 2, 3, 4]}`), &sample{})
	if got := fault.From(err); !errors.Is(err, fault.InvalidRequest) || len(got.Problems) != 5 || !strings.HasSuffix(got.Hint, "and 2 more") {
		t.Errorf("got %v", err)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(`{"name": "a", "data": [1, {"b": null}],}`)
	f.Add("name: &a !!str x\ndata:\n  - *a\n  - <<: {b: 1}\n    c: |\n      d\n")
	f.Add("\xff\xfe{\x00}\x00")
	f.Add("# c\n{\"tokens\": {\"a\": {\"name\": \"\\u00e9\"}}, /* c */ \"count\": 1e3, \"root\": \"p.s\"}")
	f.Add("%YAML 1.2\n---\n? name\n: 'a'\ntags: [a, \"b\"] # c\ntokens: {a: &b {name: no}, c: {<<: [*b]}}\n...\n")
	f.Fuzz(func(t *testing.T, text string) {
		var got sample
		source, problems := textfile.Decode([]byte(text), &got, textfile.Options{})
		if source != nil {
			problems = append(problems, source.Locate([]fault.Problem{{Path: "data[1].b"}, {Path: "tokens.a.name"}})...)
			source.Keys("tokens")
		}
		for _, p := range problems {
			if p.Line < 1 || p.Column < 1 {
				t.Fatalf("no place: %v", p)
			}
		}
		var whole, again json.RawMessage
		if textfile.Strict([]byte(text), &whole) != nil {
			return
		}
		if err := textfile.Strict(whole, &again); !json.Valid(whole) || (whole[0] == '{' || whole[0] == '[') && (err != nil || !bytes.Equal(whole, again)) {
			t.Fatalf("%s reads again as %s, %v", whole, again, err)
		}
	})
}

func BenchmarkStrict(b *testing.B) {
	body := []byte(`{"name": "user-42", "root": "desk.acme", "count": 900, "tags": ["chat/general/#", "pubSub"]}`)
	for b.Loop() {
		if err := textfile.Strict(body, &sample{}); err != nil {
			b.Fatal(err)
		}
	}
}
