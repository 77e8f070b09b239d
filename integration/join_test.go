//go:build unix

package integration

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/scopewire/scopewire/client"
	"github.com/scopewire/scopewire/integration/internal/rig"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/suite"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// foreign describes somebody else's operator-mode server. The zero value has all
// that a gateway needs, and NATS's defaults.
type foreign struct {
	noJetStream, untrustedKey bool
	resolver, extra           string
	publish, subscribe        []string // the system user's rights; none means all
}

// neighbour is an account that was there first.
type neighbour struct {
	url, file, token string
	user             nats.Option
}

func (f foreign) start(t *testing.T) (*rig.Gateway, neighbour) {
	t.Helper()
	dir, addr := suite.TempDir(t), rig.Address(t)
	write := func(name string, content []byte) string {
		rig.Check(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
		return filepath.Join(dir, name)
	}
	identity, signer := must(nkeys.CreateOperator()), must(nkeys.CreateOperator())
	newAccount := func(rights jwt.Permissions) (key, token string, creds []byte) {
		account, user := must(nkeys.CreateAccount()), must(nkeys.CreateUser())
		claims := jwt.NewUserClaims(must(user.PublicKey()))
		claims.Permissions, key = rights, must(account.PublicKey())
		return key, must(jwt.NewAccountClaims(key).Encode(identity)), must(jwt.FormatUserConfig(must(claims.Encode(account)), must(user.Seed())))
	}
	system, systemJWT, systemCreds := newAccount(jwt.Permissions{Pub: jwt.Permission{Allow: f.publish}, Sub: jwt.Permission{Allow: f.subscribe}})
	other, otherJWT, otherCreds := newAccount(jwt.Permissions{})
	operator := jwt.NewOperatorClaims(must(identity.PublicKey()))
	operator.SystemAccount = system
	if !f.untrustedKey {
		operator.SigningKeys.Add(must(signer.PublicKey()))
	}
	config := fmt.Sprintf("listen: %q\noperator: %q\nresolver: %s\nresolver_preload { %s: %q, %s: %q }\n%s\n", addr, must(operator.Encode(identity)),
		strings.ReplaceAll(cmp.Or(f.resolver, "{ type: full, dir: DIR }"), "DIR", fmt.Sprintf("%q", dir+"/jwt")), system, systemJWT, other, otherJWT, f.extra)
	if !f.noJetStream {
		config += fmt.Sprintf("jetstream { store_dir: %q }\n", dir)
	}
	server := rig.Command(t, "nats-server", programs.NATS, "-c", write("nats.conf", []byte(config))).Start()
	server.Until("was ready", func() bool { return strings.Contains(server.Log(), "Server is ready") })

	out := filepath.Join(dir, "out")
	programs.Run(t, "init", "--out", out, "--operator-signing-key", write("signing.nk", must(signer.Seed())), "--system-creds", write("sys.creds", systemCreds)).Exits(0)
	url := "nats://" + addr
	return programs.Serve(t, "--nats-url", url, "--keys", filepath.Join(out, "gateway.keys")),
		neighbour{url, filepath.Join(dir, "jwt", other+".jwt"), otherJWT, nats.UserCredentialBytes(otherCreds)}
}

var (
	systemPublish   = []string{"$SYS.REQ.CLAIMS.UPDATE", "$SYS.REQ.ACCOUNT.*.CLAIMS.LOOKUP", "$SYS.REQ.SERVER.PING.STATSZ"}
	systemSubscribe = []string{"_SCOPEWIRE_SYS.>"}
)

func TestJoinsAnotherOperator(t *testing.T) {
	takeTurn(t)
	g, other := foreign{publish: systemPublish, subscribe: systemSubscribe}.start(t)
	conn, err := nats.Connect(other.url, other.user, nats.NoReconnect(), nats.Timeout(rig.Patience))
	rig.Check(t, err)
	defer conn.Close()
	everything := must(conn.SubscribeSync(">"))
	rig.Check(t, conn.Flush())

	importHarbor(t, g.Up().API)
	keepsRootsApart(t, []*rig.Gateway{g}, other.url)

	// NATS's default max_control_line is 4 KiB. The longest token must still log in.
	if !strings.Contains(g.Log(), "max_control_line") {
		t.Error("there is no warning about max_control_line")
	}
	request, longest := client.TokenRequest{Root: east, Actor: "many"}, client.MintedToken{}
	for {
		request.Grants = append(request.Grants, client.Grant{Pattern: fmt.Sprintf("dock/berth-%d/calls", len(request.Grants)), Permission: "publish"})
		token, err := g.API.Mint(bounded(t), request)
		if errors.Is(err, client.ErrGrantsTooLarge) {
			break
		}
		rig.Check(t, err)
		longest = token
	}
	rig.Check(t, knock(other.url, longest.Token))

	_, err = g.API.DeleteProject(bounded(t), "harbor")
	rig.Check(t, err)
	g.Stop()
	rig.Check(t, conn.Publish("still.here", []byte("and alone")))
	natstest.Next(t, everything, "and alone")
	if stored := string(must(os.ReadFile(other.file))); stored != other.token {
		t.Error("the other account's JWT has changed")
	}
}

func TestNamesWhatAClusterLacks(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		foreign
		prints string
	}{
		"JetStream":          {foreign{noJetStream: true}, "JetStream"},
		"any stored account": {foreign{resolver: "MEMORY"}, "type: full"},
		"the full resolver":  {foreign{resolver: "{ type: cache, dir: DIR }"}, "type: full"},
		"trust in the key":   {foreign{untrustedKey: true}, "signing key"},
		"room for a message": {foreign{extra: "max_payload: 65536"}, "max_payload"},
		"the right to push":  {foreign{publish: systemPublish[1:]}, systemPublish[0]},
		"the right to count": {foreign{publish: systemPublish[:2]}, systemPublish[2]},
		"the right to hear":  {foreign{subscribe: []string{"_INBOX.>"}}, systemSubscribe[0]},
	} {
		t.Run(name, func(t *testing.T) {
			takeTurn(t)
			g, _ := c.start(t)
			g.Exits(1, "cannot start", c.prints)
		})
	}
	t.Run("the operator of the keys", func(t *testing.T) {
		takeTurn(t)
		_, other := foreign{}.start(t)
		programs.Serve(t, "--nats-url", other.url, "--keys", programs.Cluster(t, 1).KeysFile).Exits(1, "refuses the system user")
	})
}

