package state

import (
	"strings"
	"sync/atomic"
	"time"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/natsauth"
)

// kind says what a write of one kind of record does to rights, accounts and other
// records. How documents declare and export it is in apply.go and projects.go.
//
// To add a kind, add its type to records.go and its row to the table below. Every field
// must be set: where nothing follows, say so with a function from the end of this file.
//
// A function that gets a state and a key is called only if that state has the record.
// Those that get no key run for the kinds in no fixed order. Many read the project or
// root from the key, so those must be its second and third tokens.
type kind struct {
	// empty returns a record to decode into, and unseal then opens its secrets.
	empty  func() any
	unseal func(keys *natsauth.Keys, record any) error
	// order places the write of a key among those of its transaction.
	order func(t *Tx, k string) writeOrder
	// needsProject says whether the record has no effect while its project is missing.
	needsProject func() bool
	// shapesRules reports whether a change to the record, which either state may lack, changes
	// its project's rules. That counts as a change to the whole project.
	shapesRules func(before, after *State, k string) bool
	// recheck names the roots whose connections must be checked again when the record changes.
	recheck func(s *State, k string) reach
	// compare notes whose rights a write of the key may have reduced.
	compare func(c *comparison, k string)
	// sign notes the accounts that a write of the record may have changed.
	sign func(p *signingPlan, s *State, k string)
	// check refuses a record that an edit put and that NATS would mishandle.
	check func(t *Tx, k string) error
	// deadlines returns when time alone changes the record with a key or, given the kind's
	// prefix, any of its records.
	deadlines func(s *State, prefix string) []time.Time
	// prune drops what has expired, from every record of the kind.
	prune func(t *Tx)
	// rootsGone deletes or changes the records that refer to deleted roots of one project.
	rootsGone func(t *Tx, slug string, gone map[string]bool)
	// projectGone does the same for a deleted project, once its roots have gone.
	projectGone func(t *Tx, slug string)
	// entries returns what users know the record as, in reports and exports.
	entries func(s *State, k string) []shownEntry
}

// kinds is set by init, because its functions look kinds up themselves.
var kinds map[string]*kind

