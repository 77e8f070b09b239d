//go:build unix

package integration

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/client"
	"github.com/scopewire/scopewire/integration/internal/rig"
	"github.com/scopewire/scopewire/internal/control/state"
	"github.com/scopewire/scopewire/internal/pause"
	"github.com/scopewire/scopewire/internal/testkit/suite"
	"github.com/scopewire/scopewire/internal/testkit/wiretest"
	"github.com/scopewire/scopewire/natsauth"
)

// logbookTraffic is numbered messages on a topic with history, and a subscriber at each gateway.
// It uses whichever API key is current.
type logbookTraffic struct {
	t      *testing.T
	apiKey atomic.Pointer[string]
	stored atomic.Int64
	heard  [2]atomic.Int64
}

func startLogbookTraffic(t *testing.T, apiKey string, gateways ...*rig.Gateway) *logbookTraffic {
	l := &logbookTraffic{t: t}
	l.apiKey.Store(&apiKey)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	cursor := login(t, gateways[0], mint(t, gateways[0].API, east, "guest").Token).Subscribe(logbook).String("cursor")
	for i, g := range gateways {
		running.Go(func() {
			for since := cursor; pause.For(t.Context(), 50*time.Millisecond); {
				since = l.listen(g, since, &l.heard[i])
			}
		})
	}
	running.Go(func() { l.publish(gateways) })
	return l
}

// publish repeats each message, at one gateway after the other, until it is acknowledged.
func (l *logbookTraffic) publish(gateways []*rig.Gateway) {
	for turn := 0; pause.For(l.t.Context(), 50*time.Millisecond); turn++ {
		n := strconv.FormatInt(l.stored.Load(), 10)
		api := client.NewAPI(gateways[turn%len(gateways)].URL, *l.apiKey.Load())
		if _, err := api.Publish(l.t.Context(), east, client.Publication{Topic: logbook, Data: json.RawMessage(n), Actor: "writer", IdempotencyKey: n}); err == nil {
			l.stored.Add(1)
		}
	}
}

// listen reads from a cursor until its connection fails, and returns the next cursor. The client
// would resume by itself, but so many restarts in a row would have it wait ten seconds for each.
func (l *logbookTraffic) listen(g *rig.Gateway, cursor string, heard *atomic.Int64) string {
	ctx, failed := context.WithCancel(l.t.Context())
	defer failed()
	token, err := client.NewAPI(g.URL, *l.apiKey.Load()).Mint(ctx, client.TokenRequest{Root: east, Actor: "reader"})
	if err != nil {
		return cursor
	}
	conn, err := client.Connect(ctx, g.URL, client.Options{Token: token.Token, OnError: func(error) { failed() }})
	if err != nil {
		return cursor
	}
	defer conn.Close()
	sub, err := conn.Subscribe(ctx, logbook, &client.SubscribeOptions{Since: cursor})
	for err == nil || errors.Is(err, client.ErrGap) { // the next number shows whether anything was lost
		var m client.Message
		m, err = sub.Next(ctx)
		if err != nil {
			continue
		}
		if n := heard.Add(1) - 1; string(m.Data) != strconv.FormatInt(n, 10) || m.From != "writer" {
			l.t.Errorf("in place of message %d came %s from %q", n, m.Data, m.From)
		}
		cursor = m.Cursor
	}
	return cursor
}

// flows waits until both subscribers have all messages, up to one that is yet to be sent.
func (l *logbookTraffic) flows(after string) {
	l.t.Helper()
	wanted := l.stored.Load() + 2
	rig.Eventually(l.t, "messages flow after "+after, func() bool { return l.t.Failed() || min(l.heard[0].Load(), l.heard[1].Load()) >= wanted })
}

// handOver writes the signing key and system user that a cluster's owner would give to those who
// join it, and returns the flags that name them.
func handOver(t *testing.T, cluster *rig.Cluster) []string {
	t.Helper()
	keys, dir := must(natsauth.ReadKeys(cluster.KeysFile)), t.TempDir()
	signingKey, creds := filepath.Join(dir, "signing.nk"), filepath.Join(dir, "sys.creds")
	rig.Check(t, os.WriteFile(signingKey, []byte(keys.OperatorSigningSeed), 0o600))
	rig.Check(t, os.WriteFile(creds, must(jwt.FormatUserConfig(keys.SystemUserJWT, []byte(keys.SystemUserSeed))), 0o600))
	return []string{"--operator-signing-key", signingKey, "--system-creds", creds}
}