func TestTLSCluster(t *testing.T) {
	takeTurn(t)
	cluster := programs.Cluster(t, 3, "--tls").Up().AwaitRoutes()
	cluster.Gateway().Exits(1, "--nats-ca")

	ca := filepath.Join(cluster.Dir, "tls", "ca.pem")
	one, two := cluster.Gateway(cluster.Nodes[0]), cluster.Gateway(cluster.Nodes[1])
	for _, g := range []*rig.Gateway{one, two} {
		g.Args = append(g.Args, "--nats-ca", ca)
	}
	allUp(one, two)
	importHarbor(t, one.API)
	keepsRootsApart(t, []*rig.Gateway{one, two})
	token := mint(t, one.API, east, "guest")
	listener := login(t, one, token.Token)
	listener.Subscribe(calls)
	direct(t, cluster.Nodes[2].URL, token, nats.RootCAs(ca)).Send(east+callsTokens, "42")
	if got := await(listener, "message"); got.String("data") != "42" {
		t.Errorf("got %v", got)
	}

	t.Log("a doorkeeper speaks TLS to both sides, and passes a revocation on")
	own, pages := filepath.Join(programs.Cluster(t, 1, "--tls").Dir, "tls"), rig.Address(t)
	keeper, address := programs.Doorkeeper(t, "--nats-url", cluster.Nodes[1].URL+","+cluster.Nodes[2].URL, "--nats-ca", ca,
		"--nats-ws-listen", pages, "--nats-listen-cert", filepath.Join(own, "nats-1.pem"), "--nats-listen-key", filepath.Join(own, "nats-1.key"))
	var kept []*natstest.Direct
	for _, url := range []string{"nats://" + address, "wss://" + pages} {
		kept = append(kept, direct(t, url, token, nats.RootCAs(filepath.Join(own, "ca.pem"))))
		kept[len(kept)-1].Send(east+callsTokens, "43")
		listener.Message(calls, 43)
	}
	_, err := one.API.Revoke(bounded(t), east, "guest")
	rig.Check(t, err)
	for _, conn := range kept {
		conn.WaitClosed()
	}
	keeper.Stop()
	distrustful, address := programs.Doorkeeper(t, "--nats-url", cluster.Nodes[0].URL)
	if knock(address, mint(t, one.API, east, "other").Token) == nil {
		t.Error("a doorkeeper has passed a token to a node that it has no CA for")
	}
	distrustful.Until("said why", func() bool { return strings.Contains(distrustful.Log(), "unknown authority") })

	for _, node := range cluster.Nodes {
		if strings.Contains(node.Log(), "[ERR] DirResolver") {
			t.Errorf("%s could not answer a gateway's request", node.Name)
		}
	}
}
