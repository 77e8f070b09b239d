package session

import (
	"context"
	"errors"
	"time"

	"github.com/scopewire/scopewire/gateway/internal/login"
	"github.com/scopewire/scopewire/gateway/internal/restore"
	"github.com/scopewire/scopewire/gateway/internal/tenant"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/wire"
)

const (
	maxLoginAttempts = 5
	// loginPatience leaves time to answer before a client's own ten seconds end.
	loginPatience = 8 * time.Second
)

func (s *Session) auth(req *wire.Request) error {
	if s.identity.Load() != nil {
		return fault.New(fault.AlreadyAuthenticated, "this connection is logged in: send reauth to renew its token")
	}
	s.version = req.ProtocolVersion
	ctx, cancel := context.WithTimeout(s.manager.ctx, loginPatience)
	defer cancel()
	remembered, err := s.login(ctx, req)
	logins := s.manager.tenants.Metrics.Logins
	if err != nil {
		logins.WithLabelValues(string(s.refuse(req, err))).Inc()
		s.attempts++
		if s.attempts == maxLoginAttempts {
			s.End(fault.New(fault.TooManyAttempts, "%d logins failed on this connection", maxLoginAttempts))
		}
		return nil
	}
	logins.WithLabelValues("ok").Inc()
	restored, refused, err := s.restore(remembered)
	if err != nil {
		// NoLag's SDKs would look connected and hear nothing, so make them try again.
		s.End(err)
		return nil
	}
	id := s.identity.Load()
	s.answer(req, "auth", append(sessionFields(id),
		wire.String("actorTokenId", id.Actor), wire.String("projectId", id.Root.Name.Project), wire.String("actorType", id.ActorType),
		wire.Int("protocolVersion", int64(s.version)), wire.List("restoredSubscriptions", describe(restored)...))...)
	s.announced(restored...)
	for _, notice := range refused {
		s.conn.Send(notice)
	}
	for _, sub := range restored {
		if err := sub.catchUp(); err != nil {
			s.End(err)
			break
		}
	}
	return nil
}

func sessionFields(id *login.Identity) []wire.Field {
	expires := !id.ExpiresAt.IsZero()
	return []wire.Field{
		wire.Bool("success", true), wire.String("root", id.Root.Name.String()), wire.String("account", id.Root.Account),
		wire.If(expires, wire.Int("authExpiresAt", id.ExpiresAt.Unix())),
		wire.If(expires, wire.Int("expiresInMs", time.Until(id.ExpiresAt).Milliseconds())),
	}
}

// refuse answers a failed auth or reauth, and returns the code that it sent.
func (s *Session) refuse(req *wire.Request, err error) fault.Code {
	known := s.known(err)
	if known.Code == fault.ShuttingDown {
		known.Code = fault.BrokerUnavailable // the one that NoLag's clients know
	}
	s.manager.tenants.Log.Debug("refused a login", "client", s.from, "code", known.Code)
	s.answer(req, req.Type, wire.Bool("success", false), wire.String("error", string(known.Code)),
		wire.OptString("hint", known.Hint), wire.Bool("retryable", known.Code.Retryable()))
	return known.Code
}

func (s *Session) identify(ctx context.Context, token string) (*login.Pass, *login.Identity, error) {
	pass, err := s.manager.logins.Login(ctx, token, s.from)
	if err != nil {
		return nil, nil, err
	}
	id, err := s.manager.logins.Identify(pass, time.Now())
	return pass, id, err
}

// login binds the session to its root, and returns the subscriptions to restore.
func (s *Session) login(ctx context.Context, req *wire.Request) (_ []restore.Subscription, err error) {
	if err := s.manager.Ready(); err != nil {
		return nil, err
	}
	pass, id, err := s.identify(ctx, req.Token)
	if err != nil {
		return nil, err
	}
	t, err := s.manager.tenants.Acquire(ctx, id.Root)
	if err != nil {
		return nil, err
	}
	if err := t.Join(s, id.Limits.MaxConnections); err != nil {
		t.Release()
		return nil, err
	}
	record, remembered, err := s.manager.records.Open(ctx, id.Root.Account, id.Actor, req.ClientID, req.Reconnect)
	if err == nil {
		s.mu.Lock()
		// A change that came before Join did not reach this session, so look again.
		id, err = s.identifyAgain(pass, id)
		if err == nil {
			s.tenant, s.record, s.pass = t, record, pass
			s.adoptLocked(id)
		}
		s.mu.Unlock()
		if err != nil {
			record.Close(remembered)
		}
	}
	if err != nil {
		t.Leave(s)
		t.Release()
		return nil, err
	}
	s.conn.LoggedIn()
	if req.Reconnect && id.External != nil && len(id.External.Subscriptions) > 0 {
		return prescribed(id.External.Subscriptions, remembered), nil
	}
	return remembered, nil
}

