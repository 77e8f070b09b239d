package natstest

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
)

// Direct is a stock NATS client that holds a minted bearer token. It never
// reconnects, so that a test sees when NATS puts it out.
type Direct struct {
	*nats.Conn
	t      testing.TB
	closed chan struct{}
}

// TryDirect logs in at the direct door of one node.
func TryDirect(t testing.TB, url, token, inboxPrefix string, options ...nats.Option) (*Direct, error) {
	t.Helper()
	d := &Direct{t: t, closed: make(chan struct{})}
	conn, err := nats.Connect(url, append([]nats.Option{
		nats.UserJWT(func() (string, error) { return token, nil }, func([]byte) ([]byte, error) { return nil, nil }),
		nats.CustomInboxPrefix(inboxPrefix), nats.NoReconnect(), nats.IgnoreDiscoveredServers(), nats.Timeout(patience), nats.SyncQueueLen(4096),
		nats.ClosedHandler(func(*nats.Conn) { close(d.closed) }), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}),
	}, options...)...)
	if err != nil {
		return nil, err
	}
	d.Conn = conn
	t.Cleanup(conn.Close)
	return d, nil
}

// NewDirect is TryDirect, but fails the test if the token is refused.
func NewDirect(t testing.TB, url, token, inboxPrefix string, options ...nats.Option) *Direct {
	t.Helper()
	d, err := TryDirect(t, url, token, inboxPrefix, options...)
	check(t, err)
	return d
}

// Sync returns once the node has handled all that the client has sent.
func (d *Direct) Sync() {
	d.t.Helper()
	check(d.t, d.FlushTimeout(patience))
}

// Listen subscribes, in a queue group if one is given, and waits for the node.
func (d *Direct) Listen(subject string, queue ...string) *nats.Subscription {
	d.t.Helper()
	sub, err := d.QueueSubscribeSync(subject, strings.Join(queue, ""))
	check(d.t, err)
	d.Sync()
	return sub
}

// Send publishes and waits for the node.
func (d *Direct) Send(subject, data string) {
	d.t.Helper()
	check(d.t, d.Publish(subject, []byte(data)))
	d.Sync()
}

// Refused reports whether NATS answered what do sends with a permissions violation.
func (d *Direct) Refused(do func()) bool {
	d.t.Helper()
	before := d.LastError()
	do()
	d.Sync()
	after := d.LastError()
	return after != before && errors.Is(after, nats.ErrPermissionViolation) //nolint:errorlint // each violation is a new value
}

// WaitClosed fails the test unless NATS closes the connection.
func (d *Direct) WaitClosed() {
	d.t.Helper()
	select {
	case <-d.closed:
	case <-time.After(patience):
		d.t.Fatal("NATS did not close the connection")
	}
}

// Next returns the subscription's next message, which must hold data.
func Next(t testing.TB, sub *nats.Subscription, data string) *nats.Msg {
	t.Helper()
	msg, err := sub.NextMsg(patience)
	check(t, err)
	if string(msg.Data) != data {
		t.Fatalf("got %.200q on %s, want %.200q", msg.Data, msg.Subject, data)
	}
	return msg
}

// WrappingDialer connects to url as a gateway connects to a root's account: the client
// library reads and writes through what wrap makes of the socket.
func WrappingDialer(url string) func(ctx context.Context, wrap func(net.Conn) net.Conn, options ...nats.Option) (*nats.Conn, error) {
	return func(_ context.Context, wrap func(net.Conn) net.Conn, options ...nats.Option) (*nats.Conn, error) {
		return nats.Connect(url, append(options, nats.IgnoreDiscoveredServers(), nats.SetCustomDialer(wrapper(wrap)))...)
	}
}

type wrapper func(net.Conn) net.Conn

func (wrap wrapper) Dial(network, hostPort string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(context.Background(), network, hostPort)
	if err != nil {
		return nil, err
	}
	return wrap(conn), nil
}
