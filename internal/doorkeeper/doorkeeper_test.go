package doorkeeper

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/scopewire/scopewire/internal/limit"
)

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("waited in vain for " + what)
		}
	}
}

func TestStockClientsWorkAtBothPorts(t *testing.T) {
	node := startNode(t, &server.Options{})
	_, clients, webSockets := keep(t, Config{}, node)
	for _, door := range []string{clients, webSockets} {
		conn := connect(t, door)
		sub := listen(t, conn, "a")
		for _, size := range []int{0, 1, bufferSize, 900_000} {
			sent := &nats.Msg{Subject: "a", Reply: "b", Header: nats.Header{"Content-Type": {"text/plain"}}, Data: make([]byte, size)}
			_, _ = rand.Read(sent.Data) // it never fails
			check(t, conn.PublishMsg(sent))
			got, err := sub.NextMsg(patience)
			check(t, err)
			if !got.Equal(sent) {
				t.Errorf("%s changed a message of %d bytes", door, size)
			}
		}
		if _, err := conn.Request("nobody", nil, patience); !errors.Is(err, nats.ErrNoResponders) {
			t.Errorf("at %s, a call that nobody serves gave %v", door, err)
		}
		check(t, conn.PublishMsg(&nats.Msg{Subject: "a", Header: nats.Header{"Nats-Trace-Dest": {"a"}}}))
		eventually(t, "the connection to end", conn.IsClosed)
		if err := conn.LastError(); err == nil || !strings.Contains(err.Error(), "Nats-Trace-Dest") {
			t.Errorf("at %s, a traced message gave %v", door, err)
		}
	}
	eventually(t, "the node to have no clients", func() bool { return node.NumClients() == 0 })
}

func TestAWebSocketMaySendText(t *testing.T) {
	_, _, webSockets := keep(t, Config{}, startNode(t, &server.Options{}))
	socket, _, err := websocket.Dial(t.Context(), webSockets, nil) //nolint:bodyclose // Dial closes it
	check(t, err)
	defer socket.CloseNow()
	for _, text := range []string{login + "PI", "", "NG\r\n"} {
		check(t, socket.Write(t.Context(), websocket.MessageText, []byte(text)))
	}
	for answer := []byte(nil); !bytes.Contains(answer, []byte("PONG")); {
		_, answer, err = socket.Read(t.Context())
		check(t, err)
	}
}

func TestTheNodesLastWordsArriveWhileTheClientStillSends(t *testing.T) {
	_, clients, _ := keep(t, Config{}, startNode(t, &server.Options{MaxPayload: 100}))
	if answer := say(t, clients, login+"PUB a 101\r\n"); !strings.Contains(answer, "Maximum Payload") {
		t.Errorf("the answer is %q", answer)
	}
	if answer := say(t, clients, login+withHeaders(traceTo, "")+strings.Repeat("PUB a 0\r\n\r\n", 500_000)); !strings.Contains(answer, string(errTraced)) {
		t.Errorf("the answer is %q", answer)
	}
}

func TestClientsLearnOfNoNode(t *testing.T) {
	clustered := func(routes ...*url.URL) *server.Server {
		return startNode(t, &server.Options{Cluster: server.ClusterOpts{Name: "c", Host: "127.0.0.1", Port: server.RANDOM_PORT}, Routes: routes})
	}
	first := clustered()
	_, clients, _ := keep(t, Config{}, first)
	early, atNode := connect(t, clients), connect(t, first.ClientURL())
	clustered(&url.URL{Scheme: "nats", Host: first.ClusterAddr().String()})
	eventually(t, "the node to announce the other", func() bool { return len(atNode.DiscoveredServers()) > 0 })
	for _, conn := range []*nats.Conn{early, connect(t, clients)} {
		check(t, conn.FlushTimeout(patience))
		if learnt := conn.DiscoveredServers(); len(learnt) > 0 {
			t.Errorf("a client has learnt of %v", learnt)
		}
		if own, err := conn.GetClientIP(); err != nil || !own.IsLoopback() {
			t.Errorf("a client's own address is %v, %v", own, err)
		}
	}
	conn := dialRaw(t, clients)
	defer conn.Close()
	if want := `"port":` + clients[strings.LastIndex(clients, ":")+1:]; !strings.Contains(conn.greeting, want) {
		t.Errorf("want %s in %s", want, conn.greeting)
	}
}

