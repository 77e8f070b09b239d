package project

import (
	"regexp"
	"strings"

	"github.com/nats-io/nkeys"

	"github.com/scopewire/scopewire/address"
)

// Check returns a *fault.Error (InvalidRequest) that lists every problem, or nil.
func (e *Export) Check() error { return checkRequest((*checker).export, e) }

// Check returns a *fault.Error (InvalidRequest) that lists every problem, or
// nil. It does not know the importing root, so the caller refuses a self-import.
func (i *Import) Check() error { return checkRequest((*checker).imported, i) }

// Check returns a *fault.Error (InvalidRequest) that lists every problem, or nil.
func (c *Collector) Check() error { return checkRequest((*checker).collector, c) }

// links checks a document's exports, imports and collectors.
func (c *checker) links(d *Document, scopes map[string]path) {
	project, names := d.Slug(), map[string]path{}
	inRoot := func(p path, scope, name string) address.Root {
		root := address.Root{Project: project, Scope: scope}
		c.refers(p.dot("scopeSlug"), noScope, scope, scopes)
		c.unique(names, p.dot("name"), root.String()+"/"+name)
		return root
	}
	for i := range d.Exports {
		p, export := path("exports").at(i), &d.Exports[i]
		c.export(p, export)
		inRoot(p, export.ScopeSlug, export.Name)
	}
	everywhere := map[string]path{}
	for i := range d.ProjectImports {
		p, link := path("projectImports").at(i), &d.ProjectImports[i]
		c.imported(p, link)
		c.unique(everywhere, p.dot("name"), link.Name)
		if link.ScopeSlug != "" {
			c.addf(p.dot("scopeSlug"), "a project import applies to every scope: leave scopeSlug out, or move the entry to imports")
		}
	}
	clear(names)
	for i := range d.Imports {
		p, link := path("imports").at(i), &d.Imports[i]
		c.imported(p, link)
		if inRoot(p, link.ScopeSlug, link.Name).String() == link.From {
			c.addf(p.dot("from"), "a root cannot import from itself: use the address directly")
		}
		if first, taken := everywhere[link.Name]; taken && link.ScopeSlug != "" {
			c.addf(p.dot("name"), "%.120q is already used at %s", link.Name, first)
		}
	}
	clear(names)
	for i := range d.Collectors {
		p := path("collectors").at(i)
		c.collector(p, &d.Collectors[i])
		c.unique(names, p.dot("name"), d.Collectors[i].Name)
	}
}

func (c *checker) export(p path, e *Export) {
	c.slug(p.dot("name"), e.Name)
	c.scopeSlug(p, e.ScopeSlug)
	if e.Kind != Stream && e.Kind != Service {
		c.addf(p.dot("kind"), "%.40q is not a kind of export: use stream or service", e.Kind)
	}
	c.linkAddress(p.dot("address"), e.Address)
	if len(e.To) == 0 {
		c.addf(p.dot("to"), "name at least one root that may import it")
	}
	for i, to := range e.To {
		project, all := strings.CutSuffix(to, ".*")
		switch {
		case all:
			c.slug(p.dot("to").at(i), project)
		case strings.Contains(to, "."):
			c.root(p.dot("to").at(i), to)
		case !nkeys.IsValidPublicAccountKey(to):
			// Not quoted: it may be a seed pasted in place of the public key.
			c.addf(p.dot("to").at(i), `use a root ("project.scope" or "project._"), "project.*" or a NATS account's public key`)
		}
	}
}

func (c *checker) imported(p path, link *Import) {
	c.slug(p.dot("name"), link.Name)
	c.scopeSlug(p, link.ScopeSlug)
	switch {
	case link.Token != "" && (link.From != "" || link.Export != ""):
		c.addf(p.dot("token"), "give either from and export, or token, not both")
	case link.Token != "":
	case link.From == "" || link.Export == "":
		c.addf(p, "give both from and export, or else token")
	default:
		c.root(p.dot("from"), link.From)
		c.slug(p.dot("export"), link.Export)
	}
	for i, actorType := range link.Allow {
		if err := CheckActorType(actorType); err != nil && actorType != "*" {
			c.addf(p.dot("allow").at(i), `%v, or "*" for all`, err)
		}
	}
}

func (c *checker) collector(p path, collector *Collector) {
	c.slug(p.dot("name"), collector.Name)
	c.linkAddress(p.dot("address"), collector.Address)
	c.root(p.dot("to"), collector.To)
}

func (c *checker) root(p path, s string) {
	_, err := address.ParseRoot(s)
	c.ok(p, err)
}

var wildcardReference = regexp.MustCompile(`(^|/)\$[0-9]+(/|$)`)

func (c *checker) linkAddress(p path, pattern string) {
	switch app := address.App(pattern); {
	case !c.ok(p, address.CheckPattern(pattern)):
	case address.HasWildcard(app) || strings.HasPrefix(app, "$"):
		c.addf(p, "the first segment must be a literal that does not start with $, so that a root cannot pass on what it imported")
	case wildcardReference.MatchString(pattern):
		c.addf(p, "a segment such as $1 cannot be shared: NATS reads it as a reference to a wildcard")
	}
}
