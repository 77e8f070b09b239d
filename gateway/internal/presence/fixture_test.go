package presence_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/gateway/internal/presence"
	"github.com/scopewire/scopewire/gateway/internal/session"
	"github.com/scopewire/scopewire/gateway/internal/socket"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/fleet"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/suite"
	"github.com/scopewire/scopewire/internal/wire"
)

func TestMain(m *testing.M) { suite.Main(m, 6) }

const patience = 60 * time.Second

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// natsBus is a root's subjects on a real connection.
type natsBus struct {
	t    *testing.T
	conn *nats.Conn
	root string
	// lossy loses what is published without saying so, as a broken route does.
	lossy atomic.Bool
	lost  atomic.Int64
}

func (b *natsBus) Publish(subject string, data []byte) error {
	if b.lossy.Load() {
		b.lost.Add(int64(strings.Count(string(data), `"changes":[{`)))
		return nil
	}
	if !b.conn.IsConnected() {
		return nats.ErrDisconnected
	}
	return b.conn.Publish(b.root+"."+subject, data)
}

func (b *natsBus) Subscribe(subject string, fn func(string, []byte)) func() {
	sub, err := b.conn.Subscribe(b.root+"."+subject, func(m *nats.Msg) { fn(subject, m.Data) })
	must(b.t, err)
	return func() { _ = sub.Unsubscribe() }
}

func (b *natsBus) Sync(ctx context.Context) error { return b.conn.FlushWithContext(ctx) }

// world is a NATS server, and the member hooks of every gateway on it.
type world struct {
	*testing.T
	cluster *natstest.Cluster
	mu      sync.Mutex
	hooks   []string

	beatInterval time.Duration
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	return &world{T: t, cluster: natstest.JetStream(t, 1)}
}

// wantHooks waits for as many hooks as are wanted, in any order.
func (w *world) wantHooks(want ...string) {
	w.Helper()
	var got []string
	natstest.Eventually(w, "member hooks", func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		got = slices.Sorted(slices.Values(w.hooks))
		return len(got) >= len(want)
	})
	slices.Sort(want)
	if !slices.Equal(got, want) {
		w.Fatalf("hooks = %q, want %q", got, want)
	}
}

type node struct {
	*world
	service *presence.Service
	proxy   *natstest.Proxy
	conn    *nats.Conn
}

func (w *world) gateway(name string) *node {
	n := &node{world: w, proxy: natstest.NewProxy(w, w.cluster.NodeURL(0))}
	var err error
	n.conn, err = nats.Connect(n.proxy.Addr(), nats.MaxReconnects(-1), nats.ReconnectWait(20*time.Millisecond),
		nats.IgnoreDiscoveredServers(), nats.NoCallbacksAfterClientClose())
	must(w, err)
	w.Cleanup(n.conn.Close)
	beats := fleet.NewHeartbeats(n.conn, name, cmp.Or(w.beatInterval, time.Second))
	stop, err := beats.Start()
	must(w, err)
	w.Cleanup(stop)
	n.service = presence.Start(presence.Config{Heartbeats: beats, Gateway: name, Log: slog.New(slog.DiscardHandler)})
	w.Cleanup(n.service.Close)
	return n
}

// door is one root on one gateway, with a WebSocket server.
type door struct {
	*presence.Rooms
	t     *testing.T
	bus   *natsBus
	url   string
	tabs  chan *tab
	muted atomic.Bool // its hooks go nowhere, like those of a dead process
}

func (n *node) root(name string) *door {
	d := &door{t: n.T, bus: &natsBus{t: n.T, conn: n.conn, root: name}, tabs: make(chan *tab, 1)}
	d.Rooms = n.service.Root(d.bus, func(joined bool, room, actor, _ string, _ wire.Payload) {
		n.mu.Lock()
		defer n.mu.Unlock()
		if !d.muted.Load() {
			n.hooks = append(n.hooks, fmt.Sprint(name, map[bool]string{true: " +", false: " -"}[joined], actor, " ", room))
		}
	})
	sockets := socket.NewServer(socket.Config{IdleTimeout: time.Hour})
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tb := <-d.tabs
		_ = sockets.Accept(w, r, func(conn *socket.Conn) socket.Handler {
			conn.LoggedIn()
			h := &handler{conn: conn, format: tb.format}
			h.frames = session.NewPresence(conn, tb.format, func(watcher presence.Watcher) *presence.Client {
				h.Client = d.Client(tb.actor, "user", tb.rights, watcher)
				return h.Client
			})
			tb.client <- h.Client
			return h
		})
	}))
	n.Cleanup(func() { web.Close(); sockets.Close(n.Context()) })
	d.url = web.URL
	return d
}

