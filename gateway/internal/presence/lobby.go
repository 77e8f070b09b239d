package presence

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/pause"
)

// lobby is one connection's subscription to a lobby.
type lobby struct {
	client *Client
	slug   string
	rooms  map[string]string // "app/room" to its id as this client spells it; under the client's lock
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

// LobbyRoom is one room of a lobby.
type LobbyRoom struct {
	ID      string
	Members []Member
}

// ListLobby is List for those of a lobby's rooms that the actor reaches.
func (c *Client) ListLobby(ctx context.Context, slug string, show func([]LobbyRoom)) error {
	return c.viewLobby(ctx, slug, show, func(map[string]string) error { return nil })
}

// WatchLobby is ListLobby, after which the Watcher gets the events of those rooms.
func (c *Client) WatchLobby(ctx context.Context, slug string, show func([]LobbyRoom)) error {
	return c.viewLobby(ctx, slug, show, func(rooms map[string]string) error {
		if c.lobbies[slug] == nil {
			if len(c.lobbies) >= maxLobbies {
				return fault.New(fault.TooManySubscriptions, "a connection may watch %d lobbies: unsubscribe from one first", maxLobbies)
			}
			c.lobbies[slug] = &lobby{client: c, slug: slug}
		}
		c.root.watchLocked(c.lobbies[slug], rooms)
		return nil
	})
}

// viewLobby runs first and then show, with no event in between.
func (c *Client) viewLobby(ctx context.Context, slug string, show func([]LobbyRoom), first func(rooms map[string]string) error) error {
	if err := c.admit(ctx); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	rooms, ok := c.lobbyRooms(slug)
	if !ok {
		return fault.New(fault.NotAuthorized, "there is no such lobby, or the actor reaches none of its rooms")
	}
	r := c.root
	r.mu.Lock()
	defer r.mu.Unlock()
	if c.closed || r.closed {
		return errClosed()
	}
	if err := first(rooms); err != nil {
		return err
	}
	var listed []LobbyRoom
	for _, name := range slices.Sorted(maps.Keys(rooms)) {
		listed = append(listed, LobbyRoom{ID: rooms[name], Members: r.rooms[name].list()})
	}
	show(listed)
	return nil
}

// LeaveLobby undoes WatchLobby.
func (c *Client) LeaveLobby(slug string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dropLobby(slug)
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
	announce := func(kind string, these, except map[string]string) {
		for name, id := range these {
			if except[name] == id {
				continue
			}
			for _, s := range r.rooms[name].list() {
				l.client.watcher.LobbyEvent(l.slug, id, &Event{Kind: kind, Member: s}, r.batch)
			}
		}
	}
	announce(Leave, l.rooms, rooms)
	announce(Join, rooms, l.rooms)
	r.watchLocked(l, rooms)
	pause.Wake(r.wakeWriter)
}
