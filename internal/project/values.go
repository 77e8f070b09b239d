package project

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/scopewire/scopewire/address"
)

// Permission is publish, subscribe or pubSub.
type Permission = address.Permission

// Object is a JSON object that Scopewire stores and does not read.
type Object map[string]json.RawMessage

// Time is an instant in ISO 8601. The zero value means never.
type Time struct{ time.Time }

// Passed reports whether the instant is set and not after now.
func (t Time) Passed(now time.Time) bool { return !t.IsZero() && !t.After(now) }

// Duration is a span of time written as a string such as "15m".
type Duration time.Duration

// MarshalText writes the duration as [time.Duration.String] does.
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// UnmarshalText reads a duration greater than zero.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	if err != nil || parsed <= 0 {
		return fmt.Errorf(`%.40q is not a duration above zero, such as "90s", "15m" or "24h"`, text)
	}
	*d = Duration(parsed)
	return nil
}
