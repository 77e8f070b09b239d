package presence

import (
	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/gateway/internal/socket"
	"github.com/scopewire/scopewire/internal/wire"
)

const (
	eventJoin   = "join"
	eventUpdate = "update"
	eventLeave  = "leave"

	// maxFrameBytes is the most that NoLag's Python SDK accepts.
	maxFrameBytes = 1 << 20
	// envelopeBytes covers a list's own keys and numbers.
	envelopeBytes = 256
)

// spelling is all that makes one listener's event differ from another's.
type spelling struct {
	format      wire.Format
	lobby, room string
}

// emitLocked queues an event for a room's members and for its lobbies.
func (r *Rooms) emitLocked(rm *room, event string, s seat) {
	if len(rm.clients)+len(rm.lobbies) == 0 {
		return
	}
	frames := map[spelling]socket.Frame{}
	for c, id := range rm.clients {
		key := spelling{format: c.format, room: id}
		frame := frames[key]
		if frame == nil {
			frame = roomEvent(c.format, event, id, s)
			frames[key] = frame
		}
		c.conn.Queue(frame, r.batch)
	}
	for l, id := range rm.lobbies {
		key := spelling{l.client.format, l.slug, id}
		frame := frames[key]
		if frame == nil {
			frame = lobbyEvent(key, event, s)
			frames[key] = frame
		}
		l.client.conn.Queue(frame, r.batch)
	}
	wake(r.wakeWriter)
}

func roomEvent(format wire.Format, event, id string, s seat) socket.Frame {
	data := memberField("data", s)
	if event == eventLeave {
		data = wire.Object("data", wire.String("actorTokenId", s.Actor), wire.String("actor_token_id", s.Actor))
	}
	return message.Encode(format, wire.String("type", "presence"), wire.String("event", event), wire.String("roomId", id), data)
}

func lobbyEvent(to spelling, event string, s seat) socket.Frame {
	data := wire.Data("data", s.Data)
	if event == eventLeave {
		data = wire.Object("data")
	}
	return message.Encode(to.format, wire.String("type", "lobbyPresence"), wire.String("event", event),
		wire.String("lobbyId", to.lobby), wire.String("roomId", to.room), wire.String("actorId", s.Actor), data)
}

// memberField has both spellings, since NoLag's SDKs disagree. It has no
// actor_type, of which the Python SDK accepts only a fixed set.
func memberField(key string, s seat) wire.Field {
	joinedAt := s.JoinedAt / 1000
	return wire.Object(key,
		wire.String("actorTokenId", s.Actor), wire.String("actor_token_id", s.Actor),
		wire.OptString("actorType", s.ActorType), wire.Data("presence", s.Data),
		wire.Int("joinedAt", joinedAt), wire.Int("joined_at", joinedAt),
		wire.String("status", "online"), wire.Int("advertisementVersion", s.Version))
}

// budget keeps a frame that lists members within maxFrameBytes.
type budget struct {
	format    wire.Format
	left      int
	total     int
	truncated bool
	scratch   []byte
}

func newBudget(format wire.Format, envelope ...wire.Field) *budget {
	b := &budget{format: format, left: maxFrameBytes - envelopeBytes}
	b.fits(wire.Object("", envelope...))
	return b
}

func (b *budget) fits(f wire.Field) bool {
	if !b.truncated {
		b.scratch = wire.Append(b.scratch[:0], b.format, f)
		b.left -= len(b.scratch) + 4 // a container's header grows with its length
		b.truncated = b.left < 0
	}
	return !b.truncated
}

// members returns as many as fit, keyed by actor.
func (b *budget) members(seats []seat) []wire.Field {
	b.total += len(seats)
	var fields []wire.Field
	for _, s := range seats {
		f := memberField(s.Actor, s)
		if !b.fits(f) {
			break
		}
		fields = append(fields, f)
	}
	return fields
}

func (b *budget) frame(fields ...wire.Field) socket.Frame {
	return message.Encode(b.format, append(fields,
		wire.If(b.truncated, wire.Bool("truncated", true)), wire.If(b.truncated, wire.Int("total", int64(b.total))))...)
}
