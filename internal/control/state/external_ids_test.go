package state

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/project"
	"github.com/scopewire/scopewire/natsauth"
)

// withExternalIDs returns a document whose scopes are given as slug or slug=externalId.
func withExternalIDs(scopes ...string) string {
	var entries []string
	for _, scope := range scopes {
		slug, id, _ := strings.Cut(scope, "=")
		entries = append(entries, fmt.Sprintf("{slug: %s, name: N, externalId: %q}", slug, id))
	}
	return "version: 1\nproject: {name: p, oidc: {issuer: 'https://i.test', audience: x, scopeClaim: org}}\naccessScopes: [" + strings.Join(entries, ", ") + "]"
}

func putExternalID(slug, id string) edit {
	return func(t *Tx) error { return errOf(t.PutScope("p", Scope{Slug: slug, Name: "N", ExternalID: id})) }
}

func afterEdits(t *testing.T, s *State, keys *natsauth.Keys, edits ...edit) *State {
	t.Helper()
	for _, do := range edits {
		done, err := runEdit(s, keys, do)
		check(t, err)
		s = done.next
	}
	return s
}

// selections says which scope each of the values selects.
func selections(s *State, values ...string) map[string]string {
	selected := map[string]string{}
	for _, value := range values {
		if root := SelectedRoot(s, "p", value); root != nil {
			selected[value] = root.Name.Scope
		}
	}
	return selected
}

func TestTakingAnExternalIDOrScopeAwayGivesNobodyMore(t *testing.T) {
	t.Parallel()
	keys, slugs := newTx(t).keys, []string{"a", "b", "c", "d"}
	values := append([]string{"org_X", "org_x", "a.b", "_"}, slugs...)
	for seed := range uint64(5) {
		random := rand.New(rand.NewPCG(seed, 6))
		s, refused := afterEdits(t, Empty(), keys, applyText(withExternalIDs())), 0
		for range 150 {
			slug, id := slugs[random.IntN(len(slugs))], values[random.IntN(len(values))]
			unset := func(s *Scope) error {
				s.ExternalID = ""
				return nil
			}
			choice := random.IntN(7)
			do := []edit{
				func(t *Tx) error { return t.DeleteScope("p", slug) },
				func(t *Tx) error { return errOf(t.UpdateScope("p", slug, unset)) },
				applyText(withExternalIDs()),
				putExternalID(slug, id),
				putExternalID(slug, ""),
				applyText(withExternalIDs(slug + "=" + id)),
				func(t *Tx) error { return errOf(t.UndeleteScope("p", slug, "")) },
			}[choice]
			takesAway := choice < 3
			done, err := runEdit(s, keys, do)
			if errors.Is(err, fault.Conflict) && !takesAway {
				refused++
				continue
			} else if errors.Is(err, fault.NotFound) {
				continue
			}
			check(t, err)
			before, now := selections(s, values...), selections(done.next, values...)
			for _, value := range values {
				if n := len(done.next.selectedBy("p", value)); n > 1 || takesAway && now[value] != "" && now[value] != before[value] {
					t.Fatalf("seed %d: after edit %d, %q selects %d scopes: %v became %v", seed, choice, value, n, before, now)
				}
				was, is := get[rootRecord](s, kindRoot, "p", before[value]), get[rootRecord](done.next, kindRoot, "p", before[value])
				if before[value] != "" && now[value] != before[value] && is != nil && is.Epoch <= was.Epoch {
					t.Fatalf("seed %d: %q no longer selects %s, whose tokens live on", seed, value, before[value])
				}
			}
			s = done.next
			wantSameSelectionsElsewhere(t, s, keys, values)
		}
		if refused == 0 {
			t.Errorf("seed %d: no edit was refused", seed)
		}
	}
}

// wantSameSelectionsElsewhere moves the project by export and by backup.
func wantSameSelectionsElsewhere(t *testing.T, s *State, keys *natsauth.Keys, values []string) {
	t.Helper()
	doc, err := s.Document("p")
	check(t, err)
	exported, err := json.Marshal(doc)
	check(t, err)
	backup, err := WriteBackup(s, keys)
	check(t, err)
	read, err := ReadBackup(backup, keys)
	check(t, err)
	for way, do := range map[string]edit{"an export": applyText(string(exported)), "a backup": func(t *Tx) error { return t.Restore(read, nil) }} {
		if got, want := selections(afterEdits(t, Empty(), keys, do), values...), selections(s, values...); !maps.Equal(got, want) {
			t.Fatalf("%s selects %v, want %v", way, got, want)
		}
	}
}