func init() {
	kinds = map[string]*kind{
		kindProject: {
			empty: func() any { return &projectRecord{derived: &derivedRules{}} }, unseal: unsealProject, order: projectOrder,
			needsProject: no, shapesRules: never, recheck: recheckProject, compare: (*comparison).noteProject, sign: (*signingPlan).project,
			check: noCheck, deadlines: noDeadlines, prune: noPruning,
			rootsGone: outlivesRoots, projectGone: deleteProjectRecord, entries: projectEntries,
		},
		kindApplied: {
			empty: empty[appliedRecord], unseal: noSecrets, order: appliedOrder,
			needsProject: no, shapesRules: never, recheck: recheckNobody, compare: noRights, sign: noAccounts,
			check: noCheck, deadlines: noDeadlines, prune: pruneDeletedRooms,
			rootsGone: outlivesRoots, projectGone: underProject(kindApplied), entries: noEntries,
		},
		kindRoom: {
			empty: empty[roomRecord], unseal: noSecrets, order: roomOrder,
			needsProject: yes, shapesRules: roomChanges, recheck: recheckNobody, compare: (*comparison).noteRoom, sign: noAccounts,
			check: noCheck, deadlines: noDeadlines, prune: noPruning,
			rootsGone: outlivesRoots, projectGone: underProject(kindRoom), entries: roomEntries,
		},
		kindActor: {
			empty: empty[actorRecord], unseal: noSecrets, order: always(orderActors),
			needsProject: yes, shapesRules: closesOrOpensARoom, recheck: recheckActorsRoot, compare: (*comparison).noteActor, sign: noAccounts,
			check: noCheck, deadlines: noDeadlines, prune: noPruning,
			rootsGone: deleteActorsOf, projectGone: underProject(kindActor), entries: actorEntries,
		},
		kindRoot: {
			empty: func() any { return &rootRecord{view: &atomic.Pointer[Root]{}} }, unseal: unsealRoot, order: always(orderRoots),
			needsProject: yes, shapesRules: never, recheck: recheckRoot, compare: (*comparison).noteRoot, sign: (*signingPlan).root,
			check: noCheck, deadlines: noDeadlines, prune: pruneGatewayConnections,
			rootsGone: outlivesRoots, projectGone: outlivesProject, entries: scopeEntries,
		},
		kindEndedTokens: {
			empty: empty[endedTokens], unseal: noSecrets, order: always(orderRevocations),
			needsProject: no, shapesRules: never, recheck: recheckRoot, compare: noRights, sign: (*signingPlan).ownRoot,
			check: noCheck, deadlines: revocationDeadlines, prune: pruneEndedTokens,
			rootsGone: underRoots(kindEndedTokens), projectGone: outlivesProject, entries: noEntries,
		},
		// A ban ends direct tokens through the record of ended tokens that is written with it.
		kindBan: {
			empty: empty[Ban], unseal: noSecrets, order: always(orderRevocations),
			needsProject: no, shapesRules: never, recheck: recheckRoot, compare: noRights, sign: noAccounts,
			check: noCheck, deadlines: noDeadlines, prune: pruneBans,
			rootsGone: withTheData(kindBan), projectGone: outlivesProject, entries: noEntries,
		},
		// Gateways check only the actors whose grants have changed; see LiveGrantsTouched.
		kindLiveGrants: {
			empty: empty[GrantsMark], unseal: noSecrets, order: always(orderRevocations),
			needsProject: no, shapesRules: never, recheck: recheckNobody, compare: noRights, sign: noAccounts,
			check: noCheck, deadlines: noDeadlines, prune: noPruning,
			rootsGone: withTheData(kindLiveGrants), projectGone: outlivesProject, entries: noEntries,
		},
		// A key that the gateway door must refuse goes together with a record of ended tokens, or its root's.
		kindTokenKey: {
			empty: empty[tokenKey], unseal: noSecrets, order: always(orderRevocations),
			needsProject: no, shapesRules: never, recheck: recheckNobody, compare: noRights, sign: (*signingPlan).ownRoot,
			check: noCheck, deadlines: tokenKeyDeadlines, prune: pruneTokenKeys,
			rootsGone: underRoots(kindTokenKey), projectGone: outlivesProject, entries: noEntries,
		},
		kindAllowance: {
			empty: empty[Allowance], unseal: noSecrets, order: always(orderRevocations),
			needsProject: no, shapesRules: never, recheck: recheckNobody, compare: noRights, sign: (*signingPlan).ownRoot,
			check: noCheck, deadlines: noDeadlines, prune: noPruning,
			rootsGone: closeCompanionsOf, projectGone: outlivesProject, entries: noEntries,
		},
		kindFence: {
			empty: empty[struct{}], unseal: noSecrets, order: always(orderRevocations),
			needsProject: no, shapesRules: never, recheck: recheckNobody, compare: noRights, sign: noAccounts,
			check: noCheck, deadlines: noDeadlines, prune: noPruning,
			rootsGone: outlivesRoots, projectGone: underProject(kindFence), entries: noEntries,
		},
		kindExport: {
			empty: empty[exportRecord], unseal: noSecrets, order: always(orderLinks),
			needsProject: no, shapesRules: never, recheck: recheckNobody, compare: noRights, sign: (*signingPlan).export,
			check: (*Tx).checkExport, deadlines: exportDeadlines, prune: noPruning,
			rootsGone: endExportsOf, projectGone: withdrawFromProject, entries: exportEntries,
		},
		kindImport: {
			empty: empty[importRecord], unseal: noSecrets, order: always(orderLinks),
			needsProject: no, shapesRules: never, recheck: recheckRoot, compare: (*comparison).noteImport, sign: (*signingPlan).ownRoot,
			check: (*Tx).checkImport, deadlines: noDeadlines, prune: noPruning,
			rootsGone: endImportsOf, projectGone: outlivesProject, entries: importEntries,
		},
		kindProjectImport: {
			empty: empty[importRecord], unseal: noSecrets, order: always(orderLinks),
			needsProject: no, shapesRules: never, recheck: recheckProject, compare: (*comparison).noteProjectImport, sign: (*signingPlan).wholeProject,
			check: (*Tx).checkImport, deadlines: noDeadlines, prune: noPruning,
			rootsGone: endImportsFrom(kindProjectImport), projectGone: underProject(kindProjectImport), entries: importEntries,
		},
		kindCollector: {
			empty: empty[collectorRecord], unseal: noSecrets, order: always(orderCollectors),
			needsProject: no, shapesRules: never, recheck: recheckNobody, compare: noRights, sign: (*signingPlan).collector,
			check: (*Tx).checkCollector, deadlines: noDeadlines, prune: noPruning,
			rootsGone: deleteCollectorsTo, projectGone: underProject(kindCollector), entries: collectorEntries,
		},
		// A credential changes only together with its actor's record, or its project's.
		kindCredential: {
			empty: empty[credentialRecord], unseal: unsealCredential, order: always(orderCredentials),
			needsProject: yes, shapesRules: never, recheck: recheckNobody, compare: noRights, sign: noAccounts,
			check: noCheck, deadlines: noDeadlines, prune: noPruning,
			rootsGone: outlivesRoots, projectGone: deleteCredentialsOf, entries: noEntries,
		},
		// An API key is looked up at every call, so no connection rests on one.
		kindAPIKey: {
			empty: empty[apiKeyRecord], unseal: noSecrets, order: always(orderCredentials),
			needsProject: no, shapesRules: never, recheck: recheckNobody, compare: noRights, sign: noAccounts,
			check: noCheck, deadlines: noDeadlines, prune: noPruning,
			rootsGone: deleteKeysOfRoots, projectGone: deleteKeysOfProject, entries: keyEntries,
		},
		// The direct tokens end through the roots' records, which are written with it.
		kindEndedKeys: {
			empty: empty[endedKeys], unseal: noSecrets, order: always(orderRevocations),
			needsProject: no, shapesRules: never, recheck: recheckKeysOwner, compare: noRights, sign: noAccounts,
			check: noCheck, deadlines: noDeadlines, prune: pruneEndedKeys,
			rootsGone: deleteEndedKeysOfRoots, projectGone: deleteEndedKeysOfProject, entries: noEntries,
		},
		kindAccount: {
			empty: empty[Account], unseal: noSecrets, order: always(orderAccounts),
			needsProject: no, shapesRules: never, recheck: recheckNobody, compare: noRights, sign: noAccounts,
			check: noCheck, deadlines: removalDeadlines, prune: pruneTombstones,
			rootsGone: outlivesRoots, projectGone: eraseRemovedOf, entries: noEntries,
		},
		kindGateway: {
			empty: empty[Gateway], unseal: noSecrets, order: always(orderLast),
			needsProject: no, shapesRules: never, recheck: recheckNobody, compare: noRights, sign: noAccounts,
			check: noCheck, deadlines: noDeadlines, prune: noPruning,
			rootsGone: outlivesRoots, projectGone: outlivesProject, entries: noEntries,
		},
		// What follows from a staged record follows from the writes in it, each by its own row.
		kindStaged: {
			empty: empty[stagedRecord], unseal: unsealStaged, order: always(orderLast),
			needsProject: no, shapesRules: never, recheck: recheckNobody, compare: noRights, sign: noAccounts,
			check: noCheck, deadlines: stagedDeadlines, prune: noPruning,
			rootsGone: outlivesRoots, projectGone: outlivesProject, entries: noEntries,
		},
	}
}

