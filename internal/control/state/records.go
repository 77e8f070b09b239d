package state

import (
	"strings"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/project"
	"github.com/scopewire/scopewire/natsauth"
)

// The first token of a record's key names its kind. The table in kinds.go says what
// follows from each.
const (
	kindProject       = "project"       // .<project>
	kindApplied       = "applied"       // .<project>, or .<project>.<app>.<room>
	kindRoom          = "room"          // .<project>.<app>.<room>
	kindActor         = "actor"         // .<project>.<ref>
	kindProjectImport = "projectimport" // .<project>.<name>
	kindCollector     = "collector"     // .<project>.<name>
	kindRoot          = "root"          // .<root>
	kindEndedTokens   = "ledger"        // .<root>.<actor>; the stored name is from format 1
	kindExport        = "export"        // .<root>.<name>
	kindImport        = "import"        // .<root>.<name>
	kindBan           = "ban"           // .<root>.<account key>.<actor>
	kindLiveGrants    = "livegrants"    // .<root>.<account key>
	kindTokenKey      = "tokenkey"      // .<root>.<actor>.<id>
	kindAllowance     = "allowance"     // .<root>.<account key>
	kindFence         = "fence"         // .<project>.<name>
	kindCredential    = "credential"    // .<key id>
	kindAPIKey        = "apikey"        // .<key id>
	kindEndedKeys     = "endedkeys"     // .<project>, or .<root>
	kindAccount       = "account"       // .<account key>
	kindGateway       = "gateway"       // .<gateway id>
	kindStaged        = "staged"        // .<id>.<piece>, or .<id> for the activation
)

// UnusedKey is a key that no record has.
const UnusedKey = kindGateway + ".none"

// key joins tokens that are already safe in a key; see keyToken.
func key(tokens ...string) string { return strings.Join(tokens, ".") }

// keyToken spells any text with the characters that a key may hold.
func keyToken(text string) string { return keyEscapes.Replace(address.Escape(text)) }

var keyEscapes = strings.NewReplacer("%", "=", ":", "=3A", "$", "=24")

// ownership says what applying a document may do to a record. A document
// replaces a record only if a document made it and its entry has changed since. It
// does not lift a suspension that the API made.
type ownership struct {
	// Declared is the digest of the document's entry, if a document made the record.
	Declared string `json:"declared,omitzero"`
	// Imported is the digest of an export's entry that was applied on top of that.
	Imported  string `json:"imported,omitzero"`
	Suspended bool   `json:"suspended,omitzero"`
}

// after returns the ownership once the API has set a record active or not. An
// edit of something that a document deactivated does not make that a suspension.
func (o ownership) after(wasActive, isActive bool) ownership {
	o.Suspended = !isActive && (wasActive || o.Suspended)
	return o
}

type owned interface{ owner() ownership }

func (o ownership) owner() ownership { return o }

type projectRecord struct {
	ID       string           `json:"id"`
	Slug     string           `json:"slug"`
	Settings project.Settings `json:"settings"`
	// Apps is the apps' JSON without their rooms, sealed because their webhooks hold secrets.
	Apps        []byte             `json:"apps,omitzero"`
	SigningKeys []signingKeyRecord `json:"signingKeys,omitzero"`
	// Implicit marks a project that an auth file or backend named, with no document.
	Implicit  bool `json:"implicit,omitzero"`
	Suspended bool `json:"suspended,omitzero"`
	// OIDCGuarded is set when an API key named the URLs in Settings.OIDC.
	OIDCGuarded bool `json:"oidcGuarded,omitzero"`
	// RuleEpochs grows for an actor type when the rules give that type less.
	RuleEpochs map[string]int64 `json:"ruleEpochs,omitzero"`
	// Revision grows when a room changes, or its members make it private or open.
	Revision int64 `json:"revision"`

	apps    []project.App
	derived *derivedRules
}

// derivedRules is built from a project's records on first use.
type derivedRules struct {
	once   sync.Once
	rules  *project.Rules
	linked *lru.Cache[linkedKey, *address.Grants]
}

type signingKeyRecord struct {
	project.SigningKey
	KeyID string `json:"keyId"`
}

// appliedRecord holds the digests of a project's latest documents. It outlives
// the project, so that a restart does not bring a deleted project back.
//
// A key that also names an app and a room records something else: that a deleted room
// was private. That reuses this kind because earlier releases refuse a new one, and they
// do not look at such keys.
type appliedRecord struct {
	Digests []string `json:"digests"`
	// Adding is the digest of the latest document, if that was applied in steps.
	Adding       string    `json:"adding,omitzero"`
	PrivateUntil time.Time `json:"privateUntil,omitzero"`
}

type roomRecord struct {
	ownership
	App  string       `json:"app"`
	Room project.Room `json:"room"`
	// Private is set by private: true, or when the room's last member goes. Only
	// private: false clears it.
	Private bool `json:"private,omitzero"`
}

