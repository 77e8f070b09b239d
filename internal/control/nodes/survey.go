package nodes

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
)

type nodeStats struct {
	Server struct {
		Name, ID, Ver, Cluster string
		JetStream              bool
	}
	Statsz struct {
		Routes []struct {
			RID  uint64
			Name string
		}
		// Gateways are the links that the node has dialled, one to each other cell.
		Gateways []struct {
			ID   uint64 `json:"gwid"`
			Name string
		}
		JetStream struct {
			Config struct {
				MaxStorage int64 `json:"max_storage"`
			}
			Limits jetStreamLimits
			Meta   struct {
				Size int `json:"cluster_size"`
			}
		}
	}
}

func (s *nodeStats) node() *node {
	routes := make([]uint64, len(s.Statsz.Routes))
	for i, route := range s.Statsz.Routes {
		routes[i] = route.RID
	}
	slices.Sort(routes)
	n := &node{
		process: s.Server.ID, routes: fmt.Sprint(routes), links: map[string]uint64{}, cell: s.Server.Cluster,
		version: s.Server.Ver, jetStream: s.Server.JetStream, maxStorage: s.Statsz.JetStream.Config.MaxStorage,
		limits: s.Statsz.JetStream.Limits,
	}
	for _, link := range s.Statsz.Gateways {
		n.links[link.Name] = link.ID
	}
	return n
}

// answers collects one survey.
type answers struct {
	stats map[string]nodeStats
	// routed has the nodes that have answered or that one of those has a route to.
	routed map[string]bool
	// answered has the cells that have answered, and with false those that a link leads to.
	answered map[string]bool
}

// add reports whether every node and cell that was named has answered.
func (a *answers) add(data []byte) (isComplete bool) {
	var s nodeStats
	if json.Unmarshal(data, &s) == nil {
		a.stats[s.Server.Name], a.routed[s.Server.Name], a.answered[s.Server.Cluster] = s, true, true
		for _, route := range s.Statsz.Routes {
			a.routed[route.Name] = true
		}
		for _, link := range s.Statsz.Gateways {
			if !a.answered[link.Name] {
				a.answered[link.Name] = false
			}
		}
	}
	delete(a.routed, "") // a route that is still being set up
	for _, answered := range a.answered {
		if !answered {
			return false
		}
	}
	return len(a.stats) >= len(a.routed)
}

// surveyResult says what has happened since the previous survey.
type surveyResult struct {
	// disturbed has the cells in which a node or a route went or came back, so that messages
	// there may be lost or overtaken.
	disturbed []string
	// unlinked has the cells to which a link broke or came back.
	unlinked []string
	// returned says that a node is new, or was down or cut off, so it may have missed any update.
	returned bool
	// caughtUp says that a node answers that was only slow, with all its routes and links intact.
	// It can lack only the updates that it has not acknowledged.
	caughtUp bool
	// moved says that roots may have to change their cell.
	moved bool
}

func (c *Cluster) askNodes(ctx context.Context) (*answers, error) {
	got := &answers{stats: map[string]nodeStats{}, routed: map[string]bool{}, answered: map[string]bool{}}
	_, err := c.gather(ctx, surveySubject, "", surveyWait, func(all [][]byte) bool { return got.add(all[len(all)-1]) })
	return got, err
}

// HasCells reports whether there is more than one cell. Before it says no, it asks the nodes,
// since a cell may have been linked since the last survey. Callers share that question, as in [Cluster.Barrier].
func (c *Cluster) HasCells(ctx context.Context) (hasCells bool, _ error) {
	defer func() {
		if hasCells {
			c.foundCells.Store(true)
		}
	}()
	if c.needsWays() || len(c.Cells().Names) > 1 {
		return true, nil
	}
	shared := context.WithoutCancel(ctx)
	return c.barriers.Ask(shared, "has cells", struct{}{}, func([]struct{}) (bool, error) {
		got, err := c.askNodes(shared)
		return len(got.answered) > 1, err
	})
}

// KnowsOfCells reports whether a survey or [Cluster.HasCells] has found more than one cell. It does no I/O.
func (c *Cluster) KnowsOfCells() bool { return c.foundCells.Load() || len(c.Cells().Names) > 1 }

func (c *Cluster) survey(ctx context.Context) (surveyResult, error) {
	got, err := c.askNodes(ctx)
	if err != nil {
		return surveyResult{}, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	result := c.compareLocked(got.stats)
	size := 0
	for _, s := range got.stats {
		if s.Server.JetStream && s.Server.Cluster == "" {
			size = 1
		}
		size = max(size, s.Statsz.JetStream.Meta.Size)
	}
	if size > 0 {
		c.size = size
	}
	// A link says nothing of the nodes behind it, so those of a cell that is only slow count as they were.
	for name, n := range c.nodes {
		if answered, linked := got.answered[n.cell]; linked && !answered {
			got.routed[name] = true
		}
	}
	c.routed = got.routed
	c.isSupercluster = c.isSupercluster || len(got.answered) > 1
	c.forgetReplacedLocked()
	result.moved = c.renewCellsLocked()
	return result, nil
}

// compareLocked replaces what is known of the nodes that have answered.
func (c *Cluster) compareLocked(stats map[string]nodeStats) (result surveyResult) {
	isFirstSurvey := len(c.nodes) == 0
	for _, n := range c.nodes {
		n.misses++
		n.age++
	}
	for name, s := range stats {
		was, now := c.nodes[name], s.node()
		c.nodes[name] = now
		if was == nil {
			result.returned = true
			if !isFirstSurvey && c.isPlaced {
				now.unsettled = settledAfter
			}
			continue
		}
		changed, isBack := was.process != now.process || was.routes != now.routes, was.misses > missesUntilDown
		now.age, now.unsettled = was.age, max(was.unsettled-1, 0)
		if isBack {
			now.unsettled = settledAfter
		}
		if changed || isBack {
			result.disturbed = append(result.disturbed, now.cell)
		}
		broken := brokenLinks(was, now)
		result.unlinked = append(result.unlinked, broken...)
		result.returned = result.returned || changed || isBack || len(broken) > 0
		result.caughtUp = result.caughtUp || was.misses > 1
	}
	for _, n := range c.nodes {
		// Gateways leave another cell at different moments, and lose each other's messages until
		// the last has. So its roots are told once more, later.
		if n.misses == missesUntilDown || n.misses == missesUntilDown+2 && n.cell != c.first {
			result.disturbed = append(result.disturbed, n.cell)
		}
	}
	return result
}

// brokenLinks returns the far cells of the links that a node has lost or dialled again. It does
// not blame the node's own cell: if that was cut off and lives, the far nodes report their links
// to it, and otherwise its roots had nothing to hear from them. So losing a whole cell
// disturbs no root of another.
func brokenLinks(was, now *node) (cells []string) {
	if was.process != now.process {
		return nil
	}
	for cell, id := range was.links {
		if now.links[cell] != id {
			cells = append(cells, cell)
		}
		if now.links[cell] == 0 {
			now.links[cell] = 0 // kept, so that its return is a change too
		}
	}
	return cells
}
