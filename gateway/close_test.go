package gateway_test

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/gateway"
	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/wiretest"
)

const busyRoots = 12

// crowded returns a project whose roots use every feature that has work to do at Close.
func crowded() string {
	var scopes []string
	for n := range busyRoots {
		scopes = append(scopes, fmt.Sprintf(`{"slug": "s%d", "name": "S"}`, n))
	}
	return `{"version": 1, "project": {"name": "p", "limits": {"rateLimit": 0, "maxConnections": 10}},
	"accessScopes": [` + strings.Join(scopes, ",") + `],
	"apps": [{"slug": "chat", "name": "Chat", "topics": ["messages", "journal"], "topicConfigs": {"journal": {"history": {}}},
		"rooms": [{"slug": "general", "name": "G"}]}]}`
}

// closeInTime stops the gateway, and checks that its parts ended by themselves
// rather than being left behind at the limit.
func closeInTime(t *testing.T, gw *gatewaytest.Server, log *natstest.Log) {
	t.Helper()
	const limit = 12 * time.Second
	start, done := time.Now(), make(chan struct{})
	go func() {
		defer close(done)
		gw.Close()
	}()
	select {
	case <-done:
		t.Logf("Close took %s", time.Since(start))
	case <-time.After(limit):
		t.Errorf("Close had not returned after %s", limit)
	}
	if strings.Contains(log.String(), "has not stopped in time") {
		t.Errorf("Close left work behind:\n%s", log)
	}
}

func logTo(log *natstest.Log) gatewaytest.Option {
	return func(c *gateway.Config) { c.Log = slog.New(slog.NewTextHandler(log, nil)) }
}

// closeWithoutNATS breaks the way to NATS under a busy gateway, and closes that.
func closeWithoutNATS(t *testing.T, fail func(*natstest.Proxy), noticed bool) {
	cluster := natstest.Operator(t, 1)
	// With several URLs, the client library goes from one to the next without a pause.
	var proxies []*natstest.Proxy
	var urls []string
	for range 3 {
		proxy := natstest.NewProxy(t, cluster.URL())
		proxies = append(proxies, proxy)
		urls = append(urls, proxy.Addr())
	}
	log := new(natstest.Log)
	gw := gatewaytest.Start(t, gatewaytest.On(cluster, urls...), logTo(log))
	gw.Apply(crowded())
	var clients []*wiretest.Client
	for n := range busyRoots {
		request := accounts.TokenRequest{Root: fmt.Sprint("p.s", n), Actor: "ann", Claims: []string{"chat"}}
		token := gw.Mint(request).Token
		for range 2 {
			clients = append(clients, login(t, gw, token, general, "chat/general/journal"))
		}
		c := clients[len(clients)-1]
		c.Want(frame{"type": "presence", "roomId": "general"}, frame{"type": "presenceSet"})
		c.Want(frame{"type": "claim", "prefix": "chat.general"}, frame{"type": "claimed"})
	}

	for _, proxy := range proxies {
		fail(proxy)
		defer proxy.Cut() // which frees a Close that is stuck
	}
	// Enough to fill the socket of the connection that stores history.
	for _, c := range clients {
		c.Send(frame{"type": "publish", "topic": "chat/general/journal", "data": strings.Repeat("x", 400<<10)})
	}
	if noticed {
		log.Await(t, "lost the connection to NATS")
	}
	closeInTime(t, gw, log)
	for _, c := range clients {
		c.Closed(1012)
	}
}

// The cases mostly wait, so they overlap.
func TestCloseKeepsItsBound(t *testing.T) {
	t.Parallel()
	var running sync.WaitGroup
	defer running.Wait()
	run := func(name string, test func(*testing.T)) { running.Go(func() { t.Run(name, test) }) }

	run("NATS is gone", func(t *testing.T) { closeWithoutNATS(t, (*natstest.Proxy).Cut, true) })
	run("NATS has just stalled", func(t *testing.T) { closeWithoutNATS(t, (*natstest.Proxy).Stall, false) })
	run("every new connection stalls", func(t *testing.T) {
		closeWithoutNATS(t, func(p *natstest.Proxy) {
			p.Cut()
			p.Stall()
		}, true)
	})
	run("an API caller never finishes its body", func(t *testing.T) {
		log := new(natstest.Log)
		gw := gatewaytest.Start(t, logTo(log))
		gw.Apply(desk("p"))
		c := login(t, gw, gw.Token("p.north", "ann").Token, general)
		body, upload := io.Pipe()
		request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/v1/tokens", body)
		request.Header.Set("Authorization", "Bearer "+gatewaytest.AdminKey)
		request.Header.Set("Content-Type", "application/json")
		var calling sync.WaitGroup
		defer calling.Wait()
		defer upload.Close()
		calling.Go(func() {
			defer body.Close()
			gw.ServeHTTP(httptest.NewRecorder(), request)
		})
		_, err := upload.Write([]byte("{")) // which returns once the gateway is reading
		check(t, err)
		closeInTime(t, gw, log)
		if !t.Failed() {
			c.Closed(1012)
			gw.Restart() // the data folder is free
		}
	})
}
