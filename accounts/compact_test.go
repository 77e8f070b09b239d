package accounts

import (
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/scopewire/scopewire/internal/natstest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// openOn returns a store that runs no loops, so it compacts and reads only when told to.
func openOn(t *testing.T, cluster *natstest.Cluster) *Store {
	t.Helper()
	dial := func(options ...nats.Option) (*nats.Conn, error) { return nats.Connect(cluster.URL(), options...) }
	s, err := Open(t.Context(), Config{Keys: cluster.Keys, Dial: dial, Log: slog.New(slog.DiscardHandler)})
	must(t, err)
	t.Cleanup(s.Close)
	return s
}

// putThenDelete stores 300 records that stay, and so many that are deleted again.
func putThenDelete(t *testing.T, s *Store, deleted int) {
	t.Helper()
	_, err := s.transact(t.Context(), func(x *tx) error {
		for i := range 300 + deleted {
			x.put(gatewayRecord{ID: fmt.Sprint(i)}, kindGateway, fmt.Sprint(i))
		}
		return nil
	})
	must(t, err)
	_, err = s.transact(t.Context(), func(x *tx) error {
		for i := range deleted {
			x.delete(kindGateway, fmt.Sprint(300+i))
		}
		return nil
	})
	must(t, err)
}

func wantMessages(t *testing.T, s *Store, count uint64) jetstream.StreamState {
	t.Helper()
	stream, err := s.journal.streamState(t.Context())
	if must(t, err); stream.Msgs != count {
		t.Fatalf("the stream holds %d messages, want %d", stream.Msgs, count)
	}
	return stream
}

func TestMarkersGoOnlyWithAllBeforeThem(t *testing.T) {
	t.Parallel()
	cluster := natstest.Operator(t, 1)
	s := openOn(t, cluster)
	putThenDelete(t, s, 1500)
	lastDeletion := s.State().seq - 1
	js, err := jetstream.New(s.control)
	must(t, err)
	stream, err := js.Stream(t.Context(), stateStream)
	must(t, err)
	marker, err := stream.GetMsg(t.Context(), lastDeletion)
	if must(t, err); marker.Header.Get("KV-Operation") != "DEL" || marker.Header.Get(jetstream.MsgTTLHeader) != "" {
		t.Fatalf("a marker has the headers %v; one that expires lets NATS bring the value back", marker.Header)
	}

	must(t, s.compact(t.Context(), time.Now()))
	wantMessages(t, s, 300+1500+1)
	must(t, s.compact(t.Context(), time.Now().Add(markerLife)))
	if first := wantMessages(t, s, 300+1).FirstSeq; first <= lastDeletion {
		t.Errorf("the stream still starts at %d, before the markers that went", first)
	}
	if got := len(openOn(t, cluster).State().Gateways()); got != 300 {
		t.Errorf("a new reader finds %d records", got)
	}
}

func TestWhatAnEarlierReleaseWroteIsWrittenAgainOnce(t *testing.T) {
	t.Parallel()
	cluster := natstest.Operator(t, 1)
	s := openOn(t, cluster)
	_, err := s.transact(t.Context(), func(x *tx) error {
		x.put(gatewayRecord{ID: "300"}, kindGateway, "300")
		return nil
	})
	must(t, err)
	lagging := openOn(t, cluster)
	putThenDelete(t, s, 5)
	earlierHead, err := encode(head{Store: s.State().head.Store})
	must(t, err)
	earlierEnd, err := s.journal.commit(t.Context(), s.State().seq, []stored{{key: headKey, data: earlierHead}})
	must(t, err)
	_, err = s.transact(t.Context(), func(x *tx) error {
		x.delete(kindGateway, "0")
		return nil
	})
	must(t, err)

	must(t, s.compact(t.Context(), time.Now()))
	after := wantMessages(t, s, 300+5+1)
	if after.FirstSeq <= earlierEnd {
		t.Errorf("the stream starts at %d, and the earlier release wrote up to %d", after.FirstSeq, earlierEnd)
	}
	must(t, s.compact(t.Context(), time.Now()))
	if wantMessages(t, s, 300+5+1).LastSeq != after.LastSeq {
		t.Error("the records were written a second time")
	}
	if must(t, lagging.Sync(t.Context())); len(lagging.State().Gateways()) != 299 {
		t.Errorf("a reader that was behind has %d records", len(lagging.State().Gateways()))
	}
}
