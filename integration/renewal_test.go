//go:build unix

package integration

import (
	"crypto/tls"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/coder/websocket"
	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/client"
	"github.com/scopewire/scopewire/integration/internal/rig"
	"github.com/scopewire/scopewire/internal/testkit/suite"
)

func TestRenewedCertificates(t *testing.T) {
	takeTurn(t)
	// Each run of init makes a CA of its own.
	old, renewed := filepath.Join(programs.Cluster(t, 1, "--tls").Dir, "tls"), filepath.Join(programs.Cluster(t, 1, "--tls").Dir, "tls")
	live := suite.TempDir(t)
	cert, key := filepath.Join(live, "nats-1.pem"), filepath.Join(live, "nats-1.key")
	install := func(from, file string) {
		content, err := os.ReadFile(filepath.Join(from, filepath.Base(file)))
		rig.Check(t, err)
		rig.Check(t, os.WriteFile(file, content, 0o600))
	}
	install(old, cert)
	install(old, key)
	g := programs.Embedded(t, "--tls-cert", cert, "--tls-key", key, "--nats-listen-cert", cert, "--nats-listen-key", key)
	server, first := "https://"+g.Addr, trusting(t, filepath.Join(old, "ca.pem"))
	g.Start().Until("was ready", func() bool { status, _ := rig.Get(first, server+"/readyz", ""); return status == http.StatusOK })
	api := client.NewAPI(server, rig.AdminKey, client.WithHTTPClient(&http.Client{Transport: first}))
	importHarbor(t, api)
	token := mint(t, api, east, "guest")
	wantServedBy := func(from string) {
		t.Helper()
		ca := filepath.Join(from, "ca.pem")
		programs.Run(t, "health", "--server", server, "--ca", ca).Exits(0, "ready")
		programs.Run(t, "project", "list", "--server", server, "--ca", ca, "--api-key", rig.AdminKey).Exits(0, "harbor")
		programs.Run(t, "pub", calls, "1", "--server", server, "--ca", ca, "--token", token.Token).Exits(0, "published")
		for _, door := range []string{g.NATSURL, strings.Replace(g.NATSWebSocketURL, "ws:", "wss:", 1)} {
			direct(t, door, token, nats.Secure(&tls.Config{MinVersion: tls.VersionTLS12}), nats.RootCAs(ca)).Sync()
		}
	}
	wantServedBy(old)

	t.Log("a certificate whose key has not come yet is passed over")
	install(renewed, cert)
	g.Signal(syscall.SIGHUP)
	g.Until("said so", func() bool { return strings.Contains(g.Log(), "private key does not match") })
	wantServedBy(old)
	rig.Check(t, os.Remove(key))
	wantServedBy(old)

	t.Log("with its key it is taken up, without a signal")
	install(renewed, key)
	wantServedBy(renewed)
	programs.Run(t, "health", "--server", server, "--ca", filepath.Join(old, "ca.pem")).Exits(1, "unknown authority")
	programs.Run(t, "health", "--server", server, "--ca", key).Exits(1, "--ca: the file holds no PEM certificate")
	g.Stop()
}

func TestOriginsApplyAtBothDoors(t *testing.T) {
	takeTurn(t)
	for origins, want := range map[string]bool{"*": true, "https://*.desk.test": true, "capacitor://localhost,https://desk.test": false} {
		g := programs.Embedded(t, "--allowed-origins", origins).Up()
		for _, door := range []string{"ws://" + g.Addr + "/ws", g.NATSWebSocketURL} {
			conn, _, err := websocket.Dial(bounded(t), door, &websocket.DialOptions{HTTPHeader: http.Header{"Origin": {"https://acme.desk.test"}}}) //nolint:bodyclose // Dial closes it
			if (err == nil) != want {
				t.Errorf("with %s, %s gave %v", origins, door, err)
			}
			if err == nil {
				_ = conn.CloseNow()
			}
		}
		g.Stop()
	}
}