func TestEditsThatWantOneValueConflictAndOthersDoNot(t *testing.T) {
	t.Parallel()
	keys := newTx(t).keys
	crowd := []string{"a", "b", "z=first"}
	for i := range 300 {
		crowd = append(crowd, fmt.Sprintf("s%d=org_%d", i, i))
	}
	base := afterEdits(t, Empty(), keys, applyText(withExternalIDs(crowd...)))
	for name, c := range map[string]struct {
		own, rival edit
		conflicts  bool
	}{
		"the same id":      {putExternalID("a", "X"), putExternalID("b", "X"), true},
		"an id and a slug": {putExternalID("a", "c"), putExternalID("c", ""), true},
		"a slug and an id": {putExternalID("c", ""), putExternalID("a", "c"), true},
		"different ids":    {putExternalID("a", "X"), putExternalID("b", "X.Y"), false},
	} {
		own, err := runEdit(base, keys, c.own)
		check(t, err)
		rival, err := runEdit(base, keys, c.rival)
		check(t, err)
		if got := len(own.Conflicts(Between(base, rival.next, rival.written))) > 0; got != c.conflicts {
			t.Errorf("%s: conflict is %v", name, got)
		}
		if own.reads.prefixes["root.p."] || len(own.reads.names) > 20 || len(own.written) > 2 {
			t.Errorf("%s reads %v and %v, and writes %v", name, own.reads.names, own.reads.prefixes, own.written)
		}
	}
}

func TestALargeDocumentWithATakenValueIsRefusedInItsFirstStep(t *testing.T) {
	t.Parallel()
	keys := newTx(t).keys
	base := afterEdits(t, Empty(), keys, applyText(withExternalIDs()), putExternalID("own", "taken"))
	var scopes []string
	for i := range 2 * recordsPerAddition {
		scopes = append(scopes, fmt.Sprint("s", i))
	}
	for _, last := range []string{"late=taken", "taken"} {
		doc, err := project.Parse([]byte(withExternalIDs(append(slices.Clone(scopes), last)...)))
		check(t, err)
		request, err := PrepareApply(context.Background(), base, doc, Update, nil)
		check(t, err)
		if _, err := runEdit(base, keys, func(t *Tx) error { return errOf(t.Apply(request.InSteps())) }); !errors.Is(err, fault.Conflict) {
			t.Errorf("with %s, the first step gives %v", last, err)
		}
	}
}

func TestAnEarlierReleaseIsKeptFromSettingsThatItWouldIgnore(t *testing.T) {
	t.Parallel()
	keys, plain := newTx(t).keys, withExternalIDs("a")
	base := afterEdits(t, Empty(), keys, applyText(plain))
	mixed := afterEdits(t, base, keys, func(t *Tx) error {
		t.AddGateway(Gateway{ID: "earlier"})
		return nil
	})
	for name, do := range map[string]edit{
		"a scope's route":    putExternalID("b", "X"),
		"a document's scope": applyText(withExternalIDs("a", "b=X")),
		"parties":            applyText(strings.Replace(plain, "audience: x", "authorizedParties: [app]", 1)),
		"a template":         applyText(strings.NewReplacer("i.test", "i.test/{tenantid}", "scopeClaim: org", "scopeClaim: tid").Replace(plain)),
	} {
		if _, err := runEdit(mixed, keys, do); !errors.Is(err, fault.Conflict) {
			t.Errorf("beside an earlier release, %s gives %v", name, err)
		}
		used := afterEdits(t, base, keys, do)
		undone := afterEdits(t, used, keys, func(t *Tx) error { return cmp.Or(putExternalID("b", "X")(t), t.DeleteScope("p", "b")) }, applyText(plain))
		if used.count(kindFence) != 1 || undone.count(kindFence) != 0 {
			t.Errorf("%s leaves %d fences, and %d once it is undone", name, used.count(kindFence), undone.count(kindFence))
		}
	}
	for name, then := range map[string]string{"has lost its externalId": withExternalIDs("a"), "can be brought back": withExternalIDs()} {
		if afterEdits(t, base, keys, applyText(withExternalIDs("a=X")), applyText(then)).count(kindFence) != 1 {
			t.Errorf("a scope that %s has no fence", name)
		}
	}
}
