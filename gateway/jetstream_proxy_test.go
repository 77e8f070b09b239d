package gateway_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/internal/jsapi"
	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

// ask makes a call of JetStream's API, and returns the answer.
func (u *streamsUser) ask(call, body string) string {
	u.Helper()
	answer, err := u.Request("$JS.API."+call, []byte(body), 10*time.Second)
	check(u.T, err)
	return string(answer.Data)
}

// awaitAPI returns once a gateway passes the backend's calls on.
func (u *streamsUser) awaitAPI() {
	u.Helper()
	natstest.Eventually(u.T, "JetStream's API", func() bool {
		ctx, cancel := context.WithTimeout(u.Context(), 300*time.Millisecond)
		defer cancel()
		_, err := u.js.AccountInfo(ctx)
		return err == nil
	})
}

func systemRouteBytes(t *testing.T, cluster *natstest.Cluster) (sent int64) {
	t.Helper()
	for i := range 3 {
		node := cluster.Server(i)
		routes, err := node.Routez(nil)
		check(t, err)
		for _, route := range routes.Routes {
			if route.Account == node.SystemAccount().Name {
				sent += route.OutBytes
			}
		}
	}
	return sent
}

func TestABackendsCallsPassThroughAGateway(t *testing.T) {
	t.Parallel()
	cluster := natstest.Operator(t, 3)
	var log natstest.Log
	gw := gatewaytest.Start(t, gatewaytest.On(cluster), logTo(&log))
	gw.Apply(strings.ReplaceAll(warehouse, "maxBytes: 1000000", "maxBytes: 9000000"))
	backend, ctx := openStreams(t, gw, "p.a"), t.Context()
	large := bytes.Repeat([]byte("x"), 900_000)
	bucket, err := backend.js.CreateOrUpdateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "settings"})
	check(t, err)
	_, err = bucket.PutString(ctx, "plan.name", "gold")
	check(t, err)
	stream, err := backend.js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{Name: "jobs", Subjects: []string{"jobs.>"}})
	check(t, err)
	_, err = backend.js.Publish(ctx, "jobs.one", large)
	check(t, err)
	worker, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "worker", FilterSubject: "jobs.>"})
	check(t, err)
	cluster.AwaitInterest()

	t.Run("stock calls work", func(t *testing.T) {
		_, err := backend.js.CreateOrUpdateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "settings", History: 5})
		check(t, err)
		keys, err := bucket.Keys(ctx)
		if err != nil || len(keys) != 1 {
			t.Errorf("the keys are %q, %v", keys, err)
		}
		// In base64 it is larger than a gateway may publish.
		if msg, err := stream.GetMsg(ctx, 1); err != nil || !bytes.Equal(msg.Data, large) {
			t.Errorf("the large message was not read: %v", err)
		}
		if _, err := backend.js.Stream(ctx, "missing"); !errors.Is(err, jetstream.ErrStreamNotFound) {
			t.Errorf("got %v for a missing stream", err)
		}
		if entry, err := bucket.Get(ctx, "plan.name"); err != nil || string(entry.Value()) != "gold" {
			t.Errorf("the key was not read: %v", err)
		}
		if _, err := bucket.Get(ctx, "missing"); !errors.Is(err, jetstream.ErrKeyNotFound) {
			t.Errorf("got %v for a missing key", err)
		}
	})

	t.Run("gets that do not wait are all answered, a batch too", func(t *testing.T) {
		const gets = 500
		answers := backend.Listen("gets")
		for range gets {
			check(t, backend.PublishRequest("$JS.API.DIRECT.GET.KV_settings", "gets", []byte(`{"seq": 1}`)))
		}
		check(t, backend.PublishRequest("$JS.API.DIRECT.GET.KV_settings", "gets", []byte(`{"multi_last": ["$KV.settings.>"]} `)))
		for i := range gets + 2 {
			answer, err := answers.NextMsg(10 * time.Second)
			check(t, err)
			if isEnd := answer.Header.Get("Status") == "204"; isEnd != (i > gets) || !isEnd && string(answer.Data) != "gold" {
				t.Fatalf("answer %d is %q, with %v", i, answer.Data, answer.Header)
			}
		}
	})

	t.Run("moves and large calls are refused", func(t *testing.T) {
		for _, refused := range []struct{ call, body, reason string }{
			{"STREAM.UPDATE.jobs", `{"name": "jobs", "placement": {"cluster": "scopewire"}}`, "limits.jetstream.replicated"},
			{"STREAM.UPDATE.jobs", `{"name": "jobs", "PLACEMENT": {"tags": []}}`, "limits.jetstream.replicated"},
			{"STREAM.UPDATE.jobs", `{"name": "jobs"} {"placement": {"cluster": "scopewire"}}`, "not JSON"},
			{"STREAM.PEER.REMOVE.jobs", `{}`, "forbidden"},
			{"STREAM.LEADER.STEPDOWN.jobs", ``, "forbidden"},
			{"STREAM.INFO.jobs", string(large), "65536 bytes"},
			{"STREAM.INFO." + strings.Repeat("x", 65_400), ``, "2048 bytes"},
		} {
			if answer := backend.ask(refused.call, refused.body); !strings.Contains(answer, refused.reason) {
				t.Errorf("%.70s %.70s got %s", refused.call, refused.body, answer)
			}
		}
		answer, err := backend.RequestMsg(&nats.Msg{Subject: "$JS.API.INFO", Header: nats.Header{"Nats-Required-Api-Level": {string(large)}}}, 10*time.Second)
		if err != nil || !bytes.Contains(answer.Data, []byte("65536 bytes")) {
			t.Errorf("a large header was not refused: %v", err)
		}
		_, err = backend.js.UpdateStream(ctx, jetstream.StreamConfig{Name: "jobs", Subjects: []string{"jobs.>"}, Placement: &jetstream.Placement{}})
		check(t, err)
	})

	t.Run("so is what would get round the allowance", func(t *testing.T) {
		for settings, reason := range map[string]string{
			`"mirror": {"name": "KV_settings"}`:               "mirror or sources",
			`"MIRROR": {"name": "KV_settings"}, "mirror": {}`: "mirror or sources",
			`"sources": [{"name": "KV_settings"}]`:            "mirror or sources",
			`"allow_atomic": true`:                            "open batches",
			`"allow_atomic": true, "allow_atomic": null`:      "open batches",
			`"allow_batched": true`:                           "open batches",
			`"subjects": ["more"]} {"allow_atomic": true`:     "not JSON",
		} {
			for call, body := range map[string]string{
				"STREAM.CREATE.more":  `{"name": "more", ` + settings + `}`,
				"STREAM.UPDATE.jobs":  `{"name": "jobs", ` + settings + `}`,
				"STREAM.RESTORE.more": `{"config": {"name": "more", ` + settings + `}}`,
			} {
				if answer := backend.ask(call, body); !strings.Contains(answer, reason) {
					t.Errorf("%s %s got %s", call, body, answer)
				}
			}
		}
		for _, call := range []string{"CREATE.jobs", "CREATE.jobs.more", "CREATE.jobs.more.jobs.one", "DURABLE.CREATE.jobs.more"} {
			for _, setting := range []string{"direct", "sourcing"} {
				body := `{"stream_name": "jobs", "config": {"name": "more", "deliver_subject": "more", "` + setting + `": true}}`
				if answer := backend.ask("CONSUMER."+call, body); !strings.Contains(answer, "would not count it") {
					t.Errorf("%s with %s got %s", call, setting, answer)
				}
			}
		}
	})

	t.Run("a flood stays off the route of revocations", func(t *testing.T) {
		before := systemRouteBytes(t, cluster)
		subjects := []string{"$JS.API.STREAM.INFO.jobs", "$JS.API.NONSENSE", "$JS.API.DIRECT.GET.missing", jsapi.Asked + "INFO", jsapi.Unlimited + "INFO"}
		for _, subject := range subjects {
			for range 5 {
				check(t, backend.PublishRequest(subject, "$SYS.REQ.ACCOUNT.PING.STATZ", large))
			}
		}
		backend.awaitAPI()
		if sent := systemRouteBytes(t, cluster) - before; sent > 2*int64(len(large)) {
			t.Errorf("the nodes sent each other %d bytes", sent)
		}
		if strings.Contains(log.String(), "Permissions Violation") {
			t.Errorf("the backend has written to the log:\n%s", &log)
		}
	})

	t.Run("so does what a stream sends to the system account", func(t *testing.T) {
		before := systemRouteBytes(t, cluster)
		for _, question := range []string{"ACCOUNT.PING.STATZ", "ACCOUNT.PING.CONNZ", "SERVER.PING.CONNZ", "USER.INFO"} {
			echo, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Name: "echo", AckPolicy: jetstream.AckNonePolicy})
			check(t, err)
			cluster.AwaitInterest()
			check(t, backend.PublishRequest("$JS.API.CONSUMER.MSG.NEXT.jobs.echo", "$SYS.REQ."+question, nil))
			natstest.Eventually(t, "the delivery to "+question, func() bool {
				info, err := echo.Info(ctx)
				return err == nil && info.NumPending == 0
			})
			check(t, stream.DeleteConsumer(ctx, "echo"))
		}
		if sent := systemRouteBytes(t, cluster) - before; sent > int64(len(large)) {
			t.Errorf("the nodes sent each other %d bytes", sent)
		}
	})

	t.Run("pulls outlast updates of the account, and need no gateway", func(t *testing.T) {
		gw.Mint(accounts.TokenRequest{Root: "p.a", Actor: "second", Grants: pubSub("#"), JetStream: true})
		gw.Stop()
		cluster.AwaitInterest()
		if _, err := bucket.Get(ctx, "plan.name"); !errors.Is(err, nats.ErrNoResponders) {
			t.Errorf("got %v for a get that no gateway has passed on", err)
		}
		job, err := worker.Next()
		check(t, err)
		check(t, job.DoubleAck(ctx))
		if job.Subject() != "jobs.one" {
			t.Errorf("the job is on %s", job.Subject())
		}
	})
}

