package main

import (
	"bufio"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/scopewire/scopewire/internal/testkit/suite"
)

func TestDemoPrintsCommandsThatWork(t *testing.T) {
	program, temp := filepath.Join(t.TempDir(), "it's here", "scopewire"), suite.TempDir(t)
	if err := errors.Join(os.Mkdir(filepath.Dir(program), 0o700), suite.Build(".", program)); err != nil {
		t.Fatal(err)
	}
	var logged strings.Builder
	server := exec.CommandContext(t.Context(), program, "demo", "--listen", "127.0.0.1:0", "--nats-listen", "off")
	server.Env, server.Stderr = append(os.Environ(), "TMPDIR="+temp), &logged
	stdout, err := server.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() }) // after a failure, when the context has killed it
	printed := ""
	for lines := bufio.NewScanner(stdout); !strings.Contains(printed, "Ctrl-C") && lines.Scan(); {
		printed += lines.Text() + "\n"
	}
	for _, want := range []string{
		`acme    hears       "Hello from acme", "Only acme can read this"`,
		`globex  hears       "Hello from globex", "Only globex can read this"`,
		"acme    is refused  chat/globex/general/messages: unknown_topic",
	} {
		if !strings.Contains(printed, want) {
			t.Fatalf("no %q in:\n%s", want, printed)
		}
	}

	_, commands, _ := strings.Cut(printed, "paste this")
	script := ""
	for line := range strings.Lines(commands) {
		if strings.HasPrefix(line, "  ") {
			script += line
		}
	}
	shell := exec.CommandContext(t.Context(), "sh", "-c", script)
	shell.Dir = t.TempDir()
	out, err := shell.CombinedOutput()
	rest := string(out)
	for _, want := range []string{"support-desk.acme.chat", `"for acme only"`, "support-desk.globex.chat", `"for globex only"`, "unknown_topic", `"token":"eyJ`} {
		var found bool
		_, rest, found = strings.Cut(rest, want)
		if !found || err != nil {
			t.Fatalf("the printed commands: %v; want %s next in:\n%s", err, want, out)
		}
	}

	if folders, _ := os.ReadDir(temp); len(folders) != 1 {
		t.Errorf("temporary folders while serving: %v", folders)
	}
	if err := server.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	if err := server.Wait(); err != nil || logged.Len() > 0 {
		t.Errorf("after an interrupt: %v\n%s", err, &logged)
	}
	if folders, _ := os.ReadDir(temp); len(folders) > 0 {
		t.Errorf("left behind: %v", folders)
	}
}

func TestDemoOnABusyPort(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	wantRun(t, exitFailed, "choose other ports", "demo", "--listen", taken.Addr().String(), "--nats-listen", "off")
	wantRun(t, exitFailed, "choose other ports", "demo", "--listen", "127.0.0.1:0", "--nats-listen", taken.Addr().String())
}

func TestInvocation(t *testing.T) {
	for program, want := range map[string]string{
		"/tmp/go-build123/b001/exe/scopewire":                                     "go run ./cmd/scopewire",
		"/home/a/.cache/go-build/ab/" + strings.Repeat("ab", 32) + "-d/scopewire": "go run ./cmd/scopewire",
		"/opt/bin/scopewire": "/opt/bin/scopewire",
		"/opt/a b/scopewire": "'/opt/a b/scopewire'",
		"sh":                 "sh",
	} {
		if got := invocation(program); got != want {
			t.Errorf("invocation(%q) = %q, want %q", program, got, want)
		}
	}
}
