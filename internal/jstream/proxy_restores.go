package jstream

import (
	"context"
	"encoding/json"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/scopewire/scopewire/internal/jsapi"
	"github.com/scopewire/scopewire/internal/limit"
)

// promiseTime is how long a restore that has begun may be missing from an account's usage. NATS
// counts it from its first data on, and gives it up if that has not come within 5 s.
const promiseTime = 10 * time.Second

// restores keeps two restores from being given the same room.
type restores struct {
	// starting is held from the check of room until NATS has answered, and guards the rest.
	starting *limit.Shares
	// promised is what the account will hold once those that have begun are done. It counts until lapses.
	promised int64
	lapses   time.Time
}

// apiAnswer is an answer of JetStream's API. All but Error is for INFO.
type apiAnswer struct {
	jetstream.AccountInfo
	Error *jsapi.Refusal `json:"error"`
}

// askToRestore is askPatiently for a restore, and answers one that does not fit itself.
func (p *Proxy) askToRestore(waiting context.Context, request *nats.Msg) (*nats.Msg, error) {
	started, err := p.restores.starting.Take(waiting, p.account, 1)
	if err != nil {
		return nil, errNoPlace
	}
	defer started()
	reply, err := p.askPatiently(waiting, &nats.Msg{Subject: jsapi.Unlimited + "INFO"})
	if err != nil {
		return nil, err
	}
	var info apiAnswer
	if json.Unmarshal(reply.Data, &info) != nil || info.Error != nil {
		return &nats.Msg{Data: jsapi.Unavailable().Answer()}, nil
	}
	used := usageOf(&info.AccountInfo)
	taken := int64(max(used.Store, used.ReservedStore))
	if time.Now().Before(p.restores.lapses) {
		taken = max(taken, p.restores.promised)
	}
	bytes, refusal := jsapi.CheckRoom(request.Data, jsapi.Room{Bytes: max(0, used.Limits.MaxStore-taken), Consumers: int64(used.Limits.MaxConsumers)})
	if refusal != nil {
		return &nats.Msg{Data: refusal.Answer()}, nil
	}
	reply, err = p.askPatiently(waiting, request)
	var outcome apiAnswer
	if wasRefused := err == nil && json.Unmarshal(reply.Data, &outcome) == nil && outcome.Error != nil; !wasRefused {
		p.restores.promised, p.restores.lapses = taken+bytes, time.Now().Add(promiseTime)
	}
	return reply, err
}
