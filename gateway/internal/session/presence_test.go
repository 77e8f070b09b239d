package session_test

import (
	"net/http"
	"testing"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/wiretest"
)

func enter(c *client, room string, data any) {
	c.Want(frame{"type": "presence", "roomId": room, "data": data}, frame{"type": "presenceSet", "roomId": room})
}

// present lists a room's members as the client sees them.
func present(t *testing.T, c *client, room string) string {
	t.Helper()
	return column(t, c.Want(frame{"type": "getPresence", "roomId": room}, frame{"type": "presenceList"}), "data", "actorTokenId")
}

// nextChange returns the next join or leave, as "event actor".
func nextChange(t *testing.T, c *client) string {
	t.Helper()
	for {
		switch f := c.Next(); {
		case f["event"] == "update":
		case f["type"] == "lobbyPresence":
			return f.String("event") + " " + f.String("actorId")
		default:
			return f.String("event") + " " + field(t, f, "data").String("actorTokenId")
		}
	}
}

func TestPresence(t *testing.T) {
	t.Parallel()
	first, second := pair(t)
	c := cases{t, first, unlimited}

	c.run("two tabs on two gateways are one member, in one root", func(t *testing.T, s site) {
		watcher, stranger := s.join("watcher"), s.in("globex").join("watcher")
		for _, w := range []*client{watcher, stranger} {
			enter(w, "general", nil)
			equal(t, "change", nextChange(t, w), "join watcher")
		}
		near, far := s.join("ann"), s.on(second).joinPacked("ann")
		enter(near, "general", 1)
		equal(t, "change", nextChange(t, watcher), "join ann")
		enter(far, "chat/general", 2)
		natstest.Eventually(t, "the second tab's data shows", func() bool {
			_, list := s.api(http.MethodGet, "/presence?room=general", nil)
			return column(t, list, "items", "data") == "2 "
		})
		s.leave(near)
		equal(t, "members", present(t, watcher, "general"), "watcher ann")
		far.Close()
		equal(t, "change", nextChange(t, watcher), "leave ann")
		for w, scope := range map[*client]string{watcher: "acme", stranger: "globex"} {
			enter(s.in(scope).join("last"), "general", nil)
			equal(t, "change", nextChange(t, w), "join last")
		}
	})

	c.run("a grant makes a room, and losing it leaves", func(t *testing.T, s site) {
		ann, bob := s.join("ann", "desk/t-1/#", messages), s.join("bob", "desk/t-1/notes")
		ann.Want(frame{"type": "presence", "roomId": "t-2", "data": 1}, frame{"error": "not_authorized", "roomId": "t-2"})
		enter(ann, "t-1", 1)
		enter(ann, "general", 1)
		equal(t, "members", present(t, bob, "t-1"), "ann")
		bob.Want(frame{"type": "getPresence", "roomId": "general"}, failure("not_authorized"))
		ann.Drain()
		ann.Want(frame{"type": "reauth", "token": s.token("ann", messages)}, frame{"success": true})
		ann.Expect(frame{"type": "presenceLeft", "roomId": "t-1", "reason": "not_authorized"})
		equal(t, "members", present(t, bob, "t-1")+"/"+present(t, ann, "general"), "/ann")
		ann.Want(frame{"type": "leavePresence", "roomId": "general"}, frame{"type": "presenceLeft"})
		equal(t, "members", present(t, ann, "general"), "")
	})

	c.run("a lobby shows the rooms that its watcher reaches, in its root", func(t *testing.T, s site) {
		ruled := func(s site, actorType string) *client {
			return s.login(s.mint(accounts.TokenRequest{Actor: actorType, ActorType: actorType}).Token)
		}
		user, lobby := ruled(s, "user"), frame{"type": "lobbySubscribe", "lobbyId": "all"}
		user.Want(lobby, frame{"presence": frame{"general": frame{}}})
		enter(ruled(s.in("globex"), "device"), "general", 1)
		service := ruled(s.on(second), "service")
		enter(service, "staff", 1)
		enter(ruled(s.on(second), "agent"), "general", 1)
		equal(t, "change", nextChange(t, user), "join agent")
		rooms := field(t, service.Ask(frame{"type": "getLobbyPresence", "lobbyId": "all"}), "presence")
		wiretest.Match(t, field(t, field(t, rooms, "staff"), "service"), frame{"presence": 1})
		equal(t, "members of general", len(field(t, rooms, "general")), 1)
		user.Want(frame{"type": "lobbyUnsubscribe", "lobbyId": "all"}, frame{"type": "lobbyUnsubscribed"})
	})
}
