//go:build unix

package rig

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/suite"
)

// Cluster is stock nats-server processes that run the files of scopewire init.
type Cluster struct {
	Dir, KeysFile string
	Nodes         []*Node

	t        suite.Host
	programs Programs
}

// Node is one nats-server process.
type Node struct {
	*Process
	Name, Cell, Addr, URL string
	Config, Storage       string
	monitor, routeAddr    string
}

// Cluster runs init for that many nodes, with any further flags, and starts nothing.
func (p Programs) Cluster(t suite.Host, nodes int, flags ...string) *Cluster {
	t.Helper()
	return p.Supercluster(t, make([]string, nodes), flags...)
}

// Cells is an argument for Supercluster: so many cells, each of one node but the first.
func Cells(nodesOfFirst, cells int) []string {
	cellOfNode := slices.Repeat([]string{"cell-1"}, nodesOfFirst)
	for i := 2; i <= cells; i++ {
		cellOfNode = append(cellOfNode, fmt.Sprint("cell-", i))
	}
	return cellOfNode
}

// Supercluster is Cluster with one node in each cell named. The first cell has JetStream.
func (p Programs) Supercluster(t suite.Host, cellOfNode []string, flags ...string) *Cluster {
	t.Helper()
	c := &Cluster{Dir: p.dataDir(t), t: t, programs: p}
	c.KeysFile = filepath.Join(c.Dir, "gateway.keys")
	args := append([]string{"init", "--out", c.Dir}, flags...)
	for i, cell := range cellOfNode {
		name, route, monitor := fmt.Sprintf("nats-%d", i+1), natstest.FreePort(t), natstest.FreePort(t)
		n := &Node{
			Name: name, Cell: cell, Addr: Address(t), Config: filepath.Join(c.Dir, name+".conf"), Storage: filepath.Join(c.Dir, "data", name),
			monitor: fmt.Sprintf("http://127.0.0.1:%d", monitor), routeAddr: fmt.Sprintf("127.0.0.1:%d", route),
		}
		n.URL, n.Process = "nats://"+n.Addr, Command(t, name, p.NATS, "-c", n.Config)
		n.Env = p.tuning("GOMAXPROCS=1") // dozens run at once, and idle threads spin
		c.Nodes = append(c.Nodes, n)
		node := fmt.Sprintf("--node=%s:%d", n.Addr, route)
		if cell != "" {
			node += fmt.Sprintf(":%d@%s", natstest.FreePort(t), cell)
		}
		args = append(args, node, fmt.Sprintf("--monitor-port=%d", monitor))
	}
	p.Run(t, args...).Exits(0)
	return c
}

// Up starts the nodes that do not run, and waits until all take connections.
func (c *Cluster) Up() *Cluster {
	c.t.Helper()
	for _, n := range c.Nodes {
		if !n.Running() {
			n.Start()
		}
	}
	for _, n := range c.Nodes {
		n.waitFor("/healthz?js-server-only=true")
	}
	return c
}

var routeID = regexp.MustCompile(`"rid": \d+`)

// AwaitRoutes waits until the nodes have stopped making routes. A route that comes after a
// gateway has started rightly brings every subscriber a gap notice.
func (c *Cluster) AwaitRoutes() *Cluster {
	// Nodes dial again a second after a failure.
	const redial = 1200 * time.Millisecond
	wanted := 0
	for _, n := range c.Nodes {
		wanted += c.routesOf(n)
	}
	var known []string
	var changed time.Time
	Eventually(c.t, "the nodes have all their routes", func() bool {
		var routes []string
		for _, n := range c.Nodes {
			_, page := n.Monitor("/routez")
			routes = append(routes, slices.Sorted(slices.Values(routeID.FindAllString(page, -1)))...)
		}
		if !slices.Equal(routes, known) {
			known, changed = routes, time.Now()
		}
		return len(routes) == wanted && time.Since(changed) > redial
	})
	return c
}

