package gateway_test

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/client"
	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

// warehouse has links of every kind that end in the scope a.
const warehouse = `
version: 1
project: {name: p}
accessScopes: [{slug: b, name: B, limits: {jetstream: {maxBytes: 1000000}}}, {slug: a, name: A, limits: {jetstream: {maxBytes: 1000000, maxStreams: 3, maxConsumers: 2}}}]
apps: [{slug: chat, name: Chat, topics: [messages], rooms: [{slug: general, name: G}]}]
exports: [{scopeSlug: b, name: news, kind: stream, address: news/#, to: [p.a]}, {scopeSlug: b, name: quotes, kind: service, address: quotes/#, to: [p.a]}]
imports: [{scopeSlug: a, name: news, from: p.b, export: news}, {scopeSlug: a, name: quotes, from: p.b, export: quotes}]
collectors: [{name: all, address: logs/#, to: p.a}]
`

const generalInA = "p.a.chat.general.messages"

// streamsUser is a backend that is logged in to a root's companion.
type streamsUser struct {
	*testing.T
	*natstest.Direct
	js    jetstream.JetStream
	token *accounts.Token
}

func openStreams(t *testing.T, gw *gatewaytest.Server, root string) *streamsUser {
	t.Helper()
	token := gw.Mint(accounts.TokenRequest{Root: root, Actor: "backend", Grants: pubSub("#"), JetStream: true})
	return streamsUserAt(t, string(token.NATSURLs), token)
}

func streamsUserAt(t *testing.T, url string, token *accounts.Token) *streamsUser {
	t.Helper()
	conn := direct(t, url, token)
	js, err := jetstream.New(conn.Conn)
	check(t, err)
	return &streamsUser{T: t, Direct: conn, js: js, token: token}
}

func (u *streamsUser) add(config jetstream.StreamConfig) {
	u.Helper()
	_, err := u.js.CreateStream(u.Context(), config)
	check(u.T, err)
}

func (u *streamsUser) held(stream string) uint64 {
	u.Helper()
	s, err := u.js.Stream(u.Context(), stream)
	check(u.T, err)
	return s.CachedInfo().State.Msgs
}

func (u *streamsUser) await(stream string, count uint64) {
	u.Helper()
	natstest.Eventually(u.T, fmt.Sprint(count, " messages in ", stream), func() bool { return u.held(stream) == count })
}

func (u *streamsUser) wantRefusal(reason string, err error) {
	u.Helper()
	if err == nil || !strings.Contains(err.Error(), reason) {
		u.Fatalf("got %v, want a refusal with %q", err, reason)
	}
}

func rootUser(t *testing.T, gw *gatewaytest.Server, root string, patterns ...string) *natstest.Direct {
	t.Helper()
	token := gw.Token(root, "user", patterns...)
	return direct(t, string(token.NATSURLs), token)
}

func startWarehouse(t *testing.T) (*gatewaytest.Server, *natstest.Cluster) {
	t.Helper()
	t.Parallel()
	node := natstest.Operator(t, 1)
	gw := gatewaytest.Start(t, gatewaytest.On(node))
	gw.Apply(warehouse)
	return gw, node
}

func awaitSetAside(t *testing.T, gw *gatewaytest.Server, isRight func(bytes int64) bool) {
	t.Helper()
	natstest.Eventually(t, "the allowances' part of the budget", func() bool {
		storage, err := adminAPI(gw).Storage(t.Context())
		return err == nil && isRight(storage.Kinds["jetstream"])
	})
}

// nextFromARoot passes over NATS's reports of calls in the companion. A gateway makes some of
// those calls by itself, so they can come at any time.
func nextFromARoot(t *testing.T, heard *nats.Subscription, data string) {
	t.Helper()
	for {
		msg, err := heard.NextMsg(30 * time.Second)
		check(t, err)
		if string(msg.Data) == data {
			return
		}
		if !strings.HasPrefix(msg.Subject, "$JS.EVENT.") {
			t.Fatalf("got %.200q on %s, want %q", msg.Data, msg.Subject, data)
		}
	}
}

