package gateway_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/wiretest"
	"github.com/scopewire/scopewire/natsauth"
)

// withScopes returns the desk project with the scopes s0, s1 and so on added.
func withScopes(slug string, count int) string {
	var scopes strings.Builder
	for i := range count {
		fmt.Fprintf(&scopes, `{"slug": "s%d", "name": "S"},`, i)
	}
	return strings.Replace(desk(slug), `"accessScopes": [`, `"accessScopes": [`+scopes.String(), 1)
}

func TestOneBackendForAllTenants(t *testing.T) {
	t.Parallel()
	cluster := natstest.Operator(t, 1)
	gw := gatewaytest.Start(t, gatewaytest.On(cluster))
	store, d, platform := gw.Accounts(), done{t}, root("p", "")
	gw.Apply(withScopes("p", 800))
	d.put(store.PutExport(t.Context(), platform, accounts.Export{Name: "billing", Kind: "service", Address: "billing/#", To: []string{"p.*"}}))
	d.put(store.PutProjectImport(t.Context(), "p", accounts.Import{Name: "billing", From: "p._", Export: "billing", Allow: []string{"user"}}))
	d.change(store.PutCollector(t.Context(), "p", accounts.Collector{Name: "chat", Address: "chat/+/messages", To: "p._"}))
	_, err := store.PutCollector(t.Context(), "p", accounts.Collector{Name: "twice", Address: "chat/#", To: "p._"})
	wantErr(t, err, fault.Conflict)

	const everyRoom = "$scopes/+/chat/+/messages"
	backendToken := gw.Token("p._", "backend", "billing/#", "$scopes/#")
	replicas := []*wiretest.Client{login(t, gw, backendToken.Token), login(t, gw, backendToken.Token)}
	for _, replica := range replicas {
		replica.Want(frame{"type": "subscribe", "topic": everyRoom, "loadBalance": true, "loadBalanceGroup": "workers"}, frame{"type": "subscribed"})
	}
	server := login(t, gw, backendToken.Token)
	server.Want(frame{"type": "serve", "topic": "billing/quote"}, frame{"type": "serving"})
	server.Want(frame{"type": "publish", "topic": "$scopes/s1/" + general, "data": 0}, frame{"error": "unknown_topic"})

	system := cluster.Connect(t, natstest.SystemUser(cluster.Keys), nats.CustomInboxPrefix(natsauth.SystemInbox))
	backendJWT := func() string {
		msg, err := system.Request("$SYS.REQ.ACCOUNT."+backendToken.Account+".CLAIMS.LOOKUP", nil, wiretest.Patience)
		check(t, err)
		return string(msg.Data)
	}
	before := backendJWT()
	d.put(store.PutScope(t.Context(), "p", accounts.Scope{Slug: "late", Name: "Late"}))
	if backendJWT() != before {
		t.Error("adding a scope updated the backend's account")
	}

	for i, scope := range []string{"s0", "s399", "s799", "late"} {
		token := gw.Token("p."+scope, "user")
		tenant := login(t, gw, token.Token)
		tenant.Want(frame{"type": "subscribe", "topic": general, "loadBalance": true, "loadBalanceGroup": "workers"}, frame{"type": "subscribed"})
		tenant.Publish(general, scope)
		tenant.Message(general, scope)
		replicas[(i+1)%2].Expect(frame{"address": "$scopes/" + scope + "/" + general, "data": scope, "fromRoot": "p." + scope, "from": "user"})

		tenant.Send(frame{"type": "request", "topic": "$services/billing/quote", "data": i, "msgRef": "r"})
		server.Send(frame{"type": "reply", "id": server.Expect(frame{"fromRoot": "p." + scope, "data": i})["id"], "data": scope})
		tenant.Expect(frame{"type": "response", "data": scope})
		posing := direct(t, cluster.URL(), gw.Token("p."+scope, "wide", "#"))
		if !posing.Refused(func() { posing.Send("p._.$scopes.s1.chat.general.messages", "1") }) {
			t.Error("a scope may publish on the backend's subjects")
		}
	}
}

// outsider is an account under the same operator that Scopewire does not manage.
type outsider struct {
	*testing.T
	cluster *natstest.Cluster
	signer  nkeys.KeyPair
	claims  *jwt.AccountClaims
}

func publicKey(t *testing.T, create func() (nkeys.KeyPair, error)) (nkeys.KeyPair, string) {
	t.Helper()
	pair, err := create()
	check(t, err)
	public, err := pair.PublicKey()
	check(t, err)
	return pair, public
}

