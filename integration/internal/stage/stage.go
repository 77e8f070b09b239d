//go:build linux

// Package stage is a deployment of the built binary with one project of many tenants,
// and the means to load it. The neighbour suite and the cost benchmark run on it.
package stage

import (
	"context"
	"net/http"
	"path/filepath"
	"sync"
	"time"

	"github.com/scopewire/scopewire/client"
	"github.com/scopewire/scopewire/integration/internal/rig"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/suite"
)

// Layout says where NATS runs.
type Layout string

// NATS runs inside the gateway, or as three processes beside it.
const (
	Embedded Layout = "embedded"
	Cluster  Layout = "cluster"
)

// Cells is a supercluster, which only the benchmark of cells uses.
const Cells Layout = "cells"

// Layouts lists those on which every row runs.
var Layouts = []Layout{Embedded, Cluster}

// Settings choose a deployment and the size of its load.
type Settings struct {
	Programs rig.Programs
	Layout   Layout
	// Small asks for the sizes that suit a test.
	Small bool
}

// timeLimit ends whatever a stage still waits for.
const timeLimit = 20 * time.Minute

// workers is how many calls Each makes at once.
const workers = 32

// Stage is one deployment. A method that returns no error fails the host instead, and
// belongs to the host's goroutine.
type Stage struct {
	suite.Host
	Settings
	// Gateway is the one under test.
	Gateway *rig.Gateway
	// NATSURL is the direct door.
	NATSURL string

	ctx      context.Context
	http     *http.Client
	cluster  *rig.Cluster // nil if NATS is embedded
	gateways []*rig.Gateway
	mounts   []string
}

// New returns a stage that has not started.
func New(host suite.Host, settings Settings) *Stage {
	ctx, cancel := context.WithTimeout(host.Context(), timeLimit)
	// A gateway closes a connection that has sent nothing in its first ten seconds, as a spare one has not.
	transport := &http.Transport{MaxIdleConnsPerHost: workers, IdleConnTimeout: 5 * time.Second}
	s := &Stage{Host: host, Settings: settings, ctx: ctx, http: &http.Client{Transport: transport}}
	host.Cleanup(cancel)
	host.Cleanup(s.http.CloseIdleConnections)
	if s.Layout == Embedded {
		s.Gateway = s.adopt(s.Programs.Embedded(host))
		s.NATSURL = s.Gateway.NATSURL
	} else {
		cellOfNode := make([]string, 3)
		if s.Layout == Cells {
			cellOfNode = rig.Cells(3, s.Size(8, 3))
		}
		s.cluster = s.Programs.Supercluster(host, cellOfNode)
		s.Gateway = s.adopt(s.cluster.Gateway())
		s.NATSURL = s.cluster.Nodes[0].URL
	}
	for _, p := range s.brokers() {
		p.Piped = true
	}
	return s
}

func (s *Stage) adopt(g *rig.Gateway) *rig.Gateway {
	g.Args = append(g.Args, "--webhook-allow=127.0.0.1/32", "--drain-time=0s")
	g.API = s.API(g, rig.AdminKey)
	s.gateways = append(s.gateways, g)
	return g
}

// Context ends with the host, or after the stage's time limit.
func (s *Stage) Context() context.Context { return s.ctx }

// Size picks a count.
func (s *Stage) Size(full, small int) int {
	if s.Small {
		return small
	}
	return full
}

// Check fails the host on an error.
func (s *Stage) Check(err error) {
	s.Helper()
	rig.Check(s, err)
}

// API calls a gateway with a key.
func (s *Stage) API(g *rig.Gateway, key string) *client.API {
	return client.NewAPI(g.URL, key, client.WithHTTPClient(s.http))
}

// APIWithQuery is API, but sends every call with a query for which package client has no field.
func (s *Stage) APIWithQuery(g *rig.Gateway, key, query string) *client.API {
	return client.NewAPI(g.URL, key, client.WithHTTPClient(&http.Client{Transport: withQuery{s.http.Transport, query}}))
}

type withQuery struct {
	next  http.RoundTripper
	query string
}

func (w withQuery) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.URL.RawQuery = w.query
	return w.next.RoundTrip(request)
}

// Up starts NATS and the gateway, unless they run, and waits until they are ready.
func (s *Stage) Up() {
	if s.cluster != nil {
		s.cluster.Up()
		s.cluster.AwaitRoutes()
	}
	s.Gateway.Up()
}

// RestartNATS stops NATS in good order and starts it again, with the gateway if it is inside.
func (s *Stage) RestartNATS() {
	for _, p := range s.brokers() {
		p.Stop()
	}
	s.Up()
}

// Join returns one more gateway, whose round trips to NATS take that much longer. It has
// not started.
func (s *Stage) Join(delay time.Duration) *rig.Gateway {
	if s.cluster != nil {
		g, proxies := s.cluster.ProxiedGateway()
		proxies.Delay(delay)
		return s.adopt(g)
	}
	proxy := natstest.NewProxy(s, s.NATSURL)
	proxy.Delay(delay)
	keys := filepath.Join(s.gateways[0].DataDir, "gateway.keys")
	return s.adopt(s.Programs.Serve(s, "--keys", keys, "--nats-url", "nats://"+proxy.Addr()))
}

// AddDoorkeeper puts one before a cluster, and sends all direct clients there. It returns the
// process that runs it, which for the embedded NATS is the gateway.
func (s *Stage) AddDoorkeeper() *rig.Process {
	if s.cluster == nil {
		return s.Gateway.Process
	}
	keeper, address := s.Programs.Doorkeeper(s, "--nats-url", s.NATSURL)
	s.NATSURL = "nats://" + address
	return keeper
}

// Beside returns one more gateway of a cluster, with no proxy before NATS. It has not started.
func (s *Stage) Beside() *rig.Gateway { return s.adopt(s.cluster.Gateway()) }

// Memory returns the anonymous memory of the running gateways, and of a cluster's nodes.
func (s *Stage) Memory() (gateways, nodes int) {
	for _, g := range s.gateways {
		gateways += g.Memory()
	}
	for _, n := range s.cluster.Nodes {
		nodes += n.Memory()
	}
	return gateways, nodes
}

// brokers returns the processes in which NATS runs.
func (s *Stage) brokers() (processes []*rig.Process) {
	if s.cluster == nil {
		return []*rig.Process{s.gateways[0].Process}
	}
	for _, n := range s.cluster.Nodes {
		processes = append(processes, n.Process)
	}
	return processes
}

// CPU returns what the running gateways and NATS nodes have used since they started.
func (s *Stage) CPU() (total time.Duration) {
	for _, g := range s.gateways {
		if g.Running() {
			total += g.CPU()
		}
	}
	if s.cluster != nil {
		for _, n := range s.cluster.Nodes {
			total += n.CPU()
		}
	}
	return total
}

// Each calls do for 0 to n-1, a few at a time, and fails the host on an error.
func (s *Stage) Each(n int, do func(i int) error) {
	s.Helper()
	ctx, fail := context.WithCancelCause(s.ctx)
	defer fail(nil)
	AtOnce(workers, func(first int) {
		for i := first; i < n && ctx.Err() == nil; i += workers {
			if err := do(i); err != nil {
				fail(err)
			}
		}
	})
	s.Check(context.Cause(ctx))
}

// AtOnce calls do for 0 to n-1, all at the same time, and waits.
func AtOnce(n int, do func(i int)) {
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() { do(i) })
	}
	calls.Wait()
}
