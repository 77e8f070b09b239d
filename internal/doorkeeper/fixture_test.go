package doorkeeper

import (
	"bufio"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"
)

const patience = 30 * time.Second

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type fataler interface {
	Helper()
	Fatal(...any)
}

func check(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startNode starts a server that asks for no login.
func startNode(t testing.TB, opts *server.Options) *server.Server {
	t.Helper()
	opts.Host, opts.Port, opts.NoSigs, opts.NoLog = "127.0.0.1", server.RANDOM_PORT, true, true
	node, err := server.NewServer(opts)
	check(t, err)
	node.Start()
	t.Cleanup(func() {
		node.Shutdown()
		node.WaitForShutdown()
	})
	if !node.ReadyForConnections(patience) {
		t.Fatal("the node did not start")
	}
	return node
}

// keep starts a doorkeeper with both ports, and returns their URLs.
func keep(t testing.TB, cfg Config, nodes ...*server.Server) (keeper *Doorkeeper, clients, webSockets string) {
	t.Helper()
	return keepWith(t, Start, cfg, nodes...)
}

func keepWith(t testing.TB, start func(Config) *Doorkeeper, cfg Config, nodes ...*server.Server) (keeper *Doorkeeper, clients, webSockets string) {
	t.Helper()
	for _, node := range nodes {
		cfg.Nodes.Addresses = append(cfg.Nodes.Addresses, node.Addr().String())
	}
	if cfg.Log == nil {
		cfg.Log = slog.New(slog.DiscardHandler)
	}
	check(t, cfg.Listen("127.0.0.1:0", "127.0.0.1:0"))
	keeper = start(cfg)
	t.Cleanup(keeper.Close)
	clients, webSockets = keeper.URLs()
	return keeper, clients, webSockets
}

func connect(t testing.TB, url string, options ...nats.Option) *nats.Conn {
	t.Helper()
	conn, err := nats.Connect(url, append(options, nats.NoReconnect(), nats.Timeout(patience))...)
	check(t, err)
	t.Cleanup(conn.Close)
	return conn
}

func listen(t testing.TB, conn *nats.Conn, subject string) *nats.Subscription {
	t.Helper()
	sub, err := conn.SubscribeSync(subject)
	check(t, err)
	check(t, conn.FlushTimeout(patience))
	return sub
}

// raw is a client that writes the protocol itself. It has read the greeting.
type raw struct {
	*net.TCPConn
	in       *bufio.Reader
	greeting string
}

func dialRaw(t fataler, url string) raw {
	t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(url, "nats://"))
	check(t, err)
	check(t, conn.SetDeadline(time.Now().Add(patience)))
	r := raw{TCPConn: conn.(*net.TCPConn), in: bufio.NewReader(conn)}
	r.greeting, err = r.in.ReadString('\n')
	check(t, err)
	return r
}

// say sends all of text, ends its input, and returns all that comes back.
func say(t fataler, url, text string) string {
	t.Helper()
	conn := dialRaw(t, url)
	defer conn.Close()
	_, _ = io.WriteString(conn, text) // the other end may hang up first
	_ = conn.CloseWrite()
	answer, _ := io.ReadAll(conn.in) // a node may reset the connection
	return string(answer)
}

const login = "CONNECT {\"headers\": true, \"verbose\": false}\r\n"
