//go:build unix

package integration

import (
	"flag"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/scopewire/scopewire/integration/internal/rig"
)

var install = flag.Bool("install", false, "run TestInstall, which compiles for minutes and needs git and goreleaser")

func wantDemoRuns(t *testing.T, binary string) {
	t.Helper()
	addr := rig.Address(t)
	demo := rig.Command(t, "demo", binary, "demo", "--listen", addr, "--nats-listen", rig.Address(t)).Start()
	demo.Until("had kept two tenants apart", func() bool { return strings.Contains(demo.Log(), "Serving until") })
	for _, path := range []string{"/readyz", "/demo", "/console", "/client.js"} {
		wantPage(t, nil, "http://"+addr+path, "", http.StatusOK)
	}
	demo.Stop()
}

func TestDemoRunsAnywhere(t *testing.T) {
	takeTurn(t)
	wantDemoRuns(t, programs.Scopewire)
}

// TestInstall installs the latest commit, with no network and no checkout in reach.
func TestInstall(t *testing.T) {
	if !*install {
		t.Skip("pass -install to run it")
	}
	do := func(t *testing.T, dir string, env []string, command ...string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", command, err, output)
		}
		return strings.TrimSpace(string(output))
	}
	clone := t.TempDir()
	do(t, clone, nil, "git", "clone", "--quiet", programs.Module, ".")
	commit := do(t, clone, nil, "git", "rev-parse", "HEAD")
	offline := []string{"GOPROXY=file://" + do(t, clone, nil, "go", "env", "GOMODCACHE") + "/cache/download", "GOSUMDB=off", "GIT_ALLOW_PROTOCOL=file"}

	t.Run("go install", func(t *testing.T) {
		const module = "github.com/scopewire/scopewire"
		bin := t.TempDir()
		do(t, bin, append([]string{
			"GOBIN=" + bin, "GONOPROXY=" + module,
			"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + clone + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
		}, offline...), "go", "install", module+"/cmd/scopewire@"+commit)
		binary := filepath.Join(bin, "scopewire")
		rig.Command(t, "installed", binary, "--version").Exits(0, commit[:12])
		wantDemoRuns(t, binary)
	})

	t.Run("release archive", func(t *testing.T) {
		// Only this system's archive is built.
		var config map[string]any
		rig.Check(t, yaml.Unmarshal(must(os.ReadFile(filepath.Join(clone, "deploy", "goreleaser.yaml"))), &config))
		config["builds"].([]any)[0].(map[string]any)["targets"] = []string{runtime.GOOS + "_" + runtime.GOARCH}
		home := t.TempDir()
		narrowed := filepath.Join(home, "goreleaser.yaml")
		rig.Check(t, os.WriteFile(narrowed, must(yaml.Marshal(config)), 0o600))
		do(t, clone, offline, "goreleaser", "release", "--config", narrowed, "--snapshot", "--clean")
		archives := must(filepath.Glob(filepath.Join(clone, "dist", "*.tar.gz")))
		if len(archives) != 1 {
			t.Fatalf("the archives are %q, want one", archives)
		}
		do(t, home, nil, "tar", "-xzf", archives[0])
		rig.Check(t, os.RemoveAll(clone))
		must(os.Stat(filepath.Join(home, "docs", "deploy.md")))
		binary := filepath.Join(home, "scopewire")
		rig.Command(t, "released", binary, "--version").Exits(0, commit[:7])
		wantDemoRuns(t, binary)
	})
}
