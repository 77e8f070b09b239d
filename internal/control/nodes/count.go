package nodes

import "slices"

// live returns how many nodes are worth waiting for, in all cells.
func (c *Cluster) live() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	count := 0
	for _, n := range c.nodes {
		if !n.isDown() {
			count++
		}
	}
	return max(min(count, len(c.routed)), 1)
}

// liveIn is live for one cell.
func (c *Cluster) liveIn(cell string) (count int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, n := range c.nodes {
		if n.cell == cell && !n.isDown() && c.routed[name] {
			count++
		}
	}
	return count
}

func (c *Cluster) allLive(answers [][]byte) bool { return len(answers) >= c.live() }

// firstCell returns how many of that cell's nodes are worth waiting for, and how many it has.
// The size is 0 until JetStream has formed.
func (c *Cluster) firstCell() (live, size int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	size = c.size
	for name, n := range c.nodes {
		switch {
		case n.cell == c.first && !n.isDown() && c.routed[name]:
			live++
		case n.cell != c.first && n.jetStream:
			size-- // JetStream counts those of every cell
		}
	}
	if c.size == 0 {
		return max(live, 1), 0
	}
	return max(live, 1), max(size, c.keys.Nodes, 1)
}

// expected returns how many nodes should hold every account.
func (c *Cluster) expected() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.expectedLocked()
}

func (c *Cluster) expectedLocked() int {
	count := c.size
	for _, n := range c.nodes {
		if n.cell != c.first && !n.jetStream {
			count++
		}
	}
	// Nothing else knows of a cell that has been down since this gateway started.
	listed := map[string]bool{}
	for _, w := range c.ways {
		if c.isSupercluster && w.node == "" {
			listed[w.url] = true
		} else if c.isSupercluster {
			listed[w.node] = true
		}
	}
	return max(count, len(c.routed), len(listed))
}

// absent names the nodes that are not among those given.
func (c *Cluster) absent(present []string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var names []string
	for name := range c.nodes {
		if !slices.Contains(present, name) {
			names = append(names, name)
		}
	}
	// Nodes that left the cluster for good have been silent the longest.
	slices.SortFunc(names, func(a, b string) int { return c.nodes[a].misses - c.nodes[b].misses })
	absent := make([]string, max(c.expectedLocked()-len(present), 0))
	for i := range absent {
		absent[i] = "a NATS node that has not answered since this gateway started"
		if i < len(names) {
			absent[i] = "NATS node " + names[i]
		}
	}
	return absent
}
