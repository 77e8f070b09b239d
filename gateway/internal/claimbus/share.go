package claimbus

import (
	"crypto/sha256"
	"encoding/hex"

	"github.com/scopewire/scopewire/internal/fault"
)

// groupDigest names a shared bid's group in a form that JSON keeps intact.
func (bid *bid) groupDigest() string {
	if !bid.Shared || bid.Group == "" {
		return ""
	}
	digest := sha256.Sum256([]byte(bid.Group))
	return hex.EncodeToString(digest[:16])
}

// satisfiesLocked reports whether the granted claim c can stand for bid: nobody
// else can hold it, or those who can are in the bid's group.
func (c *hold) satisfiesLocked(bid *bid) bool {
	return !c.Shared || c.seal != nil && c.seal.granted && !c.seal.ended || bid.Shared && bid.groupDigest() == c.Group
}

// draftSealLocked shapes a seal for the shared claim c: an unshared child on the
// same prefix. It contends like any bid, so it loses to a connection that shares
// c, on any gateway, and keeps out those that come later.
func (c *hold) draftSealLocked() (*hold, error) {
	seal := c.holder.draftLocked(c.prefix, c.Owner, c.Rights)
	seal.sealed, seal.parent, seal.Parent = c, c.holder.table.bus.records[c.id], c.id
	if c.seal != nil && !c.seal.ended {
		return seal, fault.New(fault.BrokerUnavailable, "this connection's other bid for %q is still undecided; try again", c.Prefix)
	}
	return seal, nil
}
