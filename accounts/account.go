package accounts

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/project"
	"github.com/scopewire/scopewire/natsauth"
)

// gatewayOnlySigner signs tokens for the gateway door alone. No account lists it.
const gatewayOnlySigner = "gateway-door"

// signer names the key for a root's direct tokens. Tokens that take their grants
// from the rules for an ad hoc actor type have a key per type: their holders are
// recorded nowhere, so when the rules give that type less, only dropping the key
// can end them, and it spares everyone else.
func (r *Root) signer(ruleType string) string {
	name := fmt.Sprintf("user/%d/%d", r.record.Epoch, r.record.DirectEpoch)
	if ruleType == "" {
		return name
	}
	return fmt.Sprintf("%s/%s/%d/%d", name, ruleType, r.project.RuleEpochs[ruleType], r.record.RuleEpochs[ruleType])
}

// accountOf derives a root's account from state. It is the only place that does.
func (s *State) accountOf(root *Root, keys *natsauth.Keys, now time.Time) *natsauth.Account {
	account := &natsauth.Account{Name: root.Name.String()}
	if !root.Active {
		return account
	}
	account.Signers = []string{natsauth.GatewaySigner, root.signer("")}
	for _, actorType := range project.ActorTypes() {
		account.Signers = append(account.Signers, root.signer(actorType))
	}
	if account.MaxConnections = -1; root.Limits.MaxConnections > 0 {
		account.MaxConnections = root.Limits.MaxConnections + int64(len(root.record.Seats))
	}
	account.Revoked = s.revoked(root, now)
	s.addLinks(account, root, now)
	for _, pattern := range root.Rules.HistoryPatterns() {
		account.Imports = append(account.Imports, natsauth.Import{
			Account: keys.StoreAccount(), Service: true,
			Subject: key(Capture, root.Account, address.Tokens(pattern)), Local: root.Name.Subject(pattern),
		})
	}
	return account
}

// signed reports whether the stored JWT already says what account does.
func (s *State) signed(root *Root, account *natsauth.Account, keys *natsauth.Keys) bool {
	stored := get[accountRecord](s, kindAccount, root.Account)
	return stored != nil && stored.Digest == account.Digest() && stored.Generation >= keys.Generation
}

// signAccounts stores new JWTs for up to signBatch roots, and returns the roots
// that it did not get to.
func (t *tx) signAccounts(roots []address.Root) (rest []address.Root, err error) {
	for count := 0; len(roots) > 0 && count < signBatch; roots = roots[1:] {
		root, missing := t.Root(roots[0])
		if missing != nil {
			continue
		}
		if account := t.accountOf(root, t.keys, t.now); !t.signed(root, account, t.keys) {
			err = errors.Join(err, t.sign(root.record, account, accountRecord{}))
			count++
		}
	}
	return roots, err
}

// sign fills in record and stores it.
func (t *tx) sign(root *rootRecord, account *natsauth.Account, record accountRecord) (err error) {
	record.Account, record.Root, record.Digest = root.Account, root.Name, account.Digest()
	record.IssuedAt, record.Generation = t.now.Unix(), t.keys.Generation
	if old := get[accountRecord](t.State, kindAccount, root.Account); old != nil {
		// Nodes that compare copies keep the later one, and cannot order a tie.
		record.IssuedAt = max(record.IssuedAt, old.IssuedAt+1)
	}
	if slices.ContainsFunc(account.Imports, func(i natsauth.Import) bool { return i.Exporter != nil }) {
		if record.Rank = 2; len(account.Exports) > 0 {
			record.Rank = 1
		}
	}
	if slices.ContainsFunc(account.Imports, func(i natsauth.Import) bool { return !i.Service }) {
		// A subscription made while a node applies an update misses the imported
		// streams, unless the update also changes the list of them. This import
		// changes every time. It is not part of the digest.
		account.Imports = append(account.Imports, natsauth.Import{
			Account: t.keys.StoreAccount(), Subject: key(nudge, strconv.FormatInt(record.IssuedAt, 10)), Local: "_SCOPEWIRE." + nudge,
		})
	}
	if record.JWT, err = t.keys.SignAccount(root.secret, account, record.IssuedAt); err != nil && !t.putsLink {
		// A link that NATS would refuse must not stand in the way of a revocation.
		t.log.Error("a root's links carry no traffic until one of them is changed", "root", root.Name, "error", err)
		account.Exports, account.Imports = nil, nil
		record.JWT, err = t.keys.SignAccount(root.secret, account, record.IssuedAt)
	}
	if err != nil {
		return fault.New(fault.Conflict, "%v", err)
	}
	t.put(record, kindAccount, root.Account)
	return nil
}

// rootsToSign lists the roots whose accounts the transaction may have changed.
func (t *tx) rootsToSign() []address.Root {
	roots, projects, partners := map[address.Root]bool{}, map[string]bool{}, map[address.Root]bool{}
	for k := range t.writes {
		for _, s := range []*State{t.before, t.State} {
			switch r := s.record(k).(type) {
			case *projectRecord:
				projects[r.Slug] = projects[r.Slug] || t.before.shapeOf(r.Slug) != t.shapeOf(r.Slug)
			case *rootRecord:
				roots[r.Name] = true
				partners[r.Name] = partners[r.Name] || t.before.liveAccount(r.Name) != t.liveAccount(r.Name)
			case *ledgerRecord:
				roots[r.Root] = true
			case *exportRecord:
				roots[r.Root], partners[r.Root] = true, true
			case *importRecord:
				roots[r.Root] = true
				projects[r.Root.Project] = projects[r.Root.Project] || strings.HasPrefix(k, kindProjectImport)
			case *collectorRecord:
				roots[r.To], projects[r.Project] = true, true
			}
		}
	}
	changed := maps.Clone(projects)
	moved := func(root address.Root) bool { return partners[root] || changed[root.Project] }
	if slices.Contains(slices.Collect(maps.Values(partners)), true) || slices.Contains(slices.Collect(maps.Values(changed)), true) {
		for _, i := range under[importRecord](t.State, kindImport) {
			roots[i.Root] = roots[i.Root] || moved(i.from())
		}
		for _, i := range under[importRecord](t.State, kindProjectImport) {
			projects[i.Root.Project] = projects[i.Root.Project] || moved(i.from())
		}
		for _, c := range under[collectorRecord](t.State, kindCollector) {
			projects[c.Project] = projects[c.Project] || moved(c.To)
		}
	}
	// Roots that were edited come first: a fault in their accounts refuses the edit.
	var names []address.Root
	for name, wanted := range roots {
		if wanted {
			names = append(names, name)
		}
	}
	for slug, wanted := range projects {
		if !wanted {
			continue
		}
		for _, r := range under[rootRecord](t.State, kindRoot, slug) {
			if !roots[r.Name] {
				names = append(names, r.Name)
			}
		}
	}
	return names
}

// shapeOf sums up what a project's record puts into its roots' accounts.
func (s *State) shapeOf(slug string) string {
	p := get[projectRecord](s, kindProject, slug)
	if p == nil {
		return ""
	}
	return fmt.Sprint(p.Suspended, p.Settings.Limits.Effective().MaxConnections, p.RuleEpochs, s.rules(slug).HistoryPatterns())
}

// liveAccount returns an active root's account, else "".
func (s *State) liveAccount(name address.Root) string {
	if root, err := s.Root(name); err == nil && root.Active {
		return root.Account
	}
	return ""
}
