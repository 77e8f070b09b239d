package root

import (
	"maps"
	"strings"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/claims"
	"github.com/scopewire/scopewire/internal/fault"
)

// mounts finds the serves that rest on a claim. Each is listed under its address
// and under every path above that. The zero value is ready.
type mounts map[string]map[*subscription]struct{}

// mountPaths yields where a subscription is listed, if it rests on a claim.
func (sub *subscription) mountPaths(yield func(string) bool) {
	if !sub.mounted || !isInbox(sub.pattern) || address.HasWildcard(sub.pattern) {
		return
	}
	for path := sub.pattern; path != "" && yield(path); {
		path = path[:max(strings.LastIndexByte(path, '/'), 0)]
	}
}

func (m *mounts) add(sub *subscription) {
	for path := range sub.mountPaths {
		if *m == nil {
			*m = mounts{}
		}
		if (*m)[path] == nil {
			(*m)[path] = map[*subscription]struct{}{}
		}
		(*m)[path][sub] = struct{}{}
	}
}

func (m *mounts) remove(sub *subscription) {
	for path := range sub.mountPaths {
		delete((*m)[path], sub)
		if len((*m)[path]) == 0 {
			delete(*m, path)
		}
	}
}

// unmount gives up an ended serve's claim, unless the connection still serves the
// address, perhaps in its other spelling.
func (sub *subscription) unmount() {
	if !sub.mounted {
		return
	}
	c, inUse := sub.client, false
	c.mu.Lock()
	for other := range c.mounts[sub.pattern] {
		inUse = inUse || other.pattern == sub.pattern
	}
	c.mu.Unlock()
	if !inUse {
		_ = c.holder().Unmount(c.root.set.ctx, sub.pattern) // the claim has ended whatever NATS says
	}
}

// endMounts ends those serves under a prefix whose claim has gone.
func (c *Client) endMounts(prefix claims.Prefix, reason string, gone func(addr string) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.revokeLocked(maps.Keys(c.mounts[prefix.Address()]), func(sub *subscription) error {
		if gone(sub.pattern) {
			return fault.New(fault.TopicClaimed, "the claim on %s has ended: %s", prefix, reason)
		}
		return nil
	})
}
