package session_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/wiretest"
)

// A restore lasts long enough for a right to go between the opening of a
// subscription and the answer that lists it.
func TestAnEndedSubscriptionIsNeverAnnouncedLast(t *testing.T) {
	t.Parallel()
	const others = 1500
	gw := gatewaytest.Start(t)
	s := site{t: t, gw: gw, slug: "restoring", scope: "acme"}
	doc := fmt.Sprintf(`{"version": 1, "project": {"name": %q, "limits": {"maxSubscriptions": 2000}},
		"accessScopes": [{"slug": "acme", "name": "Acme"}],
		"apps": [{"slug": "a", "name": "A", "accessMode": "restricted", "topics": ["t"], "rooms": [{"slug": "r", "name": "R"}]},
			{"slug": "chat", "name": "Chat", "topics": ["t"], "rooms": [%s]}],
		"actors": [{"ref": "ann", "name": "Ann", "actorType": "user", "scopeSlug": "acme", "appAccess": [{"appSlug": "a", "permission": "pubSub"}]}]}`,
		s.slug, rooms(others))
	token := gw.Apply(doc)["ann"]
	ann := s.login(token)
	ann.Subscribe("a/r/t")
	for n := range others {
		ann.Subscribe(fmt.Sprintf("chat/r%d/t", n))
	}
	s.leave(ann)
	s.awaitSubscriptions(func(count string) bool { return count == "0" })

	back := wiretest.Dial(t, gw.URL, wiretest.JSON)
	back.Send(frame{"type": "auth", "token": token, "protocolVersion": 2, "reconnect": true})
	s.awaitSubscriptions(func(count string) bool { return count != "0" })
	_, _, err := gw.Accounts().UpdateActor(t.Context(), s.slug, "ann", func(a *accounts.Actor) error {
		a.AppAccess[0].Permission = address.Publish
		return nil
	})
	must(t, err)
	listed := back.Expect(frame{"type": "auth", "success": true})
	contains(t, column(t, listed, "restoredSubscriptions", "topic"), "a/r/t")
	back.Expect(frame{"type": "unsubscribed", "topic": "a/r/t", "reason": "not_authorized"})
}

func rooms(count int) string {
	list := make([]string, count)
	for n := range list {
		list[n] = fmt.Sprintf(`{"slug": "r%d", "name": "R"}`, n)
	}
	return strings.Join(list, ",")
}

func (s site) awaitSubscriptions(wanted func(count string) bool) {
	s.t.Helper()
	natstest.Eventually(s.t, "the count of subscriptions", func() bool {
		_, root := s.api(http.MethodGet, "", nil)
		return wanted(field(s.t, root, "usage").String("subscriptions"))
	})
}
