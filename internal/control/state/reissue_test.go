package state

import (
	"errors"
	"testing"
	"time"

	"github.com/scopewire/scopewire/internal/project"
	"github.com/scopewire/scopewire/natsauth"
)

func TestLoweredLimitsAndShortenedLinksTakeSomethingAway(t *testing.T) {
	keys, secret, exporter := newTx(t).keys, natsauth.Secret("own"), natsauth.Secret("exporter")
	link := func(expiresAt int64) natsauth.Account {
		return natsauth.Account{Imports: []natsauth.Import{{Account: exporter.Account(), Subject: "news", Exporter: exporter, ExpiresAt: expiresAt}}}
	}
	storage := func(limits natsauth.StorageLimits) natsauth.Account { return natsauth.Account{Storage: &limits} }
	soon := time.Now().Add(time.Hour).Unix()
	// Each list goes from wide to narrow.
	for name, versions := range map[string][]natsauth.Account{
		"connections": {{MaxConnections: -1}, {MaxConnections: 9}, {MaxConnections: 8}, {}},
		"leaves":      {{MaxLeaves: -1}, {MaxLeaves: 1}, {}},
		"link":        {link(0), link(soon + 1), link(soon), {}},
		"bytes":       {storage(natsauth.StorageLimits{Bytes: 2}), storage(natsauth.StorageLimits{Bytes: 1})},
		"streams":     {storage(natsauth.StorageLimits{Streams: 2, Replicated: true}), storage(natsauth.StorageLimits{Streams: 1, Replicated: true})},
		"consumers":   {storage(natsauth.StorageLimits{Consumers: 2}), storage(natsauth.StorageLimits{Consumers: 1})},
	} {
		for from := range versions {
			for to := range versions {
				before, err := keys.SignAccount(secret, &versions[from], 1)
				check(t, err)
				after, err := keys.SignAccount(secret, &versions[to], 2)
				check(t, err)
				if got := narrows(before, after, keys.StoreAccount(), 0); got != (to > from) {
					t.Errorf("%s, from version %d to %d: narrows is %v", name, from, to, got)
				}
			}
		}
	}
}

func TestOnlyAnUpdateThatTakesSomethingAwayNeedsASecond(t *testing.T) {
	for name, ending := range endings() {
		t.Run(name, func(t *testing.T) {
			c := newCalendar(t)
			token := c.mint(forAYear("p.a", "svc"))
			c.mint(forAYear("p.a", "svc"))
			if AccountRecord(c.state, token.Account).Narrowed {
				t.Fatal("a mint has narrowed the account")
			}
			c.do(ending.edits...)
			if !AccountRecord(c.state, token.Account).Narrowed {
				t.Error("the account has not been narrowed")
			}
		})
	}
}

func TestAGatewayThatLeavesARootTakesNothingAway(t *testing.T) {
	limitTo := func(most int64) edit {
		return editScope("b", func(s *Scope) { s.Limits = &project.Limits{MaxConnections: &most} })
	}
	admit := func(admits bool) edit {
		return func(t *Tx) error {
			t.SetAdmitsGateway(inP("b"), "gateway", admits)
			return t.UseRoot(inP("b"))
		}
	}
	c := newCalendar(t)
	c.do(limitTo(5), admit(true), admit(false), admit(true))
	account := c.mint(forAYear("p.b", "other")).Account
	if AccountRecord(c.state, account).Narrowed {
		t.Fatal("giving a seat back has narrowed the account")
	}
	c.do(func(t *Tx) error { return errors.Join(limitTo(4)(t), admit(false)(t)) })
	if !AccountRecord(c.state, account).Narrowed {
		t.Error("a seat that is given back hides a lowered limit")
	}
}

func TestAnAccountIsReissuedUntilEveryNodeHasHadIt(t *testing.T) {
	c := newCalendar(t)
	account := c.mint(forAYear("p.a", "svc")).Account
	reissue := func(pushed *Account, isEverywhere bool) *Account {
		c.do(func(t *Tx) error {
			t.Reissue(pushed, isEverywhere)
			return nil
		})
		return AccountRecord(c.state, account)
	}
	c.do(revokeIn("x"))
	overtaken := AccountRecord(c.state, account)
	c.pass(time.Second)
	c.do(revokeIn("y"))
	first := AccountRecord(c.state, account)
	if got := reissue(overtaken, true); *got != *first {
		t.Error("the second update of one revocation stands for that of a later one")
	}
	second := reissue(first, false)
	if second.IssuedAt <= first.IssuedAt || second.Digest != first.Digest || !second.Narrowed {
		t.Errorf("while a node is away, %+v follows %+v", second, first)
	}
	if third := reissue(second, true); third.IssuedAt <= second.IssuedAt || third.Narrowed {
		t.Errorf("once it is back, %+v follows %+v", third, second)
	}
}
