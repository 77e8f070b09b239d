package api

import (
	"context"
	"encoding/json"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/claimbus"
	"github.com/scopewire/scopewire/internal/apitypes"
	"github.com/scopewire/scopewire/internal/project"
	"github.com/scopewire/scopewire/internal/wire"
)

// Runtime is the part of a gateway that moves messages. The API has checked that
// the caller's key reaches each root that it passes.
type Runtime interface {
	// Ready returns nil when clients can be served.
	Ready() error

	// CheckPublish checks form, size, reserved apps and claims, so that a batch
	// can be refused whole. The API calls it before every Publish.
	CheckPublish(root *accounts.Root, p *Publication) error
	Publish(ctx context.Context, root *accounts.Root, p *Publication) (id string, err error)
	// PublishKey returns one of the auth file's apiKeys, or nil.
	PublishKey(secret string) *project.PublishKey
	// AuthorizePublish asks the auth backend. It refuses with fault.Unauthorized
	// (also when there is no backend), fault.NotFound or fault.Forbidden.
	AuthorizePublish(ctx context.Context, secret, appID, roomID, scopeID, topic string) (*Target, error)
	// EnsureRoot returns a root that the auth file or backend names.
	EnsureRoot(ctx context.Context, name address.Root) (*accounts.Root, error)
	// IsDeclared reports whether the auth file has such an actor.
	IsDeclared(projectSlug, actor string) bool

	// Explain must reveal nothing of other roots.
	Explain(ctx context.Context, root *accounts.Root, q apitypes.Question) (apitypes.Answer, error)
	// Presence gets the room as it was typed.
	Presence(ctx context.Context, root *accounts.Root, room string) ([]apitypes.Member, error)
	// History gets a valid address after the scope rewrite, and a limit from 1 to 1000.
	History(ctx context.Context, root *accounts.Root, topic, before string, limit int) (HistoryPage, error)
	Claims(ctx context.Context, root *accounts.Root) ([]claimbus.Entry, error)
	ReleaseClaim(ctx context.Context, root *accounts.Root, prefix string) error
	// Usage returns one entry for each root, in the same order.
	Usage(ctx context.Context, roots []*accounts.Root) ([]apitypes.Usage, error)
	// WebhookFailures returns one page, as a JSON array.
	WebhookFailures(ctx context.Context, projectSlug, after string, limit int) (items json.RawMessage, next string, err error)
}

// Publication is one message from the HTTP API.
type Publication struct {
	// Topic is a valid address inside the root, after the scope rewrite.
	Topic string
	Data  wire.Payload
	// FromType is "actor", or "server" when From is the id of a key.
	From, FromType string
	Retain         bool
	Filter         string
	Filters        []string
	IdempotencyKey string
}

// Target is where the auth backend lets a key publish.
type Target struct {
	Root         address.Root
	Topic, KeyID string
	// MaxMessageSize is 0 when the key has no limit of its own.
	MaxMessageSize int64
}

// HistoryPage is the latest messages before a cursor, oldest first.
type HistoryPage struct {
	Items []apitypes.Message `json:"items"`
	// Next is the cursor before which older messages lie, if there are any.
	Next string `json:"next,omitzero"`
}
