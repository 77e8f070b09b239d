package presence

import (
	"context"
	"sync"

	"golang.org/x/time/rate"

	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/gateway/internal/socket"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/wire"
)

// MaxDataBytes bounds a member's data.
const MaxDataBytes = 8 << 10

// Limits of one connection. A burst is enough to enter every room and lobby.
const (
	maxRooms        = 100
	maxLobbies      = 20
	maxIDBytes      = 512
	framesPerSecond = 20
	frameBurst      = maxRooms + maxLobbies + framesPerSecond
)

// Authority is a connection's current rights. It is asked from any goroutine,
// also from within Recheck.
type Authority interface {
	// Room resolves a slug, or "app/room", to "app/room" if the actor has a grant there.
	Room(roomID string) (room string, ok bool)
	// Lobby returns those of a lobby's rooms that the actor reaches, as "app/room".
	Lobby(slug string) (rooms []string, ok bool)
}

// Client is one connection's presence.
type Client struct {
	// Fixed at creation.
	root             *Rooms
	conn             *socket.Conn
	format           wire.Format
	actor, actorType string
	auth             Authority
	limiter          *rate.Limiter

	// mu is held from asking auth until acting on its answer, so that Recheck
	// cannot come between. It is taken before the root's lock.
	mu      sync.Mutex
	closed  bool
	rooms   map[string]string // "app/room" to its id as the client spells it
	lobbies map[string]*lobby
}

// Client begins a connection's presence, in no room yet.
func (r *Rooms) Client(conn *socket.Conn, format wire.Format, actor, actorType string, auth Authority) *Client {
	return &Client{
		root: r, conn: conn, format: format, actor: actor, actorType: actorType, auth: auth,
		limiter: rate.NewLimiter(framesPerSecond, frameBurst),
		rooms:   map[string]string{}, lobbies: map[string]*lobby{},
	}
}

// Handle answers presence, leavePresence, getPresence, lobbySubscribe,
// lobbyUnsubscribe and getLobbyPresence. The caller sends the error, which is a
// *fault.Error. It blocks only while the root's members are first loaded.
func (c *Client) Handle(ctx context.Context, req *wire.Request) error {
	if len(req.RoomID) > maxIDBytes || len(req.LobbyID) > maxIDBytes {
		return fault.New(fault.MalformedFrame, "roomId and lobbyId are at most %d bytes", maxIDBytes)
	}
	// Leaving is always allowed; entering again is what costs.
	if req.Type != "leavePresence" && req.Type != "lobbyUnsubscribe" {
		if !c.limiter.Allow() {
			return fault.New(fault.RateLimitExceeded, "a connection may send %d presence and lobby frames a second", framesPerSecond)
		}
		if err := c.root.waitLoaded(ctx); err != nil {
			return err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return errClosed()
	}
	switch req.Type {
	case "presence":
		return c.set(req)
	case "leavePresence":
		return c.leave(req)
	case "getPresence":
		return c.list(req)
	case "lobbySubscribe", "getLobbyPresence":
		return c.viewLobby(req)
	case "lobbyUnsubscribe":
		c.leaveLobby(req.LobbyID, msgRef(req))
		return nil
	}
	return fault.New(fault.UnknownType, "this is not a presence frame")
}

// Recheck leaves the rooms and lobbies that the actor no longer reaches, and
// follows changes to its lobbies. Nothing forbidden is queued after it returns.
func (c *Client) Recheck() {
	c.mu.Lock()
	defer c.mu.Unlock()
	reason := wire.String("reason", string(fault.NotAuthorized))
	// Lobbies go first, or they would show the leaves below in forbidden rooms.
	for slug, l := range c.lobbies {
		if rooms, ok := c.lobbyRooms(slug); ok {
			c.root.follow(l, rooms)
		} else {
			c.leaveLobby(slug, reason)
		}
	}
	for name, id := range c.rooms {
		if resolved, ok := c.auth.Room(name); !ok || resolved != name {
			c.leaveRoom(name)
			c.send("presenceLeft", wire.String("roomId", id), reason)
		}
	}
}

// Close leaves every room and lobby.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for slug := range c.lobbies {
		c.dropLobby(slug)
	}
	for name := range c.rooms {
		c.leaveRoom(name)
	}
}

func (c *Client) set(req *wire.Request) error {
	if req.RoomID != "" { // NoLag's SDKs also send presence for no room, to no effect
		if err := c.enter(req.RoomID, req.Data); err != nil {
			return err
		}
	}
	if req.MsgRef != "" {
		c.send("presenceSet", wire.String("roomId", req.RoomID), msgRef(req))
	}
	return nil
}

func (c *Client) enter(id string, data wire.Payload) error {
	name, ok := c.auth.Room(id)
	if !ok {
		return errNoRoom()
	}
	if len(data.Bytes) > MaxDataBytes {
		return fault.New(fault.MessageTooLarge, "presence data is %d bytes, and the limit is %d", len(data.Bytes), MaxDataBytes)
	}
	if _, present := c.rooms[name]; !present && len(c.rooms) >= maxRooms {
		return fault.New(fault.TooManySubscriptions, "a connection may be present in %d rooms: leave one first", maxRooms)
	}
	data = shareable(data)
	c.root.mu.Lock()
	defer c.root.mu.Unlock()
	if c.root.closed {
		return errClosed()
	}
	c.rooms[name] = id
	c.root.setLocked(c, name, id, data)
	return nil
}

func (c *Client) leave(req *wire.Request) error {
	if req.RoomID == "" {
		return fault.New(fault.MalformedFrame, "leavePresence needs a roomId")
	}
	resolved, ok := c.auth.Room(req.RoomID)
	for name, id := range c.rooms {
		if id == req.RoomID || ok && name == resolved {
			c.leaveRoom(name)
		}
	}
	c.send("presenceLeft", wire.String("roomId", req.RoomID), msgRef(req))
	return nil
}

func (c *Client) leaveRoom(name string) {
	delete(c.rooms, name)
	c.root.mu.Lock()
	defer c.root.mu.Unlock()
	c.root.leaveLocked(c, name)
}

func (c *Client) list(req *wire.Request) error {
	kind, id := wire.String("type", "presenceList"), wire.OptString("roomId", req.RoomID)
	name, ok := "", false
	if req.RoomID != "" {
		name, ok = c.auth.Room(req.RoomID)
	}
	if !ok {
		if req.RoomID != "" && req.MsgRef != "" {
			return errNoRoom()
		}
		// NoLag's SDKs cannot match an error to this request, and would wait.
		c.send("presenceList", id, msgRef(req), wire.List("data"))
		return nil
	}
	b := newBudget(c.format, kind, id, msgRef(req))
	c.root.mu.Lock()
	defer c.root.mu.Unlock()
	members := b.members(c.root.rooms[name].list())
	// Under the lock, so that the list takes its place among the events.
	c.conn.Send(b.frame(kind, id, msgRef(req), wire.List("data", members...)))
	return nil
}

func (c *Client) send(kind string, fields ...wire.Field) {
	c.conn.Send(message.Encode(c.format, append([]wire.Field{wire.String("type", kind)}, fields...)...))
}

func msgRef(req *wire.Request) wire.Field { return wire.OptString("msgRef", req.MsgRef) }

func errNoRoom() error {
	return fault.New(fault.NotAuthorized, "presence needs a grant in the room: name it by its slug, or as app/room")
}