// identifyAgain says what a pass opens now, and fails if that is no longer the
// actor and root to which the connection is bound.
func (s *Session) identifyAgain(pass *login.Pass, bound *login.Identity) (*login.Identity, error) {
	id, err := s.manager.logins.Identify(pass, time.Now())
	if err == nil && !isSame(id, bound) {
		return nil, fault.New(fault.AccessDenied, "the actor has moved to another scope: connect again")
	}
	return id, err
}

func (s *Session) reauth(req *wire.Request) error {
	ctx, cancel := context.WithTimeout(s.manager.ctx, loginPatience)
	defer cancel()
	pass, id, err := s.identify(ctx, req.Token)
	if err == nil && !isSame(id, s.identity.Load()) {
		err = fault.New(fault.ActorMismatch, "the new token is for another actor or root: open a new connection for it")
	}
	if err != nil {
		_ = s.refuse(req, err) // only logins are counted by code
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pass = pass.WithRoomsOf(s.pass)
	s.answer(req, "reauth", sessionFields(id)...)
	s.recheckLocked()
	return nil
}

func isSame(a, b *login.Identity) bool {
	return a.Root.Account == b.Root.Account && a.Actor == b.Actor
}

// Recheck implements tenant.Member.
func (s *Session) Recheck() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.recheckLocked()
}

func (s *Session) recheckLocked() {
	if s.closed || s.pass == nil {
		return
	}
	old := s.identity.Load()
	id, err := s.identifyAgain(s.pass, old)
	// The tenant applies the root's limit; an external actor may have a lower one.
	if err == nil && id.External != nil && id.Limits.MaxConnections != old.Limits.MaxConnections {
		err = s.tenant.Fits(s, id.Limits.MaxConnections)
	}
	if err == nil {
		s.adoptLocked(id)
		return
	}
	s.endLocked(err)
}

// endLocked closes a session whose credential has ended. Its claims stop at once,
// even if its reader is busy.
func (s *Session) endLocked(reason error) {
	s.End(reason)
	if c := s.claims.Load(); c != nil {
		c.close()
	}
	s.pass = nil
}

// adoptLocked makes id the session's identity and ends what it does not allow.
func (s *Session) adoptLocked(id *login.Identity) {
	s.limiter.Store(tenant.Limiter(s.limiter.Load(), id.Limits.RateLimit))
	s.identity.Store(id)
	s.revokeForbiddenLocked(id)
	if c := s.claims.Load(); c != nil {
		c.holder.Allow(id.Claims)
	}
	if client := s.presence.Load(); client != nil {
		client.Recheck()
	}
	next := id.RecheckAt
	if due := s.pass.RevalidateAt(); !due.IsZero() && !s.revalidating && (next.IsZero() || due.Before(next)) {
		next = due
	}
	s.timer.Stop()
	if !next.IsZero() {
		s.timer.Reset(time.Until(next))
	}
}

// timeUp runs at the login deadline, and then whenever time alone may have
// changed the session's rights. It depends on nothing that the client sends.
func (s *Session) timeUp() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.identity.Load() == nil && !s.closed {
		s.End(fault.New(fault.LoginTimeout, "no login succeeded within %s", loginDeadline))
	}
	if pass := s.pass; pass != nil && !s.revalidating && !pass.RevalidateAt().IsZero() && time.Until(pass.RevalidateAt()) <= 0 {
		s.revalidating = true
		s.manager.background(func() { s.revalidate(pass) })
	}
	s.recheckLocked()
}

func (s *Session) revalidate(pass *login.Pass) {
	renewed, err := s.manager.logins.Revalidate(s.manager.ctx, pass)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.revalidating = false
	switch {
	case err != nil && !s.closed:
		s.endLocked(err)
	case err == nil && s.pass != nil:
		s.pass = s.pass.Revalidated(pass, renewed)
	}
	s.recheckLocked()
}

// checkRoom gives the auth backend a say on a subscription that is not granted.
// It fails only if the backend gave no answer.
func (s *Session) checkRoom(topic string) error {
	s.mu.Lock()
	pass := s.pass
	s.mu.Unlock()
	if pass == nil {
		return nil
	}
	room, err := s.manager.logins.CheckRoom(s.manager.ctx, pass, topic)
	if err != nil {
		return undecided{fault.New(fault.UnknownTopic, "no grant covers this topic, and the auth backend could not be asked about it: try again shortly")}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if room != nil && s.pass != nil {
		s.pass = s.pass.WithRoom(*room)
		s.recheckLocked()
	}
	return nil
}

// undecided is a refusal that stands only because the auth backend is down.
type undecided struct{ error }

func (u undecided) Unwrap() error { return u.error }

func retryable(err error) bool {
	return errors.As(err, new(undecided)) || fault.From(err).Code.Retryable()
}