// kindOf returns the kind of a key, or nil if this version does not know it.
func kindOf(recordKey string) *kind {
	name, _, _ := strings.Cut(recordKey, ".")
	return kinds[name]
}

// projectOf returns the project that a key names in its second token.
func projectOf(recordKey string) string { return strings.SplitN(recordKey, ".", 3)[1] }

// rootOf returns the root that a key names in its second and third tokens.
func rootOf(recordKey string) address.Root {
	tokens := strings.SplitN(recordKey, ".", 4)
	root, _ := address.ParseRoot(key(tokens[1:min(len(tokens), 3)]...)) // keys are made from valid roots
	return root
}

// writeOrder matters only when a transaction takes several batches without being staged,
// and its writer dies between them. What takes rights away goes first.
type writeOrder int

const (
	orderRevocations writeOrder = iota
	orderProjects
	// A room must be closed by its own records before its last member's is changed.
	orderClosedRooms
	orderAccounts
	orderCredentials
	orderActors
	orderRoots
	orderOpenRooms
	orderLinks
	orderCollectors
	// A new project appears only when the rest of it is there.
	orderLast
)

func always(order writeOrder) func(*Tx, string) writeOrder {
	return func(*Tx, string) writeOrder { return order }
}

func projectOrder(t *Tx, k string) writeOrder {
	if t.Before.record(k) == nil {
		return orderLast
	}
	return orderProjects
}

func roomOrder(t *Tx, k string) writeOrder {
	r := get[roomRecord](t.State, k)
	if r == nil || r.Private || len(r.Room.TypeGrants) > 0 || r.current().Status == statusDisabled {
		return orderClosedRooms
	}
	return orderOpenRooms
}

func appliedOrder(t *Tx, k string) writeOrder {
	if a := get[appliedRecord](t.State, k); a != nil && !a.PrivateUntil.IsZero() {
		return orderClosedRooms
	}
	return orderLast
}

func empty[T any]() any { return new(T) }

func yes() bool { return true }

func no() bool { return false }

func roomChanges(before, after *State, k string) bool { return before.record(k) != after.record(k) }

func underProject(kind string) func(*Tx, string) {
	return func(t *Tx, slug string) { t.deleteUnder(kind, slug) }
}

func underRoots(kind string) func(*Tx, string, map[string]bool) {
	return func(t *Tx, _ string, gone map[string]bool) {
		for name := range gone {
			t.deleteUnder(kind, name)
		}
	}
}

// These say that nothing follows.

func noSecrets(*natsauth.Keys, any) error        { return nil }
func never(_, _ *State, _ string) bool           { return false }
func recheckNobody(*State, string) reach         { return reach{} }
func noRights(*comparison, string)               {}
func noAccounts(*signingPlan, *State, string)    {}
func noCheck(*Tx, string) error                  { return nil }
func noDeadlines(*State, string) []time.Time     { return nil }
func noPruning(*Tx)                              {}
func outlivesRoots(*Tx, string, map[string]bool) {}
func outlivesProject(*Tx, string)                {}
func noEntries(*State, string) []shownEntry      { return nil }
