package session_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/wiretest"
)

func setFilters(topic string, filters ...any) frame {
	return build("setFilters", topic, []any{"filters", filters})
}

var filtersUpdated = frame{"type": "filtersUpdated"}

func TestFiltersAndRetainedValues(t *testing.T) {
	t.Parallel()
	c := cases{t, gatewaytest.Start(t), unlimited}

	c.run("a filter matches a whole key", func(t *testing.T, s site) {
		wants := map[*client]string{}
		for want, filters := range map[string][]any{
			"none a ba X x a.* abc wins": nil, "a": {"a"}, "ba": {[]string{"A", "b"}}, "X": {"X"}, "x wins": {"x", "z"}, "a.*": {"a.*", ">"},
		} {
			sub := s.joinPacked("sub")
			sub.Want(subscribe(messages, "filters", filters), subscribed)
			wants[sub] = want
		}
		s.in("globex").join("bob").Want(publish(messages, "globex", "filter", "a"), published)
		bob := s.join("bob")
		for _, f := range []frame{
			publish(messages, "none"), publish(messages, "a", "filter", "a"), publish(messages, "ba", "filters", []string{"B", "a"}),
			publish(messages, "X", "filter", "X"), publish(messages, "x", "filters", []string{"X"}), publish(messages, "a.*", "filter", "a.*"),
			publish(messages, "abc", "filters", []string{"a", "b", "c"}), publish(messages, "wins", "filter", "z", "filters", []string{"a"}),
		} {
			bob.Want(f, published)
		}
		for sub, want := range wants {
			hears(t, sub, bob, want)
		}
	})

	c.run("a bad filter leaves the subscription as it was", func(t *testing.T, s site) {
		ann := s.join("ann")
		ann.Want(setFilters(messages, "a"), frame{"error": "not_subscribed", "topic": messages})
		ann.Want(subscribe(messages, "filters", []string{"a"}), subscribed)
		for _, bad := range []any{"", "a/b", "#", "+", "a|b", []string{}} {
			ann.Want(setFilters(messages, bad), failure("invalid_filter_chars (/, #, +, | not allowed)"))
		}
		many := slices.Repeat([]string{"b"}, 101)
		ann.Want(subscribe(messages, "filters", many), failure("too_many_filters (max 100)"))
		ann.Want(publish(messages, 0, "filters", many), frame{"error": "invalid_filter", "detail": "too_many_filters (max 100)"})
		ann.Want(setFilters(messages, strings.Repeat("x", 1024)), failure("invalid_filter"))
		for i, next := range []frame{setFilters(messages, "b"), setFilters(messages), subscribe(messages)} {
			ann.Want(publish(messages, fmt.Sprint("a", i), "filter", "a"), published)
			ann.Want(publish(messages, fmt.Sprint("b", i), "filter", "b"), published)
			ann.Want(next, frame{"error": nil})
		}
		hears(t, ann, ann, "a0 b1 a2 b2")
	})

	c.run("the last value of each key is retained, in its root", func(t *testing.T, s site) {
		bob := s.join("bob")
		for _, f := range []frame{
			publish(messages, "old"), publish(messages, "plain"), publish(messages, "a", "filter", "a"), publish(messages, "b", "filter", "b"),
			publish(messages, "c", "filter", "c"), publish(messages, nil, "filter", "c"), publish(typing, "typing"),
		} {
			f["retain"] = true
			bob.Want(f, published)
		}
		all, some, wide, stranger := s.joinPacked("all"), s.join("some"), s.join("wide"), s.in("globex").join("all")
		all.Send(subscribe(messages))
		all.Expect(subscribed)
		all.Expect(frame{"data": "plain", "from": "bob", "isReplay": nil})
		all.Expect(frame{"data": "a", "filter": "a"})
		hears(t, all, bob, "b")
		wide.Subscribe("chat/general/+")
		hears(t, wide, bob, "plain a b typing")
		stranger.Subscribe(messages)
		hears(t, stranger, stranger, "")

		some.Want(subscribe(messages, "filters", []string{"a"}), subscribed)
		some.Want(setFilters(messages, "a", "b"), filtersUpdated)
		some.Want(setFilters(messages, "b"), filtersUpdated)
		hears(t, some, bob, "a b")
	})

	c.with("limits: {maxHistoryBytes: 4096}").run("retained values are bounded", func(t *testing.T, s site) {
		bob := s.join("bob")
		bob.Subscribe(typing)
		bob.Want(publish(messages, strings.Repeat("x", 3000), "retain", true), published)
		bob.Want(publish(typing, strings.Repeat("x", 3000), "retain", true), failure("quota_exceeded"))
		hears(t, bob, bob, "")
		s.in("globex").join("bob").Want(publish(typing, strings.Repeat("x", 3000), "retain", true), published)
	})
}