func TestABackupIsRestoredOnlyIfItFitsTheAllowance(t *testing.T) {
	for _, replicated := range []bool{false, true} {
		t.Run(fmt.Sprint("replicated: ", replicated), func(t *testing.T) {
			gw, _ := startWarehouse(t)
			allow := func(mayRestore bool, status int) {
				const scope = `{"name": "C", "limits": {"jetstream": {"maxBytes": 1000000, "maxConsumers": 2, "replicated": %v, "mayRestore": %v}}}`
				asAdmin(t, gw, "PUT /v1/projects/p/scopes/c", fmt.Sprintf(scope, replicated, mayRestore)).want(status)
			}
			allow(false, 201)
			backend := openStreams(t, gw, "p.c")
			want := func(replicas int, state, reason string) {
				t.Helper()
				answer := backend.ask("STREAM.RESTORE.jobs", fmt.Sprintf(`{"config": {"name": "jobs", "num_replicas": %d}, "state": {%s}}`, replicas, state))
				if !strings.Contains(answer, reason) {
					t.Errorf("%s got %s, want %q", state, answer, reason)
				}
			}
			backend.add(jetstream.StreamConfig{Name: "jobs", MaxBytes: 1000})
			want(1, "", "limits.jetstream.mayRestore")
			allow(true, 200)
			// Only NATS knows that the name is taken, so that answer shows a call that was passed on.
			want(1, `"bytes": 999000, "consumer_count": 2`, "already in use")
			want(1, `"bytes": 999001`, "leaves 999000 for each replica")
			want(3, `"bytes": 333001`, "leaves 333000 for each replica")
			want(1, `"consumer_count": 3`, "maxConsumers is 2")

			backend.add(jetstream.StreamConfig{Name: "full"})
			_, err := backend.js.Publish(t.Context(), "full", make([]byte, 600_000))
			check(t, err)
			want(1, `"bytes": 400000`, "limits.jetstream.maxBytes")

			answers := backend.Listen("answers")
			for _, name := range []string{"one", "two", "three"} {
				body := `{"config": {"name": "` + name + `", "storage": "file"}, "state": {"bytes": 300000}}`
				check(t, backend.PublishRequest("$JS.API.STREAM.RESTORE."+name, "answers", []byte(body)))
			}
			var all string
			for range 3 {
				answer, err := answers.NextMsg(30 * time.Second)
				check(t, err)
				all += string(answer.Data)
			}
			if strings.Count(all, "deliver_subject") != 1 || strings.Count(all, "limits.jetstream.maxBytes") != 2 {
				t.Errorf("three restores at once, of which one fits, got %s", all)
			}
			allow(false, 200)
			want(1, "", "limits.jetstream.mayRestore")
		})
	}
}

