package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/api"
	"github.com/scopewire/scopewire/gateway/internal/claimbus"
	"github.com/scopewire/scopewire/gateway/internal/fanout"
	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/gateway/internal/tenant"
	"github.com/scopewire/scopewire/internal/apitypes"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/project"
	"github.com/scopewire/scopewire/internal/wire"
)

// runtime is the gateway as the HTTP API sees it.
type runtime struct{ *Gateway }

func (r runtime) Ready() error { return r.sessions.Ready() }

func (r runtime) publication(root *accounts.Root, p *api.Publication) (_ *tenant.Publication, err error) {
	checked := &tenant.Publication{
		Message: message.Message{Address: p.Topic, Payload: p.Data, From: p.From, FromType: p.FromType},
		Retain:  p.Retain, IdempotencyKey: p.IdempotencyKey,
	}
	if address.Forbidden(address.Publish, p.Topic) {
		return nil, fault.New(fault.UnknownTopic, "nobody may publish under the reserved app %s", address.App(p.Topic))
	}
	if err := tenant.CheckSize(p.Data, root.Limits.MaxMessageSize); err != nil {
		return nil, err
	}
	checked.Filter, err = tenant.PublishFilter(p.Filter, p.Filters)
	if err != nil || !r.tenants.Enforcing(root) {
		return checked, err
	}
	table := r.tenants.Claims.Root(root.Account, root.Name)
	defer table.Close()
	return checked, tenant.CheckClaim(table, nil, checked)
}

func (r runtime) CheckPublish(root *accounts.Root, p *api.Publication) error {
	_, err := r.publication(root, p)
	return err
}

func (r runtime) Publish(ctx context.Context, root *accounts.Root, p *api.Publication) (string, error) {
	checked, err := r.publication(root, p)
	if err != nil {
		return "", err
	}
	t, err := r.tenants.Acquire(ctx, root)
	if err != nil {
		return "", err
	}
	defer t.Release()
	if err := t.Admit(&checked.Message, time.Now()); err != nil {
		return "", err
	}
	done := make(chan error, 1)
	if _, err := t.Publish(ctx, checked, func(err error, _ *fanout.Batch) { done <- err }); err != nil {
		return "", err
	}
	return checked.ID, <-done
}

func (r runtime) PublishKey(secret string) *project.PublishKey {
	return r.logins.File.Current().APIKeys[secret]
}

func (r runtime) AuthorizePublish(ctx context.Context, secret, appID, roomID, scopeID, topic string) (*api.Target, error) {
	if r.logins.Backend == nil {
		return nil, fault.New(fault.Unauthorized, "the API key is unknown")
	}
	target, err := r.logins.Backend.AuthorizePublish(ctx, secret, appID, roomID, scopeID, topic)
	if err != nil {
		return nil, err
	}
	return (*api.Target)(&target), nil
}

func (r runtime) EnsureRoot(ctx context.Context, name address.Root) (*accounts.Root, error) {
	return r.store.EnsureRoot(ctx, name, "")
}

func (r runtime) IsDeclared(slug, actor string) bool {
	return r.logins.File.Declared(slug, actor) != nil
}

func (r runtime) Explain(ctx context.Context, root *accounts.Root, q apitypes.Question) (apitypes.Answer, error) {
	check := address.CheckPattern
	if q.Action == address.Publish {
		check = address.Check
	}
	pattern, err := tenant.Resolve(root.Name, q.Topic, check)
	if err != nil {
		return apitypes.Answer{}, err
	}
	answer, now := apitypes.Answer{Subject: root.Name.Subject(pattern)}, time.Now()
	id, err := r.logins.Describe(ctx, root, q.Token, q.Actor, q.ActorType, now)
	if errors.Is(err, fault.InvalidRequest) {
		return answer, err
	}
	if err != nil {
		answer.Reason = fault.From(err).Hint
		return answer, nil
	}
	answer.Allowed, answer.Reason = id.Grants.Allows(q.Action, pattern), id.Explain(q.Action, pattern, now)
	if !answer.Allowed || !r.tenants.Enforcing(root) || address.HasWildcard(pattern) || (q.Action == address.Publish) == tenant.IsInbox(pattern) {
		return answer, nil
	}
	table := r.tenants.Claims.Root(root.Account, root.Name)
	defer table.Close()
	if claim, held := table.Lookup(pattern); held {
		answer.Allowed = claim.Actor == id.Actor
		answer.Reason += "; at the gateway door, only the connection of " + claim.Actor + " that claims " + claim.Prefix + " may do this"
	}
	return answer, nil
}

