package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/client"
	"github.com/scopewire/scopewire/gateway"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/suite"
)

// openDoor starts a gateway, and names it and a token in the environment.
func openDoor(t *testing.T) (url, token string) {
	t.Helper()
	project, err := accounts.ParseDocument([]byte("version: 1\nproject: {name: Shop}"))
	if err != nil {
		t.Fatal(err)
	}
	gw, err := gateway.New(t.Context(), gateway.Config{DataDir: suite.TempDir(t), Projects: []*accounts.Document{project}, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(gw.Close)
	server := httptest.NewServer(gw)
	t.Cleanup(server.Close)
	minted, err := client.NewAPI(server.URL, gw.AdminKey()).Mint(t.Context(), client.TokenRequest{
		Root: "shop._", Actor: "ann", Grants: []client.Grant{{Pattern: "chat/#", Permission: "pubSub"}},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("SCOPEWIRE_SERVER", server.URL)
	t.Setenv("SCOPEWIRE_TOKEN", minted.Token)
	return server.URL, minted.Token
}

// startSub returns once sub says that it is subscribed. The function waits for its output.
func startSub(t *testing.T, args ...string) func() string {
	t.Helper()
	notes, stderr := io.Pipe()
	var stdout strings.Builder
	status := make(chan int, 1)
	go func() {
		status <- run(t.Context(), append([]string{"sub", "--timeout", "30s"}, args...), nil, &stdout, stderr)
		stderr.Close()
	}()
	if line, _ := bufio.NewReader(notes).ReadString('\n'); !strings.HasPrefix(line, "subscribed to ") {
		t.Fatalf("sub said %q", line)
	}
	return func() string {
		t.Helper()
		if rest, _ := io.ReadAll(notes); <-status != exitDone {
			t.Fatalf("sub failed: %s", rest)
		}
		return stdout.String()
	}
}

func TestPubAndSub(t *testing.T) {
	openDoor(t)
	exact, wild, full := startSub(t, "chat/a/b", "--count", "4"), startSub(t, "chat/+/b", "--count", "1"), startSub(t, "chat/a/b", "--count", "1", "--json")
	wantRun(t, exitDone, "published", "pub", "chat/a/b", `{"n": 9007199254740993}`)
	wantRun(t, exitDone, "published", "pub", "chat/a/b", "<hello>")
	for _, input := range []string{"[1,\n2]\n", "\xff\x00"} {
		if status := run(t.Context(), []string{"pub", "chat/a/b", "-"}, strings.NewReader(input), io.Discard, t.Output()); status != exitDone {
			t.Errorf("publishing %q: status %d", input, status)
		}
	}
	if got, want := exact(), "{\"n\":9007199254740993}\n\"<hello>\"\n[1,2]\nbase64:/wA=\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got, want := wild(), "chat/a/b {\"n\":9007199254740993}\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := full(); !strings.Contains(got, `"address":"chat/a/b","data":{"n":9007199254740993},`) || !strings.Contains(got, `"from":"ann"`) {
		t.Errorf("got %q", got)
	}

	wantRun(t, exitDone, "", "sub", "chat/a/b", "--timeout", "10ms")
	wantRun(t, exitFailed, "got 0 of 1", "sub", "chat/a/b", "--timeout", "10ms", "--count", "1")
	wantRun(t, exitFailed, "unknown_topic", "sub", "other/a/b")
	wantRun(t, exitFailed, "unknown_topic", "pub", "other/a/b", "1")
	wantRun(t, exitFailed, "access_denied", "pub", "chat/a/b", "1", "--token", "wrong")
	wantRun(t, exitFailed, "connect: disconnected", "pub", "chat/a/b", "1", "--server", fmt.Sprint("http://127.0.0.1:", natstest.FreePort(t)))
	wantRun(t, exitUsage, "--count", "sub", "chat/a/b", "--count=-1")
}

func TestRequestCommand(t *testing.T) {
	url, token := openDoor(t)
	wantRun(t, exitFailed, "no_responders", "request", "chat/a/echo", "1")
	responder, err := client.Connect(t.Context(), url, client.Options{Token: token})
	if err != nil {
		t.Fatal(err)
	}
	defer responder.Close()
	if _, err := responder.Serve(t.Context(), "chat/a/+", func(ctx context.Context, m client.Message) (any, error) {
		if m.Address == "chat/a/hang" {
			<-ctx.Done()
		}
		return map[string]string{"got": string(m.Data)}, nil
	}, nil); err != nil {
		t.Fatal(err)
	}
	wantRun(t, exitDone, `{"got":"[1]"}`, "request", "chat/a/echo", "[1]")
	wantRun(t, exitFailed, "no answer within 50ms", "request", "chat/a/hang", "1", "--timeout", "50ms")
}
