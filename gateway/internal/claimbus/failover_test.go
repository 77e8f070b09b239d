package claimbus

import (
	"testing"
	"time"

	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

func TestClaimsSurviveTheLossOfTheLeader(t *testing.T) {
	t.Parallel()
	cluster := natstest.JetStream(t, 3)
	table := acme(open(t, cluster.URL(), Config{Gateway: "one", Replicas: 3, Lease: longLease}))
	holder := connect(table, "a", "pad")
	holder.take(t, Request{Prefix: "pad.kept"})
	stream, err := table.bus.stream.State(t.Context())
	must(t, err)
	leader := -1
	for i := range 3 {
		if cluster.Server(i).Name() == stream.Leader {
			leader = i
		}
	}
	cluster.Stop(leader)
	stopped := time.Now()
	natstest.Eventually(t, "claims work again", func() bool { return holder.try(t, "pad.new") == nil })
	t.Log("claims worked again after", time.Since(stopped))
	must(t, table.Check(holder.Holder, Emit, "pad/kept"))
}
