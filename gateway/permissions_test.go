package gateway_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"pgregory.net/rapid"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/testkit/gatewaytest"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/wiretest"
)

// Each case is a way in which NATS admits more than its permissions seem to say.
func TestDirectDoorTraps(t *testing.T) {
	t.Parallel()
	gw := gatewaytest.Start(t)
	gw.Apply(desk("p"))
	url := gw.NATSURL()
	holder := func(t *testing.T, permission address.Permission, pattern string, queues ...string) *natstest.Direct {
		request := accounts.TokenRequest{Root: "p.north", Actor: t.Name(), Queues: queues, Grants: []address.Grant{}}
		if pattern != "" {
			request.Grants = append(request.Grants, address.Grant{Pattern: pattern, Permission: permission})
		}
		return direct(t, url, gw.Mint(request))
	}
	refuses := func(t *testing.T, d *natstest.Direct, action address.Permission, subject string, queue ...string) {
		t.Helper()
		do := func() { d.Send(subject, "x") }
		if action == address.Subscribe {
			do = func() { d.Listen(subject, queue...) }
		}
		if !d.Refused(do) {
			t.Errorf("NATS allowed %s on %s %v", action, subject, queue)
		}
	}

	t.Run("a final wildcard admits nothing deeper", func(t *testing.T) {
		reader, writer := holder(t, address.Subscribe, "a/+"), holder(t, address.Publish, "#")
		sub := reader.Listen("p.north.a.>")
		writer.Send("p.north.a.b.secret", "deep")
		writer.Send("p.north.a.b", "granted")
		natstest.Next(t, sub, "granted")
	})
	t.Run("a direction without grants is closed", func(t *testing.T) {
		refuses(t, holder(t, address.Subscribe, "a/#"), address.Publish, "p.north.a.b")
		refuses(t, holder(t, address.Publish, "a/#"), address.Subscribe, "p.north.a.b")
		nothing := holder(t, "", "")
		refuses(t, nothing, address.Publish, "p.north.a.b")
		refuses(t, nothing, address.Publish, "_INBOX.x.y")
		refuses(t, nothing, address.Subscribe, ">")
	})
	t.Run("the widest grant stays under the root", func(t *testing.T) {
		d := holder(t, address.PubSub, "#")
		for _, subject := range []string{"$SYS.REQ.ACCOUNT.PING.CONNZ", "$JS.API.INFO", "_SCOPEWIRE.presence", "p.south.a", "p.north.$shared.x", "p.north.$shared", "p.north.$scopes.a.b"} {
			refuses(t, d, address.Publish, subject)
		}
		for _, subject := range []string{">", "_INBOX.>", "_INBOX.*.*", "_R_.>", "_SCOPEWIRE.>", "p.*.a", "p.north.$services.x"} {
			refuses(t, d, address.Subscribe, subject)
		}
	})
	t.Run("queue groups need naming", func(t *testing.T) {
		refuses(t, holder(t, address.Subscribe, "jobs/#"), address.Subscribe, "p.north.jobs.a", "workers")
		named := holder(t, address.Subscribe, "#", "workers")
		refuses(t, named, address.Subscribe, "p.north.jobs.a", "others")
		refuses(t, named, address.Subscribe, "p.north.$shared.x", "workers")
		refuses(t, holder(t, address.Subscribe, "#", "*"), address.Subscribe, "p.north.$shared.x", "any")
		refuses(t, holder(t, address.Subscribe, "jobs/#", "*"), address.Subscribe, "p.north.>", "any")
		sub := named.Listen("p.north.jobs.a", "workers")
		holder(t, address.Publish, "jobs/a").Send("p.north.jobs.a", "job")
		natstest.Next(t, sub, "job")
	})
	t.Run("a forged reply subject gets no answer", func(t *testing.T) {
		victim := holder(t, address.Subscribe, "vault/x")
		vault := victim.Listen("p.north.vault.x")
		stock := holder(t, address.Subscribe, "svc/stock")
		calls, served := stock.Listen("p.north.svc.stock"), login(t, gw, gw.Token("p.north", "server", "#").Token)
		served.Want(frame{"type": "serve", "topic": "svc/door"}, frame{"type": "serving"})
		caller := holder(t, address.Publish, "svc/+")
		for _, subject := range []string{"p.north.svc.stock", "p.north.svc.door"} {
			check(t, caller.PublishRequest(subject, "p.north.vault.x", []byte("1")))
		}
		if call := natstest.Next(t, calls, "1"); !stock.Refused(func() { check(t, call.Respond([]byte("forged"))) }) {
			t.Error("the stock responder was allowed to answer on a subject outside its grants")
		}
		served.Send(frame{"type": "reply", "id": served.Expect(frame{"type": "request"})["id"], "data": "forged"})
		served.Publish("vault/x", 2)
		natstest.Next(t, vault, "2")
	})
	t.Run("no header of a client is passed on or believed", func(t *testing.T) {
		d := holder(t, address.PubSub, "h/#")
		sub, c := d.Listen("p.north.h.out"), login(t, gw, gw.Token("p.north", "eve", "h/#").Token, "h/+")
		c.Want(frame{"type": "publish", "topic": "h/out", "data": 1, "headers": frame{"Nats-Trace-Dest": "p.north.vault.x"}}, frame{"type": "published"})
		genuine := natstest.Next(t, sub, "1")
		for name := range genuine.Header {
			if !strings.HasPrefix(name, "Scopewire-") {
				t.Errorf("the gateway sent the header %s", name)
			}
		}
		c.Expect(frame{"address": "h/out", "from": "eve"})
		// An exact copy is dropped; a stamp on any other subject, payload or sender vouches for nothing.
		renamed := nats.Header{"Scopewire-Stamp": genuine.Header["Scopewire-Stamp"], "Scopewire-From": {"ann"}}
		check(t, d.PublishMsg(&nats.Msg{Subject: genuine.Subject, Header: genuine.Header, Data: genuine.Data}))
		for _, forged := range []*nats.Msg{
			{Subject: genuine.Subject, Header: genuine.Header, Data: []byte("2")},
			{Subject: "p.north.h.other", Header: genuine.Header, Data: genuine.Data},
			{Subject: genuine.Subject, Header: renamed, Data: genuine.Data},
			{Subject: genuine.Subject, Header: nats.Header{"Nats-Request-Info": {`{"acc":"` + gw.Token("p.south", "x").Account + `"}`}}, Data: []byte("3")},
		} {
			check(t, d.PublishMsg(forged))
			c.Expect(frame{"type": "message", "data": json.RawMessage(forged.Data), "from": nil, "fromRoot": nil})
		}
	})
	t.Run("a subject that spells no address is not delivered", func(t *testing.T) {
		d, c := holder(t, address.Publish, "s/#"), login(t, gw, gw.Token("p.north", "sam", "s/#").Token, "s/#")
		for _, subject := range []string{"s.*", "s.>", "s.%41", "s.a%2Fb", "s.%0A", "s.%2B", "s.%2A"} {
			d.Send("p.north."+subject, "1")
		}
		c.Expect(frame{"type": "message", "address": "s/*"})
		d.Send("p.north.s.end", "2")
		c.Message("s/#", 2)
	})
}

