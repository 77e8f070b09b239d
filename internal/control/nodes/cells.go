package nodes

import (
	"cmp"
	"crypto/sha256"
	"maps"
	"net/url"
	"slices"
	"strings"
)

// settledAfter is how many surveys in a row a node that has come back must answer before
// roots return to it.
const settledAfter = 3

// Cells is what a gateway knows, at one moment, of the clusters of a NATS supercluster. A
// plain cluster is one cell. A Cells never changes.
//
// A root's home is the name of a cell, or "" for the first.
type Cells struct {
	// First is the cell that holds state and history.
	First string
	// Names lists every cell that is known, up or not, sorted.
	Names []string
	// listed has each cell's URLs, and usable those that are worth dialling now.
	listed, usable map[string][]string
	// down names the nodes that have stopped answering.
	down map[string]bool
}

// Cells returns the latest view.
func (c *Cluster) Cells() *Cells { return c.cells.Load() }

// Named returns the name of a root's home.
func (v *Cells) Named(home string) string { return cmp.Or(home, v.First) }

// Usable lists the cells that can take roots now, sorted.
func (v *Cells) Usable() []string { return slices.Sorted(maps.Keys(v.usable)) }

// Serving returns the cell in which to open a root's connection: its home, or while that is
// down another. Gateways that see the same cells choose the same one, and losing a further
// cell moves only the roots that were there.
func (v *Cells) Serving(account, home string) string {
	home = v.Named(home)
	if home == v.First || len(v.usable[home]) > 0 || len(v.usable) == 0 {
		return home
	}
	rank := func(cell string) []byte {
		sum := sha256.Sum256([]byte(account + cell))
		return sum[:]
	}
	return slices.MaxFunc(v.Usable(), func(a, b string) int { return slices.Compare(rank(a), rank(b)) })
}

// Ways returns the URLs at which the gateway can reach a cell now.
func (v *Cells) Ways(cell string) []string { return v.usable[cell] }

// IsDown reports whether a node has stopped answering.
func (v *Cells) IsDown(node string) bool { return v.down[node] }

// PublicURLs returns a cell's URLs without the gateway's own credentials.
func (v *Cells) PublicURLs(cell string) (urls []string) {
	for _, text := range v.listed[cell] {
		if !strings.Contains(text, "://") {
			text = "nats://" + text
		}
		if u, err := url.Parse(text); err == nil {
			urls = append(urls, u.Scheme+"://"+u.Host+u.EscapedPath())
		}
	}
	return urls
}

// renewCellsLocked replaces the view, and reports whether roots may have to move.
func (c *Cluster) renewCellsLocked() (changed bool) {
	v := &Cells{First: c.first, listed: map[string][]string{}, usable: map[string][]string{}, down: map[string]bool{}}
	known, settled := map[string]bool{c.first: true}, map[string]bool{}
	for name, n := range c.nodes {
		known[n.cell] = true
		settled[n.cell] = settled[n.cell] || n.isSettled()
		if n.isDown() {
			v.down[name] = true
		}
	}
	// A URL may be a balancer's, which leads to another node once the last one is gone.
	reserve := map[string][]string{}
	for _, w := range c.ways {
		if w.node == "" && c.isSupercluster {
			continue
		}
		cell := cmp.Or(w.cell, c.first)
		known[cell], v.listed[cell] = true, append(v.listed[cell], w.url)
		switch n := c.nodes[w.node]; {
		case w.isLost || !settled[cell]:
		case n != nil && n.isSettled():
			v.usable[cell] = append(v.usable[cell], w.url)
		default:
			reserve[cell] = append(reserve[cell], w.url)
		}
	}
	for cell, urls := range reserve {
		if v.usable[cell] == nil {
			v.usable[cell] = urls
		}
	}
	v.Names = slices.Sorted(maps.Keys(known))
	old := c.cells.Swap(v)
	return c.isSupercluster && (old == nil || !slices.Equal(old.Usable(), v.Usable()) || !maps.Equal(old.down, v.down))
}
