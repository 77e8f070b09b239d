package root

import (
	"sync"
	"testing"

	"github.com/scopewire/scopewire/gateway/internal/message"
)

func TestAnotherKindOfDoorGetsEveryKindOfDelivery(t *testing.T) {
	f := newFixture(t)
	ann, gus := f.login(f.tokens["ann"]), f.login(f.tokens["gus"])
	kept := publication(messages, "1")
	kept.Retain = true
	_, err := f.set.Publish(t.Context(), f.stored("acme"), kept)
	f.must(err)
	ann.subscribe(messages)
	gus.subscribe(messages)
	f.must(ann.Publish(publication("chat/acme/general/messages", "2"), nil))
	ann.want(messages+" retained key 1", messages+" live ann 2")

	var start Opened
	f.must(ann.Subscribe(Wanted{Topic: journal}, func(opened Opened) { start = opened }))
	f.must(ann.Publish(publication(journal, "3"), nil))
	ann.want(journal + " live ann 3")
	f.must(ann.Subscribe(Wanted{Topic: journal, Cursor: start.Cursor}, func(opened Opened) { ann.say("recovered", opened.Recovered) }))
	ann.want("recovered true", journal+" replayed ann 3")

	f.must(gus.Publish(publication(messages, "4"), nil))
	gus.want(messages + " live gus 4")
	f.takeSubscribing("gus")
	gus.want(messages + " ended not_authorized")
}

// History does not wait for a delivery in progress when a subscription closes. Its
// own pace seldom shows that, so the test delivers in its place.
func TestNothingFromHistoryFollowsUnsubscribe(t *testing.T) {
	f := newFixture(t)
	ann := f.login(f.tokens["ann"])
	for range 160 {
		ann.subscribe(journal)
		sink := historySink{ann.find(subscriptionKey{topic: journal})}
		var delivering sync.WaitGroup
		delivering.Go(func() {
			for range 500 {
				sink.Live(&message.Message{Address: journal, Cursor: "stored"}, nil)
			}
		})
		ann.want(journal + " live")
		ann.Unsubscribe(journal, false)
		ann.say("unsubscribed")
		delivering.Wait()
		for line := <-ann.out; line != "unsubscribed"; {
			line = <-ann.out
		}
		if len(ann.out) > 0 {
			t.Fatalf("after the end came %q", <-ann.out)
		}
	}
}
