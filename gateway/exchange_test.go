package gateway_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/scopewire/scopewire/client"
	"github.com/scopewire/scopewire/gateway"
	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
	"github.com/scopewire/scopewire/internal/testkit/oidctest"
)

type fields = map[string]any

func trusting(slug string, issuer *oidctest.Issuer) string {
	oidc := fmt.Sprintf(`"name": "Desk", "oidc": {"issuer": %q, "audience": %q, "scopeClaim": "org"}`, issuer.URL, oidctest.Audience)
	return strings.Replace(strings.Replace(desk(slug), `"name": "Desk"`, oidc, 1), `"slug": "east"`, `"slug": "acme"`, 1)
}

func wantExchange(t *testing.T, gw *gatewaytest.Server, slug, idToken string, status int, text string) {
	t.Helper()
	got := call(t, gw, "", "POST /v1/tokens/exchange", `{"project": "`+slug+`", "idToken": "`+idToken+`"}`)
	got.want(status, text)
}

func TestOnlyAnIDTokenForThisProjectIsExchanged(t *testing.T) {
	t.Parallel()
	gw, issuer := gatewaytest.Start(t), oidctest.Start(t)
	gw.Apply(trusting("p", issuer))
	both := []string{"other", oidctest.Audience}
	for name, c := range map[string]struct {
		header, claims fields
		refusal        string
	}{
		"issued to us and others":   {claims: fields{"aud": both, "azp": oidctest.Audience}},
		"fetched for us by our app": {claims: fields{"azp": "our-mobile-app"}},
		"no typ":                    {header: fields{"typ": nil}},
		"an access token":           {header: fields{"typ": "at+jwt"}},
		"no key id":                 {header: fields{"kid": nil}},
		"issued to another":         {claims: fields{"aud": both, "azp": "other"}, refusal: "azp"},
		"an azp that is no text":    {claims: fields{"aud": both, "azp": both}, refusal: "azp"},
		"an unknown extension":      {header: fields{"crit": []string{"x"}, "x": 1}, refusal: "crit"},
		"a logout token":            {header: fields{"typ": "logout+jwt"}, refusal: "typ"},
		"the same, spelled in full": {header: fields{"typ": "Application/Logout+JWT"}, refusal: "typ"},
		"a security event":          {header: fields{"typ": "secevent+jwt"}, refusal: "typ"},
		"a logout token with no typ": {
			claims: fields{"events": fields{"http://schemas.openid.net/event/backchannel-logout": fields{}}}, refusal: "events",
		},
	} {
		t.Run(name, func(t *testing.T) {
			status := http.StatusOK
			if c.refusal != "" {
				status = http.StatusUnauthorized
			}
			wantExchange(t, gw, "p", issuer.SignWithHeader(c.header, c.claims), status, c.refusal)
		})
	}
}

func TestEveryKeyWithTheTokensIDIsTried(t *testing.T) {
	t.Parallel()
	gw, issuer := gatewaytest.Start(t), oidctest.Start(t)
	gw.Apply(trusting("p", issuer))
	older := issuer.Sign(nil)
	issuer.Rotate("first")
	issuer.KeepsOld.Store(true)
	wantExchange(t, gw, "p", older, http.StatusOK, "")
	wantExchange(t, gw, "p", issuer.Sign(nil), http.StatusOK, "")
}

func TestAProjectKeyCannotNameAPrivateIdentityProvider(t *testing.T) {
	t.Parallel()
	applyWithProjectKey := func(gw *gatewaytest.Server, document string) {
		t.Helper()
		key, _, err := client.NewAPI(gw.URL, gatewaytest.AdminKey).CreateKey(t.Context(), client.KeyRequest{Name: "k", Project: "p"})
		check(t, err)
		call(t, gw, key.Key, "PUT /v1/projects/p", document).want(http.StatusOK)
	}
	gw, operators, tenants := gatewaytest.Start(t), oidctest.Start(t), oidctest.Start(t)
	gw.Apply(trusting("p", operators))
	applyWithProjectKey(gw, strings.Replace(trusting("p", operators), "Ann", "Anne", 1))
	wantExchange(t, gw, "p", operators.Sign(nil), http.StatusOK, "")

	applyWithProjectKey(gw, trusting("p", tenants))
	applyWithProjectKey(gw, strings.Replace(trusting("p", tenants), "Ann", "Anne", 1))
	wantExchange(t, gw, "p", tenants.Sign(nil), http.StatusServiceUnavailable, "")
	gw.Apply(export(t, gw, "p"))
	wantExchange(t, gw, "p", tenants.Sign(nil), http.StatusServiceUnavailable, "")
	if tenants.Fetches.Load() > 0 {
		t.Error("the gateway fetched from a private address")
	}
	gw.Apply(trusting("p", tenants))
	wantExchange(t, gw, "p", tenants.Sign(nil), http.StatusOK, "")

	allowing := gatewaytest.Start(t, func(c *gateway.Config) { c.WebhookAllow = []string{"127.0.0.1"} })
	allowing.Apply(desk("p"))
	applyWithProjectKey(allowing, trusting("p", tenants))
	wantExchange(t, allowing, "p", tenants.Sign(nil), http.StatusOK, "")
}
