package root

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/scopewire/scopewire/gateway/internal/login"
	"github.com/scopewire/scopewire/internal/fault"
)

// A client's rights change when control state, its live grants or the auth file do, when
// it renews its token, when the auth backend answers differently, and as time passes. Each
// of these ends in recheckLocked.

// Renew replaces the client's token with another for the same actor and root. It calls
// renewed before it ends whatever the new token does not allow.
func (c *Client) Renew(token string, renewed func(*login.Identity)) error {
	ctx, cancel := context.WithTimeout(c.root.set.ctx, loginPatience)
	defer cancel()
	pass, id, err := c.root.set.identify(ctx, token, c.from)
	if err != nil {
		c.root.set.logRefusedLogin(pass, c.from, err)
		return err
	}
	if !isSame(id, c.Identity()) {
		return fault.New(fault.ActorMismatch, "the new token is for another actor or root: open a new connection for it")
	}
	if err := c.joinLiveGrants(ctx, id); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pass = pass.WithRoomsOf(c.pass)
	renewed(id)
	c.recheckLocked()
	return nil
}

func isSame(a, b *login.Identity) bool {
	return a.Root.Account == b.Root.Account && a.Actor == b.Actor
}

// identifyAgain says what a pass opens now, as completeIdentity does.
func (c *Client) identifyAgain(pass *login.Pass) (*login.Identity, error) {
	now := time.Now()
	id, err := c.root.set.Logins.Identify(pass, now)
	if err != nil {
		return nil, err
	}
	return c.completeIdentity(id, now)
}

// completeIdentity adds the live grants to a new identity, and fails if that is no longer the
// actor and root to which the client is bound. The caller holds the client's lock.
func (c *Client) completeIdentity(id *login.Identity, now time.Time) (*login.Identity, error) {
	if !isSame(id, c.Identity()) {
		return nil, fault.New(fault.AccessDenied, "the actor has moved to another scope: connect again")
	}
	id.AddLiveGrants(c.live.actor.Held(now))
	return id, nil
}

// recheck ends whatever the client may no longer do. It waits for no I/O.
func (c *Client) recheck() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.recheckLocked()
}

func (c *Client) recheckLocked() {
	if c.pass == nil {
		return
	}
	id, err := c.identifyAgain(c.pass)
	// The root applies its own limit, but an external actor may have a lower one.
	if err == nil && id.External != nil && id.Limits.MaxConnections != c.Identity().Limits.MaxConnections {
		err = c.root.fits(c, id.Limits.MaxConnections)
	}
	if err != nil {
		c.endLocked(err)
		return
	}
	c.adoptLocked(id)
}

func (c *Client) end(reason error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.endLocked(reason)
}

// endLocked closes a client whose credential has ended. Its claims stop at once, even
// if its door is too busy to call Close.
func (c *Client) endLocked(reason error) {
	if client := c.presence.Load(); client != nil && (errors.Is(reason, fault.AccessDenied) || errors.Is(reason, fault.Banned)) {
		client.Revoke()
	}
	c.conn.End(reason)
	if claiming := c.claims.Load(); claiming != nil {
		claiming.close()
	}
	c.dropPassLocked()
}

// adoptLocked makes id the client's identity, and ends what it does not allow.
func (c *Client) adoptLocked(id *login.Identity) {
	c.limiter.Store(limiterFor(id.Limits.RateLimit, c.limiter.Load()))
	c.identity.Store(id)
	c.latestPass.Store(c.pass)
	c.announceLiveGrantsLocked()
	c.revokeLocked(maps.Values(c.subs), (*subscription).recheck)
	if holder := c.holder(); holder != nil {
		holder.Allow(id.Claims)
	}
	if client := c.presence.Load(); client != nil {
		client.Recheck()
		client.SetInfo(id.Info)
	}
	next := id.RecheckAt
	if due := c.pass.RevalidateAt(); !due.IsZero() && c.revalidating == nil && (next.IsZero() || due.Before(next)) {
		next = due
	}
	c.recheckAtLocked(next)
}

// recheckAtLocked sets when timeUp runs next. The zero time stands for not at all.
func (c *Client) recheckAtLocked(next time.Time) {
	switch {
	case c.timer == nil && next.IsZero():
	case c.timer == nil:
		c.timer = time.AfterFunc(time.Until(next), c.timeUp)
	case next.IsZero():
		c.timer.Stop()
	default:
		c.timer.Reset(time.Until(next))
	}
}

// timeUp runs whenever time alone may have changed the client's rights. It depends
// on nothing that the client sends.
func (c *Client) timeUp() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if pass := c.pass; pass != nil && c.revalidating == nil && !pass.RevalidateAt().IsZero() && time.Until(pass.RevalidateAt()) <= 0 {
		ctx, cancel := context.WithCancel(c.root.set.ctx)
		c.revalidating = cancel
		c.root.set.background(func() {
			defer cancel()
			c.revalidate(ctx, pass)
		})
	}
	c.recheckLocked()
}

// dropPassLocked also takes the client out of the queue for the auth backend.
func (c *Client) dropPassLocked() {
	c.pass = nil
	if c.revalidating != nil {
		c.revalidating()
	}
}

func (c *Client) revalidate(ctx context.Context, pass *login.Pass) {
	renewed, err := c.root.set.Logins.Revalidate(ctx, pass)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.revalidating = nil
	switch {
	case c.pass == nil:
	case err != nil:
		c.endLocked(err)
	default:
		c.pass = c.pass.Revalidated(pass, renewed)
		c.recheckLocked()
	}
}

// askAboutRoom gives the auth backend a say on a subscription that is not granted.
// It fails only if the backend gave no answer.
func (c *Client) askAboutRoom(topic string) error {
	c.mu.Lock()
	pass := c.pass
	c.mu.Unlock()
	if pass == nil {
		return nil
	}
	room, err := c.root.set.Logins.CheckRoom(c.root.set.ctx, pass, topic)
	if errors.Is(err, login.ErrNoTurn) {
		return undecided{fault.New(fault.UnknownTopic, "no grant covers this topic, and %s", fault.From(err).Hint)}
	}
	if err != nil {
		return undecided{fault.New(fault.UnknownTopic, "no grant covers this topic, and the auth backend could not be asked about it: try again shortly")}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if room != nil && c.pass != nil {
		c.pass = c.pass.WithRoom(*room)
		c.recheckLocked()
	}
	return nil
}

// undecided is a refusal that stands only because the auth backend is down.
type undecided struct{ error }

func (u undecided) Unwrap() error { return u.error }

// Retryable reports whether what failed with err may succeed if it is sent again.
func Retryable(err error) bool {
	return errors.As(err, new(undecided)) || fault.From(err).Code.Retryable()
}
