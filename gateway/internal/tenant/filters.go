package tenant

import (
	"slices"
	"strings"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/internal/fault"
)

// PublishFilter returns the filter key of a publish: filter as it is, or else
// the parts of filters in lower case, sorted and joined.
func PublishFilter(filter string, filters []string) (string, error) {
	if filter != "" {
		filters = []string{filter}
	}
	if err := CheckFilters(filters); err != nil {
		known := fault.From(err)
		return "", &FilterError{Detail: known.Code, error: fault.New(fault.InvalidFilter, "%s", known.Hint)}
	}
	if filter != "" {
		return filter, nil
	}
	return JoinFilters(filters), nil
}

// FilterError is a bad filter on a publish.
type FilterError struct {
	error
	// Detail is what the same filter would be refused with on a subscription.
	Detail fault.Code
}

func (e *FilterError) Unwrap() error { return e.error }

// MaxFilters bounds the filters of a subscription, and the parts of one key.
const MaxFilters = 100

// CheckFilters checks the parts of one filter key.
func CheckFilters(parts []string) error {
	if len(parts) > MaxFilters {
		return fault.New(fault.TooManyFilters, "there are %d filters and the most is %d", len(parts), MaxFilters)
	}
	size := 0
	for _, part := range parts {
		if err := address.CheckPrintable("a filter", part); err != nil {
			return fault.New(fault.InvalidFilterChars, "%v", err)
		}
		if part == "" || strings.ContainsAny(part, "/#+|") {
			return fault.New(fault.InvalidFilterChars, "the filter %.100q is empty or holds one of / # + |", part)
		}
		// Lower case can take more bytes than upper.
		size += max(len(part), len(strings.ToLower(part))) + 1
	}
	if size > message.MaxFilterBytes {
		return fault.New(fault.InvalidFilter, "a filter key may have %d bytes", message.MaxFilterBytes-1)
	}
	return nil
}

// JoinFilters makes one key of several parts, whatever their order and case.
func JoinFilters(parts []string) string {
	lower := make([]string, len(parts))
	for i, part := range parts {
		lower[i] = strings.ToLower(part)
	}
	slices.Sort(lower)
	return strings.Join(lower, "|")
}
