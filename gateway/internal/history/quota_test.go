package history

import (
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/codec"
	"github.com/scopewire/scopewire/internal/project"
)

func TestEnforcingAQuotaCostsWhatItRemoves(t *testing.T) {
	t.Parallel()
	const topics, more = 4000, 550
	f := newFixture(t, 1)
	s := f.open()
	tooOld := f.cursorNow(s, acme, ticket(1))
	f.seed(s, acme, 1, topics, 0)
	recent := f.cursorNow(s, acme, ticket(1))
	f.quota = f.weight(s, acme) + 300
	f.publish(s, acme, room, 1, 1)
	f.settle(s, acme)

	before := s.config.UpkeepConn.Stats()
	for _, n := range span(topics+1, topics+more) {
		f.publish(s, acme, ticket(n), n, n)
	}
	f.settle(s, acme)
	after := s.config.UpkeepConn.Stats()
	// A pass reads what is new, what it removes and a few pages around the cut.
	if requests, read := after.OutMsgs-before.OutMsgs, after.InMsgs-before.InMsgs; requests > 40 || read > topics {
		t.Errorf("%d more messages among %d cost %d requests, and %d messages were read", more, topics, requests, read)
	}
	if held := f.weight(s, acme); held < f.quota-300 || held > f.quota+f.quota/32 {
		t.Errorf("the root holds %d bytes under a quota of %d", held, f.quota)
	}
	f.wantRecovered(s, acme, ticket(1), tooOld, false)
	f.wantRecovered(s, acme, ticket(1), recent, true)
}

func TestWhatIsPastItsLimitsGoesBeforeAnythingInsideTheQuota(t *testing.T) {
	t.Parallel()
	t.Run("from any replica", func(t *testing.T) { fillTheQuotaPastLimits(t, false) })
	t.Run("from the leader", func(t *testing.T) { fillTheQuotaPastLimits(t, true) })
}

func fillTheQuotaPastLimits(t *testing.T, isLeaderOnly bool) {
	f := newFixture(t, 1)
	f.quota = 20_000
	f.policies = map[string]project.History{"few": {MaxMessages: 2}, "brief": {MaxAge: project.Duration(time.Minute)}}
	gateways := []*Store{f.open(), f.open()}
	f.publish(gateways[0], acme, room, 1, 60)
	if isLeaderOnly {
		f.leaveOnlyTheLeader(gateways[0])
	}
	for n := range 150 {
		s := gateways[n%2]
		f.must(f.append(s, acme, "chat/general/few", numbered(n)))
		f.must(f.append(s, acme, "chat/general/brief", padded(n, 0, time.Hour)))
		f.settle(s, acme)
	}
	if got := f.readAll(gateways[0], acme, room, 100, 0, nil); !slices.Equal(got, span(1, 60)) {
		t.Errorf("of the messages that fit in the quota, these are left: %v", got)
	}
	if held := f.weight(gateways[0], acme); held > f.quota+f.quota/4 {
		t.Errorf("the root holds %d bytes", held)
	}
}

func TestALedgerFollowsAnotherGatewaysChanges(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.quota = 1 << 30
	var older atomic.Bool
	f.configure = func(c *Config) { c.BesideOlder = older.Load }
	writer, s := f.open(), f.open()
	ctx, random, u := t.Context(), rand.New(rand.NewPCG(3, 3)), writer.upkeepOf(acme)
	l := ledger{upkeep: s.upkeepOf(acme)}
	for step := range 80 {
		topic := f.topic(acme, ticket(random.IntN(3)))
		subject := u.subject(kindMessage, acme, address.Tokens(topic.Address))
		older.Store(false)
		switch action := random.IntN(16); action {
		case 0, 1, 2:
			topic.Policy.MaxMessages = 1 + random.Int64N(4)
			f.must(u.trim(ctx, topic, true))
		case 3, 4:
			f.must(writer.intake.writeGap(ctx, topic))
		case 5:
			other := ledger{upkeep: u}
			f.must(other.update(ctx))
			f.must(other.enforce(ctx, other.total()*3/4))
		case 6: // as the first release trims
			older.Store(true)
			oldest, err := u.first(ctx, subject)
			f.must(err)
			_, err = u.stream.Write(ctx, rollUp(&nats.Msg{Subject: u.topicLossSubject(acme, topic.Address), Data: codec.NewRecord(oldest.Seq)}))
			f.must(err)
			f.must(u.purge(ctx, subject, oldest.Seq))
		default:
			f.must(f.append(writer, acme, topic.Address, padded(step, random.IntN(120<<10), 0)))
		}
		l.distrustOlder()
		f.must(l.update(ctx))
		if got, want := l.total(), f.weight(s, acme); got != want {
			t.Fatalf("after step %d the ledger says %d bytes, and the root holds %d", step, got, want)
		}
	}
}

func TestThePeriodicPassCostsWhatHasExpired(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.policies = map[string]project.History{"few": {MaxMessages: 2}}
	s := f.open()
	f.seed(s, acme, 1, 5, 2*defaultAge)
	f.seed(s, acme, 6, 1000, 0)
	f.publish(s, acme, "chat/general/few", 1, 4)
	f.settle(s, acme)
	before := s.config.UpkeepConn.Stats().OutMsgs
	f.must(s.shardOf(acme).trimAll(t.Context()))
	if requests, left := s.config.UpkeepConn.Stats().OutMsgs-before, f.stored(s, acme); requests > 50 || left != 997 {
		t.Errorf("%d requests left %d messages, want 997", requests, left)
	}
}
