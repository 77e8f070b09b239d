// Package codec encodes the records that history, retained values and remembered
// subscriptions store.
package codec

import (
	"encoding/binary"
	"time"

	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/internal/jstream"
	"github.com/scopewire/scopewire/internal/wire"
)

// version is the first byte of every stored record.
const version = 1

// NewRecord starts a record with the given numbers.
func NewRecord(numbers ...uint64) []byte {
	data := []byte{version}
	for _, n := range numbers {
		data = binary.AppendUvarint(data, n)
	}
	return data
}

// AppendText appends strings for Reader.Text.
func AppendText(data []byte, texts ...string) []byte {
	for _, text := range texts {
		data = append(binary.AppendUvarint(data, uint64(len(text))), text...)
	}
	return data
}

// AppendMessage ends a record with a message, less its address.
func AppendMessage(data []byte, m *message.Message) []byte {
	data = binary.AppendUvarint(data, uint64(m.Time.UnixMicro()))
	data = binary.AppendUvarint(data, uint64(m.Payload.Format))
	return append(AppendText(data, m.ID, m.From, m.FromType, m.FromRoot, m.Filter, m.NoEcho), m.Payload.Bytes...)
}

// Reader takes a record apart. After a fault it sets Err and returns zero values.
type Reader struct {
	Rest []byte
	Err  error
}

// ReadRecord checks a record's version.
func ReadRecord(data []byte) Reader {
	if len(data) == 0 || data[0] != version {
		return Reader{Err: jstream.ErrFormat}
	}
	return Reader{Rest: data[1:]}
}

// Number reads a number.
func (r *Reader) Number() uint64 {
	n, size := binary.Uvarint(r.Rest)
	if size <= 0 {
		*r = Reader{Err: jstream.ErrFormat}
		return 0
	}
	r.Rest = r.Rest[size:]
	return n
}

// Text reads a string.
func (r *Reader) Text() string {
	size := r.Number()
	if size > uint64(len(r.Rest)) {
		*r = Reader{Err: jstream.ErrFormat}
		return ""
	}
	text := string(r.Rest[:size])
	r.Rest = r.Rest[size:]
	return text
}

// Message reads what AppendMessage wrote. The payload aliases the record.
func (r *Reader) Message(addr string) *message.Message {
	m := &message.Message{Address: addr, Time: time.UnixMicro(int64(r.Number()))}
	m.Payload.Format = wire.Format(r.Number())
	m.ID, m.From, m.FromType, m.FromRoot, m.Filter, m.NoEcho = r.Text(), r.Text(), r.Text(), r.Text(), r.Text(), r.Text()
	if len(r.Rest) > 0 {
		m.Payload.Bytes = r.Rest
	}
	return m
}