func TestACompanionHearsTheRootsAppsAndSendsNothingBack(t *testing.T) {
	gw, _ := startWarehouse(t)
	backend, neighbour := openStreams(t, gw, "p.a"), openStreams(t, gw, "p.b")
	backend.add(jetstream.StreamConfig{
		Name: "chat", Subjects: []string{"p.a.chat.>"}, RePublish: &jetstream.RePublish{Source: "p.a.chat.>", Destination: "p.a.$shared.news.>"},
	})
	backend.add(jetstream.StreamConfig{Name: "rest", NoAck: true, Subjects: []string{"p.a.$scopes.>", "p.a.$services.>", "p.a.$shared.news.eur", "p.b.>", "_SCOPEWIRE.>"}})
	heard, overheard := backend.Listen(">"), neighbour.Listen(">")
	local, partner := rootUser(t, gw, "p.a", "#", "$shared/#", "$scopes/#", "$services/#"), rootUser(t, gw, "p.b", "#")
	shared, collected, calls := local.Listen("p.a.$shared.>"), local.Listen("p.a.$scopes.>"), partner.Listen("p.b.quotes.>")
	inbox := local.Listen(local.NewInbox())

	partner.Send("p.b.news.eur", "shared")
	natstest.Next(t, shared, "shared")
	partner.Send("p.b.logs.x", "collected")
	natstest.Next(t, collected, "collected")
	local.Send("p.a.$services.quotes.x", "call")
	natstest.Next(t, calls, "call")
	local.Send(inbox.Subject, "private")
	natstest.Next(t, inbox, "private")
	browser := login(t, gw, gw.Token("p.a", "ann").Token, general)
	browser.Publish(general, "first")
	nextFromARoot(t, heard, `"first"`)

	// The stream acknowledges to these, and republishes under $shared.
	check(t, errors.Join(local.PublishRequest(generalInA, "p.a.$shared.news.forged", nil), local.PublishRequest(generalInA, inbox.Subject, nil)))
	backend.await("chat", 3)
	backend.Send(inbox.Subject, "forged")
	if !backend.Refused(func() { check(t, backend.Publish(generalInA, nil)) }) {
		t.Error("the backend may publish on the root's subjects, where nobody hears it")
	}
	partner.Send("p.b.news.eur", "last")
	natstest.Next(t, shared, "last")
	local.Send(inbox.Subject, "last")
	natstest.Next(t, inbox, "last")
	partner.Send("p.b.chat.general.messages", "its own")
	nextFromARoot(t, overheard, "its own")
	if stored := backend.held("rest"); stored > 0 {
		t.Errorf("%d messages from outside the root's apps were stored", stored)
	}
	wantRefused(t, gw, backend.token.Token)
}

// A publisher chooses where a stream's acknowledgement goes, so the manual asks for no_ack.
func TestAStreamWithoutAcknowledgementsKeepsTheRootsClientsFromTheBuckets(t *testing.T) {
	gw, _ := startWarehouse(t)
	backend := openStreams(t, gw, "p.a")
	backend.add(jetstream.StreamConfig{Name: "chat", Subjects: []string{"p.a.chat.>"}, NoAck: true})
	bucket, err := backend.js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "settings"})
	check(t, err)
	check(t, rootUser(t, gw, "p.a", general).PublishRequest(generalInA, "$KV.settings.plan", nil))
	backend.await("chat", 1)
	_, err = bucket.PutString(t.Context(), "later", "x")
	check(t, err)
	if entry, err := bucket.Get(t.Context(), "plan"); err == nil {
		t.Fatalf("the bucket holds %s", entry.Value())
	}
}

