package main

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/scopewire/scopewire/deploy"
)

type initCommand struct {
	Out         string `required:"" placeholder:"DIR" help:"The folder to write to."`
	AdminKeyOut string `placeholder:"FILE" help:"Also write a random admin key, for serve --admin-key-file."`
	IfMissing   bool   `help:"Succeed, and change nothing, if a complete earlier output exists."`
	SecretFrom  string `placeholder:"FILE" help:"Keep the secret of this gateway.keys, so that its deployment's backups restore here."`

	Node           []string `group:"A new cluster" placeholder:"HOST:CLIENT_PORT:ROUTE_PORT" help:"A NATS node; repeat for each. Three survive the loss of one. For a supercluster, add :CELL_PORT@CELL to each."`
	MoreNodes      []string `arg:"" optional:"" name:"node" help:"More nodes, so that one --node can list them all."`
	TLS            bool     `group:"A new cluster" help:"Issue certificates, and require TLS of clients and routes."`
	WebsocketPort  []int    `group:"A new cluster" placeholder:"PORT" help:"NATS's own WebSocket port: one for all nodes, or one for each."`
	AllowedOrigin  []string `group:"A new cluster" placeholder:"URL" help:"A page that may open the WebSocket port; may repeat. Default: any."`
	LeafPort       []int    `group:"A new cluster" placeholder:"PORT" help:"The port for leaf nodes: one for all nodes, or one for each."`
	MonitorPort    []int    `group:"A new cluster" placeholder:"PORT" help:"NATS's monitoring port, on loopback: one for all nodes, or one for each."`
	StorageDir     string   `group:"A new cluster" placeholder:"DIR" help:"Where each node makes its storage folder. Default: data, under --out."`
	OperatorKeyOut string   `group:"A new cluster" placeholder:"FILE" help:"Where to write the operator's identity key. Default: operator.key, under --out."`

	OperatorSigningKey string `group:"An existing cluster" placeholder:"FILE" help:"The seed of one of the operator's signing keys."`
	SystemCreds        string `group:"An existing cluster" placeholder:"FILE" help:"The credentials of a user of the system account."`
}

var nodeSyntax = regexp.MustCompile(`^(\[.+\]|[^:]+):(\d{1,5}):(\d{1,5})(?::(\d{1,5})@(.+))?$`)

func (c *initCommand) Run(s *streams) error {
	nodes, err := c.nodes()
	if err != nil {
		return usageError{err}
	}
	cfg := deploy.InitConfig{
		Dir: c.Out, AdminKeyOut: c.AdminKeyOut, IfMissing: c.IfMissing, SecretFrom: c.SecretFrom,
		Nodes: nodes, StorageDir: c.StorageDir, OperatorKeyOut: c.OperatorKeyOut, TLS: c.TLS, AllowedOrigins: c.AllowedOrigin,
		OperatorSigningKey: c.OperatorSigningKey, SystemCreds: c.SystemCreds,
	}
	if err := cfg.Validate(); err != nil {
		return usageError{err}
	}
	written, err := deploy.Init(cfg)
	if err != nil {
		return err
	}
	if len(written) == 0 {
		fmt.Fprintf(s.stdout, "Kept the earlier output in %s.\n", c.Out)
		return nil
	}
	for _, path := range written {
		fmt.Fprintln(s.stdout, "Wrote", path)
	}
	fmt.Fprintln(s.stdout, "\nBack up gateway.keys: stored state cannot be opened without it.")
	if len(nodes) > 0 {
		fmt.Fprintln(s.stdout, "Take the operator's identity key offline: only rotate-operator-key needs it.")
		fmt.Fprintln(s.stdout, "Start each node with: nats-server -c nats-N.conf")
	}
	if len(c.LeafPort) > 0 && nodes[0].Cell != "" {
		fmt.Fprintln(s.stdout, "With cells, NATS cannot hold a leaf node to its publish grants: give leaf tokens only to servers that you trust with their whole root.")
	}
	fmt.Fprintln(s.stdout, "Start each gateway with: scopewire serve --nats-url URL,... --keys gateway.keys --admin-key-file FILE")
	return nil
}

func (c *initCommand) nodes() ([]deploy.Node, error) {
	specs := slices.Concat(c.Node, c.MoreNodes)
	for flag, ports := range map[string][]int{"--websocket-port": c.WebsocketPort, "--leaf-port": c.LeafPort, "--monitor-port": c.MonitorPort} {
		if len(ports) > len(specs) || len(ports) > 1 && len(ports) < len(specs) {
			return nil, fmt.Errorf("%s lists %d ports for %d nodes: give one for all, or one for each", flag, len(ports), len(specs))
		}
	}
	var nodes []deploy.Node
	for i, spec := range specs {
		parts := nodeSyntax.FindStringSubmatch(spec)
		if parts == nil {
			return nil, fmt.Errorf("node %q is not HOST:CLIENT_PORT:ROUTE_PORT, such as nats-1:4222:6222 or [::1]:4222:6222, "+
				"nor HOST:CLIENT_PORT:ROUTE_PORT:CELL_PORT@CELL, such as nats-1:4222:6222:7222@east", spec)
		}
		clientPort, _ := strconv.Atoi(parts[2]) // these are digits, and the last may be empty
		routePort, _ := strconv.Atoi(parts[3])
		cellPort, _ := strconv.Atoi(parts[4])
		nodes = append(nodes, deploy.Node{
			Host: strings.Trim(parts[1], "[]"), ClientPort: clientPort, RoutePort: routePort, CellPort: cellPort, Cell: parts[5],
			WebSocketPort: portOfNode(c.WebsocketPort, i), LeafPort: portOfNode(c.LeafPort, i), MonitorPort: portOfNode(c.MonitorPort, i),
		})
	}
	return nodes, nil
}

// portOfNode reads a list that holds no port, one for all nodes or one for each.
func portOfNode(ports []int, i int) int {
	if len(ports) == 0 {
		return 0
	}
	return ports[i%len(ports)]
}
