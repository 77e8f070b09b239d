package state

import (
	"slices"
	"strings"
	"time"

	"github.com/nats-io/jwt/v2"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/project"
	"github.com/scopewire/scopewire/natsauth"
)

// The statuses of an import.
const (
	linkActive    = "active"
	linkWithdrawn = "withdrawn" // not offered to this root, or no longer
	linkExpired   = "expired"
	linkSuspended = "suspended" // one of the two roots is inactive
	linkOverlaps  = "overlapping"
)

func everyRootOf(slug string) string { return slug + ".*" }

// importSite is where an import is declared: in a root, or for a whole project.
type importSite struct {
	kind string
	root address.Root
}

func siteOf(recordKey string, i *importRecord) importSite {
	kind, _, _ := strings.Cut(recordKey, ".")
	return importSite{kind: kind, root: i.Root}
}

// owner is the site's part of a record key.
func (at importSite) owner() string {
	if at.kind == kindProjectImport {
		return at.root.Project
	}
	return at.root.String()
}

func (e *exportRecord) offeredAt(at importSite) bool {
	return slices.Contains(e.Export.To, everyRootOf(at.root.Project)) ||
		at.kind == kindImport && slices.Contains(e.Export.To, at.root.String())
}

// from returns the exporting root, which is zero for an outside account.
func (i *importRecord) from() address.Root {
	root, _ := address.ParseRoot(i.Import.From)
	return root
}

// link is an import joined with the export that it names.
type link struct {
	*importRecord
	status string
	// The rest is known only while the export is offered.
	exporter *Root // nil for an outside account
	service  bool
	pattern  string // the exported address, or an outside subject spelled as one
	subjects []string
	expires  time.Time
}

func (s *State) resolve(i *importRecord, at importSite, now time.Time) link {
	l := link{importRecord: i, status: linkWithdrawn}
	if o := i.Outside; o != nil {
		l.service, l.subjects, l.expires = o.Service, []string{o.Subject}, o.ExpiresAt
		l.pattern = strings.NewReplacer(".", "/", "*", "+", ">", "#").Replace(o.Subject)
	} else {
		e := get[exportRecord](s, kindExport, i.Import.From, i.Import.Export)
		exporter, err := s.Root(i.from())
		if e == nil || err != nil || i.ExporterDeleted || !e.offeredAt(at) {
			return l
		}
		l.exporter, l.service, l.pattern = exporter, e.Export.Kind == project.Service, e.Export.Address
		l.subjects, l.expires = exporter.Name.Subjects(l.pattern), e.Export.ExpiresAt.Time
	}
	switch {
	case !l.expires.IsZero() && !l.expires.After(now):
		l.status = linkExpired
	case l.exporter != nil && !l.exporter.Active, s.liveAccount(at.root) == "":
		l.status = linkSuspended
	default:
		l.status = linkActive
	}
	return l
}

func (l link) source() string {
	if l.Outside != nil {
		return l.Outside.Account
	}
	return l.Import.From
}

// overlaps reports whether some message would arrive over both links.
func (l link) overlaps(other link) bool {
	return l.pattern != "" && other.pattern != "" && l.source() == other.source() &&
		l.service == other.service && address.Overlap(l.pattern, other.pattern)
}

// mount returns the address at which the link's traffic appears, less wildcards.
func (l link) mount() string {
	if l.service {
		return address.Services + "/" + l.Import.Name
	}
	return address.Shared + "/" + l.Import.Name
}

// splitLiterals cuts a pattern or subject before its first wildcard. The rest
// keeps its leading separator.
func splitLiterals(text, separator string, wildcards ...string) (literals, rest string) {
	parts := strings.Split(text, separator)
	first := slices.IndexFunc(parts, func(part string) bool { return slices.Contains(wildcards, part) })
	if first < 0 {
		return text, ""
	}
	return strings.Join(parts[:first], separator), separator + strings.Join(parts[first:], separator)
}

// links resolves all that a root imports, its project's imports first. If two have
// the same name or overlap, which a change to an export can cause, the later one
// carries no traffic.
func (s *State) links(name address.Root, now time.Time) []link {
	var links []link
	add := func(at importSite) {
		for _, i := range under[importRecord](s, at.kind, at.owner()) {
			if i.from() == name {
				continue // a project's import of one of its own scopes
			}
			l := s.resolve(i, at, now)
			clashes := func(o link) bool { return o.Import.Name == i.Import.Name || o.status == linkActive && l.overlaps(o) }
			if l.status == linkActive && slices.ContainsFunc(links, clashes) {
				l.status = linkOverlaps
			}
			links = append(links, l)
		}
	}
	if name.Scope != "" {
		add(importSite{kind: kindProjectImport, root: name})
	}
	add(importSite{kind: kindImport, root: name})
	return links
}

