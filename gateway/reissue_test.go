package gateway_test

import (
	"fmt"
	"testing"

	"github.com/nats-io/jwt/v2"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/internal/control"
	"github.com/scopewire/scopewire/internal/control/state"
	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

// A node that is loading an account when an update comes goes on with the version that it had
// read. The test does that last step for it, since it cannot time a login so finely.
func TestARightGoesOnANodeThatWasLoadingTheAccount(t *testing.T) {
	t.Parallel()
	node := natstest.Operator(t, 1)
	gw := gatewaytest.Start(t, gatewaytest.On(node))
	gw.Apply(warehouse)
	stored := func(account string) *state.Account {
		return state.AccountRecord(control.Of(gw.Accounts()).Journal.State(), account)
	}
	scopes := 0
	for name, c := range map[string]struct {
		jetStream  bool
		route, ask string
		status     int
	}{
		"revoke":                       {false, "POST /v1/roots/p.%s/revoke", `{"actor": "ann"}`, 200},
		"revoke a token for JetStream": {true, "POST /v1/roots/p.%s/revoke", `{"actor": "ann"}`, 200},
		"suspend":                      {false, "PATCH /v1/projects/p/scopes/%s", `{"isActive": false}`, 200},
		"delete":                       {false, "DELETE /v1/projects/p/scopes/%s", "", 204},
	} {
		var token *accounts.Token
		natstest.Eventually(t, name+": the old version to return before the second update", func() bool {
			scopes++
			scope := fmt.Sprint("s", scopes)
			asAdmin(t, gw, "PUT /v1/projects/p/scopes/"+scope, `{"name": "S", "limits": {"jetstream": {"maxBytes": 1000}}}`).want(201)
			token = gw.Mint(accounts.TokenRequest{Root: "p." + scope, Actor: "ann", Grants: pubSub("#"), JetStream: c.jetStream})
			loaded, err := node.Server(0).LookupAccount(token.Account)
			check(t, err)
			old, err := jwt.DecodeAccountClaims(stored(token.Account).JWT)
			check(t, err)
			asAdmin(t, gw, fmt.Sprintf(c.route, scope), c.ask).want(c.status)
			node.Server(0).UpdateAccountClaims(loaded, old)
			conn, err := natstest.TryDirect(t, node.URL(), token.Token, token.InboxPrefix)
			if err != nil || !stored(token.Account).Narrowed {
				return false
			}
			conn.WaitClosed()
			return true
		})
		wantRefusedDirect(t, node.URL(), token)
	}
}
