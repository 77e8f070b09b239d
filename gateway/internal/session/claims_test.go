package session_test

import (
	"errors"
	"net/http"
	"strconv"
	"testing"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway"
	"github.com/scopewire/scopewire/gateway/claims"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/testkit/wiretest"
)

const (
	tree      = "flowpad.tree"
	treeInbox = "flowpad/tree/$inbox"
	treeEvent = "flowpad/tree/changed"
)

var (
	claimed  = frame{"type": "claimed"}
	released = frame{"type": "released"}
)

func ownedBy(owner, prefix string) claims.Request {
	return claims.Request{Owner: owner, Prefix: prefix}
}

func claim(prefix string, more ...any) frame   { return aboutPrefix("claim", prefix, more) }
func release(prefix string, more ...any) frame { return aboutPrefix("release", prefix, more) }

func delegate(prefix, to string, more ...any) frame {
	return aboutPrefix("delegate", prefix, append(more, "to", to))
}

func aboutPrefix(kind, prefix string, more []any) frame {
	f := build(kind, "", append(more, "prefix", prefix))
	delete(f, "topic")
	return f
}

// service may claim under flowpad and chat.
func (s site) service(actor string) *client {
	s.t.Helper()
	return s.login(s.mint(accounts.TokenRequest{Actor: actor, Grants: grant(address.PubSub, "#"), Claims: []string{"flowpad", "chat"}}).Token)
}

func fence(t *testing.T, answer frame) int {
	t.Helper()
	n, err := strconv.Atoi(field(t, answer, "claim").String("fence"))
	must(t, err)
	return n
}

