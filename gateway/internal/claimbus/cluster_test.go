package claimbus

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

func TestClaimAndReleaseAreLinearizable(t *testing.T) {
	prefixes := [...]string{"a.", "a.b.", "a.c.", "a.b.d."}
	type call struct {
		prefix  int
		release bool
	}
	type state struct {
		held  [len(prefixes)]bool
		fence [len(prefixes)]uint64
	}
	// A client holds one prefix at a time. The output is the fence, or zero for a refusal.
	model := porcupine.Model{
		Init: func() any { return state{} },
		Step: func(before, input, output any) (bool, any) {
			s, in, fence := before.(state), input.(call), output.(uint64)
			if in.release {
				s.held[in.prefix] = false
				return before.(state).held[in.prefix], s
			}
			for i, p := range prefixes {
				if s.held[i] && (strings.HasPrefix(p, prefixes[in.prefix]) || strings.HasPrefix(prefixes[in.prefix], p)) {
					return fence == 0, s
				}
			}
			grew := fence > s.fence[in.prefix]
			s.held[in.prefix], s.fence[in.prefix] = true, fence
			return grew, s
		},
	}
	cluster := natstest.JetStream(t, 3)
	var clients []*client
	for i := range 3 {
		table := acme(open(t, cluster.NodeURL(i), Config{Gateway: fmt.Sprint("g", i), Replicas: 3, Lease: longLease}))
		clients = append(clients, connect(table, "svc", "a"), connect(table, "svc", "a"))
	}
	start := time.Now()
	histories := make([][]porcupine.Operation, len(clients))
	var wg sync.WaitGroup
	for id, c := range clients {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(id)))
			var in call
			for range 40 {
				if !in.release {
					in.prefix = random.IntN(len(prefixes))
				}
				prefix, began := strings.TrimSuffix(prefixes[in.prefix], "."), time.Since(start)
				var entry Entry
				var err error
				if in.release {
					err = c.Release(t.Context(), prefix)
				} else {
					entry, err = c.Claim(t.Context(), Request{Prefix: prefix})
					if errors.Is(err, fault.ClaimDenied) {
						err = nil
					}
				}
				if err != nil {
					t.Error(err)
					return
				}
				histories[id] = append(histories[id], porcupine.Operation{
					ClientId: id, Input: in, Output: entry.Fence, Call: int64(began), Return: int64(time.Since(start)),
				})
				in.release = entry.Fence != 0
			}
			if in.release {
				began := time.Since(start)
				if err := c.Release(t.Context(), strings.TrimSuffix(prefixes[in.prefix], ".")); err != nil {
					t.Error(err)
				}
				histories[id] = append(histories[id], porcupine.Operation{
					ClientId: id, Input: in, Output: uint64(0), Call: int64(began), Return: int64(time.Since(start)),
				})
			}
		})
	}
	wg.Wait()
	if history := slices.Concat(histories...); !porcupine.CheckOperations(model, history) {
		t.Fatalf("not linearizable: %+v", history)
	}
}

func TestCutOffGatewayLetsGoBeforeTheTakeOver(t *testing.T) {
	t.Parallel()
	for name, sever := range map[string]func(*natstest.Proxy){"cut": (*natstest.Proxy).Cut, "stalled": (*natstest.Proxy).Stall} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := natstest.JetStream(t, 1).URL()
			proxy := natstest.NewProxy(t, url)
			one := acme(open(t, proxy.Addr(), Config{Gateway: "one", Lease: 2 * time.Second}))
			two := acme(open(t, url, Config{Gateway: "two", Lease: longLease}))
			holder, far := connect(one, "a", "pad", "late", "gone"), connect(two, "b", "pad", "gone")
			held := holder.take(t, Request{Prefix: "pad"})
			far.take(t, Request{Prefix: "gone"})
			standby := far.standBy(t.Context(), t, "pad")

			sever(proxy)
			wantError(t, holder.try(t, "late"), fault.BrokerUnavailable, "")
			if got := receive(t, standby); got.err != nil || got.entry.Fence <= held.Fence {
				t.Fatalf("after fence %d the standby got %+v", held.Fence, got)
			}
			holder.wantAlreadyTold(t, "pad lease_lost")
			wantError(t, one.Check(holder.Holder, Emit, "pad/x"), fault.TopicClaimed, "")
			must(t, far.Release(t.Context(), "gone"))

			proxy.Restore()
			natstest.Eventually(t, "the gateway claims again", func() bool { return holder.try(t, "gone") == nil })
			wantError(t, holder.try(t, "pad"), fault.ClaimDenied, `"b"`)
			connect(two, "c", "late").take(t, Request{Prefix: "late", Wait: true})
		})
	}
}

func TestClaimsOfAKilledGatewayLapseAfterItsRestart(t *testing.T) {
	t.Parallel()
	url := natstest.JetStream(t, 1).URL()
	old := open(t, url, Config{Gateway: "old", Lease: 2 * time.Second})
	held := connect(acme(old), "a", "pad").take(t, Request{Prefix: "pad"})
	old.cfg.Conn.Close()
	restarted := acme(open(t, url, Config{Gateway: "new", Lease: longLease}))
	if got := connect(restarted, "a", "pad").take(t, Request{Prefix: "pad", Wait: true}); got.Fence <= held.Fence {
		t.Fatalf("fence %d follows %d", got.Fence, held.Fence)
	}
}

func TestClaimsSurviveARestartOfNATS(t *testing.T) {
	t.Parallel()
	cluster := natstest.JetStream(t, 1)
	one := acme(open(t, cluster.URL(), Config{Gateway: "one", Lease: longLease}))
	holder := connect(one, "a", "pad")
	holder.take(t, Request{Prefix: "pad.kept"})
	cluster.Stop(0)
	cluster.Start(0)
	natstest.Eventually(t, "claims work again", func() bool { return holder.try(t, "pad.new") == nil })
	must(t, one.Check(holder.Holder, Emit, "pad/kept"))
	wantPrefixes(t, acme(open(t, cluster.URL(), Config{Gateway: "two", Lease: longLease})), "pad.kept pad.new")
}

func TestNewerFormatIsRefused(t *testing.T) {
	one, _ := pair(t)
	msg := nats.NewMsg(subjectPrefix + keyRecord + "future_1.1")
	msg.Data = []byte(`{"v":2}`)
	_, err := one.bus.commit(t.Context(), nil, msg)
	must(t, err)
	wantError(t, connect(one, "a", "pad").try(t, "pad"), fault.BrokerUnavailable, "newer format")
	_, err = Open(t.Context(), Config{Conn: one.bus.cfg.Conn, Gateway: "three"})
	wantError(t, err, fault.BrokerUnavailable, "newer format")
}
