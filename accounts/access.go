package accounts

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/apitypes"
	"github.com/scopewire/scopewire/internal/control/state"
)

// PutActor creates or replaces an actor. A new one comes with its access token.
func (s *Store) PutActor(ctx context.Context, slug string, actor Actor) (ActorInfo, Outcome, error) {
	turn := s.lanes.forPut(s.journal.State().Actor(slug, actor.Ref)).inScope(slug, actor.ScopeSlug)
	return changeAndGet(ctx, s, turn, toActorInfo, func(t *state.Tx) (state.ActorInfo, error) { return t.PutActor(slug, actor) })
}

// UpdateActor changes an actor as UpdateScope changes a scope.
func (s *Store) UpdateActor(ctx context.Context, slug, ref string, edit func(*Actor) error) (ActorInfo, Outcome, error) {
	turn := s.actorsTurn(slug, ref)
	return changeAndGet(ctx, s, turn, toActorInfo, func(t *state.Tx) (state.ActorInfo, error) { return t.UpdateActor(slug, ref, edit) })
}

// RotateActorToken gives an actor a new access token and key id, and closes the
// connections that used the old ones.
func (s *Store) RotateActorToken(ctx context.Context, slug, ref string) (ActorToken, Outcome, error) {
	turn := s.actorsTurn(slug, ref)
	return changeAndGet(ctx, s, turn, toActorToken, func(t *state.Tx) (state.ActorToken, error) { return t.RotateActorToken(slug, ref) })
}

// DeleteActor deletes an actor and ends its tokens.
func (s *Store) DeleteActor(ctx context.Context, slug, ref string) (Outcome, error) {
	return s.change(ctx, s.actorsTurn(slug, ref), func(t *state.Tx) error { return t.DeleteActor(slug, ref) })
}

// CreateKey makes an API key and returns its secret, which is shown only now.
func (s *Store) CreateKey(ctx context.Context, k Key) (created Key, secret string, outcome Outcome, err error) {
	if err := k.Check(); err != nil {
		return Key{}, "", Outcome{}, err
	}
	created, outcome, err = changeAndGet(ctx, s, s.lanes.adding.forKey(k.Project, k.Root), toKey, func(t *state.Tx) (stored state.Key, err error) {
		stored, secret, err = t.CreateKey(state.Key(k))
		return stored, err
	})
	if err != nil {
		return Key{}, "", Outcome{}, err
	}
	return created, secret, outcome, nil
}

// DeleteKey ends an API key. The tokens that it minted go on working.
func (s *Store) DeleteKey(ctx context.Context, id string) (Outcome, error) {
	k, _ := s.journal.State().Key(id) // the edit reports one that is missing
	return s.change(ctx, s.lanes.revoking.forKey(k.Project, k.Root), func(t *state.Tx) error { return t.DeleteKey(id) })
}

// RevokeKey deletes an API key, and ends the tokens that it minted. At the direct door it also
// ends others' tokens of up to 24 hours, in every root that the key reached.
func (s *Store) RevokeKey(ctx context.Context, id string) (Outcome, error) {
	k, _ := s.journal.State().Key(id) // the edit reports one that is missing
	return s.change(ctx, s.lanes.revoking.forKey(k.Project, k.Root), func(t *state.Tx) error { return t.RevokeKey(id) })
}

// Mint returns a token. It costs a write only if the token is bound to a public key, lasts over
// 24 hours, is for JetStream, or is the first to open the direct door of a root that has never
// been used.
func (s *Store) Mint(ctx context.Context, request TokenRequest) (*Token, error) {
	checked, err := state.PrepareMint(ctx, s.journal.State(), state.TokenRequest(request), s.maxToken)
	if err != nil {
		return nil, err
	}
	if err := s.Ready(); err != nil {
		return nil, err
	}
	if err := s.admitLeaves(ctx, checked); err != nil {
		return nil, err
	}
	mint := s.mintBearer
	if checked.IsRecorded() {
		mint = s.mintRecorded
	} else if request.PublicKey != "" {
		mint = s.mintBound
	}
	token, err := mint(ctx, checked)
	if err != nil {
		return nil, err
	}
	token.NATSURLs = s.natsURLs(checked)
	return (*Token)(token), nil
}

func (s *Store) mintBearer(ctx context.Context, request *state.MintRequest) (*state.Token, error) {
	for {
		latest := s.journal.State()
		token, err := request.Mint(latest, time.Now())
		if err != nil || !request.OpensNATS() || state.AccountRecord(latest, token.Account) != nil && s.reconciler.IsHeld(token.Account) {
			return token, err
		}
		// Edits end no direct tokens in a root that has no account, so this token must
		// not get out. The next is minted from a state in which the root has one.
		if err := s.useRoot(ctx, request.RootName(), token.Account); err != nil {
			return nil, err
		}
	}
}

func (s *Store) mintBound(ctx context.Context, request *state.MintRequest) (token *state.Token, err error) {
	done, err := s.lanes.adding.inRoot(request.RootName()).await(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	err = s.commitAndPush(ctx, func(t *state.Tx) (err error) {
		token, err = t.MintBound(request)
		return err
	})
	if err == nil {
		err = s.reconciler.EnsureHeld(ctx, token.Account)
	}
	if err != nil {
		return nil, err
	}
	return token, nil
}

// mintRecorded waits for the other gateways too, which refuse the token until they know its key.
func (s *Store) mintRecorded(ctx context.Context, request *state.MintRequest) (token *state.Token, err error) {
	done, err := s.lanes.adding.inRoot(request.RootName()).await(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	_, _, err = s.commitAndEnforce(ctx, func(t *state.Tx) (err error) {
		token, err = t.MintRecorded(request)
		if err == nil && request.JetStream {
			err = t.EnsureProxy(request.RootName(), s.fleet.ID(), rand.Text())
		}
		return err
	})
	if err == nil && request.OpensNATS() {
		err = s.reconciler.Repair(ctx, token.Account)
	}
	if err != nil {
		return nil, err
	}
	if request.JetStream {
		s.loadCompanion(ctx, request.RootName())
	}
	return token, nil
}

// Revoke ends every token that has been minted for the actor in the root, or
// with actor "" for anyone there. Tokens minted afterwards work.
func (s *Store) Revoke(ctx context.Context, name address.Root, actor string) (Outcome, error) {
	r := state.Revocation{Actor: actor}
	if err := r.Check(time.Now()); err != nil {
		return Outcome{}, err
	}
	return s.change(ctx, s.lanes.revoking.inRoot(name), func(t *state.Tx) error { return t.Revoke(name, r) })
}

// changeRoot is control.Parts.Change.
func (s *Store) changeRoot(ctx context.Context, name address.Root, takesAway bool, edit func(*state.Tx) error) (apitypes.Outcome, error) {
	lane := s.lanes.adding
	if takesAway {
		lane = s.lanes.revoking
	}
	outcome, err := s.change(ctx, lane.inRoot(name), edit)
	return apitypes.Outcome(outcome), err
}
