package presence

import (
	"maps"
	"slices"
	"strings"

	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/wire"
)

// lobby is one connection's subscription to a lobby.
type lobby struct {
	client *Client
	slug   string
	rooms  map[string]string // "app/room" to its id in frames; under the client's lock
}

// lobbyRooms names each room by its slug, or in full if the slug would lead this
// actor to another app's room.
func (c *Client) lobbyRooms(slug string) (map[string]string, bool) {
	names, ok := c.auth.Lobby(slug)
	if !ok {
		return nil, false
	}
	rooms := make(map[string]string, len(names))
	for _, name := range names {
		_, id, _ := strings.Cut(name, "/")
		if resolved, ok := c.auth.Room(id); ok && resolved != name {
			id = name
		}
		rooms[name] = id
	}
	return rooms, true
}

func (c *Client) viewLobby(req *wire.Request) error {
	if req.LobbyID == "" {
		return fault.New(fault.MalformedFrame, "%s needs a lobbyId", req.Type)
	}
	rooms, ok := c.lobbyRooms(req.LobbyID)
	if !ok {
		return fault.New(fault.NotAuthorized, "there is no such lobby, or the actor reaches none of its rooms")
	}
	r := c.root
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return errClosed()
	}
	kind, id := wire.String("type", "lobbyPresenceList"), wire.String("lobbyId", req.LobbyID)
	if req.Type == "lobbySubscribe" {
		kind = wire.String("type", "lobbySubscribed")
		l := c.lobbies[req.LobbyID]
		if l == nil {
			if len(c.lobbies) >= maxLobbies {
				return fault.New(fault.TooManySubscriptions, "a connection may watch %d lobbies: unsubscribe from one first", maxLobbies)
			}
			l = &lobby{client: c, slug: req.LobbyID}
			c.lobbies[l.slug] = l
		}
		r.watchLocked(l, rooms)
	}
	b := newBudget(c.format, kind, id, msgRef(req))
	var listed []wire.Field
	for _, name := range slices.Sorted(maps.Keys(rooms)) {
		fits := b.fits(wire.Object(rooms[name]))
		if members := b.members(r.rooms[name].list()); fits {
			listed = append(listed, wire.Object(rooms[name], members...))
		}
	}
	c.conn.Send(b.frame(kind, id, msgRef(req), wire.Object("presence", listed...)))
	return nil
}

func (c *Client) leaveLobby(slug string, detail wire.Field) {
	c.dropLobby(slug)
	c.send("lobbyUnsubscribed", wire.String("lobbyId", slug), detail)
}

func (c *Client) dropLobby(slug string) {
	if l := c.lobbies[slug]; l != nil {
		delete(c.lobbies, slug)
		c.root.mu.Lock()
		defer c.root.mu.Unlock()
		c.root.watchLocked(l, nil)
	}
}

// watchLocked replaces the rooms whose events a lobby gets.
func (r *Rooms) watchLocked(l *lobby, rooms map[string]string) {
	for name := range l.rooms {
		if rm := r.rooms[name]; rm != nil {
			delete(rm.lobbies, l)
			r.pruneLocked(rm)
		}
	}
	l.rooms = rooms
	for name, id := range rooms {
		r.roomLocked(name).lobbies[l] = id
	}
}

// follow changes a lobby's rooms. To its watcher, the members of a room that
// goes leave, and those of one that comes join.
func (r *Rooms) follow(l *lobby, rooms map[string]string) {
	if maps.Equal(l.rooms, rooms) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return
	}
	announce := func(event string, these, except map[string]string) {
		for name, id := range these {
			if except[name] == id {
				continue
			}
			for _, s := range r.rooms[name].list() {
				l.client.conn.Queue(lobbyEvent(spelling{l.client.format, l.slug, id}, event, s), r.batch)
			}
		}
	}
	announce(eventLeave, l.rooms, rooms)
	announce(eventJoin, rooms, l.rooms)
	r.watchLocked(l, rooms)
	wake(r.wakeWriter)
}
