package cursor

import (
	"encoding/base64"
	"encoding/binary"
	"testing"

	"github.com/scopewire/scopewire/natsauth"
)

func TestAPageCursorOpensOnlyForItsListAndKeys(t *testing.T) {
	keys := &natsauth.Keys{Secret: natsauth.NewSecret()}
	strangers := &natsauth.Keys{Secret: natsauth.NewSecret()}
	const seq = 12_345_678 // eight bytes in decimal too
	released := func(place []byte) string { return base64.RawURLEncoding.EncodeToString(keys.Seal("list", place)) }
	for name, cursor := range map[string]string{
		"current":                      SealPage(keys, "list", seq),
		"the first release's audit":    released([]byte("12345678")),
		"the first release's failures": released(binary.BigEndian.AppendUint64(nil, seq)),
	} {
		if got, ok := OpenPage(keys, "list", cursor); !ok || got != seq {
			t.Errorf("%s opens as %d, %v", name, got, ok)
		}
		if _, ok := OpenPage(keys, "other", cursor); ok {
			t.Errorf("%s opens for another list", name)
		}
		if _, ok := OpenPage(strangers, "list", cursor); ok {
			t.Errorf("%s opens with other keys", name)
		}
		for i := range len(cursor) - 1 {
			changed := []byte(cursor)
			changed[i] ^= 1
			for _, bad := range []string{cursor[:i], string(changed)} {
				if _, ok := OpenPage(keys, "list", bad); ok {
					t.Errorf("%s opens as %q", name, bad)
				}
			}
		}
	}
}
