package project_test

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	"github.com/scopewire/scopewire/internal/project"
	"github.com/scopewire/scopewire/internal/testkit/heaptest"
)

var shapeSize = flag.Int("shape-size", 512<<10, "the size of the texts in BenchmarkParse")

// shape is a text that is costly to read. A refusal must contain want.
type shape struct {
	name    string
	parse   func([]byte) error
	pattern string // for heaptest.Fill
	want    string
}

func asDocument(text []byte) error {
	_, err := project.ParseBody(text)
	return err
}

func asAuthFile(text []byte) error {
	_, err := project.ParseAuthFile(text)
	return err
}

func asAttrs(text []byte) error {
	_, _, err := project.ParseAttrs(text)
	return err
}

func shapes() []shape {
	const (
		yaml     = "version: 1\nproject: {name: p}\n"
		json     = `{"version":1,"project":{"name":"p"},`
		metadata = json + `"accessScopes":[{"slug":"a","name":"a","metadata":{"m":`
		app      = json + `"apps":[{"slug":"a","name":"a","topics":[],`
		attrs    = `{"actor_token_id":"a","project_id":"p",`
		dense    = "more values than can be read"
		small    = "more small values"
	)
	long := strings.Repeat("k", 32<<10)
	deep, undeep := strings.Repeat(`{"`+long[:99]+`":`, 120), strings.Repeat("}", 120)
	bomb := "a0: &a0 [1, 1]\n"
	for i := range 40 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	return []shape{
		{"ordinary YAML", asDocument, yaml + "actors:\n«  - ref: user-@\n    name: User @\n    actorType: user\n»", ""},
		{"ordinary YAML in braces", asDocument, yaml + "accessScopes:\n«  - {slug: tenant-@, name: Tenant @}\n»", ""},
		{"ordinary YAML in brackets", asDocument, yaml + "accessScopes: [\n«  {slug: tenant-@, name: Tenant @},\n»  ]", ""},
		{"ordinary aliases", asDocument, yaml + "apps:\n- {slug: a, name: a, topics: &t [messages, typing, presence, files]}\n«- slug: app-@\n  name: The application @\n  topics: *t\n»", ""},
		{"ordinary JSON", asDocument, json + `"actors":[«{"ref":"@","name":"a","actorType":"user"},»]}`, ""},
		{"YAML long key", asDocument, long + ":\n«- a long item\n»", "unknown field"},
		{"YAML block list", asDocument, "a:\n«-\n»", dense},
		{"YAML flow list", asDocument, "a: [«1,»]", dense},
		{"YAML flow keys", asDocument, "a: {«a,»}", dense},
		{"YAML flow pairs", asDocument, "a: [«a: ,»]", dense},
		{"YAML list that may be a key", asDocument, "- [\"]\n k: [\", «1,      »]", dense},
		{"YAML false comment", asDocument, "a: [é#,«1,»]", dense},
		{"YAML comments", asDocument, "a:\n b:\n  c: 1\n«#\n #\n»", dense},
		{"YAML anchors", asDocument, "«- &@\n»", dense},
		{"YAML directives", asDocument, "«%TAG !@! b\n»---\na: 1", "tags are not supported"},
		{"YAML documents", asDocument, "«---\n\n\n\n\n»", "empty"},
		{"YAML nesting", asDocument, "«- »", "nested"},
		{"YAML many keys", asDocument, "«@: some text\n»", "unknown field"},
		{"YAML alias bomb", asDocument, bomb + "b: «text »", "aliases expand"},
		{"YAML aliases of long text", asDocument, "a: &a " + long + "\nb:\n«- *a     \n»", "aliases expand"},
		{"YAML aliases of long numbers", asDocument, "a: &a 0" + strings.Repeat("1", 999) + "x\nb:\n«- *a     \n»", "aliases expand"},
		{"YAML merges", asDocument, "a: &a {" + heaptest.Fill("«@: 1, »", 8<<10) + "}\nb:\n  <<:\n«  - *a      \n»", "aliases expand"},
		{"numbers for objects", asDocument, json + `"actors":[«1,»]}`, "expected an object"},
		{"empty objects", asDocument, json + `"apps":[«{},»]}`, "is required"},
		{"bad names", asDocument, json + `"actors":[«{"ref":"","name":"","actorType":""},»]}`, "is empty"},
		{"nesting", asDocument, "«[»", "nested"},
		{"numbers in metadata", asDocument, metadata + "[«1,»]}}]}", ""},
		{"keys in metadata", asDocument, metadata + `1,«"@":1,»}}]}`, ""},
		{"escapes in metadata", asDocument, metadata + `"«<»"}}]}`, ""},
		{"deep metadata", asDocument, metadata + deep + "[«1,»]" + undeep + "}}]}", ""},
		{"deep duplicates", asDocument, metadata + deep + `{«"a":1,»}` + undeep + "}}]}", "duplicate"},
		{"small maps", asDocument, app + `"topicConfigs":{«"@":{"a":1},»}}]}`, small},
		{"kept keys", asDocument, app + `"topicConfigs":{"t":{«"hist@":1,»}}}]}`, "did you mean"},
		{"problems at the end", asDocument, app + `"topicConfigs":{«"@":{},»` + heaptest.Fill(`«"_@":{"history":{"maxMessages":-1}},»`, 64<<10) + "}}]}", "out of range"},
		{"long slug above links", asDocument, `{"version":1,"project":{"name":"` + long + `"},"imports":[«{"name":"@","token":"t"},»]}`, "project.name"},
		{"unknown references", asDocument, json + `"accessScopes":[«{"slug":"@","name":"a"},»],"actors":[` + heaptest.Fill(`«{"ref":"@","name":"a","actorType":"user","scopeSlug":"y@"},»`, 8<<10) + "]}", "did you mean"},
		{"auth file", asAuthFile, `{"tokens":{«"@":{"actorTokenId":"a","projectId":"p"},»}}`, ""},
		{"auth file, unknown keys", asAuthFile, `{"tokens":{"t":{"actorTokenId":"a","projectId":"p",«"scope@":1,»}}}`, "did you mean"},
		{"auth file, long app above topics", asAuthFile, `{"apiKeys":{"k":{"projectId":"p","grants":[{"appId":"` + long + `","roomId":"r","topics":[«"t",»]}]}}}`, "at most 512"},
		{"attrs, unknown keys", asAttrs, attrs + `«"@":1,»}`, ""},
		{"attrs, empty apps", asAttrs, attrs + `"apps":[«{},»]}`, small},
		{"attrs, subscriptions", asAttrs, attrs + `"apps":[{"active_subscriptions":[«"a/b/c/@",»]}]}`, ""},
		{"attrs, filters", asAttrs, attrs + `"apps":[{"active_subscriptions":[{"name":"a","filters":[«"a",»]}]}]}`, ""},
		{"attrs, rules", asAttrs, attrs + `"apps":[{"allowed_topics":[«{"pattern":"a/@/#","permission":"pubSub"},»]}]}`, ""},
		{"attrs, long topic above headers", asAttrs, attrs + `"apps":[{"topic_webhooks":{"` + long + `":{"on_publish":{"url":"http://a","headers":{«"@":"\n",»}}}}}]}`, "header"},
	}
}

