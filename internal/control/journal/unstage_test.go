package journal

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/scopewire/scopewire/internal/control/state"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

// The records in these tests are gateways, because those need nothing else.

// naming returns an edit that gives each id a record with its name, or with "" none.
func naming(names map[string]string) func(*state.Tx) error {
	return func(x *state.Tx) error {
		for id, name := range names {
			if name == "" {
				x.RemoveGateways(id)
			} else {
				x.AddGateway(state.Gateway{ID: id, Name: name, Level: state.OwnLevel})
			}
		}
		return nil
	}
}

func allNamed(count int, name string) map[string]string {
	names := map[string]string{}
	for i := range count {
		names[fmt.Sprint(i)] = name
	}
	return names
}

func wantNames(t *testing.T, who string, s *state.State, want map[string]string) {
	t.Helper()
	got := map[string]string{}
	for _, g := range state.LiveGateways(s) {
		got[g.ID] = g.Name
	}
	if !maps.Equal(got, want) {
		t.Fatalf("%s has %d records, want %d, or some differ", who, len(got), len(want))
	}
}

// betweenPieces runs the function once, after the first piece of j's next staged transaction.
func betweenPieces(j *Journal, do func()) {
	done := false
	j.cfg.Changed = func(_, after *state.State, _ []string, applied func()) {
		applied()
		if !done && state.HasStages(after) {
			done = true
			do()
		}
	}
}

func TestALargeChangeLetsOthersReadAndWriteAndComesIntoForceAtOnce(t *testing.T) {
	t.Parallel()
	cluster := natstest.JetStream(t, 1)
	j, other := openOn(t, cluster), openOn(t, cluster)
	var changed []int
	other.cfg.Changed = func(before, after *state.State, keys []string, applied func()) {
		applied()
		if grew := len(after.Gateways()) - len(before.Gateways()); grew > 0 {
			changed = append(changed, grew, len(keys))
		}
	}
	meanwhile := errors.New("nothing was staged")
	betweenPieces(j, func() {
		_, meanwhile = other.Transact(t.Context(), func(x *state.Tx) error {
			x.WriteAgain(state.Stored{Key: state.UnusedKey})
			return nil
		})
	})
	want := allNamed(2000, "new")
	_, err := j.TransactAnd(t.Context(), naming(want), func(Commit) { must(t, other.Sync(t.Context())) })
	must(t, err)
	must(t, meanwhile)
	if len(changed) != 2 || changed[0] != 2000 || changed[1] < 2000 {
		t.Errorf("the other gateway's records grew by, and it was told of: %v", changed)
	}
	fresh := openOn(t, cluster).State()
	wantNames(t, "a new reader", fresh, want)
	if state.HasStages(fresh) {
		t.Error("staged records are left, which an earlier release cannot read")
	}
}

func TestAStagedChangeThatLosesRunsAgainAndLeavesNothing(t *testing.T) {
	t.Parallel()
	cluster := natstest.JetStream(t, 1)
	j, rival := openOn(t, cluster), openOn(t, cluster)
	var rivalErr error
	betweenPieces(j, func() { _, rivalErr = rival.Transact(t.Context(), naming(map[string]string{"rival": "first"})) })
	_, err := j.Transact(t.Context(), func(x *state.Tx) error { return naming(allNamed(2000, fmt.Sprint("saw", x.Gateways())))(x) })
	must(t, err)
	must(t, rivalErr)
	want := allNamed(2000, "saw[rival]")
	want["rival"] = "first"
	wantNames(t, "a new reader", openOn(t, cluster).State(), want)
	if state.HasStages(j.State()) {
		t.Error("the first attempt's pieces are left")
	}
}

func TestAChangeWhosePiecesWereDroppedIsStagedAgain(t *testing.T) {
	t.Parallel()
	cluster := natstest.JetStream(t, 1)
	j, sweeper := openOn(t, cluster), openOn(t, cluster)
	var errs [2]error
	betweenPieces(j, func() {
		errs[0] = sweeper.Sync(t.Context())
		errs[1] = sweeper.UnstageAbandoned(t.Context(), time.Now().Add(time.Hour))
	})
	want := allNamed(2000, "new")
	_, err := j.Transact(t.Context(), naming(want))
	for _, err := range append(errs[:], err) {
		must(t, err)
	}
	wantNames(t, "a new reader", openOn(t, cluster).State(), want)
}

// A writer whose answer from NATS is late can read its piece and the piece's deletion at
// once, and then no step of its state shows either.
func TestAPieceThatWasDroppedBeforeItsWriterSawItIsStagedAgain(t *testing.T) {
	t.Parallel()
	cluster := natstest.JetStream(t, 1)
	j, sweeper := openOn(t, cluster), openOn(t, cluster)
	want, done := allNamed(2000, "new"), make(chan error)
	holdUp := sync.OnceFunc(j.installing.Lock)
	go func() {
		_, err := j.Transact(t.Context(), func(x *state.Tx) error {
			holdUp()
			return naming(want)(x)
		})
		done <- err
	}()
	natstest.Eventually(t, "the first piece", func() bool { return sweeper.Sync(t.Context()) == nil && state.HasStages(sweeper.State()) })
	dropErr := sweeper.UnstageAbandoned(t.Context(), time.Now().Add(time.Hour))
	known := j.latest.Load()
	next, changed, readErr := j.read(t.Context(), known, fromLeader)
	j.installing.Unlock()
	must(t, cmp.Or(dropErr, readErr))
	j.install(known, next, changed)
	must(t, <-done)
	wantNames(t, "a new reader", openOn(t, cluster).State(), want)
}

