package socket

import (
	"encoding/binary"
	"math"
	"strings"
)

const (
	finalBit  = 0x80 // in a frame's first byte
	maskedBit = 0x80 // in its second

	opText   = 0x1
	opBinary = 0x2
	opClose  = 0x8
	opPing   = 0x9
	opPong   = 0xa

	maxHeaderBytes  = 10
	maxControlBytes = 125
)

// Frame is a whole WebSocket frame, header included. It never changes, so any
// number of connections can share it.
type Frame []byte

var pingFrame = newFrame(opPing, nil)

// NewPing returns a ping, or nil if the payload is too long for one. A peer
// answers it when it has read all that came before; see [PongHandler].
func NewPing(payload []byte) Frame {
	if len(payload) > maxControlBytes {
		return nil
	}
	return newFrame(opPing, payload)
}

// NewFrame copies payload into a text or binary frame.
func NewFrame(text bool, payload []byte) Frame {
	if text {
		return newFrame(opText, payload)
	}
	return newFrame(opBinary, payload)
}

func newFrame(opcode byte, payload []byte) Frame {
	size := len(payload)
	f := append(make([]byte, 0, maxHeaderBytes+size), finalBit|opcode)
	switch {
	case size < 126:
		f = append(f, byte(size))
	case size <= math.MaxUint16:
		f = binary.BigEndian.AppendUint16(append(f, 126), uint16(size))
	default:
		f = binary.BigEndian.AppendUint64(append(f, 127), uint64(size))
	}
	return append(f, payload...)
}

// closeFrame cuts reason to the whole characters that fit.
func closeFrame(code int, reason string) Frame {
	reason = strings.ToValidUTF8(reason[:min(len(reason), maxControlBytes-2)], "")
	return newFrame(opClose, append(binary.BigEndian.AppendUint16(nil, uint16(code)), reason...))
}
