package socket

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/scopewire/scopewire/internal/fault"
)

var notUTF8 = map[string]string{
	"a stray byte":         "ok\xffok",
	"a lone continuation":  "\x80",
	"an overlong slash":    "\xc0\xaf",
	"a surrogate":          "\xed\xa0\x80",
	"past the last one":    "\xf4\x90\x80\x80",
	"cut short":            "李"[:2],
	"cut short in between": "😀"[:3] + "a",
}

// byteByByte sends each byte in a fragment of its own, with a pong between them.
func byteByByte(payload string) []byte {
	frames := masked(opText, "")
	for i := range len(payload) {
		frames = slices.Concat(frames, masked(0, payload[i:i+1]), masked(finalBit|opPong, "\xff"))
	}
	return append(frames, masked(finalBit, "")...)
}

func TestTextThatIsNotUTF8(t *testing.T) {
	f := start(t, Config{}, false)
	for name, payload := range notUTF8 {
		for form, frames := range map[string][]byte{
			"whole":            text(payload),
			"in fragments":     byteByByte(payload),
			"after a long run": text(strings.Repeat("李", 10_000) + payload),
		} {
			t.Log(name, form)
			p, e := f.dial(slices.Concat(frames, text("never handled"))...)
			p.wantFarewell(1007, fault.MalformedFrame)
			receive(t, e.closed)
		}
	}
}

func TestBadTextIsRefusedBeforeItsLastFragment(t *testing.T) {
	p, _ := start(t, Config{}, false).dial(masked(opText, "\xff")...)
	p.wantFarewell(1007, fault.MalformedFrame)
}

func TestCharactersMaySpanFragmentsAndReads(t *testing.T) {
	const mixed = "aé李😀\uFFFD\U0010FFFF"
	p, _ := start(t, Config{}, false).login()
	p.send(byteByByte(mixed))
	p.want(opText, mixed)
	for pad := range utf8.UTFMax {
		long := strings.Repeat("a", pad) + strings.Repeat("😀", 20_000)
		p.send(text(long))
		p.want(opText, long)
	}
	p.send(masked(finalBit|opBinary, "\xff"))
	p.want(opBinary, "\xff")
}

func TestCloseReasonThatIsNotUTF8(t *testing.T) {
	f := start(t, Config{}, false)
	for name, reason := range notUTF8 {
		t.Log(name)
		p, _ := f.dial(masked(finalBit|opClose, "\x03\xe8"+reason)...)
		p.want(opClose, "\x03\xef"+string(fault.MalformedFrame))
		p.wantEnd()
	}
	// A close code is no text, though 4001 would be bad as one.
	for _, payload := range []string{"", "\x0f\xa1", "\x0f\xa1再见"} {
		p, _ := f.dial(masked(finalBit|opClose, payload)...)
		p.want(opClose, payload)
	}
}

func TestOwnCloseReasonIsCutBetweenCharacters(t *testing.T) {
	const room = maxControlBytes - 2
	for _, character := range []string{"a", "é", "李", "😀"} {
		for pad := range utf8.UTFMax {
			reason := strings.Repeat("a", pad) + strings.Repeat(character, room)
			sent := string(closeFrame(4000, reason)[4:])
			if !utf8.ValidString(sent) || !strings.HasPrefix(reason, sent) || len(sent) > room || len(sent)+len(character) <= room {
				t.Errorf("%q was cut to %q", reason, sent)
			}
		}
	}
}
