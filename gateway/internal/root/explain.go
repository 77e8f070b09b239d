package root

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/claims"
	"github.com/scopewire/scopewire/gateway/internal/claimbus"
	"github.com/scopewire/scopewire/internal/apitypes"
	"github.com/scopewire/scopewire/internal/fault"
)

// Explain says what Check would answer a connection of an actor, and which rule or
// claim decides. It reveals nothing of other roots.
func (s *Set) Explain(ctx context.Context, stored *accounts.Root, q apitypes.Question) (apitypes.Answer, error) {
	act, checkForm := toSubscribe, address.CheckPattern
	if q.Action == address.Publish {
		act, checkForm = toPublish, address.Check
	}
	pattern, err := resolve(stored.Name, q.Topic, checkForm)
	if err != nil {
		return apitypes.Answer{}, err
	}
	answer, now := apitypes.Answer{Subject: stored.Name.Subject(pattern)}, time.Now()
	id, err := s.Logins.Describe(ctx, stored, q.Token, q.Actor, q.ActorType, now)
	if errors.Is(err, fault.InvalidRequest) {
		return answer, err
	}
	if err != nil {
		answer.Reason = fault.From(err).Hint
		return answer, nil
	}
	p, done := s.keyParty(stored)
	defer done()
	p.identity, p.anyConnection = id, true
	refusal := p.Check(act, pattern)
	answer.Allowed = refusal == nil
	answer.Reason = id.Explain(q.Action, pattern, now)
	if !errors.Is(refusal, fault.UnknownTopic) {
		answer.Reason += p.explainClaim(act, pattern, answer.Allowed)
	}
	return answer, nil
}

// explainClaim returns what a claim adds to the reason, or "" if none has a say.
func (p party) explainClaim(act action, pattern string, allowed bool) string {
	right, governed := claimRight(act, pattern)
	if p.claims == nil || !governed || address.HasWildcard(pattern) {
		return ""
	}
	claim, held := p.claims.Lookup(pattern)
	holder := fmt.Sprintf("the connection of %s that claims %s", claim.Actor, claim.Prefix)
	switch {
	case !held, right == claimbus.Read && allowed:
		return ""
	case right == claimbus.Read:
		return fmt.Sprintf("; at the gateway door, %s may not, as its claim lacks the right %s, though others may", holder, claims.Rights(right))
	case !allowed && claim.Actor == p.identity.Actor:
		return fmt.Sprintf("; at the gateway door, only %s could do this, and its claim lacks the right %s", holder, claims.Rights(right))
	}
	return fmt.Sprintf("; at the gateway door, only %s may do this", holder)
}
