package history

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"time"

	"github.com/scopewire/scopewire/gateway/internal/codec"
	"github.com/scopewire/scopewire/natsauth"
)

// position is a place in a topic: just after the message seq of its stream.
type position struct {
	created int64 // of the stream
	seq     uint64
	// outage is the last break in capture that the holder knows of.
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

// stale reports whether the records that vouch for the position may have expired.
func (p position) stale(now time.Time) bool { return now.Sub(time.Unix(p.at, 0)) > maxAge }

// sealer turns positions into cursors. A MAC over the position and its topic is
// also the cipher's IV, so there is no nonce to repeat, and the size is fixed.
type sealer struct {
	macKey []byte
	block  cipher.Block
}

const (
	cursorVersion = "1"
	positionSize  = 25
)

func newSealer(secret natsauth.Secret) (sealer, error) {
	block, err := aes.NewCipher(secret.Derive("history", "cursor", "cipher"))
	return sealer{macKey: secret.Derive("history", "cursor", "mac"), block: block}, err
}

func (s sealer) tag(account, addr string, created int64, plain []byte) []byte {
	mac := hmac.New(sha256.New, s.macKey)
	mac.Write(codec.AppendText(codec.NewRecord(uint64(created)), account, addr))
	mac.Write(plain)
	return mac.Sum(nil)[:aes.BlockSize]
}

func (s sealer) seal(account, addr string, p position) string {
	plain := make([]byte, 0, positionSize)
	for _, n := range []uint64{p.seq, p.outage, uint64(p.at)} {
		plain = binary.BigEndian.AppendUint64(plain, n)
	}
	plain = append(plain, 0)
	if p.onMessage {
		plain[positionSize-1] = 1
	}
	tag := s.tag(account, addr, p.created, plain)
	cipher.NewCTR(s.block, tag).XORKeyStream(plain, plain)
	return cursorVersion + base64.RawURLEncoding.EncodeToString(append(tag, plain...))
}

// open reports false unless seal made the cursor for this topic and this stream.
func (s sealer) open(account, addr string, created int64, cursor string) (position, bool) {
	const size = aes.BlockSize + positionSize
	if len(cursor) != len(cursorVersion)+base64.RawURLEncoding.EncodedLen(size) || cursor[:len(cursorVersion)] != cursorVersion {
		return position{}, false
	}
	sealed, err := base64.RawURLEncoding.Strict().DecodeString(cursor[len(cursorVersion):])
	if err != nil || len(sealed) != size {
		return position{}, false
	}
	tag, plain := sealed[:aes.BlockSize], sealed[aes.BlockSize:]
	cipher.NewCTR(s.block, tag).XORKeyStream(plain, plain)
	if !hmac.Equal(tag, s.tag(account, addr, created, plain)) {
		return position{}, false
	}
	number := binary.BigEndian.Uint64
	return position{created: created, seq: number(plain), outage: number(plain[8:]), at: int64(number(plain[16:])), onMessage: plain[positionSize-1] == 1}, true
}