func newOutsider(t *testing.T, cluster *natstest.Cluster) *outsider {
	_, account := publicKey(t, nkeys.CreateAccount)
	signer, signerKey := publicKey(t, nkeys.CreateAccount)
	o := &outsider{T: t, cluster: cluster, signer: signer, claims: jwt.NewAccountClaims(account)}
	o.claims.SigningKeys.Add(signerKey)
	return o
}

func (o *outsider) push() {
	operator, err := nkeys.FromSeed([]byte(o.cluster.Keys.OperatorSigningSeed))
	check(o, err)
	token, err := o.claims.Encode(operator)
	check(o, err)
	system := o.cluster.Connect(o, natstest.SystemUser(o.cluster.Keys), nats.CustomInboxPrefix(natsauth.SystemInbox))
	msg, err := system.Request("$SYS.REQ.CLAIMS.UPDATE", []byte(token), wiretest.Patience)
	check(o, err)
	var answer struct{ Error any }
	check(o, json.Unmarshal(msg.Data, &answer))
	if answer.Error != nil {
		o.Fatal(answer.Error)
	}
}

func (o *outsider) connect() *natstest.Direct {
	_, user := publicKey(o.T, nkeys.CreateUser)
	claims := jwt.NewUserClaims(user)
	claims.IssuerAccount, claims.BearerToken = o.claims.Subject, true
	token, err := claims.Encode(o.signer)
	check(o, err)
	return natstest.NewDirect(o, o.cluster.URL(), token, "_INBOX")
}

func (o *outsider) activation(issuer, importer, subject string) string {
	claims := jwt.NewActivationClaims(importer)
	claims.IssuerAccount, claims.ImportSubject, claims.ImportType = issuer, jwt.Subject(subject), jwt.Stream
	token, err := claims.Encode(o.signer)
	check(o, err)
	return token
}

func TestOutsideAccounts(t *testing.T) {
	t.Parallel()
	cluster := natstest.Operator(t, 1)
	gw := gatewaytest.Start(t, gatewaytest.On(cluster))
	gw.Apply(desk("p"))
	store, north, token := gw.Accounts(), root("p", "north"), gw.Token("p.north", "x", "#")
	o, c := newOutsider(t, cluster), login(t, gw, token.Token, "$shared/#")

	offer := accounts.Export{Name: "feed", Kind: "stream", Address: "feed/#", To: []string{o.claims.Subject}}
	accept := func() {
		info, _, err := store.PutExport(t.Context(), north, offer)
		check(t, err)
		a := info.Activations[0]
		o.claims.Imports = nil
		o.push()
		o.claims.Imports.Add(&jwt.Import{Account: a.From, Subject: jwt.Subject(a.Subject), LocalSubject: "in.>", Type: jwt.Stream, Token: a.Token})
		o.push()
	}
	o.claims.Exports.Add(&jwt.Export{Subject: "weather.>", Type: jwt.Stream, TokenReq: true})
	accept()
	outside := o.connect()
	sub := outside.Listen("in.>")
	c.Publish("feed/a", 1)
	natstest.Next(t, sub, "1")
	// An export that is made again does not bring old activation tokens back.
	done{t}.change(store.DeleteExport(t.Context(), north, "feed"))
	c.Publish("feed/a", 2)
	done{t}.put(store.PutExport(t.Context(), north, offer))
	c.Publish("feed/a", 3)
	accept()
	c.Publish("feed/a", 4)
	natstest.Next(t, sub, "4")

	importing := func(activation string) error {
		_, _, err := store.PutImport(t.Context(), north, accounts.Import{Name: "sky", Token: activation})
		return err
	}
	south := gw.Token("p.south", "x").Account
	wantErr(t, importing(o.activation(o.claims.Subject, south, "weather.>")), fault.InvalidRequest)
	wantErr(t, importing(o.activation(o.claims.Subject, token.Account, "other.>")), fault.NotOffered)
	wantErr(t, importing(o.activation(south, token.Account, "p.south.chat.>")), fault.NotOffered)
	wantErr(t, importing(o.activation(cluster.Keys.StoreAccount(), token.Account, "nudge.*")), fault.NotOffered)
	check(t, importing(o.activation(o.claims.Subject, token.Account, "weather.*.now")))
	outside.Send("weather.oslo.now", "-3")
	c.Expect(frame{"address": "$shared/sky/oslo/now", "data": -3, "fromRoot": o.claims.Subject})
}