// wantShutOut tries every login that can be made from a key file.
func wantShutOut(t *testing.T, url string, old *natsauth.Keys) {
	t.Helper()
	logins := map[string]nats.Option{"the system user": nats.UserJWTAndSeed(old.SystemUserJWT, old.SystemUserSeed)}
	for name, secret := range map[string]natsauth.Secret{"control": old.ControlSecret(), "store": old.StoreSecret()} {
		logins[name+" by its signing key"] = nats.UserJWTAndSeed(secret.GatewayUser(0))
		logins[name+" by its identity key"] = nats.UserJWTAndSeed(secret.IdentityUser())
	}
	for name, user := range logins {
		rig.Eventually(t, url+" gives a reason", func() bool {
			conn, err := nats.Connect(url, user, nats.NoReconnect())
			if err == nil {
				conn.Close()
				t.Fatalf("the old file still opens %s", name)
			}
			return errors.Is(err, nats.ErrAuthorization)
		})
	}
}

func TestEverySecretRotatesUnderTraffic(t *testing.T) {
	t.Parallel()
	const newAdminKey = "the-next-admin-key-of-the-deployment"
	cluster, dir := programs.Cluster(t, 1).Up(), suite.TempDir(t)
	node, keysFile := cluster.Nodes[0], filepath.Join(dir, "gateway.keys")
	run := func(args ...string) {
		t.Helper()
		programs.Run(t, args...).Exits(0)
	}
	gateway := func(keys string) *rig.Gateway {
		return programs.Serve(t, "--nats-url", node.URL, "--drain-time=0s", "--keys", keys)
	}
	run(append([]string{"init", "--out", dir}, handOver(t, cluster)...)...)
	oldKeys, one, two := must(natsauth.ReadKeys(keysFile)), gateway(keysFile), gateway(keysFile)
	allUp(one, two)
	tokens := importHarbor(t, one.API)
	_, _, err := one.API.ApplyProject(bounded(t), "harbor", append(must(os.ReadFile("testdata/harbor.yaml")), "signingKeys: [{ref: web, name: Web}]\n"...))
	rig.Check(t, err)
	_, _, err = one.API.PatchScope(bounded(t), "harbor", "west", client.Patch{"limits": client.Patch{"jetstream": client.Patch{"maxBytes": 1 << 20}}})
	rig.Check(t, err)
	linkEastToWest(t, one.API)
	newKey := func() client.KeyInfo {
		key, _, err := one.API.CreateKey(bounded(t), client.KeyRequest{Name: "backend", Root: east})
		rig.Check(t, err)
		return key
	}
	oldKey := newKey()
	traffic := startLogbookTraffic(t, oldKey.Key, one, two)
	traffic.flows("the start")

	traffic.apiKey.Store(new(newKey().Key))
	_, keyErr := one.API.RevokeKey(bounded(t), oldKey.ID)
	_, _, actorErr := one.API.RotateActorToken(bounded(t), "harbor", "emil")
	_, _, signingErr := one.API.RotateSigningKey(bounded(t), "harbor", "web")
	rig.Check(t, errors.Join(keyErr, actorErr, signingErr))
	traffic.flows("the API key")
	_, err = one.API.RevokeAll(bounded(t), east)
	rig.Check(t, err)
	traffic.flows("the root's signing keys")

	// One token of each kind of signing key: a root's, a service credential's and a companion's.
	mintEachKind := func(g *rig.Gateway) []client.MintedToken {
		everything := []client.Grant{{Pattern: "#", Permission: "pubSub"}}
		return []client.MintedToken{
			mint(t, g.API, east, "guest"),
			must(g.API.Mint(bounded(t), client.TokenRequest{Root: east, Actor: "edda", TTL: 48 * time.Hour})),
			must(g.API.Mint(bounded(t), client.TokenRequest{Root: west, Actor: "streams", Grants: everything, JetStream: true})),
		}
	}
	wantAdmitted := func(minted []client.MintedToken) {
		t.Helper()
		for _, token := range minted {
			rig.Check(t, knock(node.URL, token.Token))
		}
		for _, token := range minted[:2] {
			rig.Check(t, errors.Join(knockGateway(one, token.Token, ""), knockGateway(two, token.Token, "")))
		}
	}
	restart := func(g *rig.Gateway, step string) {
		t.Helper()
		g.Stop()
		g.Up()
		traffic.flows(step)
	}
	rotateCluster := func(flags ...string) {
		t.Helper()
		run(append([]string{"rotate-operator-key", "--dir", cluster.Dir, "--operator-key", filepath.Join(cluster.Dir, "operator.key")}, flags...)...)
		node.Stop()
		cluster.Up()
		one.Up()
		two.Up()
		traffic.flows("the node's restart")
	}
	earlier := mintEachKind(one)

	rotateCluster()
	run(append([]string{"rotate-operator-key", "--dir", dir}, handOver(t, cluster)...)...)
	run("rotate-secret", "add", "--dir", dir)
	for _, g := range []*rig.Gateway{one, two} {
		g.Env, g.API = append(g.Env, "SCOPEWIRE_ADMIN_KEY="+newAdminKey, "SCOPEWIRE_PREVIOUS_ADMIN_KEY="+rig.AdminKey), client.NewAPI(g.URL, newAdminKey)
		restart(g, "add")
	}
	gateway(keysFile+".previous").Exits(1, "use the latest file")

	run("rotate-secret", "use", "--dir", dir)
	restart(one, "use")
	later := mintEachKind(one)
	wantAdmitted(earlier)
	wantAdmitted(later)
	for _, ends := range [][2]*rig.Gateway{{one, two}, {two, one}} {
		listener := login(t, ends[0], tokens["edda"])
		listener.Subscribe(calls)
		login(t, ends[1], later[0].Token).Publish(calls, "across steps")
		wiretest.Match(t, await(listener, "message"), frame{"from": "guest"})
	}

	// The next step comes too early. Its gateway must leave the one that is behind working.
	run("rotate-secret", "retire", "--dir", dir)
	gateway(keysFile).Exits(1, "each step in turn")
	mint(t, two.API, east, "guest")
	rig.Check(t, knock(node.URL, earlier[0].Token))
	two.Kill()
	for _, g := range []*rig.Gateway{two, one} {
		g.Env = append(g.Env, "SCOPEWIRE_PREVIOUS_ADMIN_KEY=")
	}
	one.Stop()
	allUp(one, two)
	traffic.flows("retire")
	rotateCluster("--retire")

	wantAdmitted(later)
	for _, token := range earlier {
		wantRevoked(t, two, token, node.URL)
	}
	wantShutOut(t, node.URL, oldKeys)
	if _, err := state.ReadBackup(must(one.API.Backup(bounded(t))), oldKeys); err == nil || !strings.Contains(err.Error(), "the backup's record") {
		t.Errorf("the old file decrypts a new backup: %v", err)
	}
	if _, err := client.NewAPI(one.URL, rig.AdminKey).OwnKey(bounded(t)); !errors.Is(err, client.ErrUnauthorized) {
		t.Errorf("the old admin key: %v", err)
	}
	wantLinkWorks(t, two, mint(t, one.API, east, "gauge", "tides/#"), mint(t, one.API, west, "chart", "$shared/tides/#"))
	traffic.flows("all rotations")
}

