// Package address holds the names that clients write (app/room/topic), the
// patterns that grant them, and their mapping to NATS subjects. It does no I/O.
package address

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxSegments = 16
	maxBytes    = 512
)

// The reserved apps under which federated traffic appears.
const (
	Shared   = "$shared"   // imported streams
	Services = "$services" // imported services
	Scopes   = "$scopes"   // traffic collected from a project's scopes
)

// Check reports why s is not a concrete address, or nil if it is one.
func Check(s string) error {
	if err := checkText(s); err != nil {
		return err
	}
	if i := strings.IndexAny(s, "+#"); i >= 0 {
		return fmt.Errorf("the address holds the wildcard %q, which only a subscription or a grant may use", s[i])
	}
	return nil
}

// CheckPattern reports why s is not a pattern, or nil if it is one. In a
// pattern, + stands for one segment and a final # for zero or more. Every
// address is also a pattern.
func CheckPattern(s string) error {
	if err := checkText(s); err != nil {
		return err
	}
	for rest, more := s, true; more; {
		var segment string
		segment, rest, more = strings.Cut(rest, "/")
		i := strings.IndexAny(segment, "+#")
		switch {
		case i >= 0 && len(segment) > 1:
			return fmt.Errorf("the wildcard %q must be a whole segment, not part of %q", segment[i], segment)
		case segment == "#" && more:
			return errors.New("the wildcard '#' must be the last segment")
		}
	}
	return nil
}

func checkText(s string) error {
	switch {
	case s == "":
		return errors.New("the address is empty")
	case len(s) > maxBytes:
		return fmt.Errorf("the address has %d bytes; the most is %d", len(s), maxBytes)
	case strings.Count(s, "/") >= maxSegments:
		return fmt.Errorf("the address has %d segments; the most is %d", strings.Count(s, "/")+1, maxSegments)
	case s[0] == '/' || s[len(s)-1] == '/' || strings.Contains(s, "//"):
		return errors.New("the address has an empty segment")
	}
	return CheckPrintable("the address", s)
}

// CheckPrintable refuses invalid UTF-8 and control characters in s. The error
// starts with what and names the character.
func CheckPrintable(what, s string) error {
	if !utf8.ValidString(s) {
		return fmt.Errorf("%s is not valid UTF-8", what)
	}
	for _, r := range s {
		if unicode.IsControl(r) {
			return fmt.Errorf("%s holds the control character %U (%s)", what, r, controlName(r))
		}
	}
	return nil
}

func controlName(r rune) string {
	switch r {
	case 0:
		return "NUL"
	case '\t':
		return `tab, \t`
	case '\n':
		return `newline, \n`
	case '\r':
		return `carriage return, \r`
	}
	return fmt.Sprintf(`\x%02x`, r)
}

// App returns the first segment of an address or pattern.
func App(s string) string {
	app, _, _ := strings.Cut(s, "/")
	return app
}

// HasWildcard reports whether a valid pattern matches more than one address.
func HasWildcard(pattern string) bool { return strings.ContainsAny(pattern, "+#") }

// Rewrite drops the holder's own scope from the second segment of an address
// or pattern that has four or more segments or ends in #. It leaves reserved
// apps, and the addresses of unscoped actors (scope ""), as they are. Apply it
// once, before any check of grants or claims.
func Rewrite(s, scope string) string {
	app, rest, _ := strings.Cut(s, "/")
	second, tail, ok := strings.Cut(rest, "/")
	if !ok || scope == "" || second != scope || strings.HasPrefix(app, "$") {
		return s
	}
	if tail == "#" || strings.Contains(tail, "/") {
		return app + "/" + tail
	}
	return s
}

// Overlap reports whether some address matches both patterns. With a concrete
// address as one of them, it reports whether the other matches it.
func Overlap(a, b string) bool {
	for {
		headA, restA, moreA := strings.Cut(a, "/")
		headB, restB, moreB := strings.Cut(b, "/")
		switch {
		case headA == "#" || headB == "#":
			return true
		case headA != headB && headA != "+" && headB != "+":
			return false
		case !moreA:
			return !moreB || restB == "#"
		case !moreB:
			return restA == "#"
		}
		a, b = restA, restB
	}
}
