package client

import (
	"errors"
	"slices"
	"testing"
)

func TestBacklogOverflowIsOneGapInPlace(t *testing.T) {
	var b backlog[int]
	for n := 1; n <= 5; n++ {
		b.push(n, maxBacklogBytes/3)
	}
	b.push(6, 1)
	b.end(ErrClosed)
	b.push(7, 1)

	var got []int // a gap reads as 0
	n, err := b.next(t.Context())
	for ; err == nil || errors.Is(err, ErrGap); n, err = b.next(t.Context()) {
		got = append(got, n)
	}
	if !slices.Equal(got, []int{1, 2, 0, 6}) || !errors.Is(err, ErrClosed) {
		t.Errorf("got %v, then %v", got, err)
	}
}
