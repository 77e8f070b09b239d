package limit

import (
	"strconv"
	"testing"
)

func TestPlacesRefuseTheBiggestFirst(t *testing.T) {
	size := 24_000
	places := NewPlaces(func() int { return size }, Few)
	want := func(key string, amount, takers int) {
		t.Helper()
		got := 0
		for places.Take(key, amount) {
			got++
		}
		if got != takers {
			t.Fatalf("%s got %d places, want %d", key, got, takers)
		}
	}
	want("first", 1, 19_000)
	want("second", 2, 1583)
	want("first", 1, 0)
	want("third", 1, 529)
	want("fourth", 1, 88)
	for i := range 24 {
		want(strconv.Itoa(i), 1, Few)
	}
	want("last", 1, 17)
	want("too late", 1, 0)

	for range 19_000 {
		places.Give("first", 1)
	}
	if _, isKnown := places.held["first"]; isKnown {
		t.Error("a key that holds nothing is remembered")
	}
	want("too late", 1, 14_834)
	size *= 2
	want("too late", 1, 19_000)
}
