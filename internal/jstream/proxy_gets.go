package jstream

import (
	"context"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/internal/jsapi"
)

const (
	// rootGets is how many of a root's direct gets may have their answers waiting in a stream.
	rootGets = 32
	// maxUnreadGets wait in the NATS client, which drops further ones.
	maxUnreadGets = 16384
)

// passGet waits for the root's turn. The answer goes straight to the backend, so a
// marker follows the get, to tell when that answer has left the stream.
func (p *Proxy) passGet(msg *nats.Msg) {
	call := callOf(msg)
	get, isAllowed := jsapi.ReadGet(call)
	if !isAllowed {
		return
	}
	var turns int64 = 1
	if get.IsBatch {
		turns = rootGets
	}
	endTurn, err := p.gets.Take(p.ctx, p.account, turns)
	if err != nil {
		return
	}
	request := passedOn(call.Name, msg)
	request.Reply, request.Data = msg.Reply, get.Body
	_ = p.conn.PublishMsg(request) // the caller's wait ends, as when NATS does not answer
	p.start(func() {
		defer endTurn()
		ctx, cancel := context.WithTimeout(p.ctx, callWait)
		defer cancel()
		_, _ = p.conn.RequestWithContext(ctx, jsapi.Unlimited+get.Marker, []byte(jsapi.MarkerBody)) // any outcome ends the turn
	})
}