func TestClaims(t *testing.T) {
	t.Parallel()
	first, second := pair(t, func(c *gateway.Config) { c.EnforceClaims = true })
	c := cases{t, first, unlimited}

	c.run("one owner across gateways, in each root", func(t *testing.T, s site) {
		a, b := s.service("tree"), s.on(second).service("tree")
		got := field(t, a.Want(claim("flowpad/tree", "owner", "tree-1", "delegatedBy", "god"), claimed), "claim")
		wiretest.Match(t, got, frame{"prefix": tree, "owner": "tree-1", "rights": []string{"read", "write", "invoke", "emit"}, "delegatedBy": nil, "expiresAt": nil})
		for _, prefix := range []string{tree, "flowpad", "flowpad.tree.leaf"} {
			denial := b.Want(claim(prefix, "owner", "tree-1"), frame{"error": "claim_denied", "prefix": prefix})
			contains(t, denial.String("hint"), "tree-1")
		}
		b.Want(release(tree), failure("claim_denied"))
		wiretest.Match(t, field(t, b.Want(claim("flowpad.treehouse"), claimed), "claim"), frame{"owner": "tree"})
		s.in("globex").service("tree").Want(claim(tree), claimed)
		a.Want(release(tree), frame{"type": "released", "prefix": tree})
		b.Want(claim(tree), claimed)
	})

	c.run("form comes first, then the right to claim", func(t *testing.T, s site) {
		browser := s.join("browser")
		for _, prefix := range []string{"", "a..b", ".a", "a.", "a.*", "a.>", "a/+", "a/#"} {
			for _, f := range []frame{claim(prefix), release(prefix), delegate(prefix, "bob")} {
				browser.Want(f, failure("invalid_prefix"))
			}
		}
		browser.Want(claim(tree), failure("claim_denied"))
		browser.Want(claim(tree, "wait", true), failure("claim_denied"))
		browser.Want(serve(treeInbox), failure("claim_denied"))
		a := s.service("tree")
		a.Want(claim("elsewhere"), failure("claim_denied"))
		for _, f := range []frame{claim(tree, "ttl", "soon"), claim(tree, "ttl", "-1s"), claim(tree, "rights", []string{"rule"}), claim(tree, "rights", []string{})} {
			a.Want(f, frame{"type": "error"})
		}
		narrow := s.login(s.mint(accounts.TokenRequest{Actor: "narrow", Grants: grant(address.PubSub, messages), Claims: []string{"flowpad"}}).Token)
		narrow.Want(claim(tree), claimed)
		narrow.Want(publish(treeEvent, 1), failure("unknown_topic"))
	})

	c.run("each way that a claim ends", func(t *testing.T, s site) {
		a := s.service("tree")
		lost := func(reason string) {
			t.Helper()
			a.Expect(frame{"type": "claimLost", "prefix": tree, "reason": reason})
		}
		contains(t, field(t, a.Want(claim(tree, "ttl", "1s"), claimed), "claim").String("expiresAt"), "T")
		lost("expired")
		a.Want(claim(tree), claimed)
		s.on(second).api(http.MethodDelete, "/claims/"+tree, nil)
		lost("force_released")
		a.Want(claim(tree), claimed)
		a.Want(frame{"type": "reauth", "token": s.token("tree")}, frame{"success": true})
		lost("not_allowed")
	})

	c.run("a standby takes over with a higher fence", func(t *testing.T, s site) {
		a, standby, quitter := s.service("tree"), s.on(second).service("tree"), s.service("quitter")
		before := fence(t, a.Want(claim(tree), claimed))
		standby.Send(claim(tree, "wait", true, "msgRef", "standby"))
		quitter.Send(claim(tree, "wait", true))
		quitter.Want(release(tree), released)
		quitter.Expect(failure("claim_denied"))
		equal(t, "answers while the prefix is held", len(standby.Drain()), 0)
		a.Close()
		equal(t, "the fence grew", fence(t, standby.Expect(frame{"type": "claimed", "msgRef": "standby"})) > before, true)
	})

	c.run("delegation across gateways", func(t *testing.T, s site) {
		parent, child := s.service("flowpad"), s.on(second).join("canvas")
		parent.Want(claim("flowpad", "rights", []string{"read", "emit"}, "ttl", "1h"), claimed)
		child.Want(claim("flowpad.canvas", "delegatedBy", "flowpad", "owner", "flowpad"), failure("claim_denied"))
		child.Want(delegate("flowpad.canvas", "canvas"), failure("claim_denied"))
		parent.Want(delegate("chat.canvas", "canvas"), failure("claim_denied"))
		parent.Want(delegate("flowpad.canvas", "canvas"), frame{"type": "delegated", "prefix": "flowpad.canvas"})
		s.on(second).join("stranger").Want(claim("flowpad.canvas", "owner", "canvas"), failure("claim_denied"))
		s.in("globex").join("canvas").Want(claim("flowpad.canvas"), failure("claim_denied"))
		got := field(t, child.Want(claim("flowpad.canvas"), claimed), "claim")
		contains(t, wiretest.Match(t, got, frame{"delegatedBy": "flowpad", "rights": []string{"read", "emit"}}).String("expiresAt"), "T")
		child.Publish("flowpad/canvas/drawn", 1)
		parent.Want(publish("flowpad/canvas/drawn", 1), failure("topic_claimed"))
		parent.Want(release("flowpad"), released)
		child.Expect(frame{"type": "claimLost", "prefix": "flowpad.canvas", "reason": "parent_ended"})
	})

	c.with("enforceClaims: false").run("unenforced claims block no traffic", func(t *testing.T, s site) {
		a, b := s.service("tree"), s.service("other")
		a.Want(claim(tree), claimed)
		b.Want(claim(tree), failure("claim_denied"))
		b.Want(serve(treeInbox), serving)
		b.Want(publish(treeEvent, 1, "retain", true), published)
	})

	c.run("what anyone else may do", func(t *testing.T, s site) {
		owner, other, wide := s.service("tree"), s.on(second).service("other"), s.on(second).join("wide")
		other.Subscribe(treeInbox)
		wide.Subscribe("flowpad/#")
		wide.Want(serve("flowpad/+/$inbox"), serving)
		owner.Want(claim(tree), claimed)
		owner.Subscribe(treeInbox)
		for _, f := range []frame{
			serve(treeInbox), serve(treeEvent), subscribe(treeInbox), subscribe("flowpad/acme/tree/$inbox"),
			publish(treeEvent, 1), publish("flowpad/acme/tree/changed", 1), publish(treeEvent, 1, "retain", true), publish(treeInbox, 1, "retain", true),
		} {
			other.Want(f, failure("topic_claimed"))
		}
		_, problem := s.api(http.MethodPost, "/publish", frame{"topic": treeEvent, "data": 1})
		wiretest.Match(t, problem, frame{"code": "topic_claimed"})
		other.Subscribe(treeEvent)
		other.Publish(treeInbox, "note")
		owner.Message(treeInbox, "note")
		for _, topic := range []string{treeInbox, treeEvent} {
			other.Want(request(topic, "call", "timeoutMs", 50), failure("timeout"))
		}
		owner.Publish(treeEvent, "event")
		hears(t, other, owner, "event")
		hears(t, wide, owner, "event")
	})

	c.run("what the owner needs", func(t *testing.T, s site) {
		owner, other := s.service("owner"), s.join("other")
		needs := map[string][]frame{
			"invoke": {serve("chat/general/$inbox"), subscribe("chat/general/$inbox")},
			"emit":   {publish(typing, 1)},
			"write":  {publish(typing, nil, "retain", true)},
			"read":   {subscribe(messages), history(journal)},
		}
		for held := range needs {
			owner.Want(claim("chat.general", "rights", []string{held}), claimed)
			for needed, frames := range needs {
				for _, f := range frames {
					want := "topic_claimed"
					if needed == held {
						want = ""
					}
					equal(t, f.String("type")+" with "+held, owner.Ask(f).String("error"), want)
				}
			}
			owner.Publish("chat/general/$inbox", 1)
			other.Want(history(journal), frame{"type": "history"})
			owner.Want(release("chat.general"), released)
		}
	})

	c.run("claim on mount", func(t *testing.T, s site) {
		a, b := s.service("tree"), s.on(second).service("tree")
		const full = "flowpad/acme/tree/$inbox"
		a.Want(serve(treeInbox), serving)
		a.Want(serve(full), serving)
		a.Want(build("unserve", full, nil), frame{"type": "unserved"})
		b.Want(serve(treeInbox), failure("topic_claimed"))
		b.Want(serve(treeInbox, "loadBalance", true), failure("topic_claimed"))
		a.Want(build("unserve", treeInbox, nil), frame{"type": "unserved"})

		b.Want(serve(treeInbox), serving)
		b.Want(release(tree), released)
		b.Expect(frame{"type": "unsubscribed", "topic": treeInbox, "reason": "topic_claimed", "serving": true})

		a.Want(serve(treeInbox), serving)
		s.api(http.MethodDelete, "/claims/"+tree, nil)
		a.Expect(frame{"type": "claimLost", "prefix": tree})
		a.Expect(frame{"type": "unsubscribed", "topic": treeInbox, "serving": true})
		b.Want(request(treeInbox, 1), failure("no_responders"))
	})

	c.run("withdrawing a delegation leaves the parent's serve", func(t *testing.T, s site) {
		a := s.service("flowpad")
		a.Want(claim("flowpad"), claimed)
		a.Want(serve(treeInbox), serving)
		a.Want(delegate(tree, "bob"), frame{"type": "delegated"})
		a.Want(release(tree), released)
		s.join("bob").Send(request(treeInbox, 1, "msgRef", "1"))
		a.Expect(frame{"type": "request"})
	})

	c.run("a load-balanced serve shares its claim within one actor", func(t *testing.T, s site) {
		a, b, rival := s.service("tree"), s.on(second).service("tree"), s.service("rival")
		shared := serve(treeInbox, "loadBalance", true)
		a.Want(shared, serving)
		b.Want(shared, serving)
		a.Want(build("unserve", treeInbox, nil), frame{"type": "unserved"})
		rival.Want(shared, failure("topic_claimed"))
		rival.Send(request(treeInbox, 1, "msgRef", "1"))
		answer(b, 1, 2)
		rival.Expect(frame{"type": "response", "data": 2})
		b.Close()
		rival.Want(claim(tree, "wait", true), claimed)
	})

	c.run("an embedding program claims and inspects", func(t *testing.T, s site) {
		ctx, child := t.Context(), s.on(second).join("tree")
		hold, err := first.Claim(ctx, s.root(), ownedBy("host", "flowpad"))
		must(t, err)
		_, err = second.Claim(ctx, s.root(), ownedBy("host", tree))
		equal(t, "a second program is denied", errors.Is(err, fault.ClaimDenied), true)
		child.Want(publish(treeEvent, 1), failure("topic_claimed"))
		must(t, hold.Delegate(ctx, tree, "tree", 0))
		child.Want(serve(treeInbox), serving)

		list, err := second.Claims(ctx, s.root())
		must(t, err)
		equal(t, "claims", len(list), 2)
		equal(t, "the child", list[1].Prefix+" "+list[1].DelegatedBy+" "+list[1].RuntimeWireRoot, tree+" host "+s.root().String())
		list, err = second.Claims(ctx, s.in("globex").root())
		must(t, err)
		equal(t, "claims of another root", len(list), 0)

		s.on(second).api(http.MethodDelete, "/claims/flowpad", nil)
		equal(t, "reason", <-hold.Lost, "force_released")
		child.Expect(frame{"type": "claimLost", "prefix": tree})
		must(t, hold.Release(ctx))
	})
}
