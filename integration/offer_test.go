//go:build unix

package integration

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/scopewire/scopewire/integration/internal/rig"
)

func TestANATSWithoutAnOperatorIsToldOfLeafNodes(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ config, user string }{
		"open to all":        {},
		"with JetStream":     {config: "jetstream { store_dir: DIR }"},
		"a password missing": {config: "authorization { user: a, password: b }"},
		"a password given":   {config: "authorization { user: a, password: b }", user: "a:b@"},
		"its system user":    {config: "jetstream { store_dir: DIR }\naccounts { SYS { users: [{user: a, password: b}] } }\nsystem_account: SYS", user: "a:b@"},
	} {
		t.Run(name, func(t *testing.T) {
			takeTurn(t)
			plain := startPlain(t, strings.ReplaceAll(c.config, "DIR", fmt.Sprintf("%q", t.TempDir())))
			url := strings.Replace(plain.url, "//", "//"+c.user, 1)
			programs.Serve(t, "--nats-url", url, "--keys", programs.Cluster(t, 1).KeysFile).Exits(1, "operator mode", "Leaf nodes", "docs/nats.md")
		})
	}
}

func limitedCluster(t *testing.T, limits string) *rig.Cluster {
	t.Helper()
	cluster := programs.Cluster(t, 1)
	cluster.Nodes[0].Edit(`jetstream \{`, "jetstream {\n  limits { "+limits+" }")
	return cluster.Up()
}

func TestWorksWithinAClustersJetStreamLimits(t *testing.T) {
	takeTurn(t)
	var called atomic.Int32
	endpoint := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { called.Add(1) }))
	defer endpoint.Close()
	cluster := limitedCluster(t, `max_ack_pending: 5, max_request_batch: 5, duplicate_window: "2m"`)
	g := cluster.Gateway()
	g.Args = append(g.Args, "--webhook-allow", "127.0.0.1/32")
	importHarbor(t, g.Up().API)
	if !strings.Contains(g.Log(), "duplicate_window") {
		t.Error("there is no warning about duplicate_window")
	}
	keepsRootsApart(t, []*rig.Gateway{g})

	edda := login(t, g, mint(t, g.API, east, "guest").Token)
	once := frame{"type": "publish", "topic": logbook, "data": 1, "idempotencyKey": "once"}
	edda.Want(once, frame{"msgId": edda.Want(once, frame{"type": "published"})["msgId"]})
	// A claim is granted once the gateway's own consumer has shown it.
	edda.Want(frame{"type": "claim", "prefix": "dock.crane"}, frame{"type": "claimed"})

	_, _, err := g.API.ImportProject(bounded(t), fmt.Appendf(nil, hooked, endpoint.URL))
	rig.Check(t, err)
	ann := login(t, g, mint(t, g.API, "hooked.acme", "ann", "chat/#").Token)
	const burst = 20
	for range burst {
		ann.Publish("chat/general/messages", 1)
	}
	rig.Eventually(t, "every webhook", func() bool { return called.Load() >= burst })
}

func TestNamesAJetStreamLimitThatIsTooLow(t *testing.T) {
	takeTurn(t)
	limitedCluster(t, `duplicate_window: "10s", batch { max_msgs: 100 }`).Gateway().Exits(1, "nats-1 limits duplicate_window to 10s", "max_msgs to 100")
}

func TestNamesANodeWithTheCacheResolver(t *testing.T) {
	takeTurn(t)
	cluster := programs.Cluster(t, 3)
	cluster.Nodes[2].Edit(`(?s)type: full(.*?)interval: "2m"`, "type: cache$1")
	cluster.Up().AwaitRoutes()
	cluster.Gateway(cluster.Nodes[0]).Exits(1, "node nats-3 has the cache resolver", "type: full")
}

func TestNodesThatStartTLSFirst(t *testing.T) {
	takeTurn(t)
	cluster := programs.Cluster(t, 1, "--tls")
	node := cluster.Nodes[0]
	node.Edit(`(?m)^tls \{`, "tls { handshake_first: true,")
	cluster.Up().Gateway().Exits(1, "--nats-ca")

	g := cluster.Gateway()
	g.Args = append(g.Args, "--nats-ca", filepath.Join(cluster.Dir, "tls", "ca.pem"))
	importHarbor(t, g.Up().API)
	keepsRootsApart(t, []*rig.Gateway{g})
	_, keeper := programs.Doorkeeper(t, "--nats-url", node.URL, "--nats-ca", filepath.Join(cluster.Dir, "tls", "ca.pem"), "--nats-tls-first")
	rig.Check(t, knock(keeper, mint(t, g.API, east, "guest").Token))
	node.Stop()
	g.Until("noticed the outage", func() bool { return !g.Ready() })
	cluster.Up()
	g.Up()
}
