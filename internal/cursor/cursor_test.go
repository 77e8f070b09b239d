package cursor

import (
	"encoding/base64"
	"testing"

	"github.com/scopewire/scopewire/natsauth"
)

func TestAPageCursorOpensOnlyForItsListAndKeys(t *testing.T) {
	keys := &natsauth.Keys{Secret: natsauth.NewSecret()}
	strangers := &natsauth.Keys{Secret: natsauth.NewSecret()}
	cursor := SealPage(keys, "list", []byte("12"))
	sealed, _ := base64.RawURLEncoding.DecodeString(cursor)
	if asReleased, _ := keys.Open("list", sealed); string(asReleased) != "12" || string(OpenPage(keys, "list", cursor)) != "12" {
		t.Errorf("it opens as %q, and in the first release as %q", OpenPage(keys, "list", cursor), asReleased)
	}
	if OpenPage(keys, "other", cursor) != nil || OpenPage(strangers, "list", cursor) != nil {
		t.Error("it opens for another list, or with other keys")
	}
	for i := range len(cursor) - 1 {
		changed := []byte(cursor)
		changed[i] ^= 1
		for _, bad := range []string{cursor[:i], string(changed)} {
			if OpenPage(keys, "list", bad) != nil {
				t.Errorf("%q opens", bad)
			}
		}
	}
}
