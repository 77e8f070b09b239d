package api

import (
	"context"
	"encoding/json"
	"time"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/claimbus"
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
	Explain(ctx context.Context, root *accounts.Root, q Question) (Answer, error)
	// Presence gets the room as it was typed.
	Presence(ctx context.Context, root *accounts.Root, room string) ([]Member, error)
	// History gets a valid address after the scope rewrite, and a limit from 1 to 1000.
	History(ctx context.Context, root *accounts.Root, topic, before string, limit int) (HistoryPage, error)
	Claims(ctx context.Context, root *accounts.Root) ([]claimbus.Entry, error)
	ReleaseClaim(ctx context.Context, root *accounts.Root, prefix string) error
	// Usage returns one entry for each root, in the same order.
	Usage(ctx context.Context, roots []*accounts.Root) ([]Usage, error)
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

// Question asks whether an actor, or a token's holder, may do something.
type Question struct {
	Actor     string `json:"actor,omitzero"`
	ActorType string `json:"actorType,omitzero" doc:"For an ad hoc actor; default user."`
	Token     string `json:"token,omitzero"`
	// Topic is as a client would write it, before the scope rewrite.
	Topic  string             `json:"topic"`
	Action address.Permission `json:"action" enum:"publish,subscribe"`
}

// Answer says what would happen, and which rule decides it.
type Answer struct {
	Allowed bool   `json:"allowed"`
	Subject string `json:"subject"`
	Reason  string `json:"reason"`
}

// Member is an actor that is present in a room.
type Member struct {
	Actor    string          `json:"actor"`
	Data     json.RawMessage `json:"data"`
	Encoding string          `json:"encoding,omitzero" enum:"base64"`
	JoinedAt time.Time       `json:"joinedAt,omitzero"`
}

// HistoryPage is the latest messages before a cursor, oldest first.
type HistoryPage struct {
	Items []Message `json:"items"`
	// Next is the cursor before which older messages lie, if there are any.
	Next string `json:"next,omitzero"`
}

// Message is one stored message.
type Message struct {
	ID       string          `json:"id,omitzero"`
	Cursor   string          `json:"cursor"`
	Topic    string          `json:"topic,omitzero"`
	Time     time.Time       `json:"time,omitzero"`
	From     string          `json:"from,omitzero"`
	FromType string          `json:"fromType,omitzero"`
	Filter   string          `json:"filter,omitzero"`
	Data     json.RawMessage `json:"data"`
	Encoding string          `json:"encoding,omitzero" enum:"base64"`
}

// Usage is one root's load, summed over the gateways. Connections and
// Subscriptions are as of now; the rest count up from each gateway's start.
type Usage struct {
	Connections    int64 `json:"connections"`
	Subscriptions  int64 `json:"subscriptions"`
	Published      int64 `json:"published"`
	Delivered      int64 `json:"delivered"`
	PublishedBytes int64 `json:"publishedBytes"`
}
