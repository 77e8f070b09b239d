package accounts

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/scopewire/scopewire/internal/apitypes"
	"github.com/scopewire/scopewire/internal/control"
	"github.com/scopewire/scopewire/internal/control/nodes"
	"github.com/scopewire/scopewire/internal/control/state"
)

// recountAfter is how long a gateway goes by its own tally of the roots in each cell.
const recountAfter = 10 * time.Second

// placer is state.Cells. It gives each new root to the cell that has fewest, so a cell that is
// added fills up first.
type placer struct {
	store *Store

	mu      sync.Mutex
	counts  map[string]int // by home
	counted time.Time
}

func (p *placer) Names() []string { return p.store.cluster.Cells().Names }

func (p *placer) Choose() string {
	cells := p.store.cluster.Cells()
	homes := cells.Usable()
	if len(homes) < 2 {
		return ""
	}
	if first := slices.Index(homes, cells.First); first >= 0 {
		homes[first] = ""
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.counted) > recountAfter {
		p.counts, p.counted = map[string]int{}, time.Now()
		for _, home := range state.Homes(p.store.journal.State()) {
			p.counts[home]++
		}
		p.counts[""] += p.counts[cells.First]
	}
	home := slices.MinFunc(homes, func(a, b string) int { return p.counts[a] - p.counts[b] })
	p.counts[home]++
	return home
}

// expectCells tells the survey of cells that may have been down since this gateway started.
// Only a gateway that saw a supercluster gives a root a home outside the first cell.
func (s *Store) expectCells() {
	if state.HasOtherHomes(s.journal.State()) {
		s.cluster.ExpectCells()
	}
}

func (s *Store) watchers() nodes.Watchers {
	parts := control.Of(&s.partsOwner)
	return nodes.Watchers{
		Disturbed: func() { call(s.hooks.Disturbed) }, Moved: func() { call(parts.CellsMoved) },
		Returned: s.reconciler.CheckAllSoon, CaughtUp: s.reconciler.CheckUnconfirmedSoon,
		CellsDisturbed: func(cells []string) {
			if parts.CellsDisturbed != nil {
				parts.CellsDisturbed(cells)
			} else {
				call(s.hooks.Disturbed)
			}
		},
	}
}

// natsURLs returns where a root's direct clients should connect now.
func (s *Store) natsURLs(request *state.MintRequest) apitypes.URLs {
	latest, cells := s.journal.State(), s.cluster.Cells()
	root, err := latest.Root(request.RootName())
	if err != nil || !request.OpensNATS() {
		return ""
	}
	cell := cells.First
	if !request.JetStream {
		cell = cells.Serving(root.Account, state.HomeCell(latest, root))
	}
	public := control.Of(&s.partsOwner).PublicURLs
	urls := public[cell]
	switch {
	case public == nil:
		urls = cells.PublicURLs(cell)
	case urls == nil:
		urls = public[""]
	}
	return apitypes.URLs(strings.Join(urls, ","))
}
