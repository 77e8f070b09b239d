package history

import (
	"encoding/binary"
	"time"

	"github.com/scopewire/scopewire/gateway/internal/codec"
	"github.com/scopewire/scopewire/internal/cursor"
	"github.com/scopewire/scopewire/natsauth"
)

// position is a place in a topic: just after the message seq of its stream.
type position struct {
	created int64 // of the stream
	seq     uint64
	// outage is the sequence of the last outage record that the holder knows of.
	outage uint64
	// at, in Unix seconds, is no later than any message after the position.
	at int64
	// onMessage is set in a message's own cursor.
	onMessage bool
}

// before returns the last sequence that lies before the cursor. A message is not
// before its own cursor, though it is before that of a later subscription.
func (p position) before() uint64 {
	if p.onMessage {
		return p.seq - 1
	}
	return p.seq
}

// stale reports whether the loss marks since the position may have expired.
func (p position) stale(now time.Time) bool { return now.Sub(time.Unix(p.at, 0)) > maxAge }

// sealer turns positions into cursors that open only for the same topic and stream.
type sealer struct{ cursor.Sealer }

const positionSize = 25

func newSealer(secret natsauth.Secret) sealer { return sealer{cursor.NewSealer(secret, "history")} }

func listName(account, addr string, created int64) []byte {
	return codec.AppendText(codec.NewRecord(uint64(created)), account, addr)
}

func (s sealer) seal(account, addr string, p position) string {
	place := make([]byte, positionSize)
	binary.BigEndian.PutUint64(place, p.seq)
	binary.BigEndian.PutUint64(place[8:], p.outage)
	binary.BigEndian.PutUint64(place[16:], uint64(p.at))
	if p.onMessage {
		place[24] = 1
	}
	return s.Seal(listName(account, addr, p.created), place)
}

func (s sealer) open(account, addr string, created int64, text string) (position, bool) {
	place, ok := s.Open(listName(account, addr, created), text, positionSize)
	if !ok {
		return position{}, false
	}
	number := binary.BigEndian.Uint64
	return position{created: created, seq: number(place), outage: number(place[8:]), at: int64(number(place[16:])), onMessage: place[24] == 1}, true
}
