package root

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/claims"
	"github.com/scopewire/scopewire/gateway/internal/claimbus"
	"github.com/scopewire/scopewire/internal/apitypes"
)

func TestExplainAgreesWithWhatAClientIsAllowed(t *testing.T) {
	f := newFixture(t)
	token := func(actor string) string {
		minted, err := f.set.Store.Mint(t.Context(), accounts.TokenRequest{
			Root: "desk.acme", Actor: actor, Claims: []string{"tree"}, Grants: []address.Grant{{Pattern: "tree/#", Permission: address.PubSub}},
		})
		f.must(err)
		return minted.Token
	}
	tokens := map[string]string{"owner": token("owner"), "other": token("other")}
	clients := map[string]*lines{"owner": f.login(tokens["owner"]), "other": f.login(tokens["other"])}
	prefix, err := claims.ParsePrefix("tree.node")
	f.must(err)

	refusals := map[string]bool{}
	for _, rights := range []claims.Rights{claims.Emit, claims.Invoke, claims.Read, claims.DefaultRights} {
		f.must(clients["owner"].Claim(claimbus.Request{Prefix: prefix.String(), Rights: rights}, func(_ claimbus.Entry, err error) { f.must(err) }))
		for actor, client := range clients {
			for _, topic := range []string{"tree/node/changed", "tree/node/$inbox", "tree/node/+", "tree/free/changed", messages} {
				done := map[address.Permission]error{address.Subscribe: client.Subscribe(Wanted{Topic: topic}, func(Opened) {})}
				if !address.HasWildcard(topic) {
					done[address.Publish] = client.Publish(publication(topic, "1"), nil)
				}
				for action, refusal := range done {
					answer, err := f.set.Explain(t.Context(), f.stored("acme"), apitypes.Question{Token: tokens[actor], Topic: topic, Action: action})
					f.must(err)
					if answer.Allowed != (refusal == nil) {
						t.Errorf("with the rights %s, %s may %s on %s: %+v, but it got %v", rights, actor, action, topic, answer, refusal)
					}
					if _, right, lacks := strings.Cut(answer.Reason, "lacks the right "); lacks {
						refusals[strings.TrimSuffix(right, ", though others may")] = true
					}
				}
			}
		}
		f.must(clients["owner"].Release(prefix, func() {}))
	}
	if got := slices.Sorted(maps.Keys(refusals)); !slices.Equal(got, []string{"emit", "invoke", "read"}) {
		t.Errorf("the reasons name the missing rights %q", got)
	}
}