func TestParsingTakesAtMostThirtyTimesTheSize(t *testing.T) {
	if !heaptest.Isolated(t) {
		return
	}
	for _, s := range shapes() {
		text := []byte(heaptest.Fill(s.pattern, *shapeSize))
		var err error
		times := 1 + float64(heaptest.Peak(func() { err = s.parse(text) }))/float64(len(text))
		t.Logf("%4.1f times: %s", times, s.name)
		if times > 30 || (err == nil) != (s.want == "") || !strings.Contains(fmt.Sprint(err), s.want) {
			t.Errorf("%s: took %.1f times its size and gave %.300v, want %q", s.name, times, fmt.Sprint(err), s.want)
		}
	}
}

// Earlier releases read these, so a gateway that starts with one must go on starting.
func TestTheOperatorsOwnFilesMayBeDense(t *testing.T) {
	document := heaptest.Fill("version: 1\nproject: {name: p}\naccessScopes:\n«- {slug: s@, name: S}\n»", 600<<10)
	if _, err := project.ParseBody([]byte(document)); err == nil {
		t.Error("the document is not dense enough for this test")
	}
	if _, err := project.Parse([]byte(document)); err != nil {
		t.Error(err)
	}
	rules := strings.Repeat("{pattern: chat/general/messages, permission: pubSub}, ", 20)
	authFile := heaptest.Fill("_rules: &rules ["+rules+"]\ntokens:\n«  t@: {actorTokenId: a@, projectId: p, allowedTopics: *rules}\n»", 128<<10)
	if _, err := project.ParseAuthFile([]byte(authFile)); err != nil {
		t.Error(err)
	}
}

// BenchmarkParse reports seconds per MiB, which must stay under 1. Run it with
// -cpu 1, so that the time includes the garbage collector's.
func BenchmarkParse(b *testing.B) {
	for _, s := range shapes() {
		text := []byte(heaptest.Fill(s.pattern, *shapeSize))
		b.Run(s.name, func(b *testing.B) {
			for b.Loop() {
				_ = s.parse(text) // the test above checks the result
			}
			b.ReportMetric(b.Elapsed().Seconds()/float64(b.N)/float64(len(text))*(1<<20), "s/MiB")
		})
	}
}
