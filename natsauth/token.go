package natsauth

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/scopewire/scopewire/address"
)

// Identity is what a minted token tells the gateway door. It travels in the
// JWT's "scopewire" claim, which NATS ignores.
type Identity struct {
	Root      address.Root `json:"root"`
	Actor     string       `json:"actor"`
	ActorType string       `json:"type"`
	// Declared is set when the actor has a record that bounds its rights.
	Declared bool `json:"declared,omitzero"`
	// Grants is nil when the project's rules decide.
	Grants []address.Grant `json:"grants,omitzero"`
	Claims []string        `json:"claims,omitzero"`
	// OwnClaims is set when Claims lay inside the declared actor's, and shrink with those.
	OwnClaims bool `json:"ownClaims,omitzero"`
	// LiveGrants is set when the actor's live grants add to Grants.
	LiveGrants bool `json:"liveGrants,omitzero"`
	// Info is what the backend says of the actor.
	Info json.RawMessage `json:"info,omitzero"`
	// MintedBy is the id of the API key that asked for the token, or "-" if none did.
	MintedBy string `json:"by,omitzero"`
	// EndsWithKey is set when the token works only while that API key exists.
	EndsWithKey bool `json:"endsWithKey,omitzero"`
	// Signer names the signing key, among those derived from the root's secret.
	Signer     string `json:"signer"`
	RootEpoch  int64  `json:"rootEpoch,omitzero"`
	ActorEpoch int64  `json:"actorEpoch,omitzero"`
	IssuedAt   int64  `json:"iat"`
	// ExpiresAt ends the token at the gateway door. The JWT's own exp is earlier
	// when one of the grants that it holds for NATS expires first.
	ExpiresAt int64 `json:"exp"`
}

// Direct is what a minted token tells NATS.
type Direct struct {
	Grants *address.Grants
	// NoPublish lists patterns on which the token cannot publish, whatever Grants say.
	NoPublish []string
	Queues    []string
	// JetStream replaces those three with the use of an account that holds the root's streams.
	JetStream bool
	// Leaf lets a NATS server log in with the token, as a leaf node.
	Leaf bool
	// NoShared closes what the root imports under $shared, whatever Grants say.
	NoShared bool
	// PublicKey binds the token to a user nkey. Empty makes a bearer token.
	PublicKey        string
	ExpiresAt        int64
	MaxPayload       int64
	MaxSubscriptions int64
}

type userJWT struct {
	jwt.UserClaims
	Identity *Identity `json:"scopewire,omitempty"`
}

func (s Secret) newUser(signer keyPair, subject, name string) *userJWT {
	jwtClaims := &userJWT{UserClaims: *jwt.NewUserClaims(subject)}
	jwtClaims.ID, jwtClaims.Issuer, jwtClaims.Name = rand.Text(), signer.public, name
	jwtClaims.IssuerAccount = s.Account()
	jwtClaims.Type, jwtClaims.Version = jwt.UserClaim, 2
	jwtClaims.AllowedConnectionTypes = []string{jwt.ConnectionTypeStandard, jwt.ConnectionTypeWebsocket}
	return jwtClaims
}

// RecordedSigner starts the name of a signing key whose tokens are good only while it is on record.
const RecordedSigner = "recorded/"

func (s Secret) signer(name string) keyPair {
	s = s.signerSources()[0]
	if strings.HasPrefix(name, RecordedSigner) {
		// A release that would not look for the record derives another key, and refuses the token.
		return s.signingKey("recorded signer", name)
	}
	return s.signingKey("signer", name)
}

// signerOf returns the key that signs an identity's token.
func (s Secret) signerOf(id *Identity) keyPair {
	if id.EndsWithKey {
		// A release that would not look for the API key derives another key, and refuses the token.
		return s.signerSources()[0].signingKey("signer that ends with a key", id.Signer)
	}
	return s.signer(id.Signer)
}

func (s Secret) bearer(actor string, epoch int64) keyPair {
	return s.key(nkeys.PrefixByteUser, "bearer", actor, strconv.FormatInt(epoch, 10))
}

// BearerKey returns the public user key of an actor's bearer tokens in one
// epoch. Revoking that key ends them all, so minting needs no record.
func (s Secret) BearerKey(actor string, epoch int64) string { return s.bearer(actor, epoch).public }

// InboxPrefix returns the one inbox prefix on which an actor may listen. It is
// unguessable, and stays the same when the actor's token is renewed.
func (s Secret) InboxPrefix(actor string) string {
	return Inboxes + hex.EncodeToString(s.Derive("inbox", actor)[:16])
}

