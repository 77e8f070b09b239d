// Package login turns a token into an identity, from whichever source knows it:
// stored state, the auth file or the auth backend.
package login

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/gateway/internal/guard"
	"github.com/scopewire/scopewire/internal/fault"
)

// Sources is every way in. File and Backend may be nil.
type Sources struct {
	Store   *accounts.Store
	File    *File
	Backend *Backend
	Brake   *guard.Brake
}

// Pass is a token that has been accepted. It never changes; what it opens does.
type Pass struct {
	credential *accounts.Credential

	// An external actor is pinned to the account that its root had at login.
	account   string
	fileToken string
	backend   *backendLogin
}

func denied() error {
	return fault.New(fault.AccessDenied, "the token is unknown, revoked, or belongs to an inactive actor or scope")
}

// Login checks a token that came from the address.
func (s *Sources) Login(ctx context.Context, token string, from netip.Addr) (*Pass, error) {
	if err := s.Store.Ready(); err != nil {
		return nil, err
	}
	credential, err := s.verify(token)
	if credential != nil {
		// Nobody guesses these, so a neighbour's failures need not hold them up.
		return &Pass{credential: credential}, nil
	}
	if braked := s.Brake.Check(from); braked != nil {
		return nil, braked
	}
	var pass *Pass
	if err == nil {
		pass, err = s.external(ctx, token, from)
	}
	if errors.Is(err, fault.AccessDenied) {
		s.Brake.Failed(from)
	}
	return pass, err
}

func (s *Sources) external(ctx context.Context, token string, from netip.Addr) (pass *Pass, err error) {
	pass = &Pass{fileToken: token}
	actor := s.File.Current().Tokens[token]
	if actor == nil {
		if s.Backend == nil || token == "" {
			return nil, denied()
		}
		actor, err = s.Backend.validate(ctx, token, from)
		if err != nil {
			return nil, err
		}
		pass = &Pass{backend: &backendLogin{source: s.Backend, actor: actor, expiresAt: actor.ExpiresAt, due: s.Backend.nextCheck()}}
	}
	root, err := s.Store.EnsureRoot(ctx, actor.Root, actor.ScopeName)
	if errors.Is(err, fault.NotFound) {
		return nil, denied()
	}
	if err != nil {
		return nil, err
	}
	pass.account = root.Account
	return pass, nil
}

// Identify says what a pass opens now. It does no I/O.
func (s *Sources) Identify(pass *Pass, now time.Time) (*Identity, error) {
	state := s.Store.State()
	if pass.credential != nil {
		access, err := state.Access(pass.credential, now)
		if err != nil {
			return nil, err
		}
		return &Identity{Access: access, Limits: access.Root.Limits}, nil
	}
	actor, access := s.File.Current().Tokens[pass.fileToken], &accounts.Access{}
	if b := pass.backend; b != nil {
		actor, access.ExpiresAt, access.RecheckAt = b.actor, b.expiresAt, b.expiresAt
		if !b.expiresAt.IsZero() && !now.Before(b.expiresAt) {
			return nil, fault.New(fault.TokenExpired, "the token has expired: get a new one")
		}
	}
	if actor == nil {
		return nil, denied()
	}
	root, err := state.ActiveRoot(actor.Root)
	if err != nil || root.Account != pass.account {
		return nil, denied()
	}
	return externalIdentity(state, root, actor, access, now)
}

// Confirm is Identify for a pass that gave earlier, at a time when the state was seen or a later
// one. If nothing that decides has changed since, it spares the work and returns a copy.
func (s *Sources) Confirm(pass *Pass, earlier *Identity, seen *accounts.State, now time.Time) (*Identity, error) {
	isDue := !earlier.RecheckAt.IsZero() && !now.Before(earlier.RecheckAt)
	if pass.credential == nil || s.Store.State() != seen || isDue {
		return s.Identify(pass, now)
	}
	access := *earlier.Access
	return &Identity{Access: &access, Limits: earlier.Limits}, nil
}
