package accounts

import (
	"context"
	"time"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/control/state"
)

// PutActor creates or replaces an actor. A new one comes with its access token.
func (s *Store) PutActor(ctx context.Context, slug string, actor Actor) (ActorInfo, Outcome, error) {
	return changeAndGet(ctx, s, toActorInfo, func(t *state.Tx) (state.ActorInfo, error) { return t.PutActor(slug, actor) })
}

// UpdateActor changes an actor as UpdateScope changes a scope.
func (s *Store) UpdateActor(ctx context.Context, slug, ref string, edit func(*Actor) error) (ActorInfo, Outcome, error) {
	return changeAndGet(ctx, s, toActorInfo, func(t *state.Tx) (state.ActorInfo, error) { return t.UpdateActor(slug, ref, edit) })
}

// RotateActorToken gives an actor a new access token and key id, and closes the
// connections that used the old ones.
func (s *Store) RotateActorToken(ctx context.Context, slug, ref string) (ActorToken, Outcome, error) {
	return changeAndGet(ctx, s, toActorToken, func(t *state.Tx) (state.ActorToken, error) { return t.RotateActorToken(slug, ref) })
}

// DeleteActor deletes an actor and ends its tokens.
func (s *Store) DeleteActor(ctx context.Context, slug, ref string) (Outcome, error) {
	return s.change(ctx, func(t *state.Tx) error { return t.DeleteActor(slug, ref) })
}

// CreateKey makes an API key and returns its secret, which is shown only now.
func (s *Store) CreateKey(ctx context.Context, k Key) (created Key, secret string, outcome Outcome, err error) {
	if err := k.Check(); err != nil {
		return Key{}, "", Outcome{}, err
	}
	created, outcome, err = changeAndGet(ctx, s, toKey, func(t *state.Tx) (stored state.Key, err error) {
		stored, secret, err = t.CreateKey(state.Key(k))
		return stored, err
	})
	if err != nil {
		return Key{}, "", Outcome{}, err
	}
	return created, secret, outcome, nil
}

// DeleteKey ends an API key.
func (s *Store) DeleteKey(ctx context.Context, id string) (Outcome, error) {
	return s.change(ctx, func(t *state.Tx) error { return t.DeleteKey(id) })
}

// Mint returns a token. Only a token that is bound to a public key costs a write.
func (s *Store) Mint(ctx context.Context, request TokenRequest) (*Token, error) {
	checked, err := state.PrepareMint(ctx, s.journal.State(), state.TokenRequest(request), s.maxToken)
	if err != nil {
		return nil, err
	}
	if err := s.Ready(); err != nil {
		return nil, err
	}
	if request.PublicKey == "" {
		token, err := checked.Mint(s.journal.State(), time.Now())
		return (*Token)(token), err
	}
	done, err := s.admitChange(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	var token *state.Token
	_, err = s.journal.Transact(ctx, func(t *state.Tx) (err error) {
		token, err = t.MintBound(checked)
		return err
	})
	if err != nil {
		return nil, err
	}
	return (*Token)(token), nil
}

// Revoke ends every token that has been minted for the actor in the root, or
// with actor "" for anyone there. Tokens minted afterwards work.
func (s *Store) Revoke(ctx context.Context, name address.Root, actor string) (Outcome, error) {
	if err := state.CheckRevokedActor(actor); err != nil {
		return Outcome{}, err
	}
	return s.change(ctx, func(t *state.Tx) error { return t.Revoke(name, actor) })
}
