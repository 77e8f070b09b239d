package accounts

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/project"
	"github.com/scopewire/scopewire/natsauth"
)

// ScopeInfo is a scope with its root and account.
type ScopeInfo struct {
	Scope
	Root    string `json:"root"`
	Account string `json:"account"`
}

// current returns the scope as it is in force.
func (r *rootRecord) current() Scope {
	scope := r.Scope
	scope.IsActive = new(r.active())
	return scope
}

func (r *rootRecord) info() (ScopeInfo, bool) {
	return ScopeInfo{Scope: r.current(), Root: r.Name.String(), Account: r.Account}, r.Name.Scope != ""
}

// Scopes lists a project's scopes.
func (s *State) Scopes(slug string, page Page) (List[ScopeInfo], error) {
	_, err := s.project(slug)
	return list(s, page, (*rootRecord).info, kindRoot, slug), err
}

// RootNames lists the roots of one project, or with slug "" of all, that keep picks.
func (s *State) RootNames(slug string, page Page, keep func(address.Root) bool) List[address.Root] {
	tokens := []string{kindRoot}
	if slug != "" {
		tokens = append(tokens, slug)
	}
	return list(s, page, func(r *rootRecord) (address.Root, bool) { return r.Name, keep(r.Name) }, tokens...)
}

func (s *State) scope(slug, scope string) (*rootRecord, error) {
	if err := address.CheckSlug(scope); err != nil {
		return nil, invalid("scope", err)
	}
	root, err := s.Root(address.Root{Project: slug, Scope: scope})
	if err != nil {
		return nil, err
	}
	return root.record, nil
}

// Scope looks one scope up.
func (s *State) Scope(slug, scope string) (ScopeInfo, error) {
	r, err := s.scope(slug, scope)
	if err != nil {
		return ScopeInfo{}, err
	}
	info, _ := r.info()
	return info, nil
}

// PutScope creates or replaces a scope.
func (s *Store) PutScope(ctx context.Context, slug string, scope Scope) (ScopeInfo, Outcome, error) {
	return s.writeScope(ctx, slug, scope.Slug, func(*tx) (Scope, error) { return scope, nil })
}

// UpdateScope changes a scope through edit, which gets a copy of the latest
// version and may run more than once. Two updates at once never lose one.
func (s *Store) UpdateScope(ctx context.Context, slug, scope string, edit func(*Scope) error) (ScopeInfo, Outcome, error) {
	return s.writeScope(ctx, slug, scope, func(t *tx) (Scope, error) {
		r, err := t.scope(slug, scope)
		if err != nil {
			return Scope{}, err
		}
		return edited(r.current(), edit)
	})
}

func (s *Store) writeScope(ctx context.Context, slug, scopeSlug string, next func(*tx) (Scope, error)) (info ScopeInfo, outcome Outcome, err error) {
	name, created := address.Root{Project: slug, Scope: scopeSlug}, false
	event := rootEvent("", name, scopeSlug)
	outcome, err = s.change(ctx, event, func(t *tx) error {
		if _, err := t.project(slug); err != nil {
			return err
		}
		scope, err := next(t)
		if err != nil {
			return err
		}
		scope.Slug = scopeSlug
		if err := scope.Check(); err != nil {
			return err
		}
		created = get[rootRecord](t.State, kindRoot, name.String()) == nil
		if created {
			t.warnIfRemoved(name)
		}
		r := t.rootOrNew(name)
		event.Action = "scope." + verb(created, r.active(), scope.Active())
		r.ownership = r.after(r.active(), scope.Active())
		r.Scope, r.Implicit = scope, false
		t.putRoot(r)
		info, _ = r.info()
		return nil
	})
	outcome.Created = created
	return info, outcome, err
}

// DeleteScope deletes a scope with its actors, keys, links and data, and the data
// of any removed scope of that slug. A scope made later with it is a new account.
func (s *Store) DeleteScope(ctx context.Context, slug, scope string) (Outcome, error) {
	name := address.Root{Project: slug, Scope: scope}
	return s.change(ctx, rootEvent("scope.delete", name, scope), func(t *tx) error {
		_, err := t.scope(slug, scope)
		if err != nil && !errors.Is(err, fault.NotFound) {
			return err
		}
		switch erased := t.eraseRemoved(name.String()); {
		case !erased && err != nil:
			return err
		case erased && err == nil:
			t.warn("the data of an earlier scope of this slug, which a document had removed, is erased too")
		}
		t.warnIfDeclared("scope", kindRoot, name.String())
		return t.deleteRoots(slug, time.Time{}, func(r address.Root) bool { return r == name })
	})
}

