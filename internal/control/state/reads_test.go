package state

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nkeys"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/project"
	"github.com/scopewire/scopewire/natsauth"
)

type edit = func(*Tx) error

const twoTenants = `
version: 1
project: {name: p}
accessScopes: [{slug: a, name: A}, {slug: b, name: B}, {slug: unused, name: U}]
apps: [{slug: chat, name: Chat, topics: [t], rooms: [{slug: open, name: O}, {slug: shut, name: S}]}]
actors:
  - {ref: ann, name: Ann, actorType: user, scopeSlug: a, roomAccess: [{appSlug: chat, roomSlug: shut, permission: pubSub}]}
  - {ref: bob, name: Bob, actorType: user, scopeSlug: b, roomAccess: [{appSlug: chat, roomSlug: shut, permission: pubSub}]}
  - {ref: uma, name: Uma, actorType: user, scopeSlug: unused}
`

const partner = `
version: 1
project: {name: q}
exports: [{name: news, kind: stream, address: news/#, to: [p.*]}]
`

func inP(scope string) address.Root { return address.Root{Project: "p", Scope: scope} }

func applyText(text string) edit {
	return func(t *Tx) error {
		doc, err := project.Parse([]byte(text))
		if err != nil {
			return err
		}
		request, err := PrepareApply(context.Background(), t.untracked(), doc, Update, nil)
		if err != nil {
			return err
		}
		return errOf(t.Apply(request))
	}
}

func errOf[T any](_ T, err error) error { return err }

func addMember(ref, scope, room string) edit {
	return func(t *Tx) error {
		grant := RoomAccess{AppSlug: "chat", RoomSlug: room, Permission: address.PubSub}
		return errOf(t.PutActor("p", Actor{Ref: ref, Name: ref, ActorType: "user", ScopeSlug: scope, RoomAccess: []RoomAccess{grant}}))
	}
}

func addKey(root string) edit {
	return func(t *Tx) error {
		_, _, err := t.CreateKey(Key{Name: "key", Root: root})
		return err
	}
}

