package nodes

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/control/state"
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

func TestASecondUpdateDoesNotWaitBehindALargeChange(t *testing.T) {
	r := NewReconciler(&Cluster{}, nil, Hooks{})
	push := func(account, project string, ago time.Duration) {
		r.narrowings[account] = narrowing{&state.Account{Account: account, Root: address.Root{Project: project}}, time.Now().Add(-ago)}
	}
	for i := range 1000 {
		push(strconv.Itoa(i), "large", time.Minute)
	}
	push("other project", "small", time.Hour)
	push("later", "large", time.Second)
	push("not due", "small", -time.Hour)
	var first []string
	for _, pushed := range r.takeDue() {
		first = append(first, pushed.Account)
	}
	if !slices.Contains(first, "other project") || !slices.Contains(first, "later") || len(first) > reissueBatch {
		t.Errorf("the first batch is %q", first)
	}
	for len(r.takeDue()) > 0 {
	}
	if _, kept := r.narrowings["not due"]; !kept || len(r.narrowings) != 1 {
		t.Errorf("%d are left", len(r.narrowings))
	}
}
