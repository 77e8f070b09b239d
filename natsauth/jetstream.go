package natsauth

import (
	"github.com/nats-io/jwt/v2"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/jsapi"
)

// StorageLimits bound an account's JetStream. It may store nothing in memory.
type StorageLimits struct {
	Bytes   int64 `json:"bytes"`
	Streams int64 `json:"streams"`
	// Consumers is for each stream.
	Consumers int64 `json:"consumers"`
	// Replicated allows more than one replica. It must not change while the account has streams,
	// because they would refuse writes until their nodes restart.
	Replicated bool `json:"replicated,omitzero"`
}

// apply refuses replicas by giving the limits to the tier of one replica alone. A second tier
// could not share them: NATS lets a stream move to a tier that is full.
func (l *StorageLimits) apply(to *jwt.OperatorLimits) {
	limits := jwt.JetStreamLimits{DiskStorage: l.Bytes, Streams: l.Streams, Consumer: l.Consumers}
	if l.Replicated {
		to.JetStreamLimits = limits
	} else {
		to.JetStreamTieredLimits = jwt.JetStreamTieredLimits{"R1": limits}
	}
}

// divertAPI sends the account's calls of JetStream's API to a gateway, as [jsapi] describes.
// NATS tries mappings in no fixed order, so none can leave the pulls out. The account imports
// those back from itself.
func divertAPI(account *jwt.AccountClaims, secret Secret) {
	account.AddMapping(jsapi.Real+">", jwt.WeightedMapping{Subject: jsapi.Asked + ">"})
	account.AddMapping(jsapi.Unlimited+">", jwt.WeightedMapping{Subject: jsapi.Real + ">"})
	const asked = jsapi.Asked + jsapi.Pulls
	account.Exports.Add(&jwt.Export{Subject: asked, Type: jwt.Stream, TokenReq: true})
	account.Imports.Add(&jwt.Import{
		Account: account.Subject, Subject: asked, LocalSubject: jsapi.Real + jsapi.Pulls, Type: jwt.Stream,
		Token: secret.Activation(GatewaySigner, account.Subject, Export{Subject: asked, OfferedAt: account.IssuedAt}, 0),
	})
}

// jetStreamPermissions are for an account that holds one tenant's streams. The account is what
// confines its users. They are refused the root's subjects, where no client of the root
// would hear them, and the ways around the gateway's proxy.
func jetStreamPermissions(root address.Root) jwt.Permissions {
	return jwt.Permissions{
		Pub: jwt.Permission{Deny: []string{root.Subject("#"), "$SYS.>", jsapi.Real + ">", jsapi.Inbox + ">"}},
		Sub: jwt.Permission{Deny: []string{jsapi.Asked + ">", jsapi.Real + ">", jsapi.Inbox + ">"}},
	}
}

// ProxyUser is [Secret.GatewayUser] for the connection that answers a tenant's calls of
// JetStream's API. It lasts until the named signer is dropped.
func (s Secret) ProxyUser(signerName string) (token, seed string) {
	// The tenant chooses where an answer goes, and these subjects lead to every node.
	return s.userOf(s.signer(signerName), 0, "$SYS.>")
}
