package presence_test

import (
	"bytes"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/scopewire/scopewire/gateway/internal/presence"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/wire"
)

func TestRootsWithTheSameNamesSeeNothingOfEachOther(t *testing.T) {
	w := newWorld(t)
	a, b := w.gateway("a"), w.gateway("b")
	acme, globex := a.root("acme"), a.root("globex")
	alice := acme.join("alice")
	globex.join("alice").ws.CloseNow()
	b.root("globex").join("mallory")
	globex.wantMembers("mallory")
	b.root("acme").join("bob")
	alice.wantArrival("bob")
	alice.wantList("alice", "bob")
}

func TestTabsAreOneMember(t *testing.T) {
	w := newWorld(t)
	a, b := w.gateway("a").root("acme"), w.gateway("b").root("acme")
	bob := a.join("bob")
	b.wantMembers("bob")
	first := b.join("alice")
	bob.wantArrival("alice")
	second := a.join("alice")
	bob.wantEvent("update", "alice")
	third := a.join("alice")
	bob.wantEvent("update", "alice")
	third.send(`{"type":"presence","roomId":"general","data":"typing"}`)
	bob.wantEvent("update", "alice", `"typing"`)
	bob.wantList("alice", "bob")

	third.ws.CloseNow()
	bob.wantEvent("update", "alice", `"presence":{}`)
	second.ws.CloseNow()
	bob.wantEvent("update", "alice")
	// A gateway's changes arrive in order, so b now knows that its tab is the last.
	a.join("carol")
	bob.wantArrival("carol")
	b.wantMembers("alice", "bob", "carol")
	first.ws.CloseNow()
	bob.wantEvent("leave", "alice")
	bob.wantList("bob", "carol")
	w.wantHooks("acme +bob chat/general", "acme +alice chat/general", "acme +carol chat/general", "acme -alice chat/general")
}

func TestLeavingTwoGatewaysAtOnceIsReportedOnce(t *testing.T) {
	w := newWorld(t)
	nodes := []*node{w.gateway("a"), w.gateway("b")}
	a, b := nodes[0].root("acme"), nodes[1].root("acme")
	tabs := []*tab{a.join("alice")}
	b.wantMembers("alice")
	tabs = append(tabs, b.join("alice"))
	tabs[0].wantEvent("update", "alice")
	for _, n := range nodes {
		n.proxy.Stall()
	}
	for _, tb := range tabs {
		tb.send(`{"type":"leavePresence","roomId":"general"}`)
		tb.want(`"presenceLeft"`)
	}
	for _, n := range nodes {
		n.proxy.Restore()
	}
	a.wantMembers()
	b.wantMembers()
	a.Close()
	b.Close()
	w.wantHooks("acme +alice chat/general", "acme -alice chat/general")
}

func TestMembersOfAKilledGatewayLeaveOnce(t *testing.T) {
	w := newWorld(t)
	w.beatInterval = 150 * time.Millisecond
	killed := w.gateway("a")
	a, b, c := killed.root("acme"), w.gateway("b").root("acme"), w.gateway("c").root("acme")
	bob := b.join("bob")
	a.join("alice")
	bob.wantArrival("alice")
	c.wantMembers("alice", "bob")
	w.wantHooks("acme +alice chat/general", "acme +bob chat/general")

	a.muted.Store(true)
	killed.proxy.Cut()
	restarted := w.gateway("a2").root("acme")
	bob.wantEvent("leave", "alice")
	c.wantMembers("bob")
	restarted.wantMembers("bob")
	bob.wantList("bob")
	w.wantHooks("acme +alice chat/general", "acme +bob chat/general", "acme -alice chat/general")
	// Its own silence does not make the gateway that is cut off drop the others.
	a.wantMembers("alice", "bob")

	// It had only seemed dead.
	killed.proxy.Restore()
	bob.wantArrival("alice")
	restarted.wantMembers("alice", "bob")
	w.wantHooks("acme +alice chat/general", "acme +bob chat/general", "acme -alice chat/general", "acme +alice chat/general")
}

func TestLostMessagesAreMadeUpFor(t *testing.T) {
	w := newWorld(t)
	a, b := w.gateway("a").root("acme"), w.gateway("b").root("acme")
	alice := a.join("alice")
	b.wantMembers("alice")
	lose := func(change func()) {
		before := a.bus.lost.Load()
		a.bus.lossy.Store(true)
		change()
		natstest.Eventually(t, "a lost message", func() bool { return a.bus.lost.Load() > before })
		a.bus.lossy.Store(false)
	}
	lose(func() { alice.ws.CloseNow(); a.wantMembers() })
	a.join("bob") // reveals the gap
	b.wantMembers("bob")
	lose(func() { a.join("carol") })
	b.Resync()
	b.wantMembers("bob", "carol")
	a.Close()
	b.wantMembers()
}

func TestLargeRoomsAreChunkedAndTruncated(t *testing.T) {
	w := newWorld(t)
	a := w.gateway("a").root("acme")
	const count = 200
	var actors []string
	for i := range count {
		actors = append(actors, fmt.Sprintf("u%03d", i))
		tb := a.connect(actors[i], wire.JSON)
		tb.send(`{"type":"presence","roomId":"general","data":%q}`, strings.Repeat("x", presence.MaxDataBytes-2))
		tb.wantArrival(actors[i])
	}
	b := w.gateway("b").root("acme")
	b.wantMembers(actors...)
	for _, format := range []wire.Format{wire.JSON, wire.MsgPack} {
		tb := b.connect("boss", format) // refuses a frame over 1 MiB
		for _, kind := range []string{"getPresence", "getLobbyPresence"} {
			tb.send(`{"type":%q,"roomId":"general","lobbyId":"all"}`, kind)
			tb.want(`"truncated":true`, `"total":200`, `"u100"`)
		}
	}
	a.Close()
}

func TestAThousandJoins(t *testing.T) {
	w := newWorld(t)
	doors := []*door{w.gateway("a").root("acme"), w.gateway("b").root("acme")}
	watcher := doors[0].join("watcher")
	tabs := make([]*tab, 1000)
	for i := range tabs {
		tabs[i] = doors[i%2].connect(fmt.Sprint("u", i), wire.MsgPack)
	}
	var joins sync.WaitGroup
	for _, tb := range tabs {
		joins.Go(func() { tb.send(`{"type":"presence","roomId":"general","data":{}}`) })
	}
	joins.Wait()
	joined := 0
	for range 2 * len(tabs) {
		joined += bytes.Count(watcher.read(), []byte(`"event":"join"`))
	}
	if joined != len(tabs) {
		t.Errorf("the watcher saw %d joins", joined)
	}
	for _, d := range doors {
		natstest.Eventually(t, "all members", func() bool {
			members, _ := d.List(t.Context(), "chat/general")
			return len(members) == len(tabs)+1
		})
	}
	for _, d := range doors {
		d.Close()
	}
}
