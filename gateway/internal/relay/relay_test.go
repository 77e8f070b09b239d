package relay

import (
	"strconv"
	"testing"

	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

func TestALostConnectionIsFollowedByAGapAndThenByMessages(t *testing.T) {
	f := newFixture(t)
	r := f.open()
	_, h := f.listen(r)
	f.proxy.Cut()
	f.proxy.Restore()
	f.want(h, "gap")
	f.publish(r, "1")
	f.want(h, "1")
}

func TestListenersShareOneSubscriptionUntilTheLastCloses(t *testing.T) {
	f := newFixture(t)
	r := f.open()
	first, _ := f.listen(r)
	conn := r.status.Load().uplink.conn
	withOne := conn.NumSubscriptions()
	second, h := f.listen(r)
	first.Close()
	f.publish(r, "1")
	f.want(h, "1")
	withSecond := conn.NumSubscriptions()
	second.Close()
	if withNone := conn.NumSubscriptions(); withSecond != withOne || withNone != withOne-1 || len(r.feeds) != 0 {
		t.Errorf("subscriptions: %d, then %d, then %d, and %d feeds are left", withOne, withSecond, withNone, len(r.feeds))
	}
}

// NATS goes on picking a gateway for as long as its subscription is there.
func TestAStoppedMemberOfAPoolPassesItsShareOn(t *testing.T) {
	f := newFixture(t)
	here, there := f.open(), f.open()
	stopped, unheard := f.listen(here, Pool{Group: "workers"})
	_, h := f.listen(there, Pool{Group: "workers"})
	stopped.Stop()
	for i := range 40 {
		f.publish(here, strconv.Itoa(i))
		f.want(h, strconv.Itoa(i))
	}
	if len(unheard) > 0 {
		t.Errorf("the stopped member heard %q", <-unheard)
	}
}

func TestACopyOfAStampedMessageIsDropped(t *testing.T) {
	f := newFixture(t)
	r, direct := f.open(), f.direct()
	overheard := direct.Listen("p._.a")
	_, h := f.listen(r)
	f.publish(r, "1")
	f.must(direct.PublishMsg(natstest.Next(t, overheard, "1")))
	direct.Send("p._.a", "2")
	f.want(h, "1")
	f.want(h, "2")
}
