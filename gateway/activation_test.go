package gateway_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/jwt/v2"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/gateway"
	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/natsauth"
)

func TestTwoDeploymentsUnderOneOperatorLink(t *testing.T) {
	t.Parallel()
	cluster := natstest.Operator(t, 1)
	keys, keysFile := *cluster.Keys, filepath.Join(t.TempDir(), "gateway.keys")
	keys.Secret = natsauth.NewSecret()
	text, err := json.Marshal(keys)
	check(t, err)
	check(t, os.WriteFile(keysFile, text, 0o600))
	ours := gatewaytest.Start(t, gatewaytest.On(cluster))
	theirs := gatewaytest.Start(t, gatewaytest.On(cluster), func(c *gateway.Config) { c.KeysFile = keysFile })
	ours.Apply(desk("ours"))
	theirs.Apply(desk("theirs"))

	reader := theirs.Token("theirs.north", "reader", "$shared/#")
	offer, _, err := ours.Accounts().PutExport(t.Context(), root("ours", "north"), accounts.Export{Name: "news", Kind: "stream", Address: "news/today", To: []string{reader.Account}})
	check(t, err)
	token := offer.Activations[0].Token
	claims, err := jwt.DecodeActivationClaims(token)
	check(t, err)
	if claims.IssuedAt < reader.ExpiresAt.Unix()-3600 {
		t.Errorf("the token was issued at %d", claims.IssuedAt)
	}
	file, err := jwt.DecorateJWT(token)
	check(t, err)
	for _, spelling := range []string{token, token + "\n", string(file), strings.ReplaceAll(string(file), "\n", "\r\n")} {
		done{t}.put(theirs.Accounts().PutImport(t.Context(), root("theirs", "north"), accounts.Import{Name: "news", Token: spelling}))
	}
	listener := login(t, theirs, reader.Token, "$shared/news")
	login(t, ours, ours.Token("ours.north", "writer", "news/#").Token).Publish("news/today", "sunny")
	listener.Message("$shared/news", "sunny")
}

func TestADocumentTriesAnActivationTokenAgain(t *testing.T) {
	t.Parallel()
	cluster := natstest.Operator(t, 1)
	gw := gatewaytest.Start(t, gatewaytest.On(cluster))
	gw.Apply(desk("p"))
	o := newOutsider(t, cluster)
	token := o.activation(o.claims.Subject, gw.Token("p.north", "reader").Account, "weather.>")
	document := deskWith("p", "", "", `"imports": [{"name": "sky", "scopeSlug": "north", "token": "`+token+`"}],`)

	// The other side has not pushed its account yet.
	early := asAdmin(t, gw, "PUT /v1/projects/p", document).want(200, "withdrawn")
	o.claims.Exports.Add(&jwt.Export{Subject: "weather.>", Type: jwt.Stream, TokenReq: true})
	o.push()
	gw.Apply(document)
	asAdmin(t, gw, "GET /v1/roots/p.north/imports/sky", "").want(200, `"status":"active"`)
	early.want(200, "does not export that subject")
}