// addLinks puts a root's exports, imports and collectors into its account.
func (s *State) addLinks(account *natsauth.Account, root *Root, now time.Time) {
	for _, e := range under[exportRecord](s, kindExport, root.Name.String()) {
		if e.Export.ExpiresAt.Passed(now) {
			continue
		}
		for _, subject := range root.Name.Subjects(e.Export.Address) {
			addExport(account, natsauth.Export{Subject: subject, Service: e.Export.Kind == project.Service})
		}
		for _, to := range e.Export.To {
			if signer := e.Signers[to]; signer != "" {
				account.Signers = append(account.Signers, signer)
			}
		}
	}
	for _, l := range s.links(root.Name, now) {
		if l.status != linkActive {
			continue
		}
		for _, subject := range l.subjects {
			_, wildcards := splitLiterals(subject, ".", "*", ">")
			i := natsauth.Import{Subject: subject, Local: root.Name.Subject(l.mount()) + wildcards, Service: l.service}
			if l.exporter == nil {
				i.Account, i.Token = l.Outside.Account, l.Import.Token
			} else {
				i.Account, i.Exporter, i.ExpiresAt = l.exporter.Account, l.exporter.record.secret, unixOrZero(l.expires)
			}
			account.Imports = append(account.Imports, i)
		}
	}
	// A collector is a service that each scope imports at its own addresses. A scope's
	// activation token covers only $scopes/<that scope>, so no scope can pose as
	// another, and a new scope changes no account but its own.
	for _, c := range reaching[collectorRecord](s, kindCollector, root.Name.Project) {
		if c.To == root.Name {
			addExport(account, natsauth.Export{Subject: root.Name.Subject(address.Scopes + "/#"), Service: true})
		}
	}
	for _, c := range under[collectorRecord](s, kindCollector, root.Name.Project) {
		if c.To == root.Name || root.Name.Scope == "" {
			continue
		}
		to, err := s.ActiveRoot(c.To)
		if err != nil {
			continue
		}
		locals := root.Name.Subjects(c.Collector.Address)
		for i, subject := range c.To.Subjects(address.Scopes + "/" + root.Name.Scope + "/" + c.Collector.Address) {
			account.Imports = append(account.Imports, natsauth.Import{
				Account: to.Account, Exporter: to.record.secret, Subject: subject, Local: locals[i], Service: true,
			})
		}
	}
}

// unixOrZero rounds up, so that NATS ends a link no earlier than the gateways do.
func unixOrZero(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.Add(time.Second - 1).Unix()
}

// addExport keeps only the widest exports, since NATS refuses one that lies
// inside another. All are private, and each activation token names its own subject.
func addExport(account *natsauth.Account, export natsauth.Export) {
	for i, other := range account.Exports {
		inner, outer := export.Subject, other.Subject
		if !jwt.Subject(inner).IsContainedIn(jwt.Subject(outer)) {
			inner, outer = outer, inner
		}
		if other.Service != export.Service || !jwt.Subject(inner).IsContainedIn(jwt.Subject(outer)) {
			continue
		}
		// NATS takes a final * to hold a >, and so refuses that pair too. Widen to hold both.
		export.Subject = outer
		if strings.HasSuffix(inner, ">") {
			export.Subject = outer[:len(outer)-1] + ">"
		}
		account.Exports = slices.Delete(account.Exports, i, i+1)
		addExport(account, export)
		return
	}
	account.Exports = append(account.Exports, export)
}

// Route is the far end of a link, as the importing root sees it.
type Route struct {
	// From is the other root's name, or an outside account's key.
	From    string
	Account string
	// Prefix is what the link's mount replaces in the other root's addresses.
	Prefix string
}

// Routes maps each live mount of a root, such as "$shared/prices", to its far end.
func (s *State) Routes(name address.Root, now time.Time) map[string]Route {
	var routes map[string]Route
	for _, l := range s.links(name, now) {
		if l.status != linkActive {
			continue
		}
		route := Route{From: l.source(), Account: l.source()}
		if l.exporter != nil {
			route.Account = l.exporter.Account
			route.Prefix, _ = splitLiterals(l.pattern, "/", "+", "#")
		}
		if routes == nil {
			routes = map[string]Route{}
		}
		routes[l.mount()] = route
	}
	return routes
}

// Collected returns the scope behind "$scopes/<scope>" in a root that collects.
func (s *State) Collected(name address.Root, scope string) (Route, bool) {
	for _, c := range reaching[collectorRecord](s, kindCollector, name.Project) {
		if c.To == name {
			from := address.Root{Project: c.Project, Scope: scope}
			account := s.liveAccount(from)
			return Route{From: from.String(), Account: account}, account != ""
		}
	}
	return Route{}, false
}
