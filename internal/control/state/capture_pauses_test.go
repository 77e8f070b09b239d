package state

import (
	"slices"
	"testing"

	"github.com/nats-io/jwt/v2"
)

func TestAPauseTakesCaptureOutOfOneAccount(t *testing.T) {
	c := newCalendar(t)
	c.do(applyText(`
version: 1
project: {name: p}
accessScopes: [{slug: a, name: A}, {slug: b, name: B}]
apps: [{slug: chat, name: Chat, topics: [stored], topicConfigs: {stored: {history: {}}}}]`))
	c.do(func(t *Tx) error { return t.UseRoot(inP("a")) }, func(t *Tx) error { return t.UseRoot(inP("b")) })
	a, b := c.state.liveAccount(inP("a")), c.state.liveAccount(inP("b"))
	pause := func(paused bool) edit { return func(t *Tx) error { return t.PauseCapture(a, paused) } }
	wantCaptured := func(when string, account string, want bool) {
		t.Helper()
		claims, err := jwt.DecodeAccountClaims(AccountRecord(c.state, account).JWT)
		check(t, err)
		if got := len(claims.Imports) > 0; got != want || slices.Contains(PausedCaptures(c.state), account) == want {
			t.Errorf("%s: captured is %v, and %q are paused", when, got, PausedCaptures(c.state))
		}
	}

	// The gateway that pauses pushes what the edit itself has signed, and signs nothing afterwards.
	c.do(func(t *Tx) error {
		err := t.PauseCapture(a, true)
		if !slices.Equal(t.WrittenAccounts(), []string{a}) {
			c.Errorf("the pause has signed %q", t.WrittenAccounts())
		}
		return err
	})
	wantCaptured("paused", a, false)
	wantCaptured("beside a pause", b, true)
	c.do(revokeIn("x"))
	wantCaptured("after a revocation", a, false)
	c.do(pause(false))
	wantCaptured("after the pause", a, true)

	c.do(func(t *Tx) error {
		t.AddGateway(Gateway{ID: "earlier"})
		return nil
	}, pause(true))
	wantCaptured("beside an earlier release", a, true)
}
