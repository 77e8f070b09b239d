package jstream

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/internal/jsapi"
	"github.com/scopewire/scopewire/internal/limit"
	"github.com/scopewire/scopewire/internal/pause"
)

const (
	rootCalls, allCalls = 4, 16
	maxWaitingCalls     = 256
	// callWait is under the five seconds for which stock clients wait, so that they hear why.
	callWait = 3 * time.Second
	// A call that JetStream is slow to answer keeps its root's turn for answerWait, and its place
	// among all roots' calls for placeWait. Some are never answered, as on a stream that is down.
	answerWait, placeWait = 10 * time.Second, 100 * time.Millisecond
	// A call keeps its root's turn for as long as its bytes take at this rate.
	callBytesPerSecond = 4 << 20
	// What the NATS client holds of each kind of call. It drops a flood that outruns the refusals.
	maxUnreadCalls, maxUnreadBytes = 2048, 4 << 20

	levelHeader = "Nats-Required-Api-Level"
)

// ProxyTurns is what one gateway's proxies share. It is safe for concurrent use.
type ProxyTurns struct{ places *limit.Shares }

// NewProxyTurns returns turns of which none is taken.
func NewProxyTurns() ProxyTurns {
	return ProxyTurns{limit.NewShares(limit.Bounds{PerKey: rootCalls, Total: allCalls})}
}

// Proxy passes one companion account's calls on to JetStream's API, as [jsapi] describes.
type Proxy struct {
	conn      *nats.Conn
	account   string
	trust     func() jsapi.Trust
	restores  restores
	own, gets *limit.Shares
	places    *limit.Shares
	subs      []*nats.Subscription
	// waiting holds a value for each call that has been taken and not finished.
	waiting chan struct{}
	ctx     context.Context
	cancel  context.CancelFunc

	mu    sync.Mutex // keeps a call from starting once ctx has ended
	calls sync.WaitGroup
}

