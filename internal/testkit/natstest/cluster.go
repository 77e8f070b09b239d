package natstest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/deploy"
	"github.com/scopewire/scopewire/internal/serviceaccount"
	"github.com/scopewire/scopewire/internal/testkit/suite"
	"github.com/scopewire/scopewire/natsauth"
)

// Cluster is one or more NATS servers in this process. Nodes count from 0.
type Cluster struct {
	// Dir holds nats-1.conf, nats-2.conf and so on, which Start reads anew.
	Dir string
	// Keys and KeysFile are set in operator mode only.
	Keys     *natsauth.Keys
	KeysFile string
	// Links is set for a supercluster, by cell.
	Links map[string]Proxies

	t       testing.TB
	nodes   []deploy.Node
	servers []atomic.Pointer[server.Server]
}

// JetStream starts servers that ask for no login, and waits until JetStream is ready.
func JetStream(t testing.TB, nodes int) *Cluster {
	t.Helper()
	c := newCluster(t, nodes)
	var routes []string
	for _, n := range c.nodes {
		routes = append(routes, fmt.Sprintf("%q", "nats://"+hostPort(n.RoutePort)))
	}
	for i, n := range c.nodes {
		text := fmt.Sprintf("server_name: %s\nlisten: %q\njetstream { store_dir: %q }\nwebsocket { listen: %q, no_tls: true }\n",
			nodeName(i), hostPort(n.ClientPort), c.storage(i), hostPort(n.WebSocketPort))
		// Clients get an account other than the global one. Every new client passes through
		// that, and listing its connections meanwhile is a data race in nats-server.
		text += "accounts { open { jetstream: enabled, users: [{user: anyone}] } }\nno_auth_user: anyone\n"
		if nodes > 1 {
			text += fmt.Sprintf("cluster { name: test, listen: %q, routes: [%s] }\n", hostPort(n.RoutePort), strings.Join(routes, ", "))
		}
		check(t, os.WriteFile(c.configFile(i), []byte(text), 0o600))
	}
	c.startAll()
	return c
}

// Operator starts servers from the files that deploy.Init writes, and waits until
// JetStream is ready. No gateway has given them accounts. Each option may change
// Init's configuration, but not its folders or ports.
func Operator(t testing.TB, nodes int, options ...func(*deploy.InitConfig)) *Cluster {
	t.Helper()
	c := newCluster(t, nodes)
	cfg := deploy.InitConfig{Dir: c.Dir, Nodes: c.nodes}
	for _, option := range options {
		option(&cfg)
	}
	c.initialize(cfg)
	c.startAll()
	return c
}

func (c *Cluster) initialize(cfg deploy.InitConfig) {
	c.t.Helper()
	_, err := deploy.Init(cfg)
	check(c.t, err)
	c.KeysFile = filepath.Join(c.Dir, "gateway.keys")
	c.Keys, err = natsauth.ReadKeys(c.KeysFile)
	check(c.t, err)
}

func newCluster(t testing.TB, nodes int) *Cluster {
	t.Helper()
	c := &Cluster{Dir: suite.TempDir(t), t: t, servers: make([]atomic.Pointer[server.Server], nodes)}
	for range nodes {
		c.nodes = append(c.nodes, deploy.Node{Host: host, ClientPort: FreePort(t), RoutePort: FreePort(t), WebSocketPort: FreePort(t)})
	}
	t.Cleanup(func() {
		for i := range nodes {
			c.Stop(i)
		}
	})
	return c
}

func (c *Cluster) startAll() {
	c.t.Helper()
	for i := range c.nodes {
		c.Start(i)
	}
	c.WaitReady()
}

// WaitReady waits until the running nodes, which must be a majority, have routes
// to each other and follow one JetStream leader.
func (c *Cluster) WaitReady() {
	c.t.Helper()
	if len(c.nodes) == 1 {
		return
	}
	Eventually(c.t, "the NATS cluster has a leader that all nodes follow", func() bool {
		var running []*server.Server
		for i, n := range c.nodes {
			if s := c.Server(i); s != nil && n.Cell == c.nodes[0].Cell {
				running = append(running, s)
			}
		}
		led := false
		for _, s := range running {
			if s.NumRoutes() < (len(running)-1)*c.routesToAPeer() || !s.JetStreamIsCurrent() {
				return false
			}
			led = led || s.JetStreamIsLeader() && len(s.JetStreamClusterPeers()) >= len(running)
		}
		return led && c.isLinked()
	})
}

