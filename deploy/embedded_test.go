package deploy_test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"
	"go.uber.org/goleak"

	"github.com/scopewire/scopewire/deploy"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/natsauth"
)

const anyPort = "127.0.0.1:0"

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

func start(t *testing.T, cfg deploy.EmbeddedConfig) *deploy.Embedded {
	t.Helper()
	e, err := deploy.StartEmbedded(t.Context(), cfg)
	check(t, err)
	t.Cleanup(func() { check(t, e.Close()) })
	return e
}

func connect(t *testing.T, url string, opts ...nats.Option) *nats.Conn {
	t.Helper()
	conn, err := nats.Connect(url, append(opts, nats.NoReconnect(), nats.Timeout(30*time.Second))...)
	check(t, err)
	t.Cleanup(conn.Close)
	return conn
}

// pushAccount pushes a new account with JetStream, as a gateway would, and returns a login to it.
func pushAccount(t *testing.T, system *nats.Conn, keys *natsauth.Keys) nats.Option {
	t.Helper()
	operator, err := nkeys.FromSeed([]byte(keys.OperatorSigningSeed))
	check(t, err)
	_, accountKey, _ := newKey(t, nkeys.PrefixByteAccount)
	signer, signerKey, _ := newKey(t, nkeys.PrefixByteAccount)
	account := jwt.NewAccountClaims(accountKey)
	account.SigningKeys.Add(signerKey)
	account.Limits.JetStreamLimits = jwt.JetStreamLimits{DiskStorage: -1, Streams: -1, Consumer: -1}
	accountJWT, err := account.Encode(operator)
	check(t, err)
	_, err = system.Request("$SYS.REQ.CLAIMS.UPDATE", []byte(accountJWT), 30*time.Second)
	check(t, err)

	_, userKey, userSeed := newKey(t, nkeys.PrefixByteUser)
	user := jwt.NewUserClaims(userKey)
	user.IssuerAccount = accountKey
	user.Name = strings.Repeat("x", 20_000) // far beyond NATS's default control line
	userJWT, err := user.Encode(signer)
	check(t, err)
	return nats.UserJWTAndSeed(userJWT, userSeed)
}

func newKey(t *testing.T, kind nkeys.PrefixByte) (pair nkeys.KeyPair, public, seed string) {
	t.Helper()
	pair, err := nkeys.CreatePair(kind)
	check(t, err)
	public, err = pair.PublicKey()
	check(t, err)
	seedBytes, err := pair.Seed()
	check(t, err)
	return pair, public, string(seedBytes)
}

func TestEmbeddedKeepsKeysAndStateAcrossRestarts(t *testing.T) {
	cfg := deploy.EmbeddedConfig{DataDir: filepath.Join(t.TempDir(), "a \"$b\" \\ #李\n}")}
	e := start(t, cfg)
	login := pushAccount(t, connect(t, "", nats.InProcessServer(e), natstest.SystemUser(e.Keys())), e.Keys())
	js, err := jetstream.New(connect(t, "", nats.InProcessServer(e), login))
	check(t, err)
	_, err = js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "state"})
	check(t, err)
	for name, want := range map[string]os.FileMode{".": 0o700, "nats": 0o700, "gateway.keys": 0o600} {
		info, err := os.Stat(filepath.Join(cfg.DataDir, name))
		check(t, err)
		if info.Mode().Perm() != want {
			t.Errorf("%s has mode %v, want %v", name, info.Mode().Perm(), want)
		}
	}
	_, err = deploy.StartEmbedded(t.Context(), cfg)
	wantError(t, err, "in use by another Scopewire")
	check(t, e.Close())

	again := start(t, cfg)
	if !bytes.Equal(again.Keys().Secret, e.Keys().Secret) {
		t.Fatal("the restart made new keys")
	}
	js, err = jetstream.New(connect(t, "", nats.InProcessServer(again), login))
	check(t, err)
	_, err = js.KeyValue(t.Context(), "state")
	check(t, err)
	check(t, again.Close())

	check(t, os.Remove(filepath.Join(cfg.DataDir, "gateway.keys")))
	_, err = deploy.StartEmbedded(t.Context(), cfg)
	wantError(t, err, "gateway.keys is missing")
}

