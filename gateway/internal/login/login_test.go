package login

import (
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/guard"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/testkit/natstest"
	"github.com/scopewire/scopewire/internal/testkit/suite"
)

func TestMain(m *testing.M) { suite.Main(m, 4) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newSources has a real store, and an auth file in which the token "t" is ann of desk.acme.
func newSources(t *testing.T) *Sources {
	t.Parallel()
	cluster, log := natstest.Operator(t, 1), slog.New(slog.DiscardHandler)
	store, err := accounts.Open(t.Context(), accounts.Config{Keys: cluster.Keys, Name: "test", Log: log, Dial: func(options ...nats.Option) (*nats.Conn, error) {
		return nats.Connect(cluster.URL(), options...)
	}})
	must(t, err)
	t.Cleanup(store.Close)
	must(t, store.Start(t.Context(), accounts.Hooks{}))
	path := filepath.Join(t.TempDir(), "auth.json")
	must(t, os.WriteFile(path, []byte(`{"tokens": {"t": {"actorTokenId": "ann", "projectId": "desk", "scopeSlug": "acme"}}}`), 0o600))
	file, err := ReadFile(path, log)
	must(t, err)
	return &Sources{Store: store, File: file, Brake: guard.NewBrake()}
}

func TestAPassOpensOnlyTheAccountThatItsRootHadAtLogin(t *testing.T) {
	s := newSources(t)
	pass, err := s.Login(t.Context(), "t", netip.Addr{})
	must(t, err)
	id, err := s.Identify(pass, time.Now())
	must(t, err)
	if id.Actor != "ann" || id.Root.Name.String() != "desk.acme" {
		t.Fatalf("the token is %s of %s", id.Actor, id.Root.Name)
	}
	_, err = s.Store.DeleteScope(t.Context(), "desk", "acme")
	must(t, err)
	_, _, err = s.Store.PutScope(t.Context(), "desk", accounts.Scope{Slug: "acme", Name: "Another customer"})
	must(t, err)
	if id, err := s.Identify(pass, time.Now()); !errors.Is(err, fault.AccessDenied) {
		t.Errorf("in the new scope of that name, the old pass gives %+v, %v", id, err)
	}
}

func TestConfirmingNoticesWhatHasChangedMeanwhile(t *testing.T) {
	s, ctx := newSources(t), t.Context()
	// begin starts a login, and returns its last step.
	begin := func(token string) func(time.Time) error {
		pass, err := s.Login(ctx, token, netip.Addr{})
		must(t, err)
		seen := s.Store.State()
		earlier, err := s.Identify(pass, time.Now())
		must(t, err)
		return func(now time.Time) error {
			id, err := s.Confirm(pass, earlier, seen, now)
			if err == nil && (id.Access == earlier.Access || !reflect.DeepEqual(id, earlier)) {
				t.Errorf("%+v is not a copy of %+v", id, earlier)
			}
			return err
		}
	}
	want := func(code, err error) {
		t.Helper()
		if !errors.Is(err, code) {
			t.Errorf("got %v, want %v", err, code)
		}
	}
	fromFile := begin("t")
	must(t, os.WriteFile(s.File.path, []byte(`{"tokens": {}}`), 0o600))
	_, err := s.File.reload()
	must(t, err)
	want(fault.AccessDenied, fromFile(time.Now()))

	token, err := s.Store.Mint(ctx, accounts.TokenRequest{Root: "desk.acme", Actor: "bob", Grants: []address.Grant{{Pattern: "#", Permission: address.PubSub}}})
	must(t, err)
	minted := begin(token.Token)
	want(nil, minted(time.Now()))
	want(fault.TokenExpired, minted(token.ExpiresAt))
	_, err = s.Store.Revoke(ctx, address.Root{Project: "desk", Scope: "acme"}, "bob")
	must(t, err)
	want(fault.AccessDenied, minted(time.Now()))
}

func TestABrokenAuthFileLeavesTheLastGoodOneInForce(t *testing.T) {
	s := newSources(t)
	pass, err := s.Login(t.Context(), "t", netip.Addr{})
	must(t, err)
	for _, step := range []struct {
		content       string
		loaded, opens bool
	}{{`{"tokens": {`, false, true}, {`{"tokens": {}}`, true, false}} {
		must(t, os.WriteFile(s.File.path, []byte(step.content), 0o600))
		loaded, _ := s.File.reload()
		if _, err := s.Identify(pass, time.Now()); loaded != step.loaded || (err == nil) != step.opens {
			t.Errorf("with %s, loaded is %v and the pass gives %v", step.content, loaded, err)
		}
	}
}

func TestGuessingBrakesOnlyTheGuessersIPAndNoMintedToken(t *testing.T) {
	s := newSources(t)
	guesser, neighbour := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")
	var err error
	for range 100 {
		_, err = s.Login(t.Context(), "guess", guesser)
	}
	if !errors.Is(err, fault.TooManyAttempts) {
		t.Fatalf("the hundredth guess gives %v", err)
	}
	_, err = s.Login(t.Context(), "t", neighbour)
	must(t, err)
	minted, err := s.Store.Mint(t.Context(), accounts.TokenRequest{Root: "desk.acme", Actor: "bob", Grants: []address.Grant{{Pattern: "a", Permission: address.PubSub}}})
	must(t, err)
	_, err = s.Login(t.Context(), minted.Token, guesser)
	must(t, err)
}
