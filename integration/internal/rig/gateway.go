//go:build unix

package rig

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/scopewire/scopewire/client"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/suite"
)

// AdminKey is the admin key of the gateways that this package starts.
const AdminKey = "the-admin-key-of-a-test-deployment"

// Address returns a loopback HOST:PORT that is the test's own.
func Address(t suite.Host) string {
	t.Helper()
	return fmt.Sprintf("127.0.0.1:%d", natstest.FreePort(t))
}

// Gateway is a scopewire serve process.
type Gateway struct {
	*Process
	Addr, URL string
	// API holds the admin key.
	API *client.API
	// These are set for an embedded NATS.
	DataDir, NATSURL, NATSWebSocketURL string
}

// Run returns a scopewire command that has not started.
func (p Programs) Run(t suite.Host, args ...string) *Process {
	t.Helper()
	return Command(t, "scopewire "+strings.Join(args[:min(len(args), 1)], ""), p.Scopewire, args...)
}

// Serve returns a gateway with these flags and a free port. It has not started.
func (p Programs) Serve(t suite.Host, flags ...string) *Gateway {
	t.Helper()
	addr := Address(t)
	g := &Gateway{Addr: addr, URL: "http://" + addr, API: client.NewAPI("http://"+addr, AdminKey)}
	g.Process = Command(t, "gateway "+addr, p.Scopewire, append([]string{"serve", "--listen", addr}, flags...)...)
	g.Env = append(p.tuning(), "SCOPEWIRE_ADMIN_KEY="+AdminKey)
	return g
}

// Embedded is Serve with a new data folder, and both of NATS's ports open.
func (p Programs) Embedded(t suite.Host, flags ...string) *Gateway {
	t.Helper()
	dir, tcp, ws := p.dataDir(t), Address(t), Address(t)
	g := p.Serve(t, append([]string{"--data-dir", dir, "--nats-listen", tcp, "--nats-ws-listen", ws}, flags...)...)
	g.DataDir, g.NATSURL, g.NATSWebSocketURL = dir, "nats://"+tcp, "ws://"+ws
	return g
}

// Doorkeeper starts one with these flags and a free port, and returns its HOST:PORT once it listens.
func (p Programs) Doorkeeper(t suite.Host, flags ...string) (*Process, string) {
	t.Helper()
	address := Address(t)
	keeper := p.Run(t, append([]string{"doorkeeper", "--nats-listen", address}, flags...)...).Start()
	keeper.Until("was ready", func() bool { return strings.Contains(keeper.Log(), `"ready"`) })
	return keeper, address
}

// Up starts the gateway unless it runs, and waits until it is ready.
func (g *Gateway) Up() *Gateway {
	g.t.Helper()
	if !g.Running() {
		g.Start()
	}
	g.Until("was ready", g.Ready)
	return g
}

// Ready reports whether /readyz answers 200.
func (g *Gateway) Ready() bool {
	status, _ := Get(nil, g.URL+"/readyz", "")
	return status == http.StatusOK
}

// Get returns an answer's status and body, or 0 and the error. The transport may
// be nil, and the API key empty.
func Get(transport http.RoundTripper, url, key string) (int, string) {
	request, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return 0, err.Error()
	}
	request.Close = true
	if key != "" {
		request.Header.Set("Authorization", "Bearer "+key)
	}
	response, err := (&http.Client{Transport: transport, Timeout: 20 * time.Second}).Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, string(body)
}
