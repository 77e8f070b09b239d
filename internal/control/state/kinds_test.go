package state

import (
	"errors"
	"os"
	"reflect"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/project"
)

// An omission in a row could leave rights in force.
func TestEveryRowIsWhole(t *testing.T) {
	for name, kind := range kinds {
		for field, value := range reflect.ValueOf(*kind).Fields() {
			if value.IsZero() {
				t.Errorf("the kind %s has no %s", name, field.Name)
			}
		}
	}
}

func TestEveryKindHasARow(t *testing.T) {
	source, err := os.ReadFile("records.go")
	if err != nil {
		t.Fatal(err)
	}
	declared := regexp.MustCompile(`\bkind[A-Z]\w* += "(\w+)"`).FindAllSubmatch(source, -1)
	for _, match := range declared {
		if kinds[string(match[1])] == nil {
			t.Errorf("the kind %s has no row", match[1])
		}
	}
	if len(declared) != len(kinds) {
		t.Errorf("records.go declares %d kinds, and the table has %d", len(declared), len(kinds))
	}
}

// The next tenant of that name must not get the API keys and actors of a lost root.
func TestSalvageDropsWhatALostRootLeft(t *testing.T) {
	x, lost := newTx(t), address.Root{Project: "p", Scope: "lost"}
	x.ensureRoot(lost)
	_, _, keyErr := x.CreateKey(Key{Name: "k", Root: lost.String()})
	_, actorErr := x.PutActor("p", Actor{Ref: "a", Name: "A", ActorType: "user", ScopeSlug: lost.Scope})
	x.delete(kindRoot, lost.String())
	if err := errors.Join(keyErr, actorErr, x.Salvage(nil)); err != nil {
		t.Fatal(err)
	}
	if x.count(kindAPIKey)+x.count(kindActor)+x.count(kindCredential) > 0 {
		t.Errorf("these are left: %q", RecordKeys(x.State))
	}
}

// A record that outlives its project would be inherited by the next of that slug.
func TestDeletingAProjectLeavesOnlyTombstones(t *testing.T) {
	x := newTx(t)
	doc, err := project.Parse([]byte(`
version: 1
project: {name: q, direct: false}
accessScopes: [{slug: a, name: A, limits: {jetstream: {maxBytes: 1}}}, {slug: b, name: B}]
apps: [{slug: chat, name: C, topics: [m], rooms: [{slug: r, name: R}, {slug: gone, name: G, private: true}]}]
actors: [{ref: ann, name: A, actorType: user, scopeSlug: a}]
signingKeys: [{ref: web, name: W}]
exports: [{name: e, scopeSlug: a, kind: stream, address: news, to: ["q.*"]}]
imports: [{name: i, from: q.a, export: e}]
projectImports: [{name: j, from: q.a, export: e}]
collectors: [{name: c, address: chat/#, to: q._}]`))
	if err != nil {
		t.Fatal(err)
	}
	others := RecordKeys(x.State)
	request, err := PrepareApply(t.Context(), x.State, doc, Create, nil)
	if err != nil {
		t.Fatal(err)
	}
	_, applyErr := x.Apply(request)
	_, _, keyErr := x.CreateKey(Key{Name: "k", Project: "q"})
	for _, k := range []Key{{Name: "k", Project: "q"}, {Name: "k", Root: "q.a"}} {
		leaked, _, err := x.CreateKey(k)
		check(t, errors.Join(err, x.RevokeKey(leaked.ID)))
	}
	x.Before = x.State
	x.AddGateway(Gateway{ID: "g", Level: OwnLevel})
	if err := errors.Join(applyErr, keyErr, x.Revoke(address.Root{Project: "q"}, Revocation{Actor: "guest"}), x.DeleteRoom("q", "chat", "gone"), x.DeleteScope("q", "b")); err != nil {
		t.Fatal(err)
	}
	root, _ := x.Root(address.Root{Project: "q"})
	if err := errors.Join(x.Revoke(root.Name, Revocation{Actor: "pest", Until: x.now.Add(time.Hour)}), x.BeginLiveGrants(root)); err != nil {
		t.Fatal(err)
	}
	service, err := PrepareMint(t.Context(), x.State, TokenRequest{Root: "q.a", Actor: "ann", TTL: "48h"}, 4096)
	x.AllowanceRoom = Capacity{Bytes: 1, Assets: 100}
	check(t, errors.Join(err, errOf(x.MintRecorded(service)), x.concludeAllowances()))
	for name := range kinds {
		if x.count(name) == 0 && name != kindStaged {
			t.Errorf("this test makes no record of the kind %s", name)
		}
	}

	if err := x.DeleteProject("q"); err != nil {
		t.Fatal(err)
	}
	for _, k := range RecordKeys(x.State) {
		stays := slices.Contains(others, k) || k == "gateway.g" || k == "applied.q"
		if !stays && !get[Account](x.State, k).AwaitsErasure() {
			t.Errorf("%s is left", k)
		}
	}
}