func TestNodesThatAreDownOrSilentArePassedOver(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer silent.Close()
	dead, live := startNode(t, &server.Options{}), startNode(t, &server.Options{})
	_, clients, _ := keep(t, Config{Nodes: Nodes{Addresses: []string{silent.Addr().String()}}}, dead, live)
	dead.Shutdown()
	// On a busy machine, the live node may be passed over too.
	eventually(t, "twenty clients at once to be greeted", func() bool {
		conns := make([]net.Conn, 20)
		for i := range conns {
			conns[i], err = net.Dial("tcp", strings.TrimPrefix(clients, "nats://"))
			check(t, err)
			defer conns[i].Close()
		}
		return !slices.ContainsFunc(conns, func(conn net.Conn) bool {
			start, _ := io.ReadAll(io.LimitReader(conn, int64(len("INFO"))))
			return string(start) != "INFO"
		})
	})
}

func TestAClientIsToldThatNoNodeAnswers(t *testing.T) {
	node := startNode(t, &server.Options{})
	_, clients, _ := keep(t, Config{}, node)
	node.Shutdown()
	conn := dialRaw(t, clients)
	defer conn.Close()
	if !strings.Contains(conn.greeting, string(errNoNode)) {
		t.Errorf("the greeting is %q", conn.greeting)
	}
}

func TestTheEndOfAVisitWaitsForTheNodeAndFreesThePort(t *testing.T) {
	node, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer node.Close()
	_, clients, _ := keep(t, Config{Nodes: Nodes{Addresses: []string{node.Addr().String()}}})
	for _, visit := range []struct{ sent, added, answers, heard string }{
		{},
		{sent: login + "PING\r\nPUB a 1\r\n1\r\n", added: "PING\r\n", answers: "PONG\r\n+OK\r\nPONG\r\n", heard: "PONG\r\n+OK\r\n"},
		{sent: login + "PUB a 9\r\n1"},
	} {
		client, err := net.Dial("tcp", strings.TrimPrefix(clients, "nats://"))
		check(t, err)
		defer client.Close()
		// A real node does not show how its input has ended.
		atNode, err := node.Accept()
		check(t, err)
		defer atNode.Close()
		_, err = io.WriteString(atNode, "INFO {}\r\n")
		check(t, err)
		_, err = io.WriteString(client, visit.sent)
		check(t, errors.Join(err, client.(*net.TCPConn).CloseWrite()))
		got, err := io.ReadAll(io.LimitReader(atNode, int64(len(visit.sent+visit.added))))
		check(t, err)
		if visit.answers != "" {
			_, err = io.WriteString(atNode, visit.answers)
			check(t, err)
		}
		if more, err := io.ReadAll(atNode); string(got)+string(more) != visit.sent+visit.added || err == nil {
			t.Errorf("of %+v, the node got %q and %q, and then %v where a reset should be", visit, got, more, err)
		}
		all, err := io.ReadAll(client)
		if _, heard, _ := strings.Cut(string(all), "\n"); heard != visit.heard || err != nil {
			t.Errorf("of %+v, the client heard %q and %v", visit, heard, err)
		}
	}
}

func TestNothingIsLostWhenAClientLeavesABusyNode(t *testing.T) {
	const messages = 20_000
	node := startNode(t, &server.Options{})
	_, clients, webSockets := keep(t, Config{}, node)
	reader := connect(t, node.ClientURL())
	for range 10 {
		check(t, listen(t, reader, "a").SetPendingLimits(-1, -1))
	}
	last := listen(t, reader, "last")
	for _, door := range []string{clients, webSockets} {
		sender := connect(t, door)
		for range messages {
			check(t, sender.Publish("a", nil))
		}
		check(t, sender.Publish("last", nil))
		sender.Close()
		_, err := last.NextMsg(patience)
		check(t, err)
	}
}

