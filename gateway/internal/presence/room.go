package presence

import (
	"cmp"
	"slices"
	"time"

	"github.com/scopewire/scopewire/internal/wire"
)

// seat is an actor's place in a room, as one connection or one gateway has it.
type seat struct {
	Room      string       `json:"room"`
	Actor     string       `json:"actor"`
	ActorType string       `json:"type,omitzero"`
	Data      wire.Payload `json:"data,omitzero"`
	JoinedAt  int64        `json:"joinedAt,omitzero"` // Unix milliseconds
	// Version is one more than the highest that its writer knew for the member.
	Version int64 `json:"version,omitzero"`
}

// member merges an actor's seats in a room. Every gateway shows the same one:
// that with the highest version, and among equals the lowest gateway's.
type member struct {
	tabs    map[*Client]seat // on this gateway
	seats   map[string]seat  // by gateway, this one included
	shown   seat
	shownBy string
}

// room exists while it has members or listeners.
type room struct {
	name    string
	members map[string]*member
	clients map[*Client]string // to the room's id as that client spells it
	lobbies map[*lobby]string  // likewise
}

func (r *Rooms) roomLocked(name string) *room {
	rm := r.rooms[name]
	if rm == nil {
		rm = &room{name, map[string]*member{}, map[*Client]string{}, map[*lobby]string{}}
		r.rooms[name] = rm
	}
	return rm
}

func (r *Rooms) pruneLocked(rm *room) {
	if len(rm.members)+len(rm.clients)+len(rm.lobbies) == 0 {
		delete(r.rooms, rm.name)
	}
}

func (rm *room) member(actor string) *member {
	m := rm.members[actor]
	if m == nil {
		m = &member{seats: map[string]seat{}}
		rm.members[actor] = m
	}
	return m
}

// list returns the members, earliest first. A nil room has none.
func (rm *room) list() []seat {
	if rm == nil {
		return nil
	}
	seats := make([]seat, 0, len(rm.members))
	for _, m := range rm.members {
		seats = append(seats, m.shown)
	}
	slices.SortFunc(seats, func(a, b seat) int {
		return cmp.Or(cmp.Compare(a.JoinedAt, b.JoinedAt), cmp.Compare(a.Actor, b.Actor))
	})
	return seats
}

// setLocked enters a connection into a room, or replaces its data there.
func (r *Rooms) setLocked(c *Client, name, id string, data wire.Payload) {
	rm := r.roomLocked(name)
	m := rm.member(c.actor)
	s := seat{name, c.actor, c.actorType, data, time.Now().UnixMilli(), m.shown.Version + 1}
	if len(m.seats) > 0 {
		s.JoinedAt = m.shown.JoinedAt
		if _, present := rm.clients[c]; !present {
			// The room knows the actor already, but this connection expects its join.
			c.conn.Queue(roomEvent(c.format, eventJoin, id, s), r.batch)
		}
	}
	if m.tabs == nil {
		m.tabs = map[*Client]seat{}
	}
	rm.clients[c], m.tabs[c] = id, s
	r.tabsChangedLocked(rm, m)
}

func (r *Rooms) leaveLocked(c *Client, name string) {
	if r.closed {
		return
	}
	rm := r.rooms[name]
	m := rm.members[c.actor]
	delete(rm.clients, c)
	delete(m.tabs, c)
	r.tabsChangedLocked(rm, m)
}

// tabsChangedLocked derives this gateway's seat from its connections', and
// passes it on.
func (r *Rooms) tabsChangedLocked(rm *room, m *member) {
	var latest seat
	for _, s := range m.tabs {
		if s.Version > latest.Version {
			latest = s
		}
	}
	c := change{seat: latest}
	if len(m.tabs) == 0 {
		c = change{seat: seat{Room: rm.name, Actor: m.shown.Actor}, Gone: true}
	} else if latest.Version == m.seats[r.self].Version {
		return
	}
	c.Reported = r.applyLocked(rm, m, r.self, c)
	if c.Reported {
		r.reportLocked(!c.Gone, m.shown)
	}
	r.queueLocked(c)
}

// applyLocked sets or removes one gateway's seat and tells the listeners. It
// reports whether that was the member's first join or last leave.
func (r *Rooms) applyLocked(rm *room, m *member, gateway string, c change) bool {
	first := len(m.seats) == 0
	if c.Gone {
		delete(m.seats, gateway)
	} else {
		m.seats[gateway] = c.seat
	}
	if len(m.seats) == 0 {
		delete(rm.members, c.Actor)
		r.emitLocked(rm, eventLeave, m.shown)
		r.pruneLocked(rm)
		return true
	}
	var best seat
	var bestBy string
	for by, s := range m.seats {
		if bestBy == "" || s.Version > best.Version || s.Version == best.Version && by < bestBy {
			best, bestBy = s, by
		}
	}
	changed := best.Version != m.shown.Version || bestBy != m.shownBy || best.JoinedAt != m.shown.JoinedAt
	m.shown, m.shownBy = best, bestBy
	if first {
		r.emitLocked(rm, eventJoin, best)
	}
	if changed {
		r.emitLocked(rm, eventUpdate, best)
	}
	return first
}
