package session

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/claims"
	"github.com/scopewire/scopewire/gateway/internal/claimbus"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/project"
	"github.com/scopewire/scopewire/internal/wire"
)

// claiming is a connection's part in the claim registry.
type claiming struct {
	holder *claimbus.Holder

	mu     sync.Mutex
	asking map[string]*asking // by canonical prefix
}

// asking is a claim frame that has not been answered yet.
type asking struct {
	cancel context.CancelFunc
	done   chan struct{} // closed once it is answered
	// lost is set if the claim ended before its grant could be sent.
	lost string
}

// holder returns nil for a connection that has never dealt in claims.
func (s *Session) holder() *claimbus.Holder {
	if c := s.claims.Load(); c != nil {
		return c.holder
	}
	return nil
}

func (s *Session) claiming() *claiming {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.claims.Load() == nil {
		id := s.identity.Load()
		c := &claiming{holder: s.tenant.Claims.NewHolder(id.Actor, s.claimLost), asking: map[string]*asking{}}
		c.holder.Allow(id.Claims)
		s.claims.Store(c)
	}
	return s.claims.Load()
}

func (c *claiming) close() {
	c.holder.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, ask := range c.asking {
		ask.cancel()
	}
}

// prefixOf checks a frame's prefix for form, before anything else. One that is
// spelled as an address goes through the scope rewrite, as that address would.
func (s *Session) prefixOf(req *wire.Request) (claims.Prefix, error) {
	prefix, err := claims.ParsePrefix(req.Prefix)
	if err != nil {
		return prefix, err
	}
	if rewritten := address.Rewrite(req.Prefix, s.identity.Load().Root.Name.Scope); rewritten != req.Prefix {
		return claims.ParsePrefix(rewritten)
	}
	return prefix, nil
}

// rightsOf refuses an empty list, which further down would mean every right.
func rightsOf(req *wire.Request) (claims.Rights, error) {
	if req.Rights != nil && len(req.Rights) == 0 {
		return 0, fault.New(fault.ClaimDenied, "rights is empty: name at least one, or leave it out for all")
	}
	return claims.ParseRights(req.Rights)
}

func (s *Session) claim(req *wire.Request) error {
	prefix, err := s.prefixOf(req)
	if err != nil {
		return err
	}
	request := claimbus.Request{Prefix: prefix.String(), Owner: req.Owner, Wait: req.Wait}
	request.Rights, err = rightsOf(req)
	if err != nil {
		return err
	}
	if req.TTL != "" {
		request.TTL, err = time.ParseDuration(req.TTL)
		if err != nil || request.TTL <= 0 {
			return fault.New(fault.MalformedFrame, `ttl: %.40q is not a duration above zero, such as "30s"`, req.TTL)
		}
	}
	c, about := s.claiming(), subjectOf(req)
	ctx, cancel := context.WithCancel(s.manager.ctx)
	ask := &asking{cancel: cancel, done: make(chan struct{})}
	c.mu.Lock()
	waiting := c.asking[request.Prefix] != nil
	if !waiting {
		c.asking[request.Prefix] = ask
	}
	c.mu.Unlock()
	if waiting {
		cancel()
		return fault.New(fault.ClaimDenied, "this connection is already waiting for %s", request.Prefix)
	}
	run := func() {
		defer close(ask.done)
		defer cancel()
		entry, err := c.holder.Claim(ctx, request)
		if err != nil && ctx.Err() != nil {
			err = fault.New(fault.ClaimDenied, "the wait for %s was given up", request.Prefix)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.asking, request.Prefix)
		if err != nil {
			s.conn.Send(s.errorFrame(about, err))
		} else {
			s.conn.Send(s.frame("claimed", claimField(entry), wire.OptString("msgRef", about.msgRef)))
		}
		if ask.lost != "" {
			s.sendClaimLost(request.Prefix, ask.lost)
		}
	}
	if req.Wait {
		s.manager.background(run)
	} else {
		run()
	}
	return nil
}

func claimField(e claimbus.Entry) wire.Field {
	stamp := func(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }
	return wire.Object("claim", wire.String("prefix", e.Prefix), wire.String("owner", e.Owner), wire.OptString("delegatedBy", e.DelegatedBy),
		wire.Strings("rights", e.Rights), wire.String("claimedAt", stamp(e.ClaimedAt)),
		wire.If(!e.ExpiresAt.IsZero(), wire.String("expiresAt", stamp(e.ExpiresAt))), wire.Int("fence", int64(e.Fence)))
}

func (s *Session) sendClaimLost(prefix, reason string) {
	s.conn.Send(s.frame("claimLost", wire.String("prefix", prefix), wire.String("reason", reason)))
}

// claimLost tells the client, and ends the serves that were mounted on the claim.
func (s *Session) claimLost(prefix, reason string) {
	c := s.claims.Load()
	c.mu.Lock()
	if ask := c.asking[prefix]; ask != nil {
		ask.lost = reason
	} else {
		s.sendClaimLost(prefix, reason)
	}
	c.mu.Unlock()
	if lost, err := claims.ParsePrefix(prefix); err == nil {
		s.endMounts(lost, reason, func(string) bool { return true })
	}
}

func (s *Session) delegate(req *wire.Request) error {
	prefix, err := s.prefixOf(req)
	if err != nil {
		return err
	}
	if err := project.CheckActorName(req.To); err != nil {
		return fault.New(fault.MalformedFrame, "to must name an actor: %v", err)
	}
	rights, err := rightsOf(req)
	if err == nil {
		err = s.claiming().holder.Delegate(s.manager.ctx, prefix.String(), req.To, rights)
	}
	if err == nil {
		s.answer(req, "delegated", wire.String("prefix", req.Prefix))
	}
	return err
}

// release ends a claim or a delegation, or gives up a wait.
func (s *Session) release(req *wire.Request) error {
	prefix, err := s.prefixOf(req)
	if err != nil {
		return err
	}
	c := s.claiming()
	c.mu.Lock()
	ask := c.asking[prefix.String()]
	c.mu.Unlock()
	if ask != nil {
		ask.cancel()
		select {
		case <-ask.done: // it may be granted at this very moment
		case <-s.manager.ctx.Done():
		}
	}
	if err := c.holder.Release(s.manager.ctx, prefix.String()); err != nil && (ask == nil || !errors.Is(err, fault.ClaimDenied)) {
		return err
	}
	s.answer(req, "released", wire.String("prefix", req.Prefix))
	// What was released may have been only a wait or a delegation.
	s.endMounts(prefix, "released", func(addr string) bool {
		_, held := s.tenant.Claims.Lookup(addr)
		return !held || s.tenant.Claims.Check(c.holder, claimbus.Serve, addr) != nil
	})
	return nil
}