func TestAnEmbeddedNATSRotatesItsKeyFile(t *testing.T) {
	takeTurn(t)
	g := programs.Embedded(t, "--drain-time=0s").Up()
	oldKeys, tokens := must(natsauth.ReadKeys(filepath.Join(g.DataDir, "gateway.keys"))), importHarbor(t, g.API)
	earlier, edda := mint(t, g.API, east, "guest"), login(t, g, tokens["edda"])
	cursor := edda.Subscribe(logbook)["cursor"]
	edda.Publish(logbook, "stored")
	command := func(args ...string) *rig.Process { return programs.Run(t, append(args, "--dir", g.DataDir)...) }

	command("rotate-operator-key").Exits(0)
	command("rotate-operator-key", "--retire").Exits(1, "restart it first")
	g.Kill()
	rig.Check(t, knock(g.Up().NATSURL, earlier.Token))
	command("rotate-operator-key", "--retire").Exits(0)
	command("rotate-secret", "use").Exits(1, "next step is add")
	for _, step := range []string{"add", "add", "use", "retire"} {
		command("rotate-secret", step).Exits(0)
	}
	g.Kill()
	wantRevoked(t, g.Up(), earlier, g.NATSURL)
	wantShutOut(t, g.NATSURL, oldKeys)
	reader := login(t, g, mint(t, g.API, east, "reader").Token)
	reader.Want(frame{"type": "subscribe", "topic": logbook, "since": cursor}, frame{"type": "subscribed", "recovered": true})
	reader.Message(logbook, "stored")
}

