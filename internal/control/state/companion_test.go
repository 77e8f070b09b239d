package state

import (
	"testing"
	"time"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/project"
)

func allow(scope string, bytes int64) edit {
	return editScope(scope, func(s *Scope) { s.Limits = &Limits{JetStream: &project.JetStreamLimits{MaxBytes: bytes}} })
}

func withdraw(scope string) edit { return editScope(scope, func(s *Scope) { s.Limits = nil }) }

func shrinkTo(held Holdings) edit {
	return func(t *Tx) error {
		return t.ShrinkAllowance(AllowanceOf(t.State, inP("a"), t.liveAccount(inP("a"))), held)
	}
}

func TestATokenForJetStreamEndsLikeAnyOther(t *testing.T) {
	// Only actorGrants can give a declared actor all of #, and then it loses nothing by narrowing.
	all := endings()
	delete(all, "narrow the actor")
	delete(all, "narrow the rules")
	ending := all["salvage"]
	ending.edits = []edit{withdraw("a"), allow("a", 1000)}
	all["withdraw the allowance"] = ending
	for name, ending := range all {
		t.Run(name, func(t *testing.T) {
			c := newCalendar(t)
			c.do(func(t *Tx) error { return t.DeleteActor("p", "svc") })
			short, long := c.mint(forJetStream(TokenRequest{Root: "p.a", Actor: "svc", TTL: "24h"})), c.mint(forJetStream(boundForAYear(t, "svc")))
			c.do(applyText(services))
			c.want(short, "direct")
			c.want(long, "direct")
			c.do(ending.edits...)
			for _, span := range []time.Duration{0, 3 * day, 300 * day} {
				c.pass(span)
				c.want(short, "")
				c.want(long, "")
			}
		})
	}
}

func TestRenewalsAndOtherActorsRevocationsLeaveTheCompanionAlone(t *testing.T) {
	c := newCalendar(t)
	request := forJetStream(TokenRequest{Root: "p.a", Actor: "x"})
	token := c.mint(request)
	signed := AccountRecord(c.state, token.Account).JWT
	for range 12 {
		c.pass(10 * time.Minute)
		c.want(token, "direct")
		token = c.mint(request)
		c.do(revokeIn("y"))
	}
	if AccountRecord(c.state, token.Account).JWT != signed {
		t.Fatal("the companion was updated, which fails the JetStream calls that are under way")
	}
}

func TestWhatATokenForJetStreamNeeds(t *testing.T) {
	c := newCalendar(t)
	c.wantErr(errOf(c.tryMint(forJetStream(TokenRequest{Root: "p.b", Actor: "x"}))), fault.Forbidden)
	c.wantErr(errOf(c.tryMint(forJetStream(TokenRequest{Root: "p.a", Actor: "svc"}))), fault.GrantsTooWide)
	c.wantErr(errOf(c.tryMint(forJetStream(TokenRequest{Root: "p.a", Actor: "x", Direct: new(false)}))), fault.InvalidRequest)
	for _, grants := range [][]address.Grant{nil, {{Pattern: "chat/#", Permission: address.PubSub}}, {{Pattern: "#", Permission: address.Subscribe}}} {
		c.wantErr(errOf(c.tryMint(TokenRequest{Root: "p.a", Actor: "x", JetStream: true, Grants: grants})), fault.InvalidRequest)
	}
}

func TestRoomIsGivenBackOnlyWhenTheStreamsHaveLeftIt(t *testing.T) {
	c := newCalendar(t)
	c.wantErr(c.try(allow("b", 2001)), fault.QuotaExceeded)
	c.wantErr(c.try(editScope("a", func(s *Scope) { s.Limits.JetStream.MaxStreams = new(int64(19)) })), fault.QuotaExceeded)

	c.do(allow("a", 1))
	c.wantErr(c.try(allow("b", 2001)), fault.QuotaExceeded)
	c.do(shrinkTo(Holdings{Bytes: 600, Streams: 1}))
	c.wantErr(c.try(allow("b", 2401)), fault.QuotaExceeded)
	c.do(allow("b", 2400), withdraw("a"), shrinkTo(Holdings{Bytes: 600, Streams: 1}))
	c.wantErr(c.try(allow("b", 2401)), fault.QuotaExceeded)
	c.do(shrinkTo(Holdings{}), allow("b", 3000), func(t *Tx) error { return t.DeleteScope("p", "b") })
	c.wantErr(c.try(allow("a", 1)), fault.QuotaExceeded)
}