func TestABackendThatCallsTooFastIsToldItsLimit(t *testing.T) {
	gw, _ := startWarehouse(t)
	backend, neighbour := openStreams(t, gw, "p.a"), openStreams(t, gw, "p.b")
	backend.add(jetstream.StreamConfig{Name: "big"})
	_, err := backend.js.Publish(t.Context(), "big", make([]byte, 700_000))
	check(t, err)
	const calls = 400
	answers := backend.Listen("answers.*")
	for i := range calls {
		check(t, backend.PublishRequest("$JS.API.STREAM.MSG.GET.big", "answers."+strconv.Itoa(i), []byte(`{"seq": 1}`)))
	}
	neighbour.add(jetstream.StreamConfig{Name: "meanwhile"})
	refused := 0
	for range calls {
		answer, err := answers.NextMsg(30 * time.Second)
		check(t, err)
		if len(answer.Data) < 1000 {
			backend.wantRefusal("4 at a time", errors.New(string(answer.Data)))
			refused++
		}
	}
	if refused < calls/2 || refused == calls {
		t.Errorf("%d calls of %d were refused", refused, calls)
	}
}

// The frozen gateway's connection holds the last place that maxConnections leaves.
func TestAnotherGatewayTakesOverABackendsCalls(t *testing.T) {
	t.Parallel()
	node := natstest.Operator(t, 1)
	link := natstest.NewProxy(t, node.URL())
	first := gatewaytest.Start(t, gatewaytest.On(node, "nats://"+link.Addr()))
	first.Apply(strings.Replace(warehouse, "maxConsumers: 2}", "maxConsumers: 2}, maxConnections: 1", 1))
	token := first.Mint(accounts.TokenRequest{Root: "p.a", Actor: "backend", Grants: pubSub("#"), JetStream: true})
	backend := streamsUserAt(t, node.URL(), token)
	backend.add(jetstream.StreamConfig{Name: "jobs"})
	natstest.Eventually(t, "the mint's own login to end", func() bool {
		_, err := natstest.TryDirect(t, node.URL(), token.Token, token.InboxPrefix)
		return err == nil
	})
	if _, err := natstest.TryDirect(t, node.URL(), token.Token, token.InboxPrefix); err == nil {
		t.Error("a third backend got in")
	}
	second := gatewaytest.Start(t, gatewaytest.On(node))

	link.Stall()
	backend.awaitAPI()
	for range 20 { // none of these may go to the frozen gateway
		backend.held("jobs")
	}

	link.Restore()
	natstest.Eventually(t, "the first gateway to return", func() bool { return first.Accounts().Ready() == nil })
	second.Stop()
	backend.awaitAPI()
}

func TestBackendsCannotKeepGatewaysOutOfACompanion(t *testing.T) {
	gw, node := startWarehouse(t)
	asAdmin(t, gw, "PATCH /v1/projects/p/scopes/a", `{"limits": {"maxConnections": 1}}`).want(200)
	first := openStreams(t, gw, "p.a")
	first.add(jetstream.StreamConfig{Name: "jobs"})
	takeAPlace := func() {
		natstest.Eventually(t, "a backend to take a gateway's place", func() bool {
			_, err := natstest.TryDirect(t, node.URL(), first.token.Token, first.token.InboxPrefix)
			return err == nil
		})
	}
	takeAPlace()
	asAdmin(t, gw, "PATCH /v1/projects/p/scopes/a", `{"limits": {"jetstream": {"maxBytes": 1000}}}`).want(200)
	awaitSetAside(t, gw, func(bytes int64) bool { return bytes == 1_001_000 })

	gw.Stop()
	takeAPlace()
	gw.Resume()
	first.WaitClosed()
	back := openStreams(t, gw, "p.a")
	back.awaitAPI()
	_, err := back.js.Publish(t.Context(), "jobs", nil)
	check(t, err)
}
