package session

import (
	"errors"

	"github.com/scopewire/scopewire/gateway/internal/presence"
	"github.com/scopewire/scopewire/gateway/internal/root"
	"github.com/scopewire/scopewire/gateway/internal/socket"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/wire"
)

// encode returns a whole WebSocket frame that holds the fields.
func encode(format wire.Format, fields ...wire.Field) socket.Frame {
	var scratch [512]byte
	return socket.NewFrame(format == wire.JSON, wire.Append(scratch[:0], format, fields...))
}

// encodeAs is encode for a frame of a kind, which repeats a request's msgRef if there is one.
func encodeAs(format wire.Format, kind, msgRef string, fields ...wire.Field) socket.Frame {
	var all [16]wire.Field
	return encode(format, append(append(all[:0], wire.String("type", kind), wire.OptString("msgRef", msgRef)), fields...)...)
}

func (s *Session) format() wire.Format { return wire.Format(s.encoding.Load()) }

func (s *Session) frame(kind, msgRef string, fields ...wire.Field) socket.Frame {
	return encodeAs(s.format(), kind, msgRef, fields...)
}

func (s *Session) answer(req *wire.Request, kind string, fields ...wire.Field) {
	s.conn.Send(s.frame(kind, req.MsgRef, fields...))
}

// echo is what an error frame repeats of its request.
type echo struct{ msgRef, topic, prefix, id, roomID, lobbyID string }

func echoOf(req *wire.Request) echo {
	short := func(text string) string {
		if len(text) > maxRepeated { // it may be the very thing that was refused as too long
			return ""
		}
		return text
	}
	return echo{short(req.MsgRef), short(req.Topic), short(req.Prefix), short(req.ID), short(req.RoomID), short(req.LobbyID)}
}

// known returns the error as a client may see it, and logs one that it may not.
func (s *Session) known(err error) *fault.Error {
	known := fault.From(err)
	if known.Code == fault.Internal && s.server.ctx.Err() == nil {
		s.server.roots.Log.Error("a frame failed", "client", s.from, "error", err)
	}
	return known
}

func (s *Session) errorFrame(about echo, err error) socket.Frame {
	known := s.known(err)
	code := known.Code
	if code == fault.UnknownTopic && s.version < 2 {
		code = fault.NotAuthorized
	}
	s.server.roots.Metrics.Refusals.WithLabelValues(string(code)).Inc()
	var detail, maxSize wire.Field
	if bad, ok := errors.AsType[*root.FilterError](err); ok {
		detail = wire.String("detail", string(bad.Detail))
	}
	if code == fault.MessageTooLarge {
		maxSize = wire.Int("maxSizeBytes", s.client.Load().Identity().Limits.MaxMessageSize)
		if about.topic == "" && about.roomID != "" {
			maxSize = wire.Int("maxSizeBytes", presence.MaxDataBytes)
		}
	}
	return s.frame("error", "", wire.String("error", string(code)), wire.If(code.Number() != 0, wire.Int("code", int64(code.Number()))),
		wire.OptString("hint", known.Hint), wire.If(root.Retryable(err), wire.Bool("retryable", true)), detail, maxSize,
		wire.OptString("msgRef", about.msgRef), wire.OptString("topic", about.topic), wire.OptString("prefix", about.prefix),
		wire.OptString("id", about.id), wire.OptString("roomId", about.roomID), wire.OptString("lobbyId", about.lobbyID))
}
