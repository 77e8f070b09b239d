package gateway_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/wiretest"
)

// Each message reaches exactly the roots that the links allow, once, at both doors.
func TestRandomLinks(t *testing.T) {
	t.Parallel()
	gw := gatewaytest.Start(t)
	store := gw.Accounts()
	patterns := []string{"a", "a/#", "a/+", "a/x", "a/x/#", "a/+/y", "a/+/+", "b/#", "b/x/y"}
	addresses := []string{"a", "a/x", "a/y", "a/x/y", "a/y/y", "b", "b/x/y", "c/x"}
	for seed := range uint64(8) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random, slug := rand.New(rand.NewPCG(seed, 0)), fmt.Sprint("p", seed)
			gw.Apply(desk(slug))
			roots := []address.Root{root(slug, "north"), root(slug, "south"), root(slug, "east"), root(slug, "")}
			type edge struct {
				from, to      address.Root
				name, pattern string
			}
			var edges []edge
			for i := range 10 {
				pair := random.Perm(len(roots))
				e := edge{roots[pair[0]], roots[pair[1]], fmt.Sprint("l", i), patterns[random.IntN(len(patterns))]}
				done{t}.put(store.PutExport(t.Context(), e.from, accounts.Export{Name: e.name, Kind: "stream", Address: e.pattern, To: []string{e.to.String()}}))
				if random.IntN(6) == 0 {
					continue // offered, and never accepted
				}
				_, _, err := store.PutImport(t.Context(), e.to, accounts.Import{Name: e.name, From: e.from.String(), Export: e.name})
				if errors.Is(err, fault.Conflict) {
					continue
				}
				check(t, err)
				switch random.IntN(8) {
				case 0:
					done{t}.change(store.DeleteExport(t.Context(), e.from, e.name))
				case 1:
					done{t}.change(store.DeleteImport(t.Context(), e.to, e.name))
				default:
					edges = append(edges, e)
				}
			}
			t.Log(edges)
			clients, directs := map[address.Root]*wiretest.Client{}, map[address.Root]*natstest.Direct{}
			subs, want := map[address.Root]*nats.Subscription{}, map[address.Root]map[string]int{}
			for _, r := range roots {
				token := gw.Token(r.String(), "x", "#")
				clients[r], directs[r], want[r] = login(t, gw, token.Token, "#"), direct(t, gw.NATSURL(), token), map[string]int{}
				subs[r] = directs[r].Listen(r.String() + ".>")
			}
			for _, r := range roots {
				for _, addr := range addresses {
					data := r.String() + " " + addr
					clients[r].Publish(addr, data)
					want[r][addr+" "+data]++
					for _, e := range edges {
						if e.from == r && address.Overlap(e.pattern, addr) {
							literals := e.pattern[:strings.IndexAny(e.pattern+"/#", "+#")-1]
							want[e.to]["$shared/"+e.name+addr[len(literals):]+" "+data]++
						}
					}
				}
			}
			for _, r := range roots {
				atDoor, onNATS := map[string]int{}, map[string]int{}
				directs[r].Sync()
				for pending, _, _ := subs[r].Pending(); pending > 0; pending-- {
					msg, err := subs[r].NextMsg(wiretest.Patience)
					check(t, err)
					addr, err := r.Address(msg.Subject)
					check(t, err)
					onNATS[addr+" "+strings.Trim(string(msg.Data), `"`)]++
				}
				for _, f := range barrier(clients[r]) {
					atDoor[f.String("address")+" "+f.String("data")]++
				}
				delete(atDoor, "barrier 0")
				if !maps.Equal(atDoor, want[r]) || !maps.Equal(onNATS, want[r]) {
					t.Errorf("%s\ngateway %v\nNATS    %v\nwant    %v", r, atDoor, onNATS, want[r])
				}
			}
		})
	}
}
