package nodes

import "slices"

// WithoutStorage names the nodes that answer, but whose JetStream has stopped. A node of
// a cluster stops it when its disk is full, and only a restart starts it again.
func (c *Cluster) WithoutStorage() (names []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, n := range c.nodes {
		if !n.isDown() && n.cell == c.first && n.jetStream && n.maxStorage == 0 {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// HasAllStorage reports whether every known node of the first cell answers.
func (c *Cluster) HasAllStorage() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, n := range c.nodes {
		if n.cell == c.first && n.isDown() {
			return false
		}
	}
	return true
}