func TestABackupWithDataRestoresAfterARotation(t *testing.T) {
	takeTurn(t)
	old := programs.Embedded(t).Up()
	importHarbor(t, old.API)
	publish(t, old, east, client.Publication{Topic: logbook, Data: "stored", Actor: "emil"})
	earlier, keysFile := mint(t, old.API, east, "guest"), filepath.Join(old.DataDir, "gateway.keys")
	oldKeys := must(natsauth.ReadKeys(keysFile))
	var backup bytes.Buffer
	rig.Check(t, old.API.BackupWithData(bounded(t), &backup))
	for _, step := range []string{"add", "use", "retire"} {
		programs.Run(t, "rotate-secret", step, "--dir", old.DataDir).Exits(0)
	}
	g := embeddedWithKeys(t, keysFile).Up()
	_, err := g.API.RestoreWithData(bounded(t), &backup)
	rig.Check(t, err)
	if stored := storedIn(t, g, east); len(stored) != 1 || !reflect.DeepEqual(stored, storedIn(t, old, east)) {
		t.Errorf("history holds %+v", stored)
	}
	rig.Check(t, knock(g.NATSURL, mint(t, g.API, east, "guest").Token))
	wantRevoked(t, g, earlier, g.NATSURL)
	if _, err := state.ReadBackup(must(g.API.Backup(bounded(t))), oldKeys); err == nil || !strings.Contains(err.Error(), "the backup's record") {
		t.Errorf("the old file decrypts a new backup: %v", err)
	}
}

// Such an operator would go on admitting the users that an old file signs with an account's identity key.
func TestTheSecretDoesNotRotateUnderALaxOperator(t *testing.T) {
	takeTurn(t)
	g, _ := foreign{}.start(t)
	for _, step := range []string{"add", "use", "retire"} {
		programs.Run(t, "rotate-secret", step, "--dir", filepath.Dir(g.Args[len(g.Args)-1])).Exits(0)
		g.Exits(1, "--require-signing-keys")
	}
}

func TestTheSecretRotatesOnlyAfterAnUpgrade(t *testing.T) {
	eachRelease(t, func(t *testing.T, released rig.Programs) {
		cluster := released.Cluster(t, 1).Up()
		earlier := cluster.Gateway().Up()
		tokens := importHarbor(t, earlier.API)
		minted, current := mint(t, earlier.API, east, "guest"), takeOver(t, programs, cluster.Gateway())
		rotate := func(step string) { programs.Run(t, "rotate-secret", step, "--dir", cluster.Dir).Exits(0) }
		rotate("add")
		current.Exits(1, "upgrade every gateway")
		mint(t, earlier.API, east, "guest")
		earlier.Stop()
		earlier.Exits(1, "format is 2")
		rotate("use")
		login(t, current.Up(), minted.Token)
		login(t, current, tokens["edda"])
		released.Serve(t, "--nats-url", cluster.Nodes[0].URL, "--keys", cluster.KeysFile+".previous").Exits(1, "format is 2")
	})
}
