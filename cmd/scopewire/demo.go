package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/gateway"
	"github.com/scopewire/scopewire/internal/demo"
)

type demoCommand struct {
	Listen     string `default:"127.0.0.1:8080" help:"Address for HTTP and WebSocket." placeholder:"HOST:PORT"`
	NATSListen string `name:"nats-listen" default:"127.0.0.1:4222" help:"The embedded NATS's client port, or off." placeholder:"HOST:PORT"`
}

// demoGuide takes the URL, the admin key, the program and the NATS URL. The
// commands have no comments, which not every shell accepts when pasted, and they
// use retained messages so that none has to wait for another.
const demoGuide = `
Open
  Demo     %[1]s/demo
  Console  %[1]s/console  with the admin key %[2]s
  NATS     %[4]s

Or paste this into a second terminal. Each tenant publishes to the same address and
reads back only its own message; then acme is refused globex's address.

  export SCOPEWIRE_SERVER=%[1]s SCOPEWIRE_API_KEY=%[2]s
  ACME=$(%[3]s token --root support-desk.acme --actor ann)
  GLOBEX=$(%[3]s token --root support-desk.globex --actor gia)
  %[3]s pub chat/general/messages 'for acme only' --retain --token "$ACME"
  %[3]s pub chat/general/messages 'for globex only' --retain --token "$GLOBEX"
  %[3]s sub chat/general/messages --count 1 --token "$ACME"
  %[3]s sub chat/general/messages --count 1 --token "$GLOBEX"
  %[3]s sub chat/globex/general/messages --count 1 --token "$ACME"

Your backend mints a token with one request:

  curl -sS %[1]s/v1/tokens -H 'Authorization: Bearer %[2]s' -d '{"root": "support-desk.acme", "actor": "user-42"}'

Serving until you press Ctrl-C. Nothing is kept.
`

func (c *demoCommand) Run(ctx context.Context, s *streams) (err error) {
	project, err := demo.Project()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "scopewire-demo-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	cfg := gateway.Config{
		DataDir: dir, NATSListen: port(c.NATSListen), AdminKey: rand.Text(), Projects: []*accounts.Document{project},
		Log: slog.New(slog.NewTextHandler(s.stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
	}
	site := &site{listen: c.Listen}
	err = site.run(ctx, cfg, demo.Handler, func(gw *gateway.Gateway) error {
		url := reachable(site.url)
		fmt.Fprint(s.stdout, "Two tenants mint a token each, and publish to the same address:\n\n")
		if err := demo.Prove(ctx, url, cfg.AdminKey, s.stdout); err != nil && ctx.Err() == nil {
			return err
		}
		if ctx.Err() == nil {
			fmt.Fprintf(s.stdout, demoGuide, url, cfg.AdminKey, invocation(os.Args[0]), cmp.Or(reachable(gw.NATSURL()), "off"))
		}
		return nil
	})
	if err != nil && strings.Contains(err.Error(), syscall.EADDRINUSE.Error()) { // NATS reports it as text
		return fmt.Errorf("%w: choose other ports with --listen and --nats-listen", err)
	}
	return err
}

// reachable replaces a URL's "every interface" with loopback.
func reachable(url string) string {
	return strings.NewReplacer("//[::]:", "//127.0.0.1:", "//0.0.0.0:", "//127.0.0.1:").Replace(url)
}

var (
	// go run builds in a temporary folder, or finds the program in its cache.
	builtByGoRun = regexp.MustCompile(`/(go-build\d+/b\d+/exe|[0-9a-f]{2}/[0-9a-f]{64}-d)/[^/]+$`)
	shellWord    = regexp.MustCompile(`^[\w./+-]+$`)
)

// invocation returns the shell words that start this program again.
func invocation(program string) string {
	if builtByGoRun.MatchString(filepath.ToSlash(program)) {
		return "go run ./cmd/scopewire"
	}
	_, err := exec.LookPath(program)
	if onPath := err == nil && filepath.Base(program) == program; !onPath {
		if absolute, err := filepath.Abs(program); err == nil {
			program = absolute
		}
	}
	if shellWord.MatchString(program) {
		return program
	}
	return "'" + strings.ReplaceAll(program, "'", `'\''`) + "'"
}