// shared reads from the members until they have had each number below count, and
// returns how many each got.
func shared(t *testing.T, count int, sender *client, members ...*client) []int {
	t.Helper()
	shares, seen := make([]int, len(members)), map[string]bool{}
	// A message that is handed to another gateway can come after later ones.
	natstest.Eventually(t, "the group has every message", func() bool {
		for i, member := range members {
			for _, f := range received(member, sender) {
				equal(t, "a repeat", seen[wiretest.Match(t, f, frame{"type": "message"}).String("data")], false)
				seen[f.String("data")] = true
				shares[i]++
			}
		}
		return len(seen) >= count
	})
	equal(t, "messages", len(seen), count)
	return shares
}

func TestGroups(t *testing.T) {
	t.Parallel()
	first, second := pair(t)
	c := cases{t, first, unlimited}
	const count = 60
	member := func(s site, actor, topic string, more ...any) *client {
		m := s.join(actor)
		m.Want(subscribe(topic, append(more, "loadBalance", true)...), frame{"type": "subscribed", "loadBalance": true})
		return m
	}
	send := func(sender *client, topic string, more ...any) {
		for i := range count {
			sender.Want(publish(topic, i, more...), published)
		}
	}

	for _, topic := range []string{messages, journal} {
		c.run("one member gets each message on "+topic, func(t *testing.T, s site) {
			const group = "loadBalanceGroup"
			members := []*client{member(s, "a", topic, group, "g"), member(s, "b", topic, group, "g"), member(s.on(second), "c", topic, group, "g")}
			otherGroup, stranger, plain, bob := member(s, "a", topic, group, "h"), member(s.in("globex"), "a", topic, group, "g"), s.join("plain"), s.join("bob")
			sameName := s.direct("direct").Listen(s.subject(topic), "g")
			plain.Subscribe(topic)
			send(bob, topic)
			equal(t, "an idle member", slices.Contains(shared(t, count, bob, members...), 0), false)
			shared(t, count, bob, otherGroup)
			for i := range count {
				plain.Message(topic, i)
				natstest.Next(t, sameName, fmt.Sprint(i))
			}
			hears(t, stranger, stranger, "")
		})
	}

	c.run("the default group is the actor, and a group is no way round grants", func(t *testing.T, s site) {
		tabs, other, bob := []*client{member(s, "ann", messages), member(s.on(second), "ann", messages)}, member(s, "cat", messages), s.join("bob")
		send(bob, messages)
		shared(t, count, bob, tabs...)
		shared(t, count, bob, other)
		for _, topic := range []string{"chat/#", "chat/general/+", typing} {
			s.join("narrow", messages).Want(subscribe(topic, "loadBalance", true, "loadBalanceGroup", "ann"), failure("unknown_topic"))
		}
	})

	c.run("each filter has its own pool, and setFilters keeps the mode", func(t *testing.T, s site) {
		a, b, other := member(s, "w", messages, "filters", []string{"x"}), member(s.on(second), "w", messages, "filters", []string{"y"}), member(s, "w", messages, "filters", []string{"y"})
		bob := s.join("bob")
		send(bob, messages, "filter", "x")
		equal(t, "shares", fmt.Sprint(shared(t, count, bob, a, b, other)), fmt.Sprint([]int{count, 0, 0}))
		b.Want(setFilters(messages, "x"), filtersUpdated)
		send(bob, messages, "filter", "x")
		equal(t, "an idle member", slices.Contains(shared(t, count, bob, a, b), 0), false)
	})

	for name, gw := range map[string]*server{"the same gateway": first, "another gateway": second} {
		c.run("echo false passes the sender over for a member on "+name, func(t *testing.T, s site) {
			sender, other := member(s, "w", messages), member(s.on(gw), "w", messages)
			send(sender, messages, "echo", false)
			equal(t, "the sender's share", shared(t, count, sender, sender, other)[0], 0)
		})
	}
}