func TestAnAllowanceBoundsItsStreams(t *testing.T) {
	gw, _ := startWarehouse(t)
	backend, ctx := openStreams(t, gw, "p.a"), t.Context()
	_, err := backend.js.CreateStream(ctx, jetstream.StreamConfig{Name: "memory", Storage: jetstream.MemoryStorage})
	backend.wantRefusal("memory", err)
	for _, name := range []string{"one", "two", "three"} {
		backend.add(jetstream.StreamConfig{Name: name})
	}
	_, err = backend.js.CreateStream(ctx, jetstream.StreamConfig{Name: "four"})
	backend.wantRefusal("maximum number of streams", err)
	for _, name := range []string{"a", "b", "c"} {
		_, err = backend.js.CreateConsumer(ctx, "one", jetstream.ConsumerConfig{Durable: name})
	}
	backend.wantRefusal("maximum consumers", err)
	for range 4 {
		_, err = backend.js.Publish(ctx, "one", make([]byte, 300_000))
	}
	backend.wantRefusal("resource limits", err)

	const patch = "PATCH /v1/projects/p/scopes/a"
	asAdmin(t, gw, patch, `{"limits": {"jetstream": {"maxBytes": 17000000000000}}}`).want(429)
	asAdmin(t, gw, patch, `{"limits": {"jetstream": {"maxBytes": 0}}}`).want(400)
	key, _, err := adminAPI(gw).CreateKey(ctx, client.KeyRequest{Name: "own", Root: "p.a"})
	check(t, err)
	call(t, gw, key.Key, patch, `{"limits": {"jetstream": {"maxBytes": 2000000}}}`).want(403)

	// Lowering it removes nothing, and gives back only what is not in use.
	asAdmin(t, gw, patch, `{"limits": {"jetstream": {"maxBytes": 1, "maxStreams": 1}}}`).want(200)
	awaitSetAside(t, gw, func(bytes int64) bool { return 1_900_000 < bytes && bytes < 1_910_000 })
	backend.await("one", 3)
}

// NATS replicates every stream over the route that revocations take.
func TestAScopeReplicatesStreamsOnlyWhereThatIsAllowed(t *testing.T) {
	t.Parallel()
	cluster := natstest.Operator(t, 3)
	gw, ctx := gatewaytest.Start(t, gatewaytest.On(cluster)), t.Context()
	gw.Apply(warehouse)
	const patch, replicated = "PATCH /v1/projects/p/scopes/a", `{"limits": {"jetstream": {"maxBytes": 1000000, "replicated": true}}}`
	backend := openStreams(t, gw, "p.a")
	backend.add(jetstream.StreamConfig{Name: "single"})
	for _, replicas := range []int{2, 3} {
		_, err := backend.js.CreateStream(ctx, jetstream.StreamConfig{Name: "safe", Replicas: replicas})
		backend.wantRefusal("tiered limit", err)
		_, err = backend.js.UpdateStream(ctx, jetstream.StreamConfig{Name: "single", Replicas: replicas})
		backend.wantRefusal("tiered limit", err)
	}

	asAdmin(t, gw, patch, replicated).want(409, "replicated is false", "delete any streams")
	asAdmin(t, gw, patch, `{"limits": null}`).want(200)
	asAdmin(t, gw, patch, replicated).want(409, "as it was")
	asAdmin(t, gw, patch, `{"limits": {"jetstream": {"maxBytes": 1000000}}}`).want(200)
	backend = openStreams(t, gw, "p.a")
	check(t, backend.js.DeleteStream(ctx, "single"))
	asAdmin(t, gw, patch, `{"limits": null}`).want(200)
	awaitSetAside(t, gw, func(bytes int64) bool { return bytes == 1_000_000 })
	asAdmin(t, gw, patch, replicated).want(200, "revocations can wait")
	backend = openStreams(t, gw, "p.a")
	backend.add(jetstream.StreamConfig{Name: "safe", Replicas: 3})
	backend.add(jetstream.StreamConfig{Name: "single"})
	for _, stream := range []string{"safe", "single"} {
		_, err := backend.js.Publish(ctx, stream, nil)
		check(t, err)
	}
	asAdmin(t, gw, patch, `{"limits": {"jetstream": {"replicated": false}}}`).want(409)
}

