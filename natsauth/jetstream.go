package natsauth

import (
	"github.com/nats-io/jwt/v2"

	"github.com/scopewire/scopewire/address"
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
	if l == nil {
		return
	}
	limits := jwt.JetStreamLimits{DiskStorage: l.Bytes, Streams: l.Streams, Consumer: l.Consumers}
	if l.Replicated {
		to.JetStreamLimits = limits
	} else {
		to.JetStreamTieredLimits = jwt.JetStreamTieredLimits{"R1": limits}
	}
}

// jetStreamPermissions are for an account that holds one tenant's streams. The account is what
// confines its users. They are refused the root's subjects, where no client of the root
// would hear them, and the requests that make the cluster move data or hold elections.
func jetStreamPermissions(root address.Root) jwt.Permissions {
	return jwt.Permissions{Pub: jwt.Permission{Deny: []string{
		root.Subject("#"), "$SYS.>", "$JS.API.ACCOUNT.>", "$JS.API.*.LEADER.STEPDOWN.>", "$JS.API.*.PEER.REMOVE.>", "$JS.API.*.PEER.EVACUATE.>",
	}}}
}
