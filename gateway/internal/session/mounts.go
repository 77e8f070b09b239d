package session

import (
	"strings"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/claims"
	"github.com/scopewire/scopewire/gateway/internal/fanout"
	"github.com/scopewire/scopewire/gateway/internal/tenant"
	"github.com/scopewire/scopewire/internal/fault"
)

// mounts finds the serves that rest on a claim. Each is listed under its address
// and under every path above that. The zero value is ready.
type mounts map[string]map[*subscription]struct{}

// mountPaths yields where a subscription is listed, if it rests on a claim.
func (sub *subscription) mountPaths(yield func(string) bool) {
	if !sub.mounted || !tenant.IsInbox(sub.pattern) || address.HasWildcard(sub.pattern) {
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
	s, inUse := sub.session, false
	s.mu.Lock()
	for other := range s.mounts[sub.pattern] {
		inUse = inUse || other.pattern == sub.pattern
	}
	s.mu.Unlock()
	if !inUse {
		_ = s.holder().Unmount(s.manager.ctx, sub.pattern) // the claim has ended whatever NATS says
	}
}

// endMounts ends those serves under a prefix whose claim has gone.
func (s *Session) endMounts(prefix claims.Prefix, reason string, gone func(addr string) bool) {
	var notices fanout.Batch
	defer notices.Flush()
	s.mu.Lock()
	defer s.mu.Unlock()
	for sub := range s.mounts[prefix.Address()] {
		if gone(sub.pattern) {
			s.revokeLocked(sub, fault.New(fault.TopicClaimed, "the claim on %s has ended: %s", prefix, reason), &notices)
		}
	}
}
