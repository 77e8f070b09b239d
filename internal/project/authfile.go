package project

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/textfile"
)

// AuthFile is NoLag's static auth file. The keys of both maps are secrets.
type AuthFile struct {
	Tokens   map[string]*External
	APIKeys  map[string]*PublishKey
	Warnings []fault.Problem
}

// PublishKey is an API key of the auth file, for POST /v1/publish.
type PublishKey struct {
	// ID is the sender that subscribers see.
	ID                  string         `json:"apiKeyId,omitzero"`
	Project             string         `json:"projectId"`
	OrganizationID      string         `json:"organizationId,omitzero"`
	MaxMessageSizeBytes *int64         `json:"maxMessageSizeBytes,omitzero"`
	AppSlug             string         `json:"appSlug,omitzero"`
	Grants              []PublishGrant `json:"grants,omitzero"`
}

// PublishGrant lets a PublishKey publish on some topics of one room.
type PublishGrant struct {
	AppID     string   `json:"appId"`
	RoomID    string   `json:"roomId"`
	Topics    []string `json:"topics"`
	RoomSlug  string   `json:"roomSlug,omitzero"`
	ScopeID   string   `json:"scopeId,omitzero"`
	ScopeSlug string   `json:"scopeSlug,omitzero"`
	ScopeName string   `json:"scopeName,omitzero"`
}

// Target turns the ids of a publish into a root and an address in it. It
// reports false unless one of the key's grants allows the publish.
func (k *PublishKey) Target(appID, roomID, scopeID, topic string) (root address.Root, addr string, ok bool) {
	for _, g := range k.Grants {
		if g.AppID == appID && g.RoomID == roomID && g.ScopeID == scopeID && slices.Contains(g.Topics, topic) {
			root, addr = k.target(g, topic)
			return root, addr, true
		}
	}
	return address.Root{}, "", false
}

func (k *PublishKey) target(g PublishGrant, topic string) (address.Root, string) {
	return address.Root{Project: k.Project, Scope: g.ScopeSlug}, cmp.Or(k.AppSlug, g.AppID) + "/" + cmp.Or(g.RoomSlug, g.RoomID) + "/" + topic
}

type tokenEntry struct {
	ActorTokenID        string                `json:"actorTokenId"`
	ProjectID           string                `json:"projectId"`
	OrganizationID      string                `json:"organizationId,omitzero"`
	ActorType           string                `json:"actorType,omitzero"`
	Rules               []ruleEntry           `json:"allowedTopics,omitzero"`
	AppID               string                `json:"appId,omitzero"`
	AppName             string                `json:"appName,omitzero"`
	ScopeSlug           string                `json:"scopeSlug,omitzero"`
	ScopeID             string                `json:"scopeId,omitzero"`
	ScopeName           string                `json:"scopeName,omitzero"`
	Lobbies             []lobbyEntry          `json:"allowedLobbies,omitzero"`
	Subscriptions       []subscriptionEntry   `json:"activeSubscriptions,omitzero"`
	MaxConnections      *int64                `json:"maxConnections,omitzero"`
	MaxMessageSizeBytes *int64                `json:"maxMessageSizeBytes,omitzero"`
	RateLimit           *int64                `json:"rateLimit,omitzero"`
	TriggerWebhook      *Webhook              `json:"triggerWebhook,omitzero"`
	TopicWebhooks       map[string]topicHooks `json:"topicWebhooks,omitzero"`
	Secrets             []string              `json:"webhookSigningSecrets,omitzero"`
	Claims              []string              `json:"claims,omitzero"`
}

var secretMaps = []string{"tokens", "apiKeys"}

// IsAuthFile tells an auth file from a project document by its top-level keys.
// It is false for a text that cannot be parsed, which either parser refuses alike.
func IsAuthFile(data []byte) bool {
	keys := textfile.Keys(data)
	return !slices.Contains(keys, "project") &&
		slices.ContainsFunc(keys, func(key string) bool { return textfile.Likely(key, secretMaps) != "" })
}