// StartProxy owns conn, which is logged in to the account, and closes it if it fails. Where
// two gateways have a proxy in one account, NATS gives each call to one of them. trust is
// asked at each call.
func StartProxy(conn *nats.Conn, account string, trust func() jsapi.Trust, turns ProxyTurns) (*Proxy, error) {
	p := &Proxy{
		conn: conn, account: account, trust: trust, places: turns.places,
		own: limit.NewShares(limit.Bounds{PerKey: rootCalls}), gets: limit.NewShares(limit.Bounds{PerKey: rootGets}),
		waiting: make(chan struct{}, maxWaitingCalls), restores: restores{starting: limit.NewShares(limit.Bounds{PerKey: 1})},
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	// A backend can cause such errors at will, by a flood or a forbidden reply subject, and must not fill the log.
	conn.SetErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})
	// Gets come first, so that a proxy that answers the probe takes them too.
	err := p.listen(jsapi.Gets, maxUnreadGets, p.passGet)
	for _, calls := range jsapi.Proxied() {
		err = cmp.Or(err, p.listen(calls, maxUnreadCalls, p.receive))
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func (p *Proxy) listen(calls string, maxUnread int, receive nats.MsgHandler) error {
	sub, err := p.conn.QueueSubscribe(jsapi.Asked+calls, "gateways", receive)
	if err != nil {
		return err
	}
	p.subs = append(p.subs, sub)
	return sub.SetPendingLimits(maxUnread, maxUnreadBytes)
}

// IsBroken reports whether the connection has closed.
func (p *Proxy) IsBroken() bool { return p.conn.IsClosed() }

// Finish takes no more calls, and waits until those that it has are answered or ctx ends.
func (p *Proxy) Finish(ctx context.Context) {
	for _, sub := range p.subs {
		_ = sub.Drain() // it fails only on a closed connection
	}
	for (slices.ContainsFunc(p.subs, (*nats.Subscription).IsValid) || len(p.waiting) > 0) && pause.For(ctx, time.Millisecond) {
	}
}

// Close disconnects, and gives up the calls that are under way.
func (p *Proxy) Close() {
	p.conn.Close()
	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()
	p.calls.Wait()
}

func (p *Proxy) receive(msg *nats.Msg) {
	call := callOf(msg)
	if refusal := jsapi.Check(call, p.trust()); refusal != nil {
		answer(msg, refusal.Answer())
		return
	}
	select {
	case p.waiting <- struct{}{}:
	default:
		answer(msg, tooManyCalls)
		return
	}
	p.start(func() {
		defer func() { <-p.waiting }()
		p.pass(call.Name, msg)
	})
}

// start runs a call in the background, unless the proxy has been closed.
func (p *Proxy) start(call func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() == nil {
		p.calls.Go(call)
	}
}

func callOf(msg *nats.Msg) jsapi.Call {
	return jsapi.Call{Name: strings.TrimPrefix(msg.Subject, jsapi.Asked), Reply: msg.Reply, Body: msg.Data, Size: msg.Size()}
}

// passedOn returns a backend's call as JetStream gets it, without a reply subject. It keeps one
// header. Others could tell NATS who is asking, or where to send a trace.
func passedOn(call string, msg *nats.Msg) *nats.Msg {
	request := &nats.Msg{Subject: jsapi.Unlimited + call, Data: msg.Data}
	if level := msg.Header.Get(levelHeader); level != "" {
		request.Header = nats.Header{levelHeader: {level}}
	}
	return request
}

var tooManyCalls = jsapi.TooMany(fmt.Sprintf("a root's calls of JetStream's API run %d at a time, and %d may wait, for %v", rootCalls, maxWaitingCalls, callWait)).Answer()

// answer cannot report a failure to anyone. The caller's wait ends, as when NATS does not answer.
func answer(to *nats.Msg, body []byte) { _ = to.Respond(body) }

func (p *Proxy) pass(call string, msg *nats.Msg) {
	waiting, cancel := context.WithTimeout(p.ctx, callWait)
	defer cancel()
	endTurn, err := p.own.Take(waiting, p.account, 1)
	if err != nil {
		answer(msg, tooManyCalls)
		return
	}
	defer endTurn()
	ask, request := p.askPatiently, passedOn(call, msg)
	if jsapi.IsRestore(call) {
		ask = p.askToRestore
	}
	reply, err := ask(waiting, request)
	switch {
	case errors.Is(err, errNoPlace):
		answer(msg, tooManyCalls)
	case errors.Is(err, nats.ErrNoResponders):
		answer(msg, jsapi.Unavailable().Answer())
	case err != nil:
		// The call may yet take effect, so the caller is left to its own time-out.
	default:
		bytes := msg.Size() + len(reply.Data)
		if errors.Is(msg.Respond(reply.Data), nats.ErrMaxPayload) {
			// Only NATS may send this much. A call with such an answer changes nothing, so it can be made again.
			request.Reply, bytes = msg.Reply, 2*bytes
			_ = p.conn.PublishMsg(request)
		}
		pause.For(p.ctx, time.Duration(bytes)*time.Second/callBytesPerSecond)
		if !jsapi.OnlyDescribes(call) {
			p.giveWay(call)
		}
	}
}

// giveWay returns once NATS has served the calls that only describe and were waiting, such as
// those with which gateways read history. Backends that always had another kind of call under
// way would keep them waiting for ever.
func (p *Proxy) giveWay(after string) {
	waiting, cancel := context.WithTimeout(p.ctx, callWait)
	defer cancel()
	_, _ = p.ask(waiting, &nats.Msg{Subject: jsapi.Unlimited + jsapi.Follower(after)}) // any outcome ends the turn
}

var errNoPlace = errors.New("other roots' calls took all places")

// askPatiently is ask that waits out a node's loading or updating the account, when it takes no calls.
func (p *Proxy) askPatiently(waiting context.Context, request *nats.Msg) (*nats.Msg, error) {
	for {
		reply, err := p.ask(waiting, request)
		if !errors.Is(err, nats.ErrNoResponders) || !pause.For(waiting, 20*time.Millisecond) {
			return reply, err
		}
	}
}

// ask waits for a place until waiting ends, and then for JetStream's answer.
func (p *Proxy) ask(waiting context.Context, request *nats.Msg) (*nats.Msg, error) {
	release, err := p.places.Take(waiting, p.account, 1)
	if err != nil {
		return nil, errNoPlace
	}
	release = sync.OnceFunc(release)
	defer release()
	defer time.AfterFunc(placeWait, release).Stop()
	// A backend that could guess the inbox could end its turn early, by having a stream republish there.
	inbox, err := p.conn.SubscribeSync(jsapi.Inbox + rand.Text())
	if err != nil {
		return nil, err
	}
	defer Unsubscribe(inbox)
	request.Reply = inbox.Subject
	if err := p.conn.PublishMsg(request); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(p.ctx, answerWait)
	defer cancel()
	return inbox.NextMsgWithContext(ctx)
}

// HasProxy reports whether a gateway takes the calls of the connection's account, at its node.
func HasProxy(ctx context.Context, conn *nats.Conn) bool {
	_, err := conn.RequestWithContext(ctx, jsapi.Real+jsapi.Probe, nil)
	return err == nil
}
