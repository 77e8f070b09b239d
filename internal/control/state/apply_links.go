package state

import (
	"slices"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/fault"
)

// links applies the document's exports, imports and collectors.
func (a *applying) links() error {
	for _, e := range a.doc.Exports {
		root := address.Root{Project: a.slug, Scope: e.ScopeSlug}
		k := key(kindExport, root.String(), e.Name)
		stored := func() any { return get[exportRecord](a.State, k).Export }
		owner, ours := a.declare(declaration{entryName: entryName{"export", linkName(e.ScopeSlug, e.Name)}, key: k, value: e, stored: stored})
		if !ours {
			continue
		}
		if err := a.putExport(root, e, owner); err != nil {
			return err
		}
	}
	for _, i := range a.doc.Imports {
		if err := a.declareImport(kindImport, entryName{"import", linkName(i.ScopeSlug, i.Name)}, i); err != nil {
			return err
		}
	}
	for _, i := range a.doc.ProjectImports {
		if err := a.declareImport(kindProjectImport, entryName{"projectImport", i.Name}, i); err != nil {
			return err
		}
	}
	for _, c := range a.doc.Collectors {
		k := key(kindCollector, a.slug, c.Name)
		stored := func() any { return get[collectorRecord](a.State, k).Collector }
		owner, ours := a.declare(declaration{entryName: entryName{"collector", c.Name}, key: k, value: c, stored: stored})
		if !ours {
			continue
		}
		if err := a.putCollector(a.slug, c, owner); err != nil {
			return err
		}
	}
	for _, kind := range []string{kindExport, kindImport, kindProjectImport, kindCollector} {
		for _, k := range a.dropped(kind) {
			a.delete(k)
		}
	}
	if err := a.checkLinks(); err != nil {
		return err
	}
	// Two projects may import from each other, and one must be applied first. So
	// an import that nobody offers is kept, with no traffic until somebody does.
	for _, k := range slices.Concat(a.written(kindImport), a.written(kindProjectImport)) {
		if i := get[importRecord](a.State, k); i != nil {
			if l := a.resolve(i, siteOf(k, i), a.now); l.status != linkActive {
				a.warn("import %s carries no traffic: it is %s", i.Import.Name, l.status)
			}
		}
	}
	return nil
}

func (a *applying) declareImport(kind string, name entryName, i Import) error {
	i.Token = bareToken(i.Token)
	at := importSite{kind: kind, root: address.Root{Project: a.slug, Scope: i.ScopeSlug}}
	k := key(kind, at.owner(), i.Name)
	old := get[importRecord](a.State, k)
	owner, ours := a.declare(declaration{entryName: name, key: k, value: i, stored: func() any { return old.Import }})
	sameSource := old != nil && old.Import.From == i.From && old.Import.Token == i.Token
	record := importRecord{ownership: owner, Root: at.root, Import: i}
	switch {
	case ours && sameSource:
		record.ExporterDeleted, record.Outside = old.ExporterDeleted, old.Outside
	case sameSource:
		record = *old
	case !ours:
		return nil
	}
	// A token that has not worked yet is tried again by every apply.
	if kind == kindImport && i.Token != "" && record.Outside == nil {
		check := a.activations[activationUse{i.ScopeSlug, i.Token}]
		if check.err != nil && fault.From(check.err).Code.Retryable() {
			return check.err
		}
		if check.err != nil {
			a.warn("import %s waits for its token to be accepted; apply the document again then: %s", i.Name, fault.From(check.err).Hint)
		}
		record.Outside = check.offer
	}
	a.put(record, k)
	return nil
}
