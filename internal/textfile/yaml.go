package textfile

import (
	"errors"
	"regexp"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"

	"github.com/scopewire/scopewire/internal/fault"
)

// maxAliased bounds what aliases may add to a document, roughly in bytes.
const maxAliased = 16 << 20

var (
	lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	// quoted matches the input that the parser's messages repeat, which may be a secret.
	quoted = regexp.MustCompile(`"(?:[^"\\]|\\.){2,}"`)

	jsonNumber = regexp.MustCompile(`^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?$`)
	// oddNumber matches what only some YAML readers take for a number, or
	// what they read as different numbers: 007, 0x1F, 1_000, 1:30, .5, .inf.
	oddNumber = regexp.MustCompile(`^[-+]?(0[xob][0-9a-fA-F_]+|[0-9][0-9_]*(:[0-5]?[0-9])*(\.[0-9_]*)?([eE][-+]?[0-9]+)?|\.[0-9]+|\.(?i:inf|nan))$`)
)

func parseYAML(text []byte) (root *node, problem *fault.Problem) {
	defer func() {
		if recover() != nil { // the parser panics on some malformed input
			root, problem = nil, problemAt(text, 0, "invalid YAML")
		}
	}()
	tokens := lexer.Tokenize(strings.TrimSuffix(lineEnds.Replace(string(text)), "\n") + "\n")
	if problem := checkTokens(tokens); problem != nil {
		return nil, problem
	}
	file, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		if syntax, ok := errors.AsType[yaml.Error](err); ok {
			return nil, problemAtToken(syntax.GetToken(), "invalid YAML: "+quoted.ReplaceAllString(syntax.GetMessage(), "this"))
		}
		return nil, problemAt(text, 0, "invalid YAML")
	}
	r := yamlReader{anchors: map[string]anchor{}}
	for _, document := range file.Docs {
		if document.Body != nil && document.Body.Type() != ast.DirectiveType {
			root = r.read(document.Body, 0)
		}
	}
	if root == nil {
		return nil, problemAt(text, 0, "the text is empty")
	}
	return root, r.problem
}

// checkTokens runs ahead of the parser, whose cost grows with the square of the
// depth, and which can drop what follows an empty document.
func checkTokens(tokens token.Tokens) *fault.Problem {
	var (
		flow           int
		columns        []int // of the block lists and keys that are open
		started, ended bool
		directiveLine  int
	)
	for _, t := range tokens {
		switch {
		case t.Type == token.DirectiveType:
			directiveLine = t.Position.Line
			continue
		case t.Type == token.CommentType || t.Position.Line == directiveLine:
			continue
		case t.Type == token.DocumentHeaderType || t.Type == token.DocumentEndType:
			ended = started
			continue
		case ended:
			return problemAtToken(t, "a second YAML document starts here: keep one to a file")
		case t.Type == token.SequenceStartType || t.Type == token.MappingStartType:
			flow++
		case t.Type == token.SequenceEndType || t.Type == token.MappingEndType:
			flow = max(flow-1, 0)
		case t.Type == token.SequenceEntryType || t.Type == token.MappingKeyType || flow == 0 && t.NextType() == token.MappingValueType:
			for len(columns) > 0 && columns[len(columns)-1] >= t.Position.Column {
				columns = columns[:len(columns)-1]
			}
			columns = append(columns, t.Position.Column)
		}
		if started = true; flow+len(columns) > maxDepth {
			return problemAtToken(t, tooDeep)
		}
	}
	return nil
}

func placeOf(t *token.Token) place {
	if t == nil || t.Position == nil {
		return place{line: 1, column: 1}
	}
	return place{line: max(t.Position.Line, 1), column: max(t.Position.Column, 1)}
}

func problemAtToken(t *token.Token, message string) *fault.Problem {
	at := placeOf(t)
	return &fault.Problem{Line: at.line, Column: at.column, Message: message}
}

// yamlReader turns the parser's tree into nodes. An alias shares its anchor's node.
type yamlReader struct {
	anchors map[string]anchor
	size    int // of all that was read, with aliases expanded
	aliased int // the part of size that aliases added
	deepest int
	problem *fault.Problem
}

type anchor struct {
	node         *node
	size, height int
}

func (r *yamlReader) fail(n ast.Node, message string) *node {
	if r.problem == nil {
		r.problem = problemAtToken(n.GetToken(), message)
	}
	return &node{}
}

