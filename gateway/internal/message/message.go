// Package message is one published message: how it travels on NATS, how a
// gateway vouches for its sender, and the frame that delivers it.
package message

import (
	"strings"
	"time"
	"unique"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/socket"
	"github.com/scopewire/scopewire/internal/wire"
)

// The kinds of sender.
const (
	FromActor  = "actor"
	FromServer = "server"
)

// Message is read by many subscribers, but by one goroutine at a time.
type Message struct {
	// Address is concrete and relative to the root.
	Address string
	Payload wire.Payload
	// ID is a UUID. A direct client's message has none until it is stored.
	ID   string
	Time time.Time
	// From and FromType are set only when a gateway vouches for them.
	From, FromType string
	// FromRoot is set when the message came over a link.
	FromRoot string
	Filter   string
	// NoEcho names the connection that asked not to hear it.
	NoEcho string
	// Stored marks the copy, for direct clients, of a message that is in history.
	Stored bool
	// Cursor is set on a message that comes from history.
	Cursor string

	frames []cachedFrame
	first  [1]cachedFrame // backs frames in the usual case of one spelling
}

// Spelling is how a subscriber wants its messages. Equal ones share a frame.
type Spelling struct {
	// Topic is the address or pattern as the client wrote it.
	Topic string
	// Scope is set when Topic spells the scope out.
	Scope  string
	Format wire.Format
}

type cachedFrame struct {
	spelling unique.Handle[Spelling]
	frame    socket.Frame
}

// Frame returns the message's frame, encoded once for each spelling.
func (m *Message) Frame(s unique.Handle[Spelling]) socket.Frame {
	for i := range m.frames {
		if m.frames[i].spelling == s {
			return m.frames[i].frame
		}
	}
	if m.frames == nil {
		m.frames = m.first[:0]
	}
	frame := m.Encode(s.Value(), "message", wire.Field{})
	// Patterns are the clients' to choose, so the search above must stay short.
	const maxSpellings = 16
	if len(m.frames) < maxSpellings {
		m.frames = append(m.frames, cachedFrame{s, frame})
	}
	return frame
}

// Encode returns the message in a frame of any type, with one more field.
func (m *Message) Encode(s Spelling, kind string, extra wire.Field) socket.Frame {
	var fields [14]wire.Field
	// NoLag's Go SDK looks for the sender only here.
	meta := wire.If(s.Format == wire.MsgPack && m.From != "", wire.Object("meta", wire.String("sender", m.From), wire.Int("timestamp", m.Time.Unix())))
	return Encode(s.Format, append(m.AppendFields(append(fields[:0], wire.String("type", kind)), s), meta, extra)...)
}

// AppendFields adds the message as a client sees it.
func (m *Message) AppendFields(fields []wire.Field, s Spelling) []wire.Field {
	return append(fields,
		wire.String("topic", s.Topic), wire.OptString("address", s.Concrete(m.Address)), wire.Data("data", m.Payload),
		wire.OptString("from", m.From), wire.OptString("fromType", m.FromType), wire.OptString("fromRoot", m.FromRoot),
		wire.OptString("msgId", m.ID), wire.OptString("filter", m.Filter), wire.OptString("cursor", m.Cursor),
		wire.Int("timestamp", m.Time.UnixMilli()))
}

// Concrete spells an address the way a wildcard subscriber wrote its pattern.
// It is empty for a subscription without wildcards, whose topic says it all.
func (s Spelling) Concrete(addr string) string {
	if !address.HasWildcard(s.Topic) {
		return ""
	}
	if app, rest, ok := strings.Cut(addr, "/"); ok && s.Scope != "" && strings.Contains(rest, "/") && app[0] != '$' {
		return app + "/" + s.Scope + "/" + rest
	}
	return addr
}

// Encode returns a whole WebSocket frame that holds the fields.
func Encode(format wire.Format, fields ...wire.Field) socket.Frame {
	var scratch [512]byte
	return socket.NewFrame(format == wire.JSON, wire.Append(scratch[:0], format, fields...))
}
