package nodes

import (
	"errors"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/control/journal"
	"github.com/scopewire/scopewire/internal/control/state"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start returns a reconciler that does not run by itself, and a root whose account
// is stored and has not been pushed.
func start(t *testing.T) (*Reconciler, *state.Root) {
	t.Parallel()
	servers, log := natstest.Operator(t, 1), slog.New(slog.DiscardHandler)
	dial := func(options ...nats.Option) (*nats.Conn, error) { return nats.Connect(servers.URL(), options...) }
	cluster, err := Connect(t.Context(), "test", servers.Keys, dial, log)
	check(t, err)
	t.Cleanup(cluster.Close)
	control, err := cluster.OpenControl(t.Context(), "test", dial)
	check(t, err)
	t.Cleanup(control.Close)
	j := journal.New(journal.Config{Conn: control, Keys: servers.Keys, Marks: cluster.Marks(), Log: log, Changed: func(_, _ *state.State, _ []string, applied func()) { applied() }})
	check(t, j.Open(t.Context(), 1))
	r, name := NewReconciler(cluster, j, Hooks{Pushed: func(bool) {}, OpenSince: func(string) (time.Time, bool) { return time.Time{}, false }}), address.Root{Project: "p"}
	r.edit(t, func(x *state.Tx) error { return errors.Join(x.EnsureRoot(name, ""), x.UseRoot(name)) })
	root, err := j.State().Root(name)
	check(t, err)
	return r, root
}

func (r *Reconciler) edit(t *testing.T, edit func(*state.Tx) error) {
	t.Helper()
	_, err := r.journal.Transact(t.Context(), func(x *state.Tx) error {
		check(t, edit(x))
		_, err := x.Conclude()
		return err
	})
	check(t, err)
}

func (r *Reconciler) wantHeld(t *testing.T, account, token string) {
	t.Helper()
	held, err := r.cluster.lookup(t.Context(), account)
	check(t, err)
	if !slices.Equal(held, []string{token}) {
		t.Fatalf("the node holds %.60q, want %.60q", held, token)
	}
}

func TestAMissingOrOlderAccountIsRepaired(t *testing.T) {
	r, root := start(t)
	first := r.stored(root.Account).JWT
	r.wantHeld(t, root.Account, "")
	check(t, r.Reconcile(t.Context()))
	r.wantHeld(t, root.Account, first)

	r.edit(t, func(x *state.Tx) error { return x.Revoke(root.Name, state.Revocation{Actor: "guest"}) })
	r.wantHeld(t, root.Account, first)
	if next := r.checkSlice(t.Context(), ""); next != "" || r.stored(root.Account).JWT == first {
		t.Fatalf("the slice did not reach the end (%q), or the revocation signed nothing", next)
	}
	r.wantHeld(t, root.Account, r.stored(root.Account).JWT)
}

func TestANewerAccountIsNeverRolledBack(t *testing.T) {
	r, root := start(t)
	lost := state.Begin(r.journal.State(), r.cluster.keys, r.cluster.log)
	check(t, lost.Revoke(root.Name, state.Revocation{Actor: "guest"}))
	_, err := lost.Conclude()
	check(t, err)
	newer := state.AccountRecord(lost.State, root.Account).JWT
	_, err = r.cluster.push(t.Context(), newer)
	check(t, err)

	if err := r.Reconcile(t.Context()); err == nil || r.journal.Ready() == nil {
		t.Errorf("the gateway goes on: %v", err)
	}
	r.wantHeld(t, root.Account, newer)
}

func TestTheNodesKeepTheJournalsMark(t *testing.T) {
	r, _ := start(t)
	mark, err := r.cluster.Marks().Read(t.Context())
	check(t, err)
	if mark.StreamID == "" || mark.Seq != r.journal.Seq() {
		t.Errorf("the mark is %+v, and the journal is at %d", mark, r.journal.Seq())
	}
}
