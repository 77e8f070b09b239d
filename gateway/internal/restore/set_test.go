package restore

import (
	"slices"
	"strings"
	"testing"
)

func TestSizeCoversTheEncoding(t *testing.T) {
	text := func(n int) string { return strings.Repeat("x", n) }
	for _, sub := range []Subscription{
		{Topic: "a"},
		{Topic: text(512), Group: text(255), LoadBalance: true, QoS: 2, Filters: slices.Repeat([][]string{{text(1023)}}, 100)},
		{Topic: text(128), Filters: slices.Repeat([][]string{slices.Repeat([]string{"a"}, 100)}, 100)},
	} {
		size := sub.Size()
		sub.Cursor = text(cursorBytes)
		if got := len(encode([]Subscription{sub})); got == 0 || got > size {
			t.Errorf("%d bytes are encoded, and %d counted", got, size)
		}
	}
}

func TestAThousandWithCursorsFit(t *testing.T) {
	sub := Subscription{Topic: strings.Repeat("x", 188), Cursor: strings.Repeat("x", cursorBytes)}
	if kept := len(encode(slices.Repeat([]Subscription{sub}, 1000)).decode()); kept != 1000 || 1000*sub.Size() > MaxBytes {
		t.Errorf("%d are kept, and each counts as %d bytes", kept, sub.Size())
	}
}
