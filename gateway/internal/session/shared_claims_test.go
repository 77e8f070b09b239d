package session_test

import (
	"testing"

	"github.com/scopewire/scopewire/gateway"
)

func TestSharedClaimPreventsDoubleServing(t *testing.T) {
	t.Parallel()
	first, second := pair(t, func(c *gateway.Config) { c.EnforceClaims = true })
	c := cases{t, first, unlimited}
	in := func(group string) frame { return serve(treeInbox, "loadBalance", true, "loadBalanceGroup", group) }
	unserve, unserved := build("unserve", treeInbox, nil), frame{"type": "unserved"}

	c.run("while it is shared", func(t *testing.T, s site) {
		a, b := s.service("tree"), s.on(second).service("tree")
		a.Want(in("g"), serving)
		b.Want(in("h"), failure("topic_claimed"))
		b.Want(in("g"), serving)
		for _, member := range []*client{a, b} {
			contains(t, member.Want(in("h"), failure("topic_claimed")).String("hint"), "one group")
			member.Want(serve(treeInbox), failure("topic_claimed"))
			member.Want(serve("flowpad/tree/leaf/$inbox"), failure("topic_claimed"))
			member.Want(claim(tree), failure("claim_denied"))
			member.Want(in("g"), serving)
		}
		a.Send(claim(tree, "wait", true))
		b.Want(unserve, unserved)
		a.Expect(claimed)
		b.Want(in("g"), failure("topic_claimed"))
	})

	c.run("the only member can take it for itself", func(t *testing.T, s site) {
		a, b := s.service("tree"), s.on(second).service("tree")
		for _, again := range []frame{serve(treeInbox), in("h")} {
			a.Want(in("g"), serving)
			a.Want(again, serving)
			b.Want(in("g"), failure("topic_claimed"))
			b.Send(request(treeInbox, 1, "msgRef", "1"))
			answer(a, 1, 2)
			b.Expect(frame{"type": "response", "data": 2})
			a.Want(unserve, unserved)
			b.Want(in("g"), serving)
			b.Want(unserve, unserved)
		}
	})
}