func everyKindOfEdit(t *testing.T) map[string]edit {
	user, err := nkeys.CreateUser()
	check(t, err)
	publicKey, err := user.PublicKey()
	check(t, err)
	news, q := Import{Name: "news", From: "q._", Export: "news", Allow: []string{"user"}}, address.Root{Project: "q"}
	disable := func(a *Actor) error {
		a.Status = statusDisabled
		return nil
	}
	return map[string]edit{
		"revoke in a":     func(t *Tx) error { return t.Revoke(inP("a"), Revocation{Actor: "guest"}) },
		"revoke ann":      func(t *Tx) error { return t.Revoke(inP("a"), Revocation{Actor: "ann"}) },
		"revoke in b":     func(t *Tx) error { return t.Revoke(inP("b"), Revocation{Actor: "guest"}) },
		"revoke all of a": func(t *Tx) error { return t.Revoke(inP("a"), Revocation{}) },
		"disable ann":     func(t *Tx) error { return errOf(t.UpdateActor("p", "ann", disable)) },
		"delete ann":      func(t *Tx) error { return t.DeleteActor("p", "ann") },
		"delete bob":      func(t *Tx) error { return t.DeleteActor("p", "bob") },
		"close a room":    addMember("cy", "a", "open"),
		"add a member":    addMember("di", "b", "shut"),
		"add a room":      func(t *Tx) error { return t.PutRoom("p", "chat", Room{Slug: "new", Name: "N"}) },
		"delete a room":   func(t *Tx) error { return t.DeleteRoom("p", "chat", "open") },
		"add a scope":     func(t *Tx) error { return errOf(t.PutScope("p", Scope{Slug: "c", Name: "C"})) },
		"delete a":        func(t *Tx) error { return t.DeleteScope("p", "a") },
		"delete b":        func(t *Tx) error { return t.DeleteScope("p", "b") },
		"delete unused":   func(t *Tx) error { return t.DeleteScope("p", "unused") },
		"first use":       func(t *Tx) error { return t.UseRoot(inP("unused")) },
		"key of a":        addKey("p.a"),
		"key of b":        addKey("p.b"),
		"suspend p":       func(t *Tx) error { return t.SetProjectActive("p", false) },
		"delete p":        func(t *Tx) error { return t.DeleteProject("p") },
		"delete q":        func(t *Tx) error { return t.DeleteProject("q") },
		"withdraw":        func(t *Tx) error { return t.DeleteExport(q, "news") },
		"narrow the app":  applyText(strings.Replace(twoTenants, "topics: [t]", "topics: [u]", 1)),
		"remove a scope":  applyText(strings.NewReplacer(", {slug: unused, name: U}", "", "scopeSlug: unused", "scopeSlug: a").Replace(twoTenants)),
		"another project": applyText(strings.Replace(twoTenants, "name: p}", "name: r}", 1)),
		"export from q": func(t *Tx) error {
			return errOf(t.PutExport(q, Export{Name: "more", Kind: "stream", Address: "more/#", To: []string{"p.unused"}}))
		},
		"export from unused": func(t *Tx) error {
			return errOf(t.PutExport(inP("unused"), Export{Name: "out", Kind: "stream", Address: "chat/#", To: []string{"q._"}}))
		},
		"collect": func(t *Tx) error {
			return t.PutCollector("p", Collector{Name: "all", Address: "chat/#", To: "q._"})
		},
		"import into p": func(t *Tx) error {
			request, err := PrepareProjectImport("p", news)
			if err != nil {
				return err
			}
			return errOf(t.PutImport(request))
		},
		"allow a": allow("a", 600),
		"allow b": allow("b", 600),
		"bind a key": func(t *Tx) error {
			request, err := PrepareMint(context.Background(), t.untracked(), TokenRequest{Root: "p.a", Actor: "ann", PublicKey: publicKey}, 64<<10)
			if err != nil {
				return err
			}
			return errOf(t.MintBound(request))
		},
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// outcome is an edit that has run, with the keys that it wrote and the state that follows.
type outcome struct {
	*Tx
	written []string
	next    *State
}

func runEdit(base *State, keys *natsauth.Keys, do edit) (outcome, error) {
	t := Begin(base, keys, nil)
	t.AllowanceRoom = Capacity{Bytes: 1000, Assets: 200}
	if err := do(t); err != nil {
		return outcome{}, err
	}
	_, err := t.Conclude()
	written := slices.Concat(t.End(Batch{Records: 1 << 20, Bytes: 1 << 30})...)
	next, _ := t.Onto(base, written)
	return outcome{t, written, next}, err
}

func twoTenantsState(t *testing.T) (*State, *natsauth.Keys) {
	s, keys := Empty(), newTx(t).keys
	use := func(t *Tx) error { return cmp.Or(t.UseRoot(inP("a")), t.UseRoot(inP("b"))) }
	for _, do := range []edit{applyText(twoTenants), applyText(partner), use} {
		done, err := runEdit(s, keys, do)
		check(t, err)
		s = done.next
	}
	return s, keys
}

// describe lists all that a state holds, apart from what is random or comes from the clock.
func describe(s *State, keys *natsauth.Keys) []string {
	lines := []string{fmt.Sprint("outdated ", OutdatedRoots(s, keys, time.Now()))}
	for _, k := range RecordKeys(s) {
		var line any
		switch r := s.record(k).(type) {
		case *Account:
			line = []any{"account", r.Root, r.Deleted}
		case *credentialRecord:
			line = []any{"credential", r.Project, r.Ref}
		case *apiKeyRecord:
			line = []any{"key", r.Key.Root}
		case *rootRecord:
			line = []any{k, r.Epoch, r.DirectEpoch, r.RuleEpochs, digestOf(r.current())}
		case *projectRecord:
			line = []any{k, r.Suspended, r.RuleEpochs, digestOf(r.apps), digestOf(s.rules(r.Slug).Grants(&Actor{ActorType: "user"}, time.Now()).List())}
		case *actorRecord:
			line = []any{k, digestOf(r.current())}
		case *endedTokens:
			line = []any{k, r.MinEpoch > 0, len(r.Revoked), len(r.Bound)}
		case *appliedRecord:
			line = []any{k, r.Digests}
		case *exportRecord:
			line = []any{k, digestOf(r.Export)}
		default:
			line = []any{k, digestOf(r)}
		}
		lines = append(lines, fmt.Sprint(line))
	}
	slices.Sort(lines)
	return lines
}

func TestAnEditWithoutConflictsNeedNotRunAgain(t *testing.T) {
	t.Parallel()
	base, keys := twoTenantsState(t)
	edits, onBase, conflicts := everyKindOfEdit(t), map[string]outcome{}, map[string]bool{}
	for name, do := range edits {
		done, err := runEdit(base, keys, do)
		check(t, err)
		onBase[name] = done
	}
	for rivalName, rival := range onBase {
		for name, own := range onBase {
			pair := name + " after " + rivalName
			changes := Between(base, rival.next, rival.written)
			conflicts[pair] = len(own.Conflicts(changes)) > 0
			if some, others := slices.Sorted(slices.Values(changes.searchKeys(own.reads))), changes.searchReads(own.reads); !slices.Equal(some, others) {
				t.Errorf("%s: one search finds %q, and the other %q", pair, some, others)
			}
			if conflicts[pair] || name == rivalName {
				continue
			}
			merged, _ := own.Onto(rival.next, own.written)
			rerun, err := runEdit(rival.next, keys, edits[name])
			if err != nil {
				t.Errorf("%s has no conflict, but would be refused: %v", pair, err)
			} else if got, want := describe(merged, keys), describe(rerun.next, keys); !slices.Equal(got, want) {
				t.Errorf("%s has no conflict, but gives\n%q\nand not\n%q", pair, got, want)
			}
		}
	}
	for _, rival := range []string{"export from q", "import into p", "collect", "add a member", "key of b", "remove a scope"} {
		if conflict, ran := conflicts["another project after "+rival]; conflict || !ran {
			t.Errorf("importing a project conflicts with %s", rival)
		}
	}
	// What one tenant does leaves another's edits standing.
	for _, own := range []string{"revoke in a", "disable ann", "key of a", "first use"} {
		for _, rival := range []string{"revoke in b", "key of b", "add a scope", "another project"} {
			if conflict, ran := conflicts[own+" after "+rival]; conflict || !ran {
				t.Errorf("%s conflicts with %s", own, rival)
			}
		}
	}
}

func TestAnEditReadsAndWritesWhatItTouches(t *testing.T) {
	t.Parallel()
	small, keys := twoTenantsState(t)
	crowded, err := runEdit(small, keys, func(t *Tx) (err error) {
		for i := range 300 {
			scope := fmt.Sprint("s", i)
			err = cmp.Or(err, errOf(t.PutScope("p", Scope{Slug: scope, Name: "S"})), addMember(scope, scope, "shut")(t), addKey("p."+scope)(t))
		}
		return err
	})
	check(t, err)
	edits := everyKindOfEdit(t)
	for _, name := range []string{"revoke in a", "disable ann", "add a member", "add a room", "add a scope", "delete a", "first use", "key of a"} {
		var costs []string
		for _, base := range []*State{small, crowded.next} {
			done, err := runEdit(base, keys, edits[name])
			check(t, err)
			costs = append(costs, fmt.Sprint(len(done.reads.names), " read, ", len(done.written), " written"))
			for _, whole := range []string{"root.p.", "actor.p.", "apikey.", "credential.", "export.", "import.", "collector."} {
				if done.reads.prefixes[whole] {
					t.Errorf("%s goes through all of %s", name, whole)
				}
			}
		}
		if costs[0] != costs[1] {
			t.Errorf("%s: %s among few, and %s among many", name, costs[0], costs[1])
		}
	}
	for _, name := range []string{"close a room", "import into p"} {
		done, err := runEdit(crowded.next, keys, edits[name])
		check(t, err)
		if signed := len(done.WrittenAccounts()); signed != 2 {
			t.Errorf("%s signs %d accounts, and 2 of the project's roots are in use", name, signed)
		}
	}
}

func TestEveryRootIsSignedWhileAnEarlierReleaseLives(t *testing.T) {
	t.Parallel()
	base, keys := twoTenantsState(t)
	if outdated := OutdatedRoots(base, keys, time.Now()); len(outdated) > 0 {
		t.Fatalf("%v are outdated", outdated)
	}
	joined, err := runEdit(base, keys, func(t *Tx) error {
		t.AddGateway(Gateway{ID: "earlier"})
		return errOf(t.PutScope("p", Scope{Slug: "c", Name: "C"}))
	})
	check(t, err)
	if got := fmt.Sprint(len(joined.WrittenAccounts()), OutdatedRoots(joined.next, keys, time.Now())); got != "1 [p._ p.unused]" {
		t.Errorf("signed and outdated: %s", got)
	}
}

func TestThePiecesOfAnUnfinishedImportOpenNothingAndAreClearedAway(t *testing.T) {
	t.Parallel()
	keys := newTx(t).keys
	dying := Begin(Empty(), keys, nil)
	check(t, applyText(twoTenants)(dying))
	check(t, errOf(dying.Conclude()))
	parts := dying.End(Batch{Records: 2, Bytes: 1 << 20})
	pieces, _ := dying.Onto(Empty(), slices.Concat(parts[:len(parts)-1]...))
	if _, err := pieces.Root(inP("a")); err == nil || pieces.count(kindActor) != 3 {
		t.Fatalf("the root is served, or the import came in one part: %v", parts)
	}
	for _, actor := range dying.applied.Actors {
		if credential, err := pieces.Verify(actor.AccessToken, time.Now()); err == nil && credential != nil && errOf(pieces.Access(credential, time.Now())) == nil {
			t.Errorf("%s gets in", actor.Ref)
		}
	}
	for name, do := range map[string]edit{
		"a document":     applyText("version: 1\nproject: {name: p}"),
		"an auth source": func(t *Tx) error { return t.EnsureRoot(inP(""), "") },
	} {
		done, err := runEdit(pieces, keys, do)
		check(t, err)
		left := map[string]bool{}
		for _, k := range RecordKeys(done.next) {
			left[k] = true
		}
		delete(left, "applied.p")
		if got := slices.Sorted(maps.Keys(left)); !slices.Equal(got, []string{"project.p", "root.p._"}) {
			t.Errorf("%s makes the project, which then holds %v", name, got)
		}
	}
}

// manyMore is twoTenants with 500 more scopes, each with a member of the room that was open.
func manyMore(t *testing.T) *ApplyRequest {
	doc, err := project.Parse([]byte(twoTenants))
	check(t, err)
	for i := range 500 {
		name, grant := fmt.Sprint("n", i), RoomAccess{AppSlug: "chat", RoomSlug: "open", Permission: address.PubSub}
		doc.AccessScopes = append(doc.AccessScopes, Scope{Slug: name, Name: name})
		doc.Actors = append(doc.Actors, Actor{Ref: name, Name: name, ActorType: "user", ScopeSlug: name, RoomAccess: []RoomAccess{grant}})
	}
	doc.Actors = append(doc.Actors,
		Actor{Ref: "disabled", Name: "D", ActorType: "user", ScopeSlug: "a", Status: statusDisabled},
		Actor{Ref: "narrow", Name: "N", ActorType: "user", ScopeSlug: "a", AppAccess: []AppAccess{{AppSlug: "chat", Permission: address.Subscribe}}})
	doc.Exports = []Export{{Name: "out", ScopeSlug: "n499", Kind: "stream", Address: "chat/#", To: []string{"q._"}}}
	request, err := PrepareApply(t.Context(), Empty(), doc, Update, nil)
	check(t, err)
	return request
}

func TestADocumentAppliedInStepsEndsAsOneAppliedAtOnce(t *testing.T) {
	t.Parallel()
	base, keys := twoTenantsState(t)
	run := func(s *State, do edit) outcome {
		done, err := runEdit(s, keys, do)
		check(t, err)
		done.ReportChanges()
		return done
	}
	whole := run(base, func(x *Tx) error { return errOf(x.Apply(manyMore(t))) })
	request := manyMore(t).InSteps()
	first := run(base, func(x *Tx) error { return errOf(x.Apply(request)) })
	if len(first.written) > 30 || first.next.rules("p").Grants(&Actor{ActorType: "user"}, time.Now()).Covers(address.Subscribe, "chat/open/t") {
		t.Fatalf("the first step wrote %d records, or left the room open", len(first.written))
	}
	if errOf(first.next.Actor("p", "disabled")) != nil || errOf(first.next.Actor("p", "narrow")) != nil {
		t.Error("an actor whose declaration takes rights away was left for later")
	}
	beside := run(base, func(x *Tx) error {
		x.AddGateway(Gateway{ID: "earlier"})
		return errOf(x.Apply(request))
	})
	if len(beside.applied.Later) > 0 {
		t.Error("the document is applied in steps beside an earlier release")
	}
	if slices.Contains(get[appliedRecord](first.next, kindApplied, "p").Digests, request.digest) {
		t.Error("a restart would skip a document that is only half applied")
	}
	s, added := first.next, []*Applied{}
	for _, addition := range first.applied.Later {
		step := run(s, func(x *Tx) error { return errOf(x.Add(addition)) })
		s, added = step.next, append(added, step.applied)
	}
	first.applied.Merge(request.doc, added)
	refs := func(a *Applied) (refs []string) {
		for _, actor := range a.Actors {
			refs = append(refs, fmt.Sprint(actor.Ref, actor.AccessToken == ""))
		}
		return refs
	}
	if !slices.Equal(refs(first.applied), refs(whole.applied)) || !slices.Equal(first.applied.Changes, whole.applied.Changes) {
		t.Error("the answers differ")
	}
	if !slices.Equal(describe(s, keys), describe(whole.next, keys)) {
		t.Error("the states differ")
	}

	last := first.applied.Later[len(first.applied.Later)-1]
	for name, rival := range map[string]edit{"another document": applyText(twoTenants), "deletion": func(x *Tx) error { return x.DeleteProject("p") }} {
		if _, err := runEdit(run(first.next, rival).next, keys, func(x *Tx) error { return errOf(x.Add(last)) }); !errors.Is(err, fault.Conflict) {
			t.Errorf("after %s, an addition gives %v", name, err)
		}
	}
	if orphans := run(first.next, func(x *Tx) error { return errOf(x.Add(last)) }); len(orphans.applied.Actors) > 1 {
		t.Errorf("%d actors were added to scopes that do not exist", len(orphans.applied.Actors))
	}
}

func TestAnImportThatRunsAgainIsStillStoredInParts(t *testing.T) {
	t.Parallel()
	s, keys := Empty(), newTx(t).keys
	for run := range 2 {
		x := Begin(s, keys, nil)
		check(t, applyText(twoTenants)(x))
		check(t, errOf(x.Conclude()))
		parts := x.End(Batch{Records: 2, Bytes: 1 << 20})
		if last := parts[len(parts)-1]; len(last) != 2 {
			t.Fatalf("run %d ends with %v at once", run, last)
		}
		s, _ = x.Onto(s, slices.Concat(parts[:len(parts)-1]...))
	}
}

func TestOffersAndUnusedRoots(t *testing.T) {
	t.Parallel()
	base, keys := twoTenantsState(t)
	offer := func(to string) edit {
		return func(x *Tx) error {
			return errOf(x.PutExport(inP("a"), Export{Name: "out", Kind: "stream", Address: "chat/#", To: []string{to}}))
		}
	}
	if _, err := runEdit(base, keys, offer(get[rootRecord](base, kindRoot, "p.unused").Account)); !errors.Is(err, fault.InvalidRequest) {
		t.Errorf("an export to the account of an unused root gives %v", err)
	}
	offered, err := runEdit(base, keys, offer("file.*"))
	check(t, err)
	loggedIn, err := runEdit(offered.next, keys, func(x *Tx) error { return x.EnsureRoot(address.Root{Project: "file"}, "") })
	check(t, err)
	if to := get[exportRecord](loggedIn.next, kindExport, "p.a", "out").Export.To; len(to) != 1 {
		t.Error("a project's first login withdrew an offer to it")
	}
}
