//go:build linux

package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

func TestTheNATSCommandLineUsesAScopesStreamsAndCallsAService(t *testing.T) {
	if _, err := exec.LookPath("nats"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("the nats command is not installed")
	}
	t.Parallel()
	gw, home := gatewaytest.Start(t), t.TempDir()
	gw.Apply(`
version: 1
project: {name: desk}
accessScopes: [{slug: acme, name: Acme, limits: {jetstream: {maxBytes: 10000000, mayRestore: true}}}]
apps: [{slug: chat, name: Chat, topics: [messages], rooms: [{slug: general, name: G}]}]
actors: [{ref: indexer, name: Indexer, actorType: service, scopeSlug: acme}]`)
	run := func(token *accounts.Token, line string) (string, error) {
		creds := filepath.Join(home, "user.creds")
		if err := os.WriteFile(creds, []byte(token.Creds), 0o600); err != nil {
			return "", err
		}
		cmd := exec.CommandContext(t.Context(), "nats", append([]string{"--server", string(token.NATSURLs), "--creds", creds}, strings.Fields(line)...)...)
		cmd.Env = []string{"HOME=" + home}
		output, err := cmd.CombinedOutput()
		return string(output), err
	}
	want := func(token *accounts.Token, line, text string) {
		t.Helper()
		if output, err := run(token, line); err != nil || !strings.Contains(output, text) {
			t.Fatalf("nats %s: %v, want %q in:\n%s", line, err, text, output)
		}
	}
	service := gw.Mint(accounts.TokenRequest{Root: "desk.acme", Actor: "indexer", TTL: "8760h", Format: "creds"})
	streams := gw.Mint(accounts.TokenRequest{
		Root: "desk.acme", Actor: "backend", JetStream: true, Format: "creds", Grants: []address.Grant{{Pattern: "#", Permission: address.PubSub}},
	})
	const subject = "desk.acme.chat.general.messages"

	want(streams, "kv add settings", "settings")
	want(streams, "kv put settings plan gold", "gold")
	want(streams, "kv get settings plan --raw", "gold")
	want(streams, "kv ls settings", "plan")
	want(streams, "object add files", "files")
	want(streams, "stream add chat --subjects desk.acme.chat.> --no-ack --defaults", "created")
	want(streams, "consumer add chat reader --pull --defaults", "reader")
	want(service, "pub "+subject+" hello", "Published")
	want(streams, "consumer next chat reader --raw", "hello")
	want(streams, "stream edit chat --max-age 1h --force", "1h0m0s")
	backup := filepath.Join(home, "backup")
	want(streams, "stream backup chat "+backup, "Received")
	want(streams, "stream rm chat --force", "")
	want(streams, "stream restore "+backup, "Restored")
	want(streams, "stream get chat 1", "hello")

	user := gw.Token("desk.acme", "responder")
	responder := natstest.NewDirect(t, string(user.NATSURLs), user.Token, user.InboxPrefix)
	if _, err := responder.Subscribe(subject, func(m *nats.Msg) { _ = m.Respond([]byte("pong")) }); err != nil {
		t.Fatal(err)
	}
	responder.Sync()
	want(service, "req "+subject+" ping --inbox-prefix "+service.InboxPrefix+" --timeout 30s", "pong")

	if _, err := gw.Accounts().Revoke(t.Context(), address.Root{Project: "desk", Scope: "acme"}, "backend"); err != nil {
		t.Fatal(err)
	}
	if output, err := run(streams, "kv get settings plan"); err == nil || !strings.Contains(output, "Authorization") {
		t.Fatalf("after the revocation: %v\n%s", err, output)
	}
}
