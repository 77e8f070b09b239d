package nodes

import (
	"testing"
	"time"

	"github.com/scopewire/scopewire/internal/control/state"
)

func TestOnlyAnAccountThatEveryNodeHadLoadedIsSparedItsSecondUpdate(t *testing.T) {
	const long, lately = time.Hour, loadedAfter / 2
	for name, c := range map[string]struct {
		pushed, opened, returned time.Duration // how long ago; opened is zero for never
		hasCells, isDue, isKept  bool
	}{
		"just pushed":                    {pushed: -time.Minute, returned: long, isKept: true},
		"not open here":                  {pushed: time.Second, returned: long, isDue: true},
		"opened lately":                  {pushed: time.Second, opened: lately, returned: long, isDue: true},
		"a node returned lately":         {pushed: time.Second, opened: long, returned: lately, isDue: true},
		"a node returned after the push": {pushed: time.Minute, opened: long, returned: time.Second, isDue: true},
		"there are other cells":          {pushed: time.Second, opened: long, returned: long, hasCells: true, isDue: true},
		"a return may yet be noticed":    {pushed: reissueDelay, opened: long, returned: long, isKept: true},
		"long loaded":                    {pushed: time.Minute, opened: long, returned: long},
	} {
		now := time.Now()
		cluster := &Cluster{returnedAt: now.Add(-c.returned)}
		cluster.cells.Store(&Cells{})
		cluster.foundCells.Store(c.hasCells)
		r := NewReconciler(cluster, nil, Hooks{OpenSince: func(string) (time.Time, bool) { return now.Add(-c.opened), c.opened > 0 }})
		r.narrowings["a"] = narrowing{&state.Account{Account: "a"}, now.Add(-c.pushed)}
		if due, more := r.takeDue(); (len(due) == 1) != c.isDue || more != c.isKept {
			t.Errorf("%s: %d are due, and more is %v", name, len(due), more)
		}
	}
}