func TestEmbeddedListeners(t *testing.T) {
	certs := t.TempDir()
	_, err := deploy.Init(deploy.InitConfig{Dir: certs, TLS: true, Nodes: []deploy.Node{{Host: "127.0.0.1", ClientPort: 1, RoutePort: 2}}})
	check(t, err)
	for i := range 8 {
		tcp, webSocket, secure := i&1 != 0, i&2 != 0, i&4 != 0
		t.Run(fmt.Sprintf("tcp=%t,ws=%t,tls=%t", tcp, webSocket, secure), func(t *testing.T) {
			cfg := deploy.EmbeddedConfig{DataDir: t.TempDir(), AllowedOrigins: []string{"https://app.example.com"}}
			if tcp {
				cfg.Listen = anyPort
			}
			if webSocket {
				cfg.WebSocketListen = anyPort
			}
			var trust nats.Option
			if secure {
				cfg.TLSCert, cfg.TLSKey = filepath.Join(certs, "tls", "nats-1.pem"), filepath.Join(certs, "tls", "nats-1.key")
				trust = nats.RootCAs(filepath.Join(certs, "tls", "ca.pem"))
			}
			e := start(t, cfg)
			if (e.ClientURL() != "") != tcp || (e.WebSocketURL() != "") != webSocket {
				t.Fatalf("the URLs are %q and %q", e.ClientURL(), e.WebSocketURL())
			}
			connect(t, "", nats.InProcessServer(e), natstest.SystemUser(e.Keys()))
			for _, url := range strings.Fields(e.ClientURL() + " " + e.WebSocketURL()) {
				connect(t, url, natstest.SystemUser(e.Keys()), trust)
				// The server may hang up before the client has read its reason.
				if conn, err := nats.Connect(url, trust); err == nil {
					conn.Close()
					t.Errorf("%s admits a client with no login", url)
				}
			}
		})
	}
}

func TestEmbeddedNamesWhatStopsItsStart(t *testing.T) {
	busy, err := net.Listen("tcp", anyPort)
	check(t, err)
	defer busy.Close()
	dir := t.TempDir()
	for _, c := range []struct {
		cfg  deploy.EmbeddedConfig
		want string
	}{
		{deploy.EmbeddedConfig{Listen: busy.Addr().String()}, busy.Addr().String()},
		{deploy.EmbeddedConfig{Listen: anyPort, WebSocketListen: busy.Addr().String()}, busy.Addr().String()},
		{deploy.EmbeddedConfig{Listen: "4222"}, "HOST:PORT"},
		{deploy.EmbeddedConfig{TLSCert: "cert.pem"}, "both"},
		{deploy.EmbeddedConfig{TLSCert: "absent.pem", TLSKey: "absent.key"}, "absent.pem"},
		{deploy.EmbeddedConfig{AllowedOrigins: []string{"example.com"}}, `the origin "example.com"`},
	} {
		c.cfg.DataDir = dir
		_, err := deploy.StartEmbedded(t.Context(), c.cfg)
		wantError(t, err, c.want)
	}
	start(t, deploy.EmbeddedConfig{DataDir: dir})
}

func TestSystemUserIsRestricted(t *testing.T) {
	e := start(t, deploy.EmbeddedConfig{DataDir: t.TempDir()})
	conn := connect(t, "", nats.InProcessServer(e), natstest.SystemUser(e.Keys()), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	_, err := conn.Request("$SYS.REQ.SERVER.PING.STATSZ", nil, 30*time.Second)
	check(t, err)
	check(t, conn.Publish("$SYS.REQ.SERVER.PING.CONNZ", nil))
	check(t, conn.Flush())
	wantError(t, conn.LastError(), "Violation for Publish")
	_, err = conn.SubscribeSync("$SYS.>")
	check(t, err)
	check(t, conn.Flush())
	wantError(t, conn.LastError(), "Violation for Subscription")
}

func TestEmbeddedLogIsQuietAndHoldsNoToken(t *testing.T) {
	var log bytes.Buffer
	handler := slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug})
	e := start(t, deploy.EmbeddedConfig{DataDir: t.TempDir(), Log: slog.New(handler)})
	conn, err := e.InProcessConn()
	check(t, err)
	defer conn.Close()
	_, err = bufio.NewReader(conn).ReadString('\n')
	check(t, err)
	// The server quotes input that it cannot parse. It may hang up before it has read all.
	go fmt.Fprintf(conn, "CONNEC %s\r\n", e.Keys().SystemUserJWT)
	_, _ = io.Copy(io.Discard, conn) // until the server hangs up, in whichever way
	check(t, e.Close())
	text := log.String()
	if !strings.Contains(text, "[redacted]") || strings.Contains(text, "eyJ") || strings.Count(text, "level=DEBUG") != strings.Count(text, "\n") {
		t.Errorf("the log is:\n%s", text)
	}
}
