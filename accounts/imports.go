package accounts

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/project"
)

// ImportInfo is an import with the state of its link.
type ImportInfo struct {
	Name   string   `json:"name"`
	From   string   `json:"from"`
	Export string   `json:"export,omitzero"`
	Allow  []string `json:"allow,omitzero"`
	// Kind and Address, where the traffic appears, are known while it is offered.
	Kind    string `json:"kind,omitzero"`
	Address string `json:"address,omitzero"`
	// Status is active, withdrawn, expired, suspended or overlapping.
	Status    string    `json:"status"`
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
	// ProjectWide marks an import that the project declares for every scope.
	ProjectWide bool `json:"projectWide,omitzero"`
}

func (l link) info(viewer address.Root) ImportInfo {
	info := ImportInfo{
		Name: l.Import.Name, From: l.source(), Export: l.Import.Export, Allow: l.Import.Allow,
		Status: l.status, ExpiresAt: l.expires, ProjectWide: l.Root != viewer,
	}
	if l.pattern != "" {
		_, wildcards := splitLiterals(l.pattern, "/", "+", "#")
		if info.Kind, info.Address = project.Stream, l.mount()+wildcards; l.service {
			info.Kind = project.Service
		}
	}
	return info
}

// Imports lists what a root imports, its project's imports included.
func (s *State) Imports(name address.Root, page Page) (List[ImportInfo], error) {
	result := List[ImportInfo]{Items: []ImportInfo{}}
	for _, l := range s.links(name, time.Now()) {
		if l.Import.Name > page.After {
			result.Items = append(result.Items, l.info(name))
		}
	}
	slices.SortFunc(result.Items, func(a, b ImportInfo) int { return strings.Compare(a.Name, b.Name) })
	if size := page.size(); len(result.Items) > size {
		result.Items, result.Next = result.Items[:size], result.Items[size-1].Name
	}
	_, err := s.Root(name)
	return result, err
}

// Import looks one of a root's imports up.
func (s *State) Import(name address.Root, importName string) (ImportInfo, error) {
	for _, l := range s.links(name, time.Now()) {
		if l.Import.Name == importName {
			return l.info(name), nil
		}
	}
	return ImportInfo{}, notFound("import", importName, name.String())
}

func (s *State) projectImportInfo(i *importRecord) (ImportInfo, bool) {
	return s.resolve(i, importSite{kind: kindProjectImport, root: i.Root}, time.Now()).info(address.Root{}), true
}

// ProjectImports lists the imports that every scope of a project has.
func (s *State) ProjectImports(slug string, page Page) (List[ImportInfo], error) {
	_, err := s.project(slug)
	return list(s, page, s.projectImportInfo, kindProjectImport, slug), err
}

// ProjectImport looks one of a project's imports up.
func (s *State) ProjectImport(slug, importName string) (ImportInfo, error) {
	i := get[importRecord](s, kindProjectImport, slug, importName)
	if i == nil {
		return ImportInfo{}, notFound("import", importName, "project "+slug)
	}
	info, _ := s.projectImportInfo(i)
	return info, nil
}

// PutImport accepts an export into the root. On return the link carries traffic.
func (s *Store) PutImport(ctx context.Context, name address.Root, i Import) (ImportInfo, Outcome, error) {
	return s.putImport(ctx, rootEvent("import.put", name, i.Name), importSite{kind: kindImport, root: name}, i)
}

// PutProjectImport accepts an export to "project.*" into every scope of the
// project, present and future.
func (s *Store) PutProjectImport(ctx context.Context, slug string, i Import) (ImportInfo, Outcome, error) {
	if i.Token != "" {
		return ImportInfo{}, Outcome{}, fault.New(fault.InvalidRequest, "token: an activation token names one account, so import it in that root")
	}
	return s.putImport(ctx, projectEvent("import.put", slug, i.Name), importSite{kind: kindProjectImport, root: address.Root{Project: slug}}, i)
}

