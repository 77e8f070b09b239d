package root

import (
	"context"
	"crypto/rand"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/gateway/internal/login"
	"github.com/scopewire/scopewire/gateway/internal/presence"
	"github.com/scopewire/scopewire/gateway/internal/restore"
	"github.com/scopewire/scopewire/gateway/internal/work"
)

// Client is a logged-in connection. It takes its root from its verified credential,
// once, and reaches NATS only through that root. Its door must call its methods one
// at a time, apart from Identity.
type Client struct {
	// Fixed at login.
	conn   Connection
	root   *Root
	record *restore.Record
	from   netip.Addr
	id     string
	since  time.Time

	// toRestore is what is remembered from before a reconnect, and not yet open again.
	toRestore []restore.Subscription
	// keepsBacklogs is set by KeepBacklogs.
	keepsBacklogs bool

	identity     atomic.Pointer[login.Identity]
	limiter      atomic.Pointer[rate.Limiter] // nil without a rateLimit
	echo         atomic.Pointer[string]       // these four are nil until first used
	claims       atomic.Pointer[claiming]
	presence     atomic.Pointer[presence.Client]
	latestPass   atomic.Pointer[login.Pass] // outlasts pass, for persistent presence
	hands        atomic.Pointer[work.Hands]
	heldBytes    atomic.Int64 // what all subscriptions together are holding back
	owesReceipts atomic.Bool  // askReceipts is due
	calls        calls
	moderated    moderationQueues

	// mu is not held across I/O, since a revocation waits for it.
	mu sync.Mutex
	// pass is nil before the login is complete, and once the client has been ended.
	pass         *login.Pass
	revalidating context.CancelFunc // gives up the revalidation that is under way, if any
	timer        *time.Timer        // for the next moment at which time alone changes rights
	// parting is the pass of a client that has closed, for messages that still await their hook.
	parting *login.Pass
	live    liveGrants
	table
}

// Login is what a connection presents.
type Login struct {
	Token string
	From  netip.Addr
	// Reconnect asks for the subscriptions that this actor had with this ClientID.
	Reconnect bool
	ClientID  string
	// MayBeNoLag is set if the client could be one of NoLag's SDKs.
	MayBeNoLag bool
}

// loginPatience leaves time to answer before a client's own ten seconds end.
const loginPatience = 8 * time.Second

// Login binds a connection to the root of its token. Call Restore next, and Close at the end.
func (s *Set) Login(conn Connection, req Login) (_ *Client, err error) {
	var pass *login.Pass
	defer func() {
		if err != nil {
			s.logRefusedLogin(pass, req.From, err)
		}
	}()
	if err := s.Ready(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(s.ctx, loginPatience)
	defer cancel()
	seen := s.Store.State()
	pass, id, err := s.identify(ctx, req.Token, req.From)
	if err != nil {
		return nil, err
	}
	r, err := s.acquire(ctx, id.Root)
	if err != nil {
		return nil, err
	}
	c := &Client{conn: conn, root: r, from: req.From, id: rand.Text(), since: time.Now()}
	c.identity.Store(id)
	if err := r.join(c, id.Limits.MaxConnections); err != nil {
		r.release()
		return nil, err
	}
	if err := c.completeLogin(ctx, pass, seen, req); err != nil {
		c.leaveLiveGrants()
		r.leave(c)
		r.release()
		return nil, err
	}
	return c, nil
}

func (s *Set) identify(ctx context.Context, token string, from netip.Addr) (*login.Pass, *login.Identity, error) {
	pass, err := s.Logins.Login(ctx, token, from)
	if err != nil {
		return nil, nil, err
	}
	id, err := s.Logins.Identify(pass, time.Now())
	return pass, id, err
}

func (c *Client) completeLogin(ctx context.Context, pass *login.Pass, seen *accounts.State, req Login) (err error) {
	id := c.Identity()
	if err := c.joinLiveGrants(ctx, id); err != nil {
		return err
	}
	c.record, c.toRestore, err = c.root.set.remembered.Open(ctx, id.Root.Account, id.Actor, req.ClientID, req.Reconnect)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// A recheck passes over a client that has no pass yet, so look again for a change.
	now := time.Now()
	id, err = c.root.set.Logins.Confirm(pass, id, seen, now)
	if err == nil {
		id, err = c.completeIdentity(id, now)
	}
	if err != nil {
		c.record.Close(c.toRestore)
		return err
	}
	if req.Reconnect && id.External != nil {
		c.toRestore = withQueues(prescribed(id.External, c.toRestore), c.toRestore, req.MayBeNoLag)
	} else {
		c.toRestore = withQueues(c.toRestore, c.toRestore, req.MayBeNoLag)
	}
	c.pass, c.live.announced = pass, id.Live
	c.adoptLocked(id)
	return nil
}

// Identity returns who the client is and what it may do now.
func (c *Client) Identity() *login.Identity { return c.identity.Load() }

// Close ends all that the client has, and remembers its subscriptions for a reconnect.
// orderly says that the connection closed in a way that delivers what was queued.
func (c *Client) Close(orderly bool) {
	c.mu.Lock()
	c.parting = c.pass
	c.dropPassLocked()
	c.recheckAtLocked(time.Time{})
	remembered := c.rememberLocked(func(p *position) string { return p.final(orderly) })
	subs := slices.Collect(maps.Values(c.subs))
	for _, sub := range subs {
		c.dropLocked(sub)
	}
	c.mu.Unlock()

	if hands := c.hands.Load(); hands != nil {
		hands.Close()
	}
	if client := c.presence.Load(); client != nil {
		client.Close()
	}
	if claiming := c.claims.Load(); claiming != nil {
		claiming.close()
	}
	c.record.Close(append(remembered, c.toRestore...))
	for _, sub := range subs {
		sub.listener.Close()
	}
	c.root.leave(c)
	c.moderated.whenEmpty(func() {
		c.leaveLiveGrants()
		c.root.release()
	})
}