func TestStreamsOutliveEverythingButTheirScope(t *testing.T) {
	gw, node := startWarehouse(t)
	const scope = " /v1/projects/p/scopes/a"
	backend, stored := openStreams(t, gw, "p.a"), uint64(0)
	backend.add(jetstream.StreamConfig{Name: "chat", Subjects: []string{"p.a.chat.>"}})
	backend.add(jetstream.StreamConfig{Name: "idle"})
	ask := func(route, body string) func() { return func() { asAdmin(t, gw, route, body).want(200) } }
	for _, step := range []struct{ end, undo func() }{
		{ask("POST /v1/roots/p.a/revoke", `{"actor": "backend"}`), func() {}},
		{ask("PATCH"+scope, `{"isActive": false}`), ask("PATCH"+scope, `{"isActive": true}`)},
		{ask("PATCH"+scope, `{"limits": null}`), func() {
			node.Stop(0)
			node.Start(0)
			gw.Restart()
			ask("PATCH"+scope, `{"limits": {"jetstream": {"maxBytes": 100000, "maxStreams": 1}}}`)()
		}},
		{func() {
			gw.Apply("version: 1\nproject: {name: p}\napps: [{slug: chat, name: Chat, topics: [messages]}]")
		}, ask("POST"+scope+"/undelete", "")},
	} {
		step.end()
		backend.WaitClosed()
		step.undo()
		wantRefusedDirect(t, node.URL(), backend.token)
		backend = openStreams(t, gw, "p.a")
		rootUser(t, gw, "p.a", "#").Send(generalInA, "more")
		stored++
		backend.await("chat", stored)
	}

	hasFiles := func() (found bool) {
		check(t, filepath.WalkDir(node.Dir, func(path string, _ fs.DirEntry, _ error) error {
			found = found || strings.Contains(path, filepath.Join(backend.token.Account, "streams", "chat"))
			return nil
		}))
		return found
	}
	if !hasFiles() {
		t.Fatal("the stream is not where this test looks")
	}
	done{t}.change(gw.Accounts().DeleteScope(t.Context(), "p", "a"))
	backend.WaitClosed()
	if hasFiles() {
		t.Fatal("the deleted scope's stream is still on disk")
	}
	done{t}.change(gw.Accounts().DeleteProject(t.Context(), "p"))
	awaitSetAside(t, gw, func(bytes int64) bool { return bytes == 0 })
}

func TestAllowancesShareHalfOfTheBudget(t *testing.T) {
	t.Parallel()
	node := natstest.Operator(t, 1)
	limitJetStream(t, node, 80_000_000) // for a budget of 60 MB
	gw := gatewaytest.Start(t, gatewaytest.On(node))
	gw.Apply(warehouse)
	asAdmin(t, gw, "PATCH /v1/projects/p/scopes/a", `{"limits": {"jetstream": {"maxBytes": 29000001}}}`).want(429, "lacks 1 bytes")
	asAdmin(t, gw, "PATCH /v1/projects/p/scopes/a", `{"limits": {"jetstream": {"maxBytes": 29000000}}}`).want(200)
	asAdmin(t, gw, "GET /v1/roots/p.a", "").want(200, `"jetstream":{"maxBytes":29000000,"maxStreams":3`)
	asAdmin(t, gw, "POST /v1/projects/p/plan", strings.Replace(warehouse, "maxBytes: 1000000", "maxBytes: 1000001", 1)).want(429)
	asAdmin(t, gw, "PUT /v1/projects/q", "version: 1\nproject: {name: q, limits: {jetstream: {maxBytes: 1}}}").want(400, "do not inherit")
	awaitSetAside(t, gw, func(bytes int64) bool { return bytes == 30_000_000 })
}

func TestAStreamHearsAnAppThatIsDeclaredLater(t *testing.T) {
	gw, _ := startWarehouse(t)
	backend := openStreams(t, gw, "p.a")
	backend.add(jetstream.StreamConfig{Name: "all", Subjects: []string{"p.a.>"}, NoAck: true})
	gw.Apply(strings.Replace(warehouse, "apps: [", "apps: [{slug: docs, name: Docs, topics: [edits]}, ", 1))
	rootUser(t, gw, "p.a", "#").Send("p.a.docs.one.edits", "x")
	backend.await("all", 1)
}

func TestAnUnusedAllowanceIsGivenBackAndCanBeMadeAgain(t *testing.T) {
	gw, _ := startWarehouse(t)
	openStreams(t, gw, "p.a")
	asAdmin(t, gw, "PATCH /v1/projects/p/scopes/a", `{"limits": null}`).want(200)
	awaitSetAside(t, gw, func(bytes int64) bool { return bytes == 1_000_000 })
	asAdmin(t, gw, "PATCH /v1/projects/p/scopes/a", `{"limits": {"jetstream": {"maxBytes": 1000}}}`).want(200)
	openStreams(t, gw, "p.a").add(jetstream.StreamConfig{Name: "again"})
}

