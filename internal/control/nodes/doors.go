package nodes

import (
	"fmt"
	"slices"
)

// A door node takes tenants' direct clients. It has no JetStream and no headers, so they cannot
// have NATS trace their messages. A node reports traces through one queue without a bound, which
// also carries its answers to gateways.

// ExpectDoors takes one URL for each door node. From then on, a change names any of them that has
// not acknowledged, even one that is cut off from the rest and still admits clients.
func (c *Cluster) ExpectDoors(urls []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.doors = publicURLs(urls)
}

// Doors returns the URLs that ExpectDoors was given, without any credentials.
func (c *Cluster) Doors() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.doors)
}

// waysToDoors names the gateway's own URLs that lead to a door node, where it could not work.
func (c *Cluster) waysToDoors() (faults []string) {
	if c.hasNodeWithoutJetStream() {
		c.tryWays()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, w := range c.ways {
		if w.lacksHeaders {
			faults = append(faults, fmt.Sprintf("node %s takes no headers: list a door node in --nats-door-url, and not in --nats-url", w.node))
		}
	}
	return faults
}

func (c *Cluster) hasNodeWithoutJetStream() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, n := range c.nodes {
		if !n.jetStream {
			return true
		}
	}
	return false
}
