package nodes

import (
	"testing"
	"time"
)

func TestOnlyASingleNodeIsKnownToHaveLoadedAnAccount(t *testing.T) {
	for name, c := range map[string]struct {
		nodes  int
		opened time.Duration // how long ago, or zero for never
		want   bool
	}{
		"long open":     {1, time.Hour, true},
		"just opened":   {1, loadedAfter / 2, false},
		"not open here": {1, 0, false},
		"on a cluster":  {3, time.Hour, false},
	} {
		now := time.Now()
		r := NewReconciler(&Cluster{size: c.nodes}, nil, Hooks{OpenSince: func(string) (time.Time, bool) { return now.Add(-c.opened), c.opened > 0 }})
		if got := r.wasLoaded("a", now); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