// Mint signs a user JWT in the root's account. NATS admits it only while the
// account lists id.Signer.
func (s Secret) Mint(id Identity, direct Direct) string {
	subject := direct.PublicKey
	if subject == "" {
		subject = s.BearerKey(id.Actor, id.ActorEpoch)
	}
	signer := s.signerOf(&id)
	jwtClaims := s.newUser(signer, subject, id.Actor)
	jwtClaims.Identity = &id
	jwtClaims.IssuedAt, jwtClaims.Expires = id.IssuedAt, direct.ExpiresAt
	jwtClaims.BearerToken = direct.PublicKey == ""
	if direct.Leaf {
		jwtClaims.AllowedConnectionTypes.Add(jwt.ConnectionTypeLeafnode)
	}
	jwtClaims.Permissions = compile(id.Root, direct.Grants, direct.Queues, s.InboxPrefix(id.Actor))
	denyPublishing(&jwtClaims.Permissions, id.Root, direct.Grants, direct.NoPublish)
	if direct.JetStream {
		jwtClaims.Permissions = jetStreamPermissions(id.Root)
	}
	if direct.NoShared {
		jwtClaims.Sub.Deny.Add(id.Root.Subjects(address.Shared + "/#")...)
	}
	jwtClaims.Limits.Payload, jwtClaims.Subs = direct.MaxPayload, direct.MaxSubscriptions
	return signer.sign(jwtClaims)
}

// Creds returns the text of a NATS credentials file for a token from Mint. A
// bound token's file has no seed: only its holder knows that.
func (s Secret) Creds(token string, id Identity, direct Direct) string {
	if direct.PublicKey != "" {
		return string(must(jwt.DecorateJWT(token)))
	}
	return string(must(jwt.FormatUserConfig(token, []byte(s.bearer(id.Actor, id.ActorEpoch).seed()))))
}

// GatewaySigner names the key that signs a gateway's own users and activation
// tokens. Revoking a root's tokens leaves it alone.
const GatewaySigner = "gateway"

// GatewayUser returns the JWT and seed with which a gateway connects to the
// account. It has every right there and does not expire, so show it to nobody but
// NATS. Padding makes the JWT longer by about that many bytes, to learn how
// large a token the cluster accepts.
func (s Secret) GatewayUser(padding int) (token, seed string) {
	return s.userOf(s.signer(GatewaySigner), padding)
}

// IdentityUser is GatewayUser signed by the account's identity key, which cannot be rotated.
// It serves to check that NATS refuses such users.
func (s Secret) IdentityUser() (token, seed string) {
	return s.userOf(s.key(nkeys.PrefixByteAccount, "identity"), 0)
}

func (s Secret) userOf(signer keyPair, padding int, noPublish ...string) (token, seed string) {
	user := newKeyPair(nkeys.PrefixByteUser, NewSecret())
	jwtClaims := s.newUser(signer, user.public, "scopewire"+strings.Repeat(" ", padding*3/4))
	jwtClaims.IssuedAt = time.Now().Unix()
	jwtClaims.AllowedConnectionTypes.Add(jwt.ConnectionTypeInProcess)
	jwtClaims.Pub.Deny.Add(noPublish...)
	return signer.sign(jwtClaims), user.seed()
}

// IsToken reports whether text has the header of a JWT that Mint signs.
func IsToken(text string) bool { return strings.HasPrefix(text, jwtHeader) }

// Why Verify refuses a token.
var (
	ErrNotOurs = errors.New("the token was not minted here, or its root is gone")
	ErrBound   = errors.New("the token is bound to a public key, so it opens only NATS itself: mint one without publicKey")
)

// Verify checks the signature of a bearer token from Mint, against the secret
// of the root that it names. Expiry and revocation are the caller's to check.
func Verify(token string, secretOf func(address.Root) Secret) (*Identity, error) {
	body, ok := strings.CutPrefix(token, jwtHeader)
	payload, signature, _ := strings.Cut(body, ".")
	text, payloadErr := base64URL.DecodeString(payload)
	sum, sumErr := base64URL.DecodeString(signature)
	var jwtClaims struct {
		NATS struct {
			Bearer bool `json:"bearer_token"`
		} `json:"nats"`
		Identity *Identity `json:"scopewire"`
	}
	// The decoder skips line breaks, which would give one token many spellings.
	if !ok || strings.ContainsAny(body, "\r\n") || payloadErr != nil || sumErr != nil || json.Unmarshal(text, &jwtClaims) != nil || jwtClaims.Identity == nil {
		return nil, ErrNotOurs
	}
	secret := secretOf(jwtClaims.Identity.Root)
	if secret == nil {
		return nil, ErrNotOurs
	}
	signed := func(source Secret) bool {
		return source.signerOf(jwtClaims.Identity).hasSigned(token[:len(jwtHeader)+len(payload)], sum)
	}
	if !slices.ContainsFunc(secret.signerSources(), signed) {
		return nil, ErrNotOurs
	}
	if !jwtClaims.NATS.Bearer {
		return nil, ErrBound
	}
	return jwtClaims.Identity, nil
}