// wantMembers waits until chat/general has just these actors.
func (d *door) wantMembers(want ...string) {
	d.t.Helper()
	natstest.Eventually(d.t, fmt.Sprint("members ", want), func() bool {
		members, err := d.List(d.t.Context(), "chat/general")
		var got []string
		for _, m := range members {
			got = append(got, m.Actor)
		}
		slices.Sort(got)
		return err == nil && slices.Equal(got, want)
	})
}

type handler struct {
	conn   *socket.Conn
	format wire.Format
	frames *session.Presence
	*presence.Client
}

func (h *handler) Frame(text bool, data []byte) {
	var req wire.Request
	err := wire.Decode(text, data, &req)
	if err == nil {
		err = h.frames.Handle(context.Background(), &req)
	}
	if f := (*fault.Error)(nil); errors.As(err, &f) {
		h.conn.Send(socket.NewFrame(text, wire.Append(nil, h.format, wire.String("type", "error"), wire.String("error", string(f.Code)))))
	}
}

func (h *handler) Farewell(fault.Code, string) socket.Frame { return nil }
func (h *handler) Closed()                                  { h.Close() }

// rights reach every room of the app chat but those denied. The lobby "all" has
// the rooms general and vip.
type rights struct{ denied sync.Map }

func (r *rights) Room(id string) (string, bool) {
	slug := strings.TrimPrefix(id, "chat/")
	_, denied := r.denied.Load(slug)
	return "chat/" + slug, !denied
}

func (r *rights) Lobby(slug string) (rooms []string, ok bool) {
	for _, id := range []string{"general", "vip"} {
		if name, ok := r.Room(id); ok && slug == "all" {
			rooms = append(rooms, name)
		}
	}
	return rooms, len(rooms) > 0
}

type tab struct {
	t       *testing.T
	actor   string
	format  wire.Format
	rights  *rights
	client  chan *presence.Client
	recheck func()
	ws      *websocket.Conn
}

func (d *door) connect(actor string, format wire.Format) *tab {
	tb := &tab{t: d.t, actor: actor, format: format, rights: &rights{}, client: make(chan *presence.Client, 1)}
	d.tabs <- tb
	ws, _, err := websocket.Dial(d.t.Context(), d.url, nil) //nolint:bodyclose // the library closes it
	must(d.t, err)
	ws.SetReadLimit(1 << 20)
	d.t.Cleanup(func() { ws.CloseNow() })
	tb.ws, tb.recheck = ws, (<-tb.client).Recheck
	return tb
}

// join connects in JSON and enters general.
func (d *door) join(actor string) *tab {
	d.t.Helper()
	tb := d.connect(actor, wire.JSON)
	tb.send(`{"type":"presence","roomId":"general","data":{}}`)
	tb.wantArrival(actor)
	return tb
}

func (tb *tab) send(format string, args ...any) {
	tb.t.Helper()
	kind := websocket.MessageText
	if tb.format == wire.MsgPack {
		kind = websocket.MessageBinary
	}
	frame := wire.Payload{Bytes: fmt.Appendf(nil, format, args...)}.As(tb.format)
	must(tb.t, tb.ws.Write(tb.t.Context(), kind, frame.Bytes))
}

func (tb *tab) read() []byte {
	tb.t.Helper()
	ctx, cancel := context.WithTimeout(tb.t.Context(), patience)
	defer cancel()
	_, data, err := tb.ws.Read(ctx)
	must(tb.t, err)
	return wire.Payload{Format: tb.format, Bytes: data}.JSONText()
}

// want checks that the next frame has these parts of JSON text.
func (tb *tab) want(parts ...string) string {
	tb.t.Helper()
	frame := string(tb.read())
	for _, part := range parts {
		if !strings.Contains(frame, part) {
			tb.t.Fatalf("%s got %.500s, want %s in it", tb.actor, frame, part)
		}
	}
	return frame
}

func (tb *tab) wantEvent(event, actor string, parts ...string) string {
	tb.t.Helper()
	return tb.want(append(parts, `"type":"presence"`, `"event":"`+event+`"`, `"actorTokenId":"`+actor+`"`, `"actor_token_id":"`+actor+`"`)...)
}

func (tb *tab) wantArrival(actor string) {
	tb.t.Helper()
	tb.wantEvent("join", actor)
	tb.wantEvent("update", actor)
}

// wantList also shows that no other frame was waiting.
func (tb *tab) wantList(want ...string) {
	tb.t.Helper()
	tb.send(`{"type":"getPresence","roomId":"general"}`)
	var list struct {
		Data []struct{ ActorTokenID string }
	}
	must(tb.t, json.Unmarshal([]byte(tb.want(`"type":"presenceList"`)), &list))
	var got []string
	for _, m := range list.Data {
		got = append(got, m.ActorTokenID)
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		tb.t.Fatalf("%s lists %q, want %q", tb.actor, got, want)
	}
}