type actorRecord struct {
	ownership
	Actor project.Actor `json:"actor"`
	KeyID string        `json:"keyId"`
}

type rootRecord struct {
	ownership
	Name    address.Root  `json:"name"`
	Scope   project.Scope `json:"scope"`
	Account string        `json:"account"`
	Sealed  []byte        `json:"sealed"`
	// Implicit marks a scope that only an auth file or backend has named.
	Implicit bool `json:"implicit,omitzero"`
	// HadExternalID is set with the scope's first externalId, and stays when that is taken away.
	HadExternalID bool `json:"hadExternalId,omitzero"`
	// Epoch grows to end every minted token; DirectEpoch, at the direct door only.
	Epoch       int64 `json:"epoch,omitzero"`
	DirectEpoch int64 `json:"directEpoch,omitzero"`
	// RevokedFor is the reason, if any, that the backend gave when Epoch last grew.
	RevokedFor string `json:"revokedFor,omitzero"`
	// RuleEpochs grows for an actor type when this root's own imports allow it less.
	RuleEpochs map[string]int64 `json:"ruleEpochs,omitzero"`
	// Gateways lists those whose connection NATS must admit on top of the root's
	// connection limit.
	Gateways []string `json:"seats,omitzero"`
	// Leaves is set with the root's first leaf token.
	Leaves bool `json:"leaves,omitzero"`

	secret natsauth.Secret
	// view is the latest Root made from this record, which its connections share.
	view *atomic.Pointer[Root]
}

// credentialRecord is an actor token, hashed, or an HS256 signing key, sealed.
type credentialRecord struct {
	Project string `json:"project"`
	Ref     string `json:"ref"`
	Hash    []byte `json:"hash,omitzero"`
	Sealed  []byte `json:"sealed,omitzero"`

	secret []byte
}

type apiKeyRecord struct {
	Key  Key    `json:"key"`
	Hash []byte `json:"hash"`
	// ExpiringHash takes the place of Hash in a key that expires, so that a release which
	// knows no expiry refuses the key.
	ExpiringHash []byte `json:"expiringHash,omitzero"`
}

type exportRecord struct {
	ownership
	Root   address.Root   `json:"root"`
	Export project.Export `json:"export"`
	// Signers names, for each outside account, the key that signs its activation
	// tokens. Dropping the key ends them for good.
	Signers map[string]string `json:"signers,omitzero"`
	// OfferedAt is the issue time of those tokens, so that they read the same each time.
	OfferedAt int64 `json:"offeredAt,omitzero"`
}

// importRecord is one of a root's imports or, with no scope in Root, of a project's.
type importRecord struct {
	ownership
	Root   address.Root   `json:"root"`
	Import project.Import `json:"import"`
	// ExporterDeleted keeps the import from working again with a later root of the
	// same name, since consent to one tenant does not pass to the next.
	ExporterDeleted bool           `json:"severed,omitzero"`
	Outside         *outsideExport `json:"outside,omitzero"`
}

// outsideExport is what an outside account's activation token offers.
type outsideExport struct {
	Account   string    `json:"account"`
	Subject   string    `json:"subject"`
	Service   bool      `json:"service,omitzero"`
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
}

type collectorRecord struct {
	ownership
	Project   string            `json:"project"`
	To        address.Root      `json:"to"`
	Collector project.Collector `json:"collector"`
}

// Account holds the exact JWT that every NATS node should have.
type Account struct {
	Account    string       `json:"account"`
	Root       address.Root `json:"root"`
	JWT        string       `json:"jwt"`
	IssuedAt   int64        `json:"issuedAt"`
	Digest     string       `json:"digest"`
	Generation int          `json:"generation,omitzero"`
	// Rank orders pushes: exporters before those who import from them.
	Rank int `json:"rank,omitzero"`
	// Home is the cell that was chosen at the root's first use, or "" for the first.
	Home string `json:"home,omitzero"`
	// Narrowed says that this version or an earlier one took something away, or ended a pause, and
	// that a node may have stored it without applying it. [Tx.Reissue] clears it.
	Narrowed bool `json:"narrowed,omitzero"`
	// CapturePaused is set by [Tx.PauseCapture]. An earlier release ignores it, and so ends the pause.
	CapturePaused bool `json:"capturePaused,omitzero"`
	// Deleted marks a tombstone: the account of a deleted root, which admits nobody.
	// Erased says that none of its data is waiting to be erased.
	Deleted bool `json:"deleted,omitzero"`
	Erased  bool `json:"erased,omitzero"`
	// Removal is set while the data of a scope that a document removed is kept.
	// Erased is set with it, so releases that know no Removal leave the data too.
	Removal *removal `json:"removal,omitzero"`
}

// Gateway is the record of a gateway that must acknowledge changes.
type Gateway struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// Level says which ways of working the gateway knows. The first release leaves it out.
	Level int `json:"level,omitzero"`
	// SecretStep is that of its key file.
	SecretStep int `json:"secretStep,omitzero"`
}