func (r *yamlReader) read(from ast.Node, depth int) *node {
	const nodeSize = 16
	if from == nil || r.problem != nil {
		return &node{}
	}
	if r.deepest = max(r.deepest, depth); depth > maxDepth {
		return r.fail(from, tooDeep)
	}
	n := &node{at: placeOf(from.GetToken())}
	switch from := from.(type) {
	case *ast.MappingNode:
		r.mapping(n, from.Values, depth)
	case *ast.MappingValueNode:
		r.mapping(n, []*ast.MappingValueNode{from}, depth)
	case *ast.SequenceNode:
		n.kind = kindList
		for _, item := range from.Values {
			n.items = append(n.items, r.read(item, depth+1))
		}
	case *ast.AnchorNode:
		size, deepest := r.size, r.deepest
		r.deepest = depth
		n = r.read(from.Value, depth)
		r.anchors[from.Name.GetToken().Value] = anchor{n, r.size - size, r.deepest - depth}
		r.deepest = max(r.deepest, deepest)
	case *ast.AliasNode:
		return r.alias(from, depth)
	case *ast.TagNode:
		text, ok := scalarText(from.Value)
		if from.Start.Value != "!!str" || !ok {
			return r.fail(from, "YAML tags are not supported: put a value that starts with ! in quotes")
		}
		n.kind, n.text = kindString, text
	case *ast.NullNode:
	default:
		text, ok := scalarText(from)
		if !ok {
			return r.fail(from, "this YAML construct has no equivalent in JSON")
		}
		n.kind, n.text = kindString, text
		if t := from.GetToken().Type; t != token.SingleQuoteType && t != token.DoubleQuoteType && from.Type() != ast.LiteralType {
			n.kind, n.text = plainScalar(text)
		}
	}
	r.size += nodeSize + len(n.text)
	return n
}

func (r *yamlReader) alias(from *ast.AliasNode, depth int) *node {
	target, ok := r.anchors[from.Value.GetToken().Value]
	r.size, r.aliased = r.size+target.size, r.aliased+target.size
	r.deepest = max(r.deepest, depth+target.height)
	switch {
	case !ok:
		return r.fail(from, "the alias names no earlier anchor: put a value that starts with * in quotes")
	case r.aliased > maxAliased:
		return r.fail(from, "the aliases expand to too much: write the values out")
	case r.deepest > maxDepth:
		return r.fail(from, tooDeep)
	}
	return target.node
}

func (r *yamlReader) mapping(n *node, pairs []*ast.MappingValueNode, depth int) {
	n.kind = kindObject
	var merged []*node
	for i, pair := range pairs {
		at := placeOf(pair.Key.GetToken())
		if i == 0 {
			n.at = at
		}
		value := r.read(pair.Value, depth+1)
		switch key, ok := scalarText(pair.Key); {
		case pair.Key.IsMergeKey() && value.kind == kindList:
			merged = append(merged, value.items...)
		case pair.Key.IsMergeKey():
			merged = append(merged, value)
		case ok:
			n.members = append(n.members, member{key, at, value})
			r.size += len(key)
		default:
			r.fail(pair.Key, "a key must be a string: put it in quotes")
		}
	}
	for _, base := range merged {
		if base.kind != kindObject {
			r.fail(pairs[0].Key, "<< merges only objects")
		}
	}
	if len(merged) > 0 {
		n.inherit(merged)
	}
}

// inherit adds the members whose keys n lacks. An earlier base wins.
func (n *node) inherit(bases []*node) {
	has := make(map[string]bool, len(n.members))
	for _, m := range n.members {
		has[m.key] = true
	}
	for _, base := range bases {
		for _, m := range base.members {
			if !has[m.key] {
				n.members = append(n.members, m)
			}
		}
		// Marked only now, so that a key repeated within one base is still reported.
		for _, m := range base.members {
			has[m.key] = true
		}
	}
}

// scalarText returns a scalar as it was written, whatever type YAML gives it.
func scalarText(n ast.Node) (string, bool) {
	switch n := n.(type) {
	case *ast.StringNode:
		return n.Value, true
	case *ast.LiteralNode:
		return n.Value.Value, true
	case *ast.MappingKeyNode:
		return scalarText(n.Value)
	case *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode, *ast.NullNode, *ast.InfinityNode, *ast.NanNode:
		return n.GetToken().Value, true
	}
	return "", false
}

// plainScalar types an unquoted value, and refuses one on which YAML readers disagree.
func plainScalar(text string) (kind, string) {
	switch text {
	case "true", "True", "TRUE", "false", "False", "FALSE":
		return kindBool, strings.ToLower(text)
	case "yes", "Yes", "YES", "no", "No", "NO", "on", "On", "ON", "off", "Off", "OFF":
		return kindRefused, "yes, no, on and off are ambiguous in YAML: write true or false, or put the word in quotes"
	}
	switch {
	case text == "" || !strings.ContainsAny(text[:1], "+-.0123456789"):
	case jsonNumber.MatchString(text):
		return kindNumber, text
	case oddNumber.MatchString(text):
		return kindRefused, "this value is ambiguous in YAML: put it in quotes if it is text, or write a plain decimal number"
	}
	return kindString, text
}