func TestJetStreamIsInTheFirstCell(t *testing.T) {
	c := openCells(t)
	asAdmin(t, c.first, "PATCH /v1/projects/p/scopes/east", `{"limits": {"jetstream": {"maxBytes": 1000000, "replicated": true}}}`).want(200)
	backend := openStreams(t, c.first, inEast)
	if urls := string(backend.token.NATSURLs); urls != c.cluster.CellURL("hub") {
		t.Fatalf("natsUrls is %s", urls)
	}
	backend.add(jetstream.StreamConfig{Name: "chat", Subjects: []string{inEast + ".chat.>"}, Replicas: 2})
	user := rootUser(t, c.second, inEast, "#")
	natstest.Eventually(t, "a message from the root's cell", func() bool {
		user.Send(inEast+".chat.general.live", "hello")
		return backend.held("chat") > 0
	})
	done{t}.change(c.second.Accounts().DeleteScope(t.Context(), "p", "east"))
	backend.WaitClosed()
	natstest.Eventually(t, "the stream to go", func() bool {
		left, err := filepath.Glob(filepath.Join(c.cluster.Dir, "data", "*", "jetstream", backend.token.Account, "streams", "chat"))
		return err == nil && len(left) == 0
	})
	awaitSetAside(t, c.first, func(bytes int64) bool { return bytes == 0 })
}

func TestAServiceCredentialAtBothDoors(t *testing.T) {
	t.Parallel()
	node := natstest.Operator(t, 1)
	gw, other := gatewaytest.Start(t, gatewaytest.On(node)), gatewaytest.Start(t, gatewaytest.On(node))
	gw.Apply(desk("desk"))
	minter, _, err := adminAPI(gw).CreateKey(t.Context(), client.KeyRequest{Name: "minter", Root: "desk.north", Can: []string{"mint"}})
	check(t, err)
	call(t, gw, minter.Key, "POST /v1/tokens", `{"root": "desk.north", "actor": "ned", "ttl": "24h1s"}`).want(403)
	call(t, gw, minter.Key, "POST /v1/tokens", `{"root": "desk.north", "actor": "ned", "ttl": "24h"}`).want(200)

	public, proof := userKey(t)
	for range 2 { // the second round mints for the same public key, straight after its revocation
		gw.Mint(accounts.TokenRequest{Root: "desk.north", Actor: "ned", PublicKey: public})
		done{t}.change(gw.Accounts().Revoke(t.Context(), root("desk", "north"), "ned"))
		bearer := gw.Mint(accounts.TokenRequest{Root: "desk.north", Actor: "ned", TTL: "8760h"})
		socket, stock := login(t, other, bearer.Token, general), direct(t, node.URL(), bearer)
		bound := gw.Mint(accounts.TokenRequest{Root: "desk.north", Actor: "ned", TTL: "8760h", PublicKey: public})
		signed := natstest.NewDirect(t, node.URL(), bound.Token, bound.InboxPrefix, proof(bound))
		if time.Until(bearer.ExpiresAt) < 364*24*time.Hour {
			t.Fatalf("it expires at %v", bearer.ExpiresAt)
		}
		bystander := direct(t, node.URL(), gw.Mint(accounts.TokenRequest{Root: "desk.north", Actor: "ann", TTL: "48h"}))
		stock.Send("desk.north.chat.general.messages", `"hello"`)
		socket.Message(general, "hello")

		done{t}.change(gw.Accounts().Revoke(t.Context(), root("desk", "north"), "ned"))
		socket.Closed(4001)
		stock.WaitClosed()
		signed.WaitClosed()
		bystander.Sync()
		wantRefused(t, other, bearer.Token)
		wantRefusedDirect(t, node.URL(), bearer)
		wantRefusedDirect(t, node.URL(), bound, proof(bound), nats.Name("bound"))
	}
}
