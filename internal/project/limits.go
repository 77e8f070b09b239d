package project

import "cmp"

// maxMessageSize is both the default and the ceiling, in bytes.
const maxMessageSize = 921600

// Effective is a set of limits with the defaults filled in.
type Effective struct {
	MaxConnections       int64 // 0 means no limit
	MaxMessageSize       int64
	RateLimit            int64 // publishes a second per connection; 0 means no limit
	RootRateLimit        int64 // publishes a second per root; 0 means no limit
	MaxSubscriptions     int64
	MaxHistoryBytes      int64
	SessionExpirySeconds int64
}

// Over returns l with its unset fields taken from base. Either may be nil, and
// the result may be one of them.
func (l *Limits) Over(base *Limits) *Limits {
	if l == nil || base == nil {
		return cmp.Or(l, base)
	}
	return &Limits{
		MaxConnections:       cmp.Or(l.MaxConnections, base.MaxConnections),
		MaxMessageSizeBytes:  cmp.Or(l.MaxMessageSizeBytes, base.MaxMessageSizeBytes),
		SessionExpirySeconds: cmp.Or(l.SessionExpirySeconds, base.SessionExpirySeconds),
		RateLimit:            cmp.Or(l.RateLimit, base.RateLimit),
		RootRateLimit:        cmp.Or(l.RootRateLimit, base.RootRateLimit),
		MaxSubscriptions:     cmp.Or(l.MaxSubscriptions, base.MaxSubscriptions),
		MaxHistoryBytes:      cmp.Or(l.MaxHistoryBytes, base.MaxHistoryBytes),
	}
}

// Effective fills in the defaults. The receiver may be nil.
func (l *Limits) Effective() Effective {
	if l == nil {
		l = &Limits{}
	}
	or := func(set *int64, fallback int64) int64 {
		if set == nil {
			return fallback
		}
		return *set
	}
	return Effective{
		MaxConnections:       or(l.MaxConnections, 0),
		MaxMessageSize:       min(or(l.MaxMessageSizeBytes, maxMessageSize), maxMessageSize),
		RateLimit:            or(l.RateLimit, 100),
		RootRateLimit:        or(l.RootRateLimit, 0),
		MaxSubscriptions:     or(l.MaxSubscriptions, 1000),
		MaxHistoryBytes:      or(l.MaxHistoryBytes, 64<<20),
		SessionExpirySeconds: or(l.SessionExpirySeconds, 3600),
	}
}
