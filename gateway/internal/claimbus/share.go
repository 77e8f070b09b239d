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

// satisfiesLocked reports whether the granted claim c gives bid what it asks: nobody
// else can hold it, or those who can are in the bid's group.
func (c *hold) satisfiesLocked(bid *bid) bool {
	return !c.Shared || c.exclusion != nil && c.exclusion.granted && !c.exclusion.ended || bid.Shared && bid.groupDigest() == c.Group
}

// draftExclusionLocked shapes the exclusion that ends the sharing of claim c: an unshared
// child on the same prefix. It contends like any bid, so it loses to a connection that
// shares c, on any gateway, and keeps out those that come later.
func (c *hold) draftExclusionLocked() (*hold, error) {
	exclusion := c.holder.draftLocked(c.prefix, c.Owner, c.Rights)
	exclusion.excludesFor = c
	exclusion.parent, exclusion.Parent = c.holder.table.bus.records[c.id], c.id
	if c.exclusion != nil && !c.exclusion.ended {
		return exclusion, fault.New(fault.BrokerUnavailable, "this connection's other bid for %q is still undecided; try again", c.Prefix)
	}
	return exclusion, nil
}
