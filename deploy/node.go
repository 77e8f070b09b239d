package deploy

import (
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

const loopback = "127.0.0.1"

var hostName = regexp.MustCompile(`^[A-Za-z0-9_]([A-Za-z0-9_.-]{0,251}[A-Za-z0-9_.])?$`)

// Node is one nats-server of a new cluster.
type Node struct {
	// Host is the name or IP address by which gateways and other nodes reach it.
	Host       string
	ClientPort int
	// RoutePort takes connections from other nodes. A single node leaves it closed.
	RoutePort int
	// WebSocketPort and MonitorPort are off when 0. Monitoring listens on loopback only.
	WebSocketPort, MonitorPort int
	// LeafPort takes leaf nodes, and is off when 0.
	LeafPort int
	// Cell, if set, names the node's cluster in a supercluster, and CellPort takes connections
	// from the other cells. The first node's cell has JetStream.
	Cell     string
	CellPort int
}

// listenHost returns the interface to listen on. A name need not resolve to a
// local address, as behind a service or NAT, so it listens on all of them.
func (n Node) listenHost() string {
	name := strings.ToLower(strings.TrimSuffix(n.Host, "."))
	switch {
	case net.ParseIP(n.Host) != nil:
		return n.Host
	case name == "localhost" || strings.HasSuffix(name, ".localhost"):
		return loopback
	default:
		return "0.0.0.0"
	}
}

func checkNodes(nodes []Node) error {
	taken := map[string]bool{}
	for i, n := range nodes {
		ip := net.ParseIP(n.Host)
		if ip.IsUnspecified() || ip == nil && !hostName.MatchString(n.Host) {
			return fmt.Errorf("node %d: %q is not a host name or IP address that others can reach", i+1, n.Host)
		}
		machine := strings.ToLower(n.Host)
		if n.listenHost() == loopback {
			machine = loopback
		}
		ports := []int{n.ClientPort, n.RoutePort}
		for _, optional := range []int{n.WebSocketPort, n.MonitorPort, n.LeafPort, n.CellPort} {
			if optional != 0 {
				ports = append(ports, optional)
			}
		}
		for _, port := range ports {
			if port < 1 || port > 65535 {
				return fmt.Errorf("node %d: port %d is not between 1 and 65535", i+1, port)
			}
			hostAndPort := hostPort(machine, port)
			if taken[hostAndPort] {
				return fmt.Errorf("node %d: %s is used twice", i+1, hostAndPort)
			}
			taken[hostAndPort] = true
		}
	}
	return nil
}

func checkOrigins(origins []string) error {
	for _, origin := range origins {
		u, err := url.ParseRequestURI(origin)
		if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			return fmt.Errorf("%q is not an origin: write it as https://app.example.com", origin)
		}
		if strings.Contains(origin, "*") {
			return fmt.Errorf("%q: NATS takes no wildcard in an origin, so list each one", origin)
		}
	}
	return nil
}

func hostPort(host string, port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }
