package restore

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

func TestEditsGiveTheSameSetAsSavingItWhole(t *testing.T) {
	t.Parallel()
	cluster := natstest.JetStream(t, 1)
	here, there := open(t, cluster), open(t, cluster)
	random := rand.New(rand.NewPCG(1, 2))
	record, live := login(t, here, ""), map[string]Subscription{}
	for round := range 20 {
		for step := range 1 + random.IntN(300) {
			topic := fmt.Sprint("a/", random.IntN(40))
			if random.IntN(3) == 0 {
				delete(live, topic)
				record.Remove(topic)
			} else {
				live[topic] = Subscription{Topic: topic, Cursor: fmt.Sprint(round, step)}
				record.Put(live[topic])
			}
		}
		var want []Subscription
		for _, topic := range slices.Sorted(maps.Keys(live)) {
			want = append(want, live[topic])
		}
		if round == 0 {
			settle(t, here) // the other gateway asks only those whose entry it finds
		}
		copied, got, err := there.Open(t.Context(), "ACME", "alice", "", true)
		must(t, err)
		if encode(got) != encode(want) {
			t.Fatalf("round %d restored %v, want %v", round, got, want)
		}
		copied.Close(nil)
		settle(t, there)
	}
}

func TestOnlyAClientsEditRevivesASupersededRecord(t *testing.T) {
	t.Parallel()
	s := open(t, natstest.JetStream(t, 1))
	old := login(t, s, "id")
	old.Put(Subscription{Topic: "x"})
	old.Put(Subscription{Topic: "y"})
	reconnect(t, s, "id", "x", "y").Close(nil)
	old.Remove("y")
	reconnect(t, s, "id").Close(nil)
	old.Put(Subscription{Topic: "z"})
	reconnect(t, s, "id", "x", "z")
}
