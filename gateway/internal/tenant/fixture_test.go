package tenant

import (
	"context"
	"log/slog"
	"net"
	"testing"

	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/claimbus"
	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/gateway/internal/metrics"
	"github.com/scopewire/scopewire/gateway/internal/relay"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/natsauth"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const document = `
version: 1
project: {name: desk, limits: {maxConnections: 1}}
accessScopes: [{slug: acme, name: Acme}]
apps: [{slug: chat, name: Chat, topics: [messages], rooms: [{slug: general, name: General}]}]
`

// fixture is a Set that reaches one NATS node by two links, each of which can be broken.
type fixture struct {
	*testing.T
	set            *Set
	url            string
	control, roots *natstest.Proxy
}

type wrapper func(net.Conn) net.Conn

func (wrap wrapper) Dial(network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(context.Background(), network, address)
	if err != nil {
		return nil, err
	}
	return wrap(conn), nil
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	cluster := natstest.Operator(t, 1)
	url, log := cluster.URL(), slog.New(slog.DiscardHandler)
	f := &fixture{T: t, url: url, control: natstest.NewProxy(t, url), roots: natstest.NewProxy(t, url)}
	through := func(proxy *natstest.Proxy, options ...nats.Option) (*nats.Conn, error) {
		return nats.Connect(proxy.Addr(), append(options, nats.IgnoreDiscoveredServers())...)
	}
	keys, err := natsauth.ReadKeys(cluster.KeysFile)
	f.must(err)
	store, err := accounts.Open(t.Context(), accounts.Config{Keys: keys, Name: "test", Log: log,
		Dial: func(options ...nats.Option) (*nats.Conn, error) { return through(f.control, options...) }})
	f.must(err)
	t.Cleanup(store.Close)

	services := &Services{Config: relay.Config{Store: store, Stamper: message.NewStamper([]byte("stamps")), Metrics: metrics.New(), Log: log}}
	services.Dial = func(_ context.Context, wrap func(net.Conn) net.Conn, options ...nats.Option) (*nats.Conn, error) {
		return through(f.roots, append(options, nats.SetCustomDialer(wrapper(wrap)))...)
	}
	services.Claims, err = claimbus.Open(t.Context(), claimbus.Config{Conn: store.Backend().Control, Gateway: "test"})
	f.must(err)
	t.Cleanup(func() { services.Claims.Close(context.Background()) })

	f.set = NewSet(services)
	t.Cleanup(f.set.Close)
	f.must(store.Start(t.Context(), accounts.Hooks{Changed: f.set.Changed}))
	doc, err := accounts.ParseDocument([]byte(document))
	f.must(err)
	_, err = store.Apply(t.Context(), doc, accounts.Update)
	f.must(err)
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) acquire() *Tenant {
	f.Helper()
	root, err := f.set.Store.State().Root(address.Root{Project: "desk", Scope: "acme"})
	f.must(err)
	t, err := f.set.Acquire(f.Context(), root)
	f.must(err)
	return t
}

// retire does what a minute without use would.
func (f *fixture) retire(t *Tenant) {
	t.Release()
	f.set.mu.Lock()
	defer f.set.mu.Unlock()
	f.set.retireLocked(t)
}

func (f *fixture) tryDirect() (*natstest.Direct, error) {
	f.Helper()
	token, err := f.set.Store.Mint(f.Context(), accounts.TokenRequest{Root: "desk.acme", Actor: "direct"})
	f.must(err)
	return natstest.TryDirect(f, f.url, token.Token, token.InboxPrefix)
}