// EnsureRoot returns a root that an auth file or backend names, and creates it
// if need be. A project that came from a document never gains a scope this way.
func (s *Store) EnsureRoot(ctx context.Context, name address.Root, scopeName string) (*Root, error) {
	if root, err := s.State().Root(name); err == nil {
		return root, nil
	}
	refusal := func(state *State) error {
		if p := get[projectRecord](state, kindProject, name.Project); p != nil && !p.Implicit {
			_, err := state.Root(name)
			return err
		}
		return nil
	}
	if err := refusal(s.State()); err != nil {
		return nil, err
	}
	_, err := s.change(ctx, rootEvent("scope.create", name, name.Scope), func(t *tx) error {
		if err := refusal(t.State); err != nil {
			return err
		}
		if get[projectRecord](t.State, kindProject, name.Project) == nil {
			settings := project.Settings{Name: name.Project, Slug: name.Project}
			t.put(projectRecord{ID: rand.Text(), Slug: name.Project, Settings: settings, Implicit: true}, kindProject, name.Project)
			t.ensureRoot(address.Root{Project: name.Project})
		}
		if get[rootRecord](t.State, kindRoot, name.String()) == nil {
			r := t.rootOrNew(name)
			r.Implicit, r.Scope = true, Scope{Slug: name.Scope, Name: scopeName}
			if r.Scope.Check() != nil {
				r.Scope.Name = name.Scope
			}
			t.putRoot(r)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return s.State().Root(name)
}

// rootOrNew returns a copy of the root's record, or one with a new account.
func (t *tx) rootOrNew(name address.Root) rootRecord {
	if r := get[rootRecord](t.State, kindRoot, name.String()); r != nil {
		return *r
	}
	secret := natsauth.NewSecret()
	account := secret.Account()
	return rootRecord{Name: name, Account: account, Sealed: t.keys.Seal(account, secret)}
}

func (t *tx) putRoot(r rootRecord) { t.put(r, kindRoot, r.Name.String()) }

func (t *tx) ensureRoot(name address.Root) { t.putRoot(t.rootOrNew(name)) }

// deleteRoots deletes the project's roots that pick chooses, and everything that
// would otherwise open or feed a later root of the same name. Their data is kept
// until the time given, or with the zero time erased.
func (t *tx) deleteRoots(slug string, keepUntil time.Time, pick func(address.Root) bool) (err error) {
	gone := map[string]bool{}
	for k, r := range under[rootRecord](t.State, kindRoot, slug) {
		if !pick(r.Name) {
			continue
		}
		gone[r.Name.String()] = true
		tombstone := accountRecord{Deleted: true}
		if !keepUntil.IsZero() {
			tombstone.Removal, tombstone.Erased = &removal{Root: *r, Until: keepUntil}, true
		}
		// A node that was down would bring a deleted account back, but not past a newer JWT.
		err = errors.Join(err, t.sign(r, &natsauth.Account{Name: "deleted"}, tombstone))
		t.delete(k)
	}
	if len(gone) > 0 {
		t.deleteDependents(slug, gone)
	}
	return err
}

// deleteDependents ends all that refers to the project's roots of these names.
func (t *tx) deleteDependents(slug string, gone map[string]bool) {
	for name := range gone {
		for _, kind := range []string{kindLedger, kindExport, kindImport} {
			t.deleteUnder(kind, name)
		}
	}
	for k, a := range under[actorRecord](t.State, kindActor, slug) {
		if gone[a.root(slug).String()] {
			t.deleteActor(k)
		}
	}
	for k, apiKey := range under[apiKeyRecord](t.State, kindAPIKey) {
		if gone[apiKey.Key.Root] {
			t.delete(k)
		}
	}
	t.withdrawOffers(func(to string) bool { return gone[to] })
	for _, kind := range []string{kindImport, kindProjectImport} {
		for k, i := range under[importRecord](t.State, kind) {
			if gone[i.Import.From] {
				severed := *i
				severed.Severed = true
				t.put(severed, k)
			}
		}
	}
	for k, c := range under[collectorRecord](t.State, kindCollector) {
		if gone[c.To.String()] {
			t.delete(k)
		}
	}
}

func notFound(what, name, owner string) error {
	return fault.New(fault.NotFound, "%s has no %s %.120q", owner, what, name)
}
