// Package cursor seals a place in a list before a client is given it. Streams are
// shared, so a bare sequence number would tell one tenant how busy the others are.
package cursor

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"strings"

	"github.com/scopewire/scopewire/natsauth"
)

const version = "1"

// Sealer makes and opens cursors. A MAC over the place and its list is also the
// cipher's IV, so there is no nonce to repeat.
type Sealer struct {
	macKey []byte
	block  cipher.Block
}

// NewSealer returns a Sealer with keys of its own for one purpose. All places that
// are sealed for a purpose must have the same size.
func NewSealer(secret natsauth.Secret, purpose string) Sealer {
	block, _ := aes.NewCipher(secret.Derive(purpose, "cursor", "cipher")) // a derived key has 32 bytes
	return Sealer{macKey: secret.Derive(purpose, "cursor", "mac"), block: block}
}

func (s Sealer) tag(list, place []byte) []byte {
	mac := hmac.New(sha256.New, s.macKey)
	mac.Write(list)
	mac.Write(place)
	return mac.Sum(nil)[:aes.BlockSize]
}

// Seal returns a cursor that opens only for the same list. It overwrites place.
func (s Sealer) Seal(list, place []byte) string {
	tag := s.tag(list, place)
	cipher.NewCTR(s.block, tag).XORKeyStream(place, place)
	return version + base64.RawURLEncoding.EncodeToString(append(tag, place...))
}

// Open reports false unless Seal made the cursor for this list, from a place of that size.
func (s Sealer) Open(list []byte, cursor string, size int) (place []byte, ok bool) {
	text, ok := strings.CutPrefix(cursor, version)
	if !ok || len(text) != base64.RawURLEncoding.EncodedLen(aes.BlockSize+size) {
		return nil, false
	}
	sealed, err := base64.RawURLEncoding.Strict().DecodeString(text)
	if err != nil || len(sealed) != aes.BlockSize+size {
		return nil, false
	}
	tag, place := sealed[:aes.BlockSize], sealed[aes.BlockSize:]
	cipher.NewCTR(s.block, tag).XORKeyStream(place, place)
	return place, hmac.Equal(tag, s.tag(list, place))
}

// SealPage returns the cursor of a page of the HTTP API. These are sealed like stored
// secrets, and history's by a Sealer, because gateways of the first release must open both.
func SealPage(keys *natsauth.Keys, list string, place []byte) string {
	return base64.RawURLEncoding.EncodeToString(keys.Seal(list, place))
}

// OpenPage reverses SealPage. It returns nil unless the cursor is for this list.
func OpenPage(keys *natsauth.Keys, list, cursor string) (place []byte) {
	sealed, _ := base64.RawURLEncoding.DecodeString(cursor) // what does not decode does not open
	place, _ = keys.Open(list, sealed)
	return place
}