// ParseAuthFile reads an auth file, in any form that textfile reads. An unknown
// key is a comment if it starts with _, refused if it looks misspelt, and a
// warning otherwise. Its error is a *fault.Error (InvalidDocument).
func ParseAuthFile(data []byte) (*AuthFile, error) {
	var file struct {
		Tokens  map[string]tokenEntry `json:"tokens,omitzero"`
		APIKeys map[string]PublishKey `json:"apiKeys,omitzero"`
	}
	source, problems := textfile.Decode(data, &file, textfile.Options{Least: textfile.LeastFile, WarnUnknown: true, SecretKeys: secretMaps})
	if source == nil {
		return nil, textfile.Refuse(fault.InvalidDocument, problems)
	}
	var c, warn checker
	if file.Tokens == nil && file.APIKeys == nil && len(source.Warnings) > 0 && len(problems) == 0 {
		c.addf("", "this is not an auth file: it has neither tokens nor apiKeys")
	}
	roots := map[address.Root]bool{}
	for _, entry := range file.Tokens {
		roots[address.Root{Project: entry.ProjectID, Scope: entry.ScopeSlug}] = true
	}
	f := &AuthFile{Tokens: map[string]*External{}, APIKeys: map[string]*PublishKey{}}
	for i, secret := range source.Keys("tokens") {
		if entry, ok := file.Tokens[secret]; ok && f.Tokens[secret] == nil {
			p := path("tokens").at(i)
			c.secret(p, secret)
			f.Tokens[secret] = c.token(p, entry)
			warn.unexpandedToken(p, secret, entry)
			if len(c.problems) == 0 { // only a file that is accepted has warnings
				warn.otherScopes(p, entry, roots)
			}
		}
	}
	for i, secret := range source.Keys("apiKeys") {
		if key, ok := file.APIKeys[secret]; ok && f.APIKeys[secret] == nil {
			key.ID = cmp.Or(key.ID, "server")
			c.secret(path("apiKeys").at(i), secret)
			warn.unexpanded(path("apiKeys").at(i), secret)
			c.publishKey(path("apiKeys").at(i), &key)
			f.APIKeys[secret] = &key
		}
	}
	if err := textfile.Refuse(fault.InvalidDocument, append(problems, source.Locate(c.problems)...)); err != nil {
		return nil, err
	}
	f.Warnings = slices.Concat(source.Warnings, source.Locate(warn.problems))
	return f, nil
}

func (c *checker) secret(p path, secret string) {
	if strings.TrimSpace(secret) == "" {
		c.addf(p, "the entry's key, which is its secret, is empty")
	}
}

func (c *checker) token(p path, t tokenEntry) *External {
	e := &External{
		Root: address.Root{Project: t.ProjectID, Scope: t.ScopeSlug}, ScopeID: t.ScopeID, ScopeName: t.ScopeName,
		Actor: t.ActorTokenID, ActorType: cmp.Or(t.ActorType, "user"), OrganizationID: t.OrganizationID, Claims: t.Claims,
		Limits:        &Limits{MaxConnections: t.MaxConnections, MaxMessageSizeBytes: t.MaxMessageSizeBytes, RateLimit: t.RateLimit},
		Lobbies:       c.lobbies(p.dot("allowedLobbies"), t.Lobbies),
		Subscriptions: c.subscriptions(p.dot("activeSubscriptions"), t.Subscriptions),
		soleApp:       c.externalApp(p.dot("topicWebhooks"), Hooks{Trigger: t.TriggerWebhook, Secrets: t.Secrets}, t.TopicWebhooks),
	}
	c.ok(p.dot("actorTokenId"), CheckActorName(e.Actor))
	c.ok(p.dot("actorType"), checkID("the actor's type", e.ActorType))
	c.slug(p.dot("projectId"), t.ProjectID)
	c.externalScope(p.dot("scopeSlug"), t.ScopeSlug, t.ScopeID)
	c.claims(p.dot("claims"), t.Claims)
	c.limits(p, e.Limits)
	c.webhook(p.dot("triggerWebhook"), t.TriggerWebhook)
	for i, rule := range t.Rules {
		if c.rule(p.dot("allowedTopics").at(i), rule) {
			e.addRule(rule, cmp.Or(t.AppID, t.Rules[0].AppID))
		}
	}
	e.index()
	return e
}

// otherScopes warns of the patterns that spell out a scope of the project other than the token's.
func (c *checker) otherScopes(p path, t tokenEntry, roots map[address.Root]bool) {
	for i, rule := range t.Rules {
		_, second, _ := split(rule.Pattern)
		if second != t.ScopeSlug && roots[address.Root{Project: t.ProjectID, Scope: second}] && address.Rewrite(rule.Pattern, second) != rule.Pattern {
			c.otherScope(p.dot("allowedTopics").at(i).dot("pattern"), second, address.Root{Project: t.ProjectID, Scope: t.ScopeSlug})
		}
	}
}

func (c *checker) otherScope(p path, scope string, own address.Root) {
	c.addf(p, "the rule names the scope %.100q but cannot reach it: the token stays in %s, where that is an ordinary segment", scope, own)
}

func (c *checker) publishKey(p path, k *PublishKey) {
	c.ok(p.dot("apiKeyId"), checkID("the key's id", k.ID))
	c.slug(p.dot("projectId"), k.Project)
	c.between(p.dot("maxMessageSizeBytes"), k.MaxMessageSizeBytes, 1, math.MaxInt32)
	for i, g := range k.Grants {
		if len(c.problems) >= textfile.MaxProblems {
			return
		}
		at := p.dot("grants").at(i)
		c.externalScope(at.dot("scopeSlug"), g.ScopeSlug, g.ScopeID)
		if _, room := k.target(g, ""); len(room) > longestAddress {
			c.addf(at, "the app and room take %d bytes, and an address has at most %d", len(room), longestAddress)
			continue
		}
		for j, topic := range g.Topics {
			_, addr := k.target(g, topic)
			if c.ok(at.dot("topics").at(j), address.Check(addr)) && (strings.Count(addr, "/") != 2 || address.Forbidden(address.Publish, addr)) {
				c.addf(at.dot("topics").at(j), "%q is not an address app/room/topic on which a key may publish", addr)
			}
		}
	}
}
