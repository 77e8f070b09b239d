package journal

import (
	"fmt"
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/scopewire/scopewire/internal/control/state"
	"github.com/scopewire/scopewire/internal/jstream"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/natsauth"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// openOn returns a journal that compacts and reads only when told to.
func openOn(t *testing.T, cluster *natstest.Cluster) *Journal {
	t.Helper()
	j := New(Config{
		Conn: cluster.Connect(t), Marks: MarkFile(filepath.Join(t.TempDir(), "mark")), Log: slog.New(slog.DiscardHandler),
		Keys: &natsauth.Keys{Secret: natsauth.NewSecret()}, Changed: func(_, _ *state.State, _ []string, applied func()) { applied() },
	})
	must(t, j.Open(t.Context(), 1))
	return j
}

// putThenDelete stores 300 records that stay, and so many that are deleted again.
func putThenDelete(t *testing.T, j *Journal, deleted int) {
	t.Helper()
	_, err := j.Transact(t.Context(), func(x *state.Tx) error {
		for i := range 300 + deleted {
			x.AddGateway(state.Gateway{ID: fmt.Sprint(i)})
		}
		return nil
	})
	must(t, err)
	_, err = j.Transact(t.Context(), func(x *state.Tx) error {
		for i := range deleted {
			x.RemoveGateways(fmt.Sprint(300 + i))
		}
		return nil
	})
	must(t, err)
}

func wantMessages(t *testing.T, j *Journal, count uint64) jstream.State {
	t.Helper()
	stream, err := j.stream.State(t.Context())
	must(t, err)
	if stream.Count != count {
		t.Fatalf("the stream holds %d messages, want %d", stream.Count, count)
	}
	return stream
}

func TestMarkersGoOnlyWithAllBeforeThem(t *testing.T) {
	t.Parallel()
	cluster := natstest.JetStream(t, 1)
	j := openOn(t, cluster)
	putThenDelete(t, j, 1500)
	lastDeletion := j.Seq() - 1
	js, err := jetstream.New(j.cfg.Conn)
	must(t, err)
	stream, err := js.Stream(t.Context(), stateStream)
	must(t, err)
	marker, err := stream.GetMsg(t.Context(), lastDeletion)
	must(t, err)
	if marker.Header.Get("KV-Operation") != "DEL" || marker.Header.Get(jetstream.MsgTTLHeader) != "" {
		t.Fatalf("a marker has the headers %v; one that expires lets NATS bring the value back", marker.Header)
	}

	must(t, j.Compact(t.Context(), time.Now()))
	wantMessages(t, j, 300+1500+1)
	must(t, j.Compact(t.Context(), time.Now().Add(markerLife)))
	if first := wantMessages(t, j, 300+1).First; first <= lastDeletion {
		t.Errorf("the stream still starts at %d, before the markers that went", first)
	}
	if got := len(openOn(t, cluster).State().Gateways()); got != 300 {
		t.Errorf("a new reader finds %d records", got)
	}
}

func TestWhatAnEarlierReleaseWroteIsWrittenAgainOnce(t *testing.T) {
	t.Parallel()
	cluster := natstest.JetStream(t, 1)
	j := openOn(t, cluster)
	_, err := j.Transact(t.Context(), func(x *state.Tx) error {
		x.AddGateway(state.Gateway{ID: "300"})
		return nil
	})
	must(t, err)
	lagging := openOn(t, cluster)
	putThenDelete(t, j, 5)
	must(t, j.stream.append(t.Context(), j.Seq(), nil, head{StreamID: j.latest.Load().head.StreamID}))
	earlierEnd := j.Seq() + 1
	_, err = j.Transact(t.Context(), func(x *state.Tx) error {
		x.RemoveGateways("0")
		return nil
	})
	must(t, err)

	must(t, j.Compact(t.Context(), time.Now()))
	after := wantMessages(t, j, 300+5+1)
	if after.First <= earlierEnd {
		t.Errorf("the stream starts at %d, and the earlier release wrote up to %d", after.First, earlierEnd)
	}
	must(t, j.Compact(t.Context(), time.Now()))
	if wantMessages(t, j, 300+5+1).Last != after.Last {
		t.Error("the records were written a second time")
	}
	must(t, lagging.Sync(t.Context()))
	if len(lagging.State().Gateways()) != 299 {
		t.Errorf("a reader that was behind has %d records", len(lagging.State().Gateways()))
	}
}
