package gateway_test

import (
	"errors"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/suite"
	"github.com/scopewire/scopewire/internal/testkit/wiretest"
)

func TestMain(m *testing.M) { suite.Main(m, 6) }

type frame = wiretest.Frame

const (
	general = "chat/general/messages"
	billing = "chat/billing/messages"
)

// desk returns a project with three scopes, two public rooms and a restricted app.
func desk(slug string) string {
	return `{"version": 1, "project": {"name": "Desk", "slug": "` + slug + `"},
	"accessScopes": [{"slug": "north", "name": "North"}, {"slug": "south", "name": "South"}, {"slug": "east", "name": "East"}],
	"apps": [
		{"slug": "chat", "name": "Chat", "topics": ["messages"], "rooms": [{"slug": "general", "name": "G"}, {"slug": "billing", "name": "B"}]},
		{"slug": "ops", "name": "Ops", "accessMode": "restricted", "topics": ["alerts"], "rooms": [{"slug": "pager", "name": "P"}]}],
	"actors": [
		{"ref": "ann", "name": "Ann", "actorType": "user", "scopeSlug": "north", "appAccess": [{"appSlug": "ops", "permission": "pubSub"}]},
		{"ref": "ned", "name": "Ned", "actorType": "service", "scopeSlug": "north"},
		{"ref": "sue", "name": "Sue", "actorType": "user", "scopeSlug": "south"}],
	"signingKeys": [{"ref": "web", "name": "Web"}]}`
}

func root(slug, scope string) address.Root { return address.Root{Project: slug, Scope: scope} }

func login(t testing.TB, gw *gatewaytest.Server, token string, topics ...string) *wiretest.Client {
	t.Helper()
	c := wiretest.Login(t, gw.URL, token, wiretest.JSON)
	for _, topic := range topics {
		c.Subscribe(topic)
	}
	return c
}

func direct(t testing.TB, url string, token *accounts.Token) *natstest.Direct {
	t.Helper()
	return natstest.NewDirect(t, url, token.Token, token.InboxPrefix)
}

func wantRefusedDirect(t testing.TB, url string, token *accounts.Token, options ...nats.Option) {
	t.Helper()
	if _, err := natstest.TryDirect(t, url, token.Token, token.InboxPrefix, options...); err == nil {
		t.Fatal("NATS admitted the token")
	}
}

func wantRefused(t testing.TB, gw *gatewaytest.Server, token string) {
	t.Helper()
	wiretest.Match(t, wiretest.TryLogin(t, gw.URL, token, wiretest.JSON).Auth, frame{"success": false, "error": "access_denied"})
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

// done checks the results of a change that every node and gateway must acknowledge.
type done struct{ testing.TB }

func (d done) change(outcome accounts.Outcome, err error) {
	d.Helper()
	check(d, err)
	if len(outcome.Pending) > 0 {
		d.Fatalf("not acknowledged by %v", outcome.Pending)
	}
}

func (d done) put(_ any, outcome accounts.Outcome, err error) {
	d.Helper()
	d.change(outcome, err)
}
