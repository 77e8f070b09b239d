package root

import (
	"context"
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

// unmountLocked gives up the claim of a serve that is out of the table, unless the client
// still serves the address, perhaps in its other spelling. It must come before the client
// is told, or it could take the claim of the client's next serve. It returns nil, or what
// waits until others may take the prefix.
func (sub *subscription) unmountLocked() (awaitRemoval func(context.Context) error) {
	if !sub.mounted {
		return nil
	}
	for other := range sub.client.mounts[sub.pattern] {
		if other.pattern == sub.pattern {
			return nil
		}
	}
	return sub.client.holder().Unmount(sub.pattern)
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