func TestARequestThatUpgradesNothingEndsItsConnection(t *testing.T) {
	_, _, webSockets := keep(t, Config{}, startNode(t, &server.Options{}))
	answer, err := http.Get(strings.Replace(webSockets, "ws:", "http:", 1))
	check(t, err)
	defer answer.Body.Close()
	if answer.StatusCode != http.StatusUpgradeRequired || !answer.Close {
		t.Errorf("the answer is %s, and closes: %v", answer.Status, answer.Close)
	}
}

func TestRefusedClientsThatStayTakeFewDescriptors(t *testing.T) {
	node := startNode(t, &server.Options{})
	_, clients, _ := keep(t, Config{}, node)
	openFiles := func() int {
		entries, err := os.ReadDir("/dev/fd")
		if err != nil {
			t.Skip("this system does not list a process's descriptors")
		}
		return len(entries)
	}
	const refused = 4 * mostLingering
	before := openFiles()
	for range refused {
		conn := dialRaw(t, clients)
		defer conn.Close()
		_, err := io.WriteString(conn, "NONSENSE\r\n")
		check(t, err)
		if answer, _ := io.ReadAll(conn.in); !strings.Contains(string(answer), string(errUnknown)) {
			t.Fatalf("the answer is %q", answer)
		}
	}
	if held := openFiles() - before - refused - node.NumClients(); held > mostLingering+16 {
		t.Errorf("%d refused clients hold %d descriptors", refused, held)
	}
}

func TestClosingEndsEveryConnection(t *testing.T) {
	node := startNode(t, &server.Options{})
	keeper, clients, webSockets := keep(t, Config{}, node)
	stock, deaf := connect(t, webSockets), dialRaw(t, clients)
	defer deaf.Close()
	_, err := io.WriteString(deaf, login+"SUB a 1\r\nPING\r\n")
	check(t, err)
	_, err = deaf.in.ReadString('\n')
	check(t, err)
	sender := connect(t, node.ClientURL())
	for range 20 {
		check(t, sender.Publish("a", make([]byte, 1<<20)))
	}
	check(t, sender.FlushTimeout(patience))
	sender.Close()
	keeper.Close()
	eventually(t, "all to be disconnected", func() bool { return stock.IsClosed() && node.NumClients() == 0 })
}

// tokenOf returns a token that signer has signed, and that names account as its own.
func tokenOf(t *testing.T, signer, account nkeys.KeyPair) nats.Option {
	user, err := nkeys.CreateUser()
	check(t, err)
	subject, _ := user.PublicKey()
	claims := jwt.NewUserClaims(subject)
	claims.IssuerAccount, _ = account.PublicKey()
	token, err := claims.Encode(signer)
	check(t, err)
	return nats.UserJWT(func() (string, error) { return token, nil }, user.Sign)
}

func TestPlacesAreCountedBySignerAtBothPorts(t *testing.T) {
	_, clients, webSockets := keepWith(t, func(cfg Config) *Doorkeeper {
		return start(cfg, limit.NewPlaces(func() int { return 12 }, 1))
	}, Config{}, startNode(t, &server.Options{}))
	var keys [4]nkeys.KeyPair
	for i := range keys {
		keys[i], _ = nkeys.CreateAccount()
	}
	greedy, quiet, other, late := keys[0], keys[1], keys[2], keys[3]
	wantRefused := func(door string, token nats.Option) {
		t.Helper()
		if _, err := nats.Connect(door, token, nats.Timeout(patience)); err == nil || !strings.Contains(err.Error(), string(errFull)) {
			t.Fatalf("the login gave %v", err)
		}
	}
	var held []*nats.Conn
	for range 10 {
		held = append(held, connect(t, clients, tokenOf(t, greedy, quiet))) // naming another's account does not charge that one
	}
	wantRefused(clients, tokenOf(t, greedy, greedy))
	wantRefused(webSockets, tokenOf(t, greedy, other))
	connect(t, clients, tokenOf(t, quiet, quiet))
	connect(t, webSockets, tokenOf(t, other, other))
	wantRefused(clients, tokenOf(t, late, late))

	for _, conn := range held[:3] {
		conn.Close()
	}
	eventually(t, "places to come free", func() bool {
		conn, err := nats.Connect(clients, tokenOf(t, greedy, greedy))
		conn.Close()
		return err == nil
	})
}