// jsonData returns a payload for a JSON answer, and its encoding.
func jsonData(p wire.Payload) (json.RawMessage, string) {
	p = p.As(wire.JSON)
	if p.Format == wire.Bytes {
		return p.JSONText(), "base64"
	}
	return p.JSONText(), ""
}

func (r runtime) Presence(ctx context.Context, root *accounts.Root, room string) ([]apitypes.Member, error) {
	if err := address.Check(room); err != nil || strings.Count(room, "/") > 1 {
		return nil, fault.New(fault.InvalidRequest, `room: name it as "app/room", or by its slug alone`)
	}
	t, err := r.tenants.Acquire(ctx, root)
	if err != nil {
		return nil, err
	}
	defer t.Release()
	members := []apitypes.Member{}
	for _, candidate := range r.logins.RoomsNamed(root, room) {
		present, err := t.Rooms().List(ctx, candidate)
		for _, m := range present {
			member := apitypes.Member{Actor: m.Actor, JoinedAt: m.JoinedAt}
			member.Data, member.Encoding = jsonData(m.Data)
			members = append(members, member)
		}
		if err != nil || len(members) > 0 {
			return members, err
		}
	}
	return members, nil
}

func (r runtime) History(ctx context.Context, root *accounts.Root, topic, before string, limit int) (api.HistoryPage, error) {
	messages, next, err := r.tenants.ReadHistory(ctx, root, topic, before, limit, func(*message.Message) bool { return true })
	page := api.HistoryPage{Items: make([]apitypes.Message, len(messages)), Next: next}
	for i, m := range messages {
		item := apitypes.Message{ID: m.ID, Cursor: m.Cursor, Topic: m.Address, Time: m.Time.UTC(), From: m.From, FromType: m.FromType, Filter: m.Filter}
		item.Data, item.Encoding = jsonData(m.Payload)
		page.Items[i] = item
	}
	return page, err
}

func (r runtime) Claims(ctx context.Context, root *accounts.Root) ([]claimbus.Entry, error) {
	table := r.tenants.Claims.Root(root.Account, root.Name)
	defer table.Close()
	return table.List(ctx)
}

func (r runtime) ReleaseClaim(ctx context.Context, root *accounts.Root, prefix string) error {
	table := r.tenants.Claims.Root(root.Account, root.Name)
	defer table.Close()
	return table.ForceRelease(ctx, prefix)
}

func (r runtime) Usage(ctx context.Context, roots []*accounts.Root) ([]apitypes.Usage, error) {
	keys := make([]string, len(roots))
	for i, root := range roots {
		keys[i] = root.Account
	}
	usage := make([]apitypes.Usage, len(roots))
	for i, u := range r.tenants.Usage(ctx, keys) {
		usage[i] = apitypes.Usage(u)
	}
	return usage, nil
}

func (r runtime) WebhookFailures(ctx context.Context, slug, after string, limit int) (json.RawMessage, string, error) {
	failures, next, err := r.tenants.Webhooks.Failures(ctx, slug, after, limit)
	if err != nil || len(failures) == 0 {
		return json.RawMessage("[]"), next, err
	}
	items, err := json.Marshal(failures)
	return items, next, err
}
