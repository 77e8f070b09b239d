//go:build unix

package integration

import (
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/scopewire/scopewire/client"
	"github.com/scopewire/scopewire/integration/internal/rig"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

// It runs on the oldest NATS too, since a companion's mappings and its import from itself are unusual.
func TestTwoGatewaysHandOverABackendsCalls(t *testing.T) {
	takeTurn(t)
	cluster, one, _, _ := pair(t)
	_, _, err := one.API.PatchScope(bounded(t), "harbor", "west", client.Patch{"limits": client.Patch{"jetstream": client.Patch{"maxBytes": 1 << 20}}})
	rig.Check(t, err)
	token := must(one.API.Mint(bounded(t), client.TokenRequest{Root: west, Actor: "backend", Grants: []client.Grant{{Pattern: "#", Permission: "pubSub"}}, JetStream: true}))
	backend := natstest.NewDirect(t, cluster.Nodes[0].URL, token.Token, token.InboxPrefix)
	js := must(jetstream.New(backend.Conn))
	bucket := must(js.CreateKeyValue(bounded(t), jetstream.KeyValueConfig{Bucket: "settings"}))
	must(bucket.PutString(bounded(t), "plan", "gold"))
	reader := must(js.CreateConsumer(bounded(t), "KV_settings", jetstream.ConsumerConfig{Durable: "reader"}))
	if !backend.Refused(func() { rig.Check(t, backend.Publish("$JS.UNLIMITED.API.INFO", nil)) }) {
		t.Error("the backend can go round the gateway")
	}

	one.Stop()
	natstest.Eventually(t, "the other gateway to pass calls on", func() bool {
		_, err := backend.Request("$JS.API.INFO", nil, nats.DefaultTimeout)
		return err == nil
	})
	if value := must(bucket.Get(bounded(t), "plan")).Value(); string(value) != "gold" {
		t.Errorf("the key holds %q", value)
	}
	if value := must(reader.Next()).Data(); string(value) != "gold" {
		t.Errorf("the consumer gave %q", value)
	}
}