// routesToAPeer counts the pool of routes, the system account's, and those that deploy.Init
// gives the control and store accounts.
func (c *Cluster) routesToAPeer() int {
	routes := server.DEFAULT_ROUTE_POOL_SIZE + 1
	if c.Keys != nil {
		routes += len(serviceaccount.All(c.Keys))
	}
	return routes
}

// Start starts a stopped node on its old ports and storage. It returns when the
// node takes connections, which may be before it has joined the others.
func (c *Cluster) Start(i int) {
	c.t.Helper()
	if c.Server(i) != nil {
		c.t.Fatalf("NATS node %d is running already", i)
	}
	opts, err := server.ProcessConfigFile(c.configFile(i))
	check(c.t, err)
	opts.NoSigs = true
	s, err := server.NewServer(opts)
	check(c.t, err)
	s.SetLoggerV2(fatalLog{c.t}, false, false, false)
	c.servers[i].Store(s)
	s.Start()
	if !s.ReadyForConnections(patience) {
		c.t.Fatalf("NATS node %d did not start", i)
	}
}

// Stop shuts a node down, if it runs, and waits for it.
func (c *Cluster) Stop(i int) {
	if s := c.servers[i].Swap(nil); s != nil {
		s.Shutdown()
		s.WaitForShutdown()
	}
}

// Server returns a node's server, or nil while it is stopped.
func (c *Cluster) Server(i int) *server.Server { return c.servers[i].Load() }

// URL returns the client URLs of all nodes, joined by commas.
func (c *Cluster) URL() string {
	var urls []string
	for i := range c.nodes {
		urls = append(urls, c.NodeURL(i))
	}
	return strings.Join(urls, ",")
}

// NodeURL returns a node's client URL.
func (c *Cluster) NodeURL(i int) string { return "nats://" + hostPort(c.nodes[i].ClientPort) }

// WebSocketURL returns the URL of a node's WebSocket port.
func (c *Cluster) WebSocketURL(i int) string { return "ws://" + hostPort(c.nodes[i].WebSocketPort) }

// ResolverDir returns the folder in which an operator-mode node keeps account JWTs.
func (c *Cluster) ResolverDir(i int) string { return filepath.Join(c.storage(i), "jwt") }

// Connect connects to any node, and closes the connection when the test ends.
func (c *Cluster) Connect(t testing.TB, opts ...nats.Option) *nats.Conn {
	t.Helper()
	conn, err := nats.Connect(c.URL(), append([]nats.Option{nats.Timeout(patience)}, opts...)...)
	check(t, err)
	t.Cleanup(conn.Close)
	return conn
}

// SystemUser is the option that logs in as the restricted system user of keys.
func SystemUser(keys *natsauth.Keys) nats.Option {
	return func(o *nats.Options) error {
		o.InboxPrefix = natsauth.SystemInbox
		return nats.UserJWTAndSeed(keys.SystemUserJWT, keys.SystemUserSeed)(o)
	}
}

func nodeName(i int) string { return fmt.Sprintf("nats-%d", i+1) }

func (c *Cluster) configFile(i int) string { return filepath.Join(c.Dir, nodeName(i)+".conf") }
func (c *Cluster) storage(i int) string    { return filepath.Join(c.Dir, "data", nodeName(i)) }

// fatalLog fails the test with a server's fatal lines, and drops the rest.
type fatalLog struct{ t testing.TB }

func (l fatalLog) Fatalf(format string, args ...any) { l.t.Errorf("NATS: "+format, args...) }
func (fatalLog) Errorf(string, ...any)               {}
func (fatalLog) Warnf(string, ...any)                {}
func (fatalLog) Noticef(string, ...any)              {}
func (fatalLog) Debugf(string, ...any)               {}
func (fatalLog) Tracef(string, ...any)               {}