func TestWhatADeadWriterStagedIsClearedAwayLater(t *testing.T) {
	t.Parallel()
	cluster := natstest.JetStream(t, 1)
	j, dying, halfway := openOn(t, cluster), openOn(t, cluster), openOn(t, cluster)
	putThenDelete(t, j, 3000)
	_, err := j.Transact(t.Context(), naming(allNamed(300, "")))
	must(t, err)
	want := allNamed(1000, "in force")
	_, err = dying.transact(t.Context(), naming(want))
	must(t, err)
	must(t, halfway.Sync(t.Context()))
	betweenPieces(halfway, halfway.cfg.Conn.Close)
	if _, err := halfway.transact(t.Context(), naming(allNamed(2000, "never"))); err == nil {
		t.Fatal("a writer with no connection committed")
	}

	must(t, j.Sync(t.Context()))
	before := j.Seq()
	must(t, j.UnstageAbandoned(t.Context(), time.Now()))
	must(t, j.Compact(t.Context(), time.Now()))
	if j.Seq() != before {
		t.Fatal("staged records were touched while their writers might live")
	}
	due := state.NextDeadline(j.State(), state.KindPrefixes(), time.Now())
	must(t, j.UnstageAbandoned(t.Context(), due.Add(time.Minute)))
	if due.IsZero() || state.HasStages(j.State()) {
		t.Fatalf("staged records are left a minute after %v", due)
	}
	must(t, j.Compact(t.Context(), time.Now().Add(markerLife)))
	wantMessages(t, j, 1000+1)
	wantNames(t, "a new reader", openOn(t, cluster).State(), want)
}

func TestLargeRecordsAreStagedToo(t *testing.T) {
	t.Parallel()
	cluster := natstest.JetStream(t, 1)
	want := allNamed(5, strings.Repeat("<", 1000<<10/len(`\u003c`)-20))
	done, err := openOn(t, cluster).transact(t.Context(), naming(want))
	must(t, err)
	if done.StagedID() == "" {
		t.Error("five megabytes were not staged")
	}
	wantNames(t, "a new reader", openOn(t, cluster).State(), want)
}

func TestNothingIsStagedWhileAnEarlierReleaseRuns(t *testing.T) {
	t.Parallel()
	j := openOn(t, natstest.JetStream(t, 1))
	add(t, j, "earlier")
	done, err := j.transact(t.Context(), naming(allNamed(1000, "new")))
	must(t, err)
	if done.StagedID() != "" || len(j.State().Gateways()) != 1001 {
		t.Errorf("staged as %q, with %d records", done.StagedID(), len(j.State().Gateways()))
	}
}

// Staged and plain changes to the same records are mixed with steps of unpacking.
func TestEveryReaderAgreesHoweverStagedChangesOverlap(t *testing.T) {
	t.Parallel()
	cluster := natstest.JetStream(t, 1)
	j, steady, lagging := openOn(t, cluster), openOn(t, cluster), openOn(t, cluster)
	random := rand.New(rand.NewPCG(1, 2))
	want := map[string]string{}
	var staged []string
	for step := range 30 {
		var edit func(*state.Tx) error
		if choice := step % 6; choice < 3 {
			names := map[string]string{}
			for _, i := range random.Perm(1500)[:[]int{1500, 100, 1500}[choice]] {
				id := fmt.Sprint(i)
				names[id] = []string{"", "a", "b", "c"}[random.IntN(4)]
				want[id] = names[id]
			}
			maps.DeleteFunc(want, func(_, name string) bool { return name == "" })
			edit = naming(names)
		} else {
			id := staged[random.IntN(len(staged))]
			edit = func(x *state.Tx) error {
				x.Unstage(id)
				return nil
			}
		}
		done, err := j.transact(t.Context(), edit)
		must(t, err)
		if id := done.StagedID(); id != "" {
			staged = append(staged, id)
		}
		must(t, steady.Sync(t.Context()))
		wantNames(t, "the writer", j.State(), want)
		wantNames(t, "a steady reader", steady.State(), want)
		if step%5 == 4 {
			must(t, lagging.Sync(t.Context()))
			wantNames(t, "a lagging reader", lagging.State(), want)
			wantNames(t, "a new reader", openOn(t, cluster).State(), want)
		}
	}
	must(t, j.UnstageAbandoned(t.Context(), time.Now().Add(time.Hour)))
	wantNames(t, "the last reader", openOn(t, cluster).State(), want)
	if len(staged) != 10 || state.HasStages(j.State()) {
		t.Errorf("%d changes were staged; some are left: %t", len(staged), state.HasStages(j.State()))
	}
}
