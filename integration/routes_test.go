//go:build unix

package integration

import (
	"fmt"
	"regexp"
	"slices"
	"syscall"
	"testing"

	"github.com/scopewire/scopewire/integration/internal/rig"
)

// This follows "Routes of their own", and then the setting of permissions, in docs/deploy.md.
func TestARunningClusterIsGivenOwnRoutes(t *testing.T) {
	takeTurn(t)
	cluster := programs.Cluster(t, 3)
	for _, node := range cluster.Nodes {
		node.Edit(`(?s)accounts: \[.*?\]`, "")
		node.Edit(`permissions \{.*`, "")
		node.Edit(`(?s)(resolver_preload \{\n[^\n]*\n).*?\}`, "$1}")
	}
	cluster.Up().AwaitRoutes()
	one, two := cluster.Gateway(cluster.Nodes[0]), cluster.Gateway(cluster.Nodes[1])
	allUp(one, two)
	importHarbor(t, one.API)
	token := mint(t, one.API, east, "guest")

	logged := regexp.MustCompile(`controlAccount\W+(A\w+).*storeAccount\W+(A\w+)`).FindStringSubmatch(one.Log())
	if logged == nil {
		t.Fatalf("the log names no accounts:\n%s", one.Log())
	}
	for _, node := range cluster.Nodes {
		node.Edit(`routes: \[`, fmt.Sprintf("accounts: [%q, %q]\n  routes: [", logged[1], logged[2]))
	}
	for _, node := range cluster.Nodes {
		node.Signal(syscall.SIGHUP)
	}
	cluster.AwaitRoutes()

	passesQuestionsOn := func(node *rig.Node) bool {
		_, page := node.Monitor("/routez?subs=1")
		return regexp.MustCompile(`subscriptions_list": \[[^]]*ACCOUNT\.\*\.(CONNZ|STATZ)`).MatchString(page)
	}
	if !passesQuestionsOn(cluster.Nodes[0]) {
		t.Fatal("the permissions were not taken out")
	}
	const permissions = `permissions { import { deny: ["$$SYS.REQ.ACCOUNT.*.CONNZ", "$$SYS.REQ.ACCOUNT.*.STATZ"] } }`
	for _, node := range cluster.Nodes {
		node.Edit(`routes: \[`, permissions+"\n  routes: [")
		node.Stop()
		node.Start()
		node.WaitCurrent()
	}
	cluster.AwaitRoutes()
	if slices.ContainsFunc(cluster.Nodes, passesQuestionsOn) {
		t.Error("the permissions are not in force")
	}

	rig.Eventually(t, "a revocation reaches every node and gateway", func() bool {
		outcome, err := two.API.Revoke(bounded(t), east, "guest")
		return err == nil && len(outcome.Pending) == 0
	})
	wantRefused(t, cluster.Nodes[2].URL, token.Token)
}
