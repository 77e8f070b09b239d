package state

import (
	"testing"
	"time"
)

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
