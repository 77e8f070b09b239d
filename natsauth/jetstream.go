package natsauth

import (
	"github.com/nats-io/jwt/v2"

	"github.com/scopewire/scopewire/address"
)

// StorageLimits bound an account's JetStream. It may store nothing in memory.
type StorageLimits struct {
	// Bytes is for streams with one replica, and ReplicatedBytes for one replica of those with three.
	Bytes           int64 `json:"bytes"`
	ReplicatedBytes int64 `json:"replicatedBytes,omitzero"`
	// Streams is for each of those two kinds.
	Streams int64 `json:"streams"`
	// Consumers is for each stream.
	Consumers int64 `json:"consumers"`
}

// apply lists both of NATS's tiers, even with no bytes. A node cannot open a stream whose tier
// has gone, and so could not delete its files.
func (l *StorageLimits) apply(to *jwt.OperatorLimits) {
	if l == nil {
		return
	}
	to.JetStreamTieredLimits = jwt.JetStreamTieredLimits{
		"R1": {DiskStorage: l.Bytes, Streams: l.Streams, Consumer: l.Consumers},
		"R3": {DiskStorage: l.ReplicatedBytes, Streams: l.Streams, Consumer: l.Consumers},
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
