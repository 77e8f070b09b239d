package root

import (
	"slices"
	"strings"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/internal/fault"
)

// publishFilter returns the filter key of a publish: filter as it is, or else
// the parts of filters in lower case, sorted and joined.
func publishFilter(filter string, filters []string) (string, error) {
	if filter != "" {
		filters = []string{filter}
	}
	if err := checkFilters(filters); err != nil {
		known := fault.From(err)
		return "", &FilterError{Detail: known.Code, error: fault.New(fault.InvalidFilter, "%s", known.Hint)}
	}
	if filter != "" {
		return filter, nil
	}
	return joinFilters(filters), nil
}

// FilterError is a bad filter on a publish.
type FilterError struct {
	error
	// Detail is what the same filter would be refused with on a subscription.
	Detail fault.Code
}

func (e *FilterError) Unwrap() error { return e.error }

// maxFilters bounds the filters of a subscription, and the parts of one key.
const maxFilters = 100

// checkFilters checks the parts of one filter key.
func checkFilters(parts []string) error {
	if len(parts) > maxFilters {
		return fault.New(fault.TooManyFilters, "there are %d filters and the most is %d", len(parts), maxFilters)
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

// joinFilters makes one key of several parts, whatever their order and case.
func joinFilters(parts []string) string {
	lower := make([]string, len(parts))
	for i, part := range parts {
		lower[i] = strings.ToLower(part)
	}
	slices.Sort(lower)
	return strings.Join(lower, "|")
}

// filterKeys returns the keys that a subscription admits, sorted; nil admits all.
func filterKeys(filters [][]string) ([]string, error) {
	if len(filters) > maxFilters {
		return nil, fault.New(fault.TooManyFilters, "there are %d filters and the most is %d", len(filters), maxFilters)
	}
	var keys []string
	for _, parts := range filters {
		if len(parts) == 0 {
			return nil, fault.New(fault.InvalidFilterChars, "a filter is an empty list")
		}
		if err := checkFilters(parts); err != nil {
			return nil, err
		}
		if len(parts) == 1 {
			keys = append(keys, parts[0])
		} else {
			keys = append(keys, joinFilters(parts))
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys), nil
}

// admits reports whether a result of filterKeys lets a message through.
func admits(keys *[]string, m *message.Message) bool {
	if keys == nil {
		return true
	}
	_, found := slices.BinarySearch(*keys, m.Filter)
	return found
}
