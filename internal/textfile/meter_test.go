package textfile

import (
	"testing"

	"go.yaml.in/yaml/v4"
)

func countNodes(n *yaml.Node) int {
	count := 1
	for _, inner := range n.Content {
		count += countNodes(inner)
	}
	return count
}

// FuzzMeter checks that no way of writing YAML gets a node without paying for it.
func FuzzMeter(f *testing.F) {
	for _, seed := range []string{
		"- {a, b: c, ? d}\n- [a: b, \"[\", '{', ? c, é#, d]\n", "a: # [\n  ? - &b c\n  : *b\nd: |\n  {\ne: [a,b] #c\n", "a: {\"b\":c,\u0085 #d\u0085 e,f}",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		const budget = 1 << 30
		utf8, problem := Text([]byte(text))
		if problem != nil {
			return
		}
		s := &Source{text: utf8, budget: budget}
		root, problem := s.loadYAML()
		if problem != nil {
			return
		}
		if paid, nodes := (budget-s.budget)/nodeSize, countNodes(root)-1; paid < nodes {
			t.Fatalf("paid for %d nodes of %d", paid, nodes)
		}
	})
}