func (s *Store) putImport(ctx context.Context, event *Event, at importSite, i Import) (info ImportInfo, outcome Outcome, err error) {
	i.ScopeSlug, i.Token = at.root.Scope, bareToken(i.Token)
	if err := i.Check(); err != nil {
		return info, outcome, err
	}
	if at.kind == kindImport && i.From == at.root.String() {
		return info, outcome, fault.New(fault.InvalidRequest, "from: a root cannot import from itself")
	}
	record, created := importRecord{Root: at.root, Import: i}, false
	if i.Token != "" {
		if record.Outside, err = s.checkActivation(ctx, at.root, i.Token); err != nil {
			return info, outcome, err
		}
	}
	outcome, err = s.change(ctx, event, func(t *tx) error {
		if _, err := t.ActiveRoot(at.root); err != nil {
			return err
		}
		l := t.resolve(&record, at, t.now)
		if l.status != linkActive {
			// One answer for every cause, so that a root learns nothing of others.
			return fault.New(fault.NotOffered, "that export is not on offer to %s: its root must export it to you first", at.owner())
		}
		record.ownership, created = t.ownerOf(at.kind, at.owner(), i.Name)
		t.put(record, at.kind, at.owner(), i.Name)
		info = l.info(at.root)
		info.ProjectWide = at.kind == kindProjectImport
		return t.checkLinks()
	})
	outcome.Created = created
	return info, outcome, err
}

// DeleteImport ends a root's import.
func (s *Store) DeleteImport(ctx context.Context, name address.Root, importName string) (Outcome, error) {
	return s.remove(ctx, rootEvent("import.delete", name, importName), kindImport, name.String(), importName)
}

// DeleteProjectImport ends an import in every scope of a project.
func (s *Store) DeleteProjectImport(ctx context.Context, slug, importName string) (Outcome, error) {
	if _, err := s.State().project(slug); err != nil {
		return Outcome{}, err
	}
	return s.remove(ctx, projectEvent("import.delete", slug, importName), kindProjectImport, slug, importName)
}

// bareToken takes a token out of the lines that nsc writes around it.
func bareToken(text string) string {
	token, _ := jwt.ParseDecoratedJWT([]byte(text)) // it never fails, and returns other text as it is
	return cmp.Or(strings.TrimSpace(token), text)
}

// checkActivation verifies an outside account's token against that account as
// NATS holds it. NATS itself would accept a bad one and deliver nothing.
func (s *Store) checkActivation(ctx context.Context, name address.Root, token string) (*outsideExport, error) {
	root, err := s.State().Root(name)
	if err != nil {
		return nil, err
	}
	act, err := jwt.DecodeActivationClaims(token)
	if err != nil {
		return nil, fault.New(fault.InvalidRequest, "token: this is not a NATS activation token")
	}
	if act.Subject != root.Account {
		return nil, fault.New(fault.InvalidRequest, "token: it was made for another account; this root's is %s", root.Account)
	}
	offer := &outsideExport{Account: cmp.Or(act.IssuerAccount, act.Issuer), Subject: string(act.ImportSubject), Service: act.IsService()}
	if act.Expires != 0 {
		offer.ExpiresAt = time.Unix(act.Expires, 0).UTC()
	}
	if !nkeys.IsValidPublicAccountKey(offer.Account) || !mappable(offer.Subject) {
		return nil, fault.New(fault.InvalidRequest, "token: its subject must start with a literal, and no token of it with $")
	}
	held, err := s.cluster.lookup(ctx, offer.Account)
	if err != nil {
		return nil, unavailable(err)
	}
	exporter := newestAccount(held)
	_, managed := s.State().RootOf(offer.Account)
	if exporter == nil || managed || !exporter.DidSign(act) || !slices.ContainsFunc(exporter.Exports, func(e *jwt.Export) bool {
		// IsClaimRevoked would refuse a token with no issue time, which NATS accepts.
		revoked := e.Revocations.IsRevoked(act.Subject, time.Unix(act.IssuedAt, 0))
		return e.Type == act.ImportType && act.ImportSubject.IsContainedIn(e.Subject) && !revoked
	}) {
		return nil, fault.New(fault.NotOffered, "token: its account does not export that subject, did not sign the token, or has revoked it")
	}
	return offer, nil
}

// mappable reports whether a subject can be mounted under a link's name. NATS
// reads a token such as $1 as a reference to a wildcard.
func mappable(subject string) bool {
	return subject != "" && subject[0] != '*' && subject[0] != '>' && !strings.Contains("."+subject, ".$") && !strings.ContainsAny(subject, " \t\r\n{}")
}