// The direct door is never wider than the gateway door, and is narrower only
// where NATS cannot express a grant safely.
func TestDoorsAgree(t *testing.T) {
	t.Parallel()
	gw := gatewaytest.Start(t)
	gw.Apply(strings.Replace(desk("p"), `"name": "Desk"`, `"name": "Desk", "limits": {"rateLimit": 0}`, 1))
	north := root("p", "north")
	literals := []string{"a", "b.c", "*"}
	var everywhere []string
	for depth, level := 0, []string{""}; depth < 3; depth++ {
		var next []string
		for _, prefix := range level {
			for _, segment := range literals {
				next = append(next, strings.TrimPrefix(prefix+"/"+segment, "/"))
			}
		}
		everywhere, level = append(everywhere, next...), next
	}
	everywhere = append(everywhere, "$services/a", "a/a/a/a")
	pattern := rapid.Custom(func(t *rapid.T) string {
		segments := rapid.SliceOfN(rapid.SampledFrom(append([]string{"+", "+", "a"}, literals...)), 0, 3).Draw(t, "segments")
		if len(segments) == 0 || rapid.IntRange(0, 2).Draw(t, "hash") == 0 {
			segments = append(segments, "#")
		}
		return strings.Join(segments, "/")
	})
	permission := rapid.SampledFrom([]address.Permission{address.Publish, address.Subscribe, address.PubSub})
	grant := rapid.Custom(func(t *rapid.T) address.Grant {
		return address.Grant{Pattern: pattern.Draw(t, "pattern"), Permission: permission.Draw(t, "permission")}
	})
	all := direct(t, gw.NATSURL(), gw.Token("p.north", "all", "#"))
	for seed := range 60 {
		grants := rapid.SliceOfN(grant, 0, 4).Example(seed)
		asked := append(rapid.SliceOfN(pattern, 3, 3).Example(seed+1000), "#")
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Log(grants)
			token := gw.Mint(accounts.TokenRequest{Root: "p.north", Actor: "holder", Grants: append([]address.Grant{}, grants...)})
			viaGateway, viaNATS := wiretest.Login(t, gw.URL, token.Token, wiretest.JSON), direct(t, gw.NATSURL(), token)
			granted := func(action address.Permission, addr string) bool {
				return !address.Forbidden(action, addr) && slices.ContainsFunc(grants, func(g address.Grant) bool {
					return g.Permission.Includes(action) && address.Overlap(g.Pattern, addr)
				})
			}
			for _, addr := range append([]string{"$shared/a", "$scopes/a/a"}, everywhere...) {
				door := viaGateway.Ask(frame{"type": "publish", "topic": addr, "data": 0})["type"] == "published"
				onNATS := !viaNATS.Refused(func() { check(t, viaNATS.Publish(north.Subject(addr), nil)) })
				if want := granted(address.Publish, addr); door != want || onNATS != want {
					t.Errorf("publish on %s: gateway %v, NATS %v, want %v", addr, door, onNATS, want)
				}
			}

			var subs []*nats.Subscription
			for _, g := range grants {
				asked = append(asked, g.Pattern)
			}
			for _, p := range append(asked, everywhere...) {
				viaGateway.Ask(frame{"type": "subscribe", "topic": p})
				// A direct client can also ask for more than any address spells.
				for _, subject := range append(north.Subjects(p), north.Subject(p)+".>") {
					if !strings.Contains(subject, ">.") {
						sub, err := viaNATS.SubscribeSync(subject)
						check(t, err)
						subs = append(subs, sub)
					}
				}
			}
			viaNATS.Sync()
			for _, addr := range everywhere {
				check(t, all.Publish(north.Subject(addr), []byte(`"`+addr+`"`)))
			}
			all.Sync()
			viaNATS.Sync()
			login(t, gw, gw.Token("p.north", "barrier", "end").Token).Publish("end", 0) // the relay has dispatched all before
			heardAtDoor, heardOnNATS := map[string]bool{}, map[string]bool{}
			for _, f := range viaGateway.Drain() {
				heardAtDoor[f.String("data")] = true
			}
			for _, sub := range subs {
				for pending, _, _ := sub.Pending(); pending > 0; pending-- {
					msg, err := sub.NextMsg(wiretest.Patience)
					check(t, err)
					heardOnNATS[strings.Trim(string(msg.Data), `"`)] = true
				}
			}
			for _, addr := range everywhere {
				want := granted(address.Subscribe, addr)
				underFinalPlus := slices.ContainsFunc(grants, func(g address.Grant) bool {
					return g.Permission.Includes(address.Subscribe) && strings.HasSuffix(g.Pattern, "+") && address.Overlap(g.Pattern+"/+/#", addr)
				})
				if heardAtDoor[addr] != want || heardOnNATS[addr] && !want || want && !heardOnNATS[addr] && !underFinalPlus {
					t.Errorf("delivery of %s: gateway %v, NATS %v, want %v", addr, heardAtDoor[addr], heardOnNATS[addr], want)
				}
			}
		})
	}
}