// routesOf returns how many routes a node has to the others of its cell.
func (c *Cluster) routesOf(n *Node) (routes int) {
	routesToAPeer := 4 // a pool of three, and the system account's
	config, err := os.ReadFile(n.Config)
	Check(c.t, err)
	if strings.Contains(string(config), "accounts: [") { // the first release wrote none
		routesToAPeer += 2
	}
	for _, peer := range c.Nodes {
		if peer != n && peer.Cell == n.Cell {
			routes += routesToAPeer
		}
	}
	return routes
}

// WaitCurrent waits until the node has caught up on every stream.
func (n *Node) WaitCurrent() {
	n.t.Helper()
	n.waitFor("/healthz")
}

func (n *Node) waitFor(path string) {
	n.t.Helper()
	n.Until("answered "+path, func() bool {
		status, _ := n.Monitor(path)
		return status == http.StatusOK
	})
}

// Monitor gets a page of the node's monitoring port.
func (n *Node) Monitor(path string) (int, string) { return Get(nil, n.monitor+path, "") }

// Edit replaces what a pattern matches in the node's configuration.
func (n *Node) Edit(pattern, replacement string) {
	n.t.Helper()
	text, err := os.ReadFile(n.Config)
	Check(n.t, err)
	matcher := regexp.MustCompile(pattern)
	if !matcher.Match(text) {
		n.t.Fatalf("%s holds nothing like %s", n.Config, pattern)
	}
	Check(n.t, os.WriteFile(n.Config, matcher.ReplaceAll(text, []byte(replacement)), 0o600))
}

// Gateway returns a gateway on the given nodes, or on all. It has not started.
func (c *Cluster) Gateway(nodes ...*Node) *Gateway {
	c.t.Helper()
	if len(nodes) == 0 {
		nodes = c.Nodes
	}
	var urls []string
	for _, n := range nodes {
		urls = append(urls, n.URL)
	}
	return c.programs.Serve(c.t, "--keys", c.KeysFile, "--nats-url", strings.Join(urls, ","))
}

// ProxiedGateway is Gateway, with proxies to the nodes that can be broken.
func (c *Cluster) ProxiedGateway() (*Gateway, natstest.Proxies) {
	c.t.Helper()
	var proxies natstest.Proxies
	var stands []*Node
	for _, n := range c.Nodes {
		proxy := natstest.NewProxy(c.t, n.Addr)
		proxies, stands = append(proxies, proxy), append(stands, &Node{URL: "nats://" + proxy.Addr()})
	}
	return c.Gateway(stands...), proxies
}

// ProxyRoutes puts a proxy into every route of the first cell, and returns for each node the proxies
// that join it to the others. Call it before Up.
func (c *Cluster) ProxyRoutes() []natstest.Proxies {
	c.t.Helper()
	proxies := make([]natstest.Proxies, len(c.Nodes))
	for i, from := range c.Nodes {
		if from.Cell != c.Nodes[0].Cell {
			continue
		}
		// Nodes also dial what their peers advertise, so that must lead nowhere.
		from.Edit(`advertise: "`+regexp.QuoteMeta(from.routeAddr), `advertise: "`+Address(c.t))
		for j, to := range c.Nodes {
			if i != j && to.Cell == from.Cell {
				proxy := natstest.NewProxy(c.t, to.routeAddr)
				from.Edit("@"+regexp.QuoteMeta(to.routeAddr), "@"+proxy.Addr())
				proxies[i], proxies[j] = append(proxies[i], proxy), append(proxies[j], proxy)
			}
		}
	}
	return proxies
}

// ProxyLinks returns, for each cell but the first, the proxies that join it to the others.
// Call it before Up.
func (c *Cluster) ProxyLinks() map[string]natstest.Proxies {
	c.t.Helper()
	var files []string
	for _, n := range c.Nodes {
		files = append(files, n.Config)
	}
	return natstest.ProxyLinks(c.t, files)
}
