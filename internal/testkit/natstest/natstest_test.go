package natstest

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestJetStreamHoldsReplicatedState(t *testing.T) {
	js, err := jetstream.New(JetStream(t, 3).Connect(t))
	check(t, err)
	_, err = js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "state", Replicas: 3})
	check(t, err)
}

func TestNodeRestartsOnItsPortsAndStorage(t *testing.T) {
	c := Operator(t, 1)
	c.Stop(0)
	if _, err := nats.Connect(c.URL(), SystemUser(c.Keys)); !errors.Is(err, nats.ErrNoServers) {
		t.Fatalf("connecting to a stopped node: %v", err)
	}
	if accounts, err := os.ReadDir(c.ResolverDir(0)); len(accounts) != 1 {
		t.Fatalf("the resolver holds %v (%v), want the system account", accounts, err)
	}
	c.Start(0)
	c.Connect(t, SystemUser(c.Keys))
	conn, err := nats.Connect(c.WebSocketURL(0), SystemUser(c.Keys))
	check(t, err)
	conn.Close()
}

func TestProxyStallsCutsAndRestores(t *testing.T) {
	proxy := NewProxy(t, JetStream(t, 1).NodeURL(0))
	closed := make(chan struct{})
	conn, err := nats.Connect(proxy.Addr(), nats.NoReconnect(), nats.ClosedHandler(func(*nats.Conn) { close(closed) }))
	check(t, err)
	defer conn.Close()

	proxy.Stall()
	if err := conn.FlushTimeout(50 * time.Millisecond); !errors.Is(err, nats.ErrTimeout) {
		t.Fatalf("a round trip through a stalled proxy: %v", err)
	}
	proxy.Restore()
	check(t, conn.Flush())

	proxy.Cut()
	<-closed
	if _, err := nats.Connect(proxy.Addr()); err == nil {
		t.Fatal("connected through a cut proxy")
	}
	proxy.Restore()
	conn, err = nats.Connect(proxy.Addr())
	check(t, err)
	conn.Close()
}
