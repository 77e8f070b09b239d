package main

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/scopewire/scopewire/internal/testkit/suite"
)

func TestMain(m *testing.M) { suite.Main(m, 2) }

// wantRun runs a command line, and checks its status and that it printed text:
// on standard output after a success, else on standard error.
func wantRun(t *testing.T, status int, text string, args ...string) {
	t.Helper()
	var stdout, stderr strings.Builder
	got := run(t.Context(), args, strings.NewReader(""), &stdout, &stderr)
	output := stderr.String()
	if status == exitDone {
		output = stdout.String()
	}
	if got != status || !strings.Contains(output, text) {
		t.Errorf("%q: status %d, want %d and %q\nstdout: %s\nstderr: %s", args, got, status, text, &stdout, &stderr)
	}
}

func TestUsage(t *testing.T) {
	t.Setenv("SCOPEWIRE_VERSION", "1.2.3") // often names an image's tag, and is not the flag
	wantRun(t, exitDone, "scopewire ", "--version")
	wantRun(t, exitDone, "rotate-operator-key", "--help")
	wantRun(t, exitDone, "$SCOPEWIRE_IF_MISSING", "init", "--help")
	wantRun(t, exitUsage, "Commands:")
	wantRun(t, exitUsage, "frobnicate", "frobnicate")
	wantRun(t, exitUsage, "--out", "init")
}

func TestInitRefusesWrongUsage(t *testing.T) {
	out := filepath.Join(t.TempDir(), "out")
	for flags, text := range map[string]string{
		"":                                    "either",
		"--node a:4222":                       "HOST:CLIENT_PORT:ROUTE_PORT",
		"--node a:4222:70000":                 "70000",
		"--node a:1:2 --node a:1:3":           "a:1 is used twice",
		`--node a"b:1:2`:                      "not a host name",
		"--node 0.0.0.0:1:2":                  "not a host name",
		"--node a:1:2 --monitor-port 3,4":     "2 ports for 1 nodes",
		"--node a:1:2 --system-creds f":       "either",
		"--node a:1:2 --allowed-origin a.b":   "WebSocket port",
		"--node a:1:2:3":                      "CELL_PORT@CELL",
		"--node a:1:2:3@x --node b:1:2":       "every node a cell, or none",
		"--node a:1:2:3@x --node b:1:2:3@y":   "does not run on one node",
		"--node a:1:2:3@X. --node b:1:2:3@X.": "its cell",
		"--node a:1:2:2@x --node b:1:2:3@x":   "a:2 is used twice",
		"--system-creds f":                    "both",
	} {
		wantRun(t, exitUsage, text, append([]string{"init", "--out", out}, strings.Fields(flags)...)...)
	}
	if _, err := os.Stat(out); err == nil {
		t.Error("a refused init made its folder")
	}
}

func TestInitThenRotate(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("SCOPEWIRE_OUT", dir)
	initArgs := []string{"init", "--node", "a:4222:6222", "--node", "b:4222:6222", "[::1]:4222:6222", "--websocket-port", "8443"}
	wantRun(t, exitDone, filepath.Join(dir, "nats-3.conf"), initArgs...)
	wantRun(t, exitFailed, "never overwrites", initArgs...)
	wantRun(t, exitDone, "Kept", append(initArgs, "--if-missing")...)

	rotate := []string{"rotate-operator-key", "--dir", dir, "--operator-key", filepath.Join(dir, "operator.key")}
	wantRun(t, exitFailed, "none to retire", append(rotate, "--retire")...)
	wantRun(t, exitFailed, "no embedded NATS", rotate[:3]...)
	wantRun(t, exitUsage, "needs both", append(rotate, "--system-creds", "sys.creds")...)
	wantRun(t, exitDone, "Added", rotate...)
	wantRun(t, exitFailed, "not finished", rotate...)
	wantRun(t, exitDone, "Removed", append(rotate, "--retire")...)
	wantRun(t, exitDone, "Added", rotate...)
}

func TestHealth(t *testing.T) {
	var ready atomic.Bool
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/readyz" || !ready.Load() {
			http.Error(w, "no NATS", http.StatusServiceUnavailable)
		}
	}))
	defer gateway.Close()
	wantRun(t, exitFailed, "no NATS", "health", "--url", gateway.URL)
	ready.Store(true)
	wantRun(t, exitDone, "ready", "health", "--url", gateway.URL)
	wantRun(t, exitDone, "ready", "health", "--server", gateway.URL)
	wantRun(t, exitDone, "ready", "health", "--url", gateway.URL+"/readyz")
	wantRun(t, exitUsage, "--url", "health", "--url", gateway.Listener.Addr().String())
}
