package gateway_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

const (
	forServices = `, "typeGrants": [{"actorType": "service", "permission": "pubSub"}]`
	anExport    = `"exports": [{"name": "feed", "scopeSlug": "north", "kind": "stream", "address": "news/#", "to": ["%[1]s.south"]}],`
	// overlappingImports are refused late, when most of a document has been applied.
	overlappingImports = anExport + `"imports": [
		{"name": "one", "scopeSlug": "south", "from": "%[1]s.north", "export": "feed"},
		{"name": "two", "scopeSlug": "south", "from": "%[1]s.north", "export": "feed"}],`
)

// deskWith returns desk with more fields in its two chat rooms, and with links.
func deskWith(slug, inGeneral, inBilling, links string) string {
	return strings.NewReplacer(
		`"name": "G"`, `"name": "G"`+inGeneral,
		`"name": "B"`, `"name": "B"`+inBilling,
		`"signingKeys"`, strings.ReplaceAll(links, "%[1]s", slug)+`"signingKeys"`,
	).Replace(desk(slug))
}

func twoGateways(t *testing.T) (cluster *natstest.Cluster, first, second *gatewaytest.Server) {
	t.Helper()
	cluster = natstest.Operator(t, 1)
	return cluster, gatewaytest.Start(t, gatewaytest.On(cluster)), gatewaytest.Start(t, gatewaytest.On(cluster))
}

// The second gateway has not needed the project's rules before the edit.
func TestAnEditOnAGatewayThatHasNotUsedTheProject(t *testing.T) {
	t.Parallel()
	cluster, first, second := twoGateways(t)
	t.Run("revokes what it takes away", func(t *testing.T) {
		first.Apply(desk("accepted"))
		token := first.Token("accepted.north", "guest")
		second.Apply(deskWith("accepted", forServices, "", anExport))
		wantRefusedDirect(t, cluster.URL(), token)
	})
	t.Run("leaves no trace when it is refused", func(t *testing.T) {
		first.Apply(deskWith("refused", "", forServices, ""))
		_, err := apply(t, second, deskWith("refused", "", "", overlappingImports), accounts.Update)
		wantErr(t, err, fault.Conflict)
		wantRights(login(t, second, first.Token("refused.north", "guest").Token), narrowed)
	})
}

// ruleHolders are declared and ad hoc actors of the scope north.
var ruleHolders = []accounts.TokenRequest{{Actor: "ann"}, {Actor: "ned"}, {Actor: "guest"}, {Actor: "bot", ActorType: "service"}}

func ruledGrants(t *testing.T, gw *gatewaytest.Server, slug string, holder accounts.TokenRequest) *address.Grants {
	t.Helper()
	access, err := gw.Accounts().State().AccessOf(t.Context(), root(slug, "north"), holder.Actor, holder.ActorType, time.Now())
	check(t, err)
	return access.Grants
}

// randomEdit changes the chat rooms' rules in some way, or tries to and is refused.
func randomEdit(t *testing.T, random *rand.Rand, gw *gatewaytest.Server, slug string) {
	t.Helper()
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	store, room := gw.Accounts(), pick("general", "billing")
	var err error
	switch random.IntN(10) {
	case 0:
		grants := []accounts.TypeGrant{{ActorType: pick("user", "service"), Permission: address.Subscribe}}
		_, err = store.PutRoom(t.Context(), slug, "chat", accounts.Room{Slug: room, Name: "R", TypeGrants: grants[:random.IntN(2)]})
	case 1:
		_, err = store.DeleteRoom(t.Context(), slug, "chat", room)
	case 2:
		entries := []accounts.RoomAccess{{AppSlug: "chat", RoomSlug: room, Permission: address.PubSub}}[:random.IntN(2)]
		_, _, err = store.UpdateActor(t.Context(), slug, pick("ann", "ned", "sue"), func(a *accounts.Actor) error {
			a.RoomAccess = entries
			return nil
		})
	default:
		document := deskWith(slug, pick("", forServices), pick("", forServices), pick("", anExport, anExport, overlappingImports, overlappingImports))
		_, err = apply(t, gw, document, accounts.Update)
	}
	if !errors.Is(err, fault.Conflict) && !errors.Is(err, fault.NotFound) && !errors.Is(err, fault.InvalidRequest) {
		check(t, err)
	}
}

// After any accepted and refused edits on two gateways, both hold the rules of a
// gateway that has just started, and no token opens more than those rules give.
func TestRandomEditsOnTwoGateways(t *testing.T) {
	t.Parallel()
	cluster, first, second := twoGateways(t)
	gateways := []*gatewaytest.Server{first, second}
	type minted struct {
		holder accounts.TokenRequest
		token  *accounts.Token
	}
	tokens := map[string][]minted{}
	for seed := range uint64(40) {
		random, slug := rand.New(rand.NewPCG(seed, 0)), fmt.Sprint("p", seed)
		first.Apply(desk(slug))
		// Minting is left to the last editor, so the other may not have built the rules.
		editor := first
		for range 1 + random.IntN(4) {
			holder := ruleHolders[random.IntN(len(ruleHolders))]
			holder.Root = slug + ".north"
			tokens[slug] = append(tokens[slug], minted{holder, editor.Mint(holder)})
			editor = gateways[random.IntN(2)]
			randomEdit(t, random, editor, slug)
		}
	}

	fresh := gatewaytest.Start(t, gatewaytest.On(cluster))
	for slug := range tokens {
		for _, holder := range ruleHolders {
			want := ruledGrants(t, fresh, slug, holder)
			for i, gw := range gateways {
				if got := ruledGrants(t, gw, slug, holder); !got.Contains(want) || !want.Contains(got) {
					t.Errorf("%s: gateway %d gives %s %v, and a new one gives %v", slug, i, holder.Actor, got.List(), want.List())
				}
			}
		}
	}
	// Refused logins are slow to come back from NATS, so the projects overlap.
	var trying sync.WaitGroup
	for slug := range tokens {
		trying.Go(func() {
			t.Run(slug, func(t *testing.T) {
				for _, m := range tokens[slug] {
					wantNoMoreThan(t, ruledGrants(t, fresh, slug, m.holder), m.token, cluster, second)
				}
			})
		})
	}
	trying.Wait()
}

// wantNoMoreThan tries the token on the chat rooms, at both doors.
func wantNoMoreThan(t *testing.T, grants *address.Grants, token *accounts.Token, cluster *natstest.Cluster, gw *gatewaytest.Server) {
	t.Helper()
	name, err := address.ParseRoot(token.Root)
	check(t, err)
	socket := login(t, gw, token.Token)
	stock, refusal := natstest.TryDirect(t, cluster.URL(), token.Token, token.InboxPrefix)
	for _, topic := range []string{general, billing} {
		if !grants.Allows(address.Subscribe, topic) {
			socket.Want(frame{"type": "subscribe", "topic": topic}, frame{"error": "unknown_topic"})
			if refusal == nil && !stock.Refused(func() { stock.Listen(name.Subject(topic)) }) {
				t.Errorf("a token still subscribes to %s at the direct door", topic)
			}
		}
		if !grants.Allows(address.Publish, topic) && refusal == nil && !stock.Refused(func() { stock.Send(name.Subject(topic), "1") }) {
			t.Errorf("a token still publishes to %s at the direct door", topic)
		}
	}
}
