package client

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/fault"
)

// ClaimOptions may be nil.
type ClaimOptions struct {
	Owner  string        // a label; the default is the actor
	Rights []string      // some of read, write, invoke and emit; the default is all
	TTL    time.Duration // zero means no expiry
	Wait   bool          // stand by until the prefix is free or the context ends
}

// ClaimDetails is what the gateway granted.
type ClaimDetails struct {
	Prefix      string
	Owner       string
	DelegatedBy string
	Rights      []string
	ClaimedAt   time.Time
	ExpiresAt   time.Time // zero without a TTL
}

// Claim is an exclusive hold on a prefix. It ends with its socket, and is not
// taken again after a reconnect: watch Done.
type Claim struct {
	client  *Client
	path    string
	fence   uint64
	ctx     context.Context
	cancel  context.CancelCauseFunc
	details ClaimDetails // under Client.mu
}

// Claim takes a prefix such as flowpad.tree, or fails with [ErrClaimDenied].
// For one that the client holds it returns the same Claim, and renews its TTL.
func (c *Client) Claim(ctx context.Context, prefix string, options *ClaimOptions) (*Claim, error) {
	o := cmp.Or(options, &ClaimOptions{})
	frame := outgoing{Type: "claim", Prefix: prefix, Owner: o.Owner, Rights: o.Rights, Wait: o.Wait}
	if o.TTL != 0 {
		frame.TTL = o.TTL.String()
	}
	path := claimPath(c.unscoped(prefix))
	var claim *Claim
	var waiting, answered, made bool
	stopWaiting := func() {
		if waiting {
			waiting = false
			c.claimCallers[path]--
			if c.claimCallers[path] == 0 {
				delete(c.claimCallers, path)
			}
		}
	}
	err := c.doAcrossReconnects(ctx, func(conn *connection, done func(error)) {
		waiting, answered = true, false
		c.claimCallers[path]++
		conn.askLocked(frame, func(in *incoming, err error) {
			answered = true
			switch {
			case err != nil:
			case waiting:
				stopWaiting()
				claim, made = c.holdLocked(in)
			case c.claimCallers[path] == 0 && c.claims[claimPath(in.Claim.Prefix)] == nil:
				// Nobody wants it any more.
				conn.tellLocked(outgoing{Type: "release", Prefix: prefix})
			}
			done(err)
		})
	}, func() {
		stopWaiting()
		switch {
		case o.Wait && !answered && c.claimCallers[path] == 0 && c.claims[path] == nil:
			c.current.tellLocked(outgoing{Type: "release", Prefix: prefix}) // gives up the wait
		case made && c.claims[claim.path] == claim: // the grant came just as ctx ended
			c.endClaimLocked(claim.path, fault.New(ErrClaimLost, "abandoned"))
			c.current.tellLocked(outgoing{Type: "release", Prefix: prefix})
		}
	})
	if err != nil {
		return nil, err
	}
	return claim, nil
}

// unscoped drops the client's own scope from a prefix, as the gateway does.
func (c *Client) unscoped(prefix string) string {
	_, scope, _ := strings.Cut(c.Identity().Root, ".")
	if scope == "_" {
		return prefix
	}
	return address.Rewrite(prefix, scope)
}

// claimPath gives both spellings of a prefix one form.
func claimPath(prefix string) string {
	if strings.Contains(prefix, "/") {
		return strings.TrimSuffix(prefix, "/")
	}
	return strings.ReplaceAll(prefix, ".", "/")
}

func (c *Client) holdLocked(in *incoming) (claim *Claim, made bool) {
	path := claimPath(in.Claim.Prefix)
	claim, held := c.claims[path]
	if !held {
		claim = &Claim{client: c, path: path, fence: in.Claim.Fence}
		claim.ctx, claim.cancel = context.WithCancelCause(context.Background())
		c.claims[path] = claim
	}
	claim.details = in.Claim.ClaimDetails
	return claim, !held
}

func (c *Client) endClaimLocked(path string, reason error) {
	if claim := c.claims[path]; claim != nil {
		delete(c.claims, path)
		claim.cancel(reason)
	}
}

// Fence grows with each new holder of the prefix. Send it with writes to your
// own database, and refuse a lower one there.
func (cl *Claim) Fence() uint64 { return cl.fence }

// Details returns the claim as it was last granted or renewed.
func (cl *Claim) Details() ClaimDetails {
	cl.client.mu.Lock()
	defer cl.client.mu.Unlock()
	return cl.details
}

// Done is closed when the claim has ended.
func (cl *Claim) Done() <-chan struct{} { return cl.ctx.Done() }

// Err is nil until Done is closed, and then [ErrClaimLost], or [ErrClosed] after a release.
func (cl *Claim) Err() error { return context.Cause(cl.ctx) }

// Release gives the claim up, if it has not ended. It does so even if ctx has
// ended, which only stops the wait for the gateway's answer.
func (cl *Claim) Release(ctx context.Context) error {
	c := cl.client
	c.mu.Lock()
	if c.claims[cl.path] != cl {
		c.mu.Unlock()
		return nil
	}
	outcome := make(chan error, 1)
	c.releaseLocked(c.current, cl.details.Prefix, cl.path, func(err error) { outcome <- err })
	c.mu.Unlock()
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Client) releaseLocked(conn *connection, prefix, path string, done func(error)) {
	c.endClaimLocked(path, fault.New(ErrClosed, "the claim was released"))
	conn.askLocked(outgoing{Type: "release", Prefix: prefix}, func(_ *incoming, err error) { done(err) })
}

// Delegate lets another actor claim a prefix under one of this client's claims,
// with the rights given or else all of that claim's.
func (c *Client) Delegate(ctx context.Context, prefix, actor string, rights ...string) error {
	_, err := c.ask(ctx, outgoing{Type: "delegate", Prefix: prefix, To: actor, Rights: rights})
	return err
}

// Release withdraws the delegation of a prefix, or gives up the claim on it.
func (c *Client) Release(ctx context.Context, prefix string) error {
	path := claimPath(c.unscoped(prefix))
	return c.do(ctx, func(conn *connection, done func(error)) { c.releaseLocked(conn, prefix, path, done) })
}
