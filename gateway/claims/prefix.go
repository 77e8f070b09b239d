package claims

import (
	"fmt"
	"slices"
	"strings"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/fault"
)

// Prefix is a valid run of whole segments. Two spellings of one prefix give
// equal values. The zero Prefix covers nothing.
type Prefix struct{ path string }

// ParsePrefix reads a dotted prefix (flowpad.tree) or, if s holds a slash, one
// spelled as an address, whose segments may hold dots (users/a@b.io). A lone
// segment that holds a dot ends in a slash (b.io/). Errors match
// [ErrInvalidPrefix] and name the cause.
func ParsePrefix(s string) (Prefix, error) {
	text, path := s, s
	if lone, ok := strings.CutSuffix(s, "/"); ok && !strings.Contains(lone, "/") && strings.Contains(lone, ".") {
		text, path = lone, lone
	} else if !strings.Contains(s, "/") {
		path = strings.ReplaceAll(s, ".", "/")
	}
	if cause := flaw(text, path); cause != "" {
		return Prefix{}, fault.New(fault.InvalidPrefix, "%s", cause)
	}
	return Prefix{path}, nil
}

// flaw says what is wrong with a prefix, given as written and as an address.
func flaw(text, path string) string {
	if err := address.CheckPrintable("the prefix", text); err != nil {
		return err.Error()
	}
	switch i := strings.IndexAny(text, "*>+#"); {
	case text == "":
		return "the prefix is empty"
	case i >= 0:
		return fmt.Sprintf("the prefix holds the wildcard %q; a prefix already covers everything under it", text[i])
	case strings.Contains(text, ".."):
		return `the prefix holds ".."`
	case strings.HasPrefix(text, "."):
		return "the prefix has a leading dot"
	case strings.HasSuffix(text, "."):
		return "the prefix has a trailing dot"
	}
	if err := address.Check(path); err != nil {
		return strings.Replace(err.Error(), "the address", "the prefix", 1)
	}
	return ""
}

// String returns the canonical spelling, which [ParsePrefix] reverses: dotted,
// unless a segment holds a dot.
func (p Prefix) String() string {
	switch {
	case !strings.Contains(p.path, "."):
		return strings.ReplaceAll(p.path, "/", ".")
	case !strings.Contains(p.path, "/"):
		return p.path + "/"
	}
	return p.path
}

// Address returns the shortest address that the prefix covers.
func (p Prefix) Address() string { return p.path }

// Covers reports whether other is p or lies under it, by whole segments.
func (p Prefix) Covers(other Prefix) bool {
	rest, ok := strings.CutPrefix(other.path, p.path)
	return ok && p.path != "" && (rest == "" || rest[0] == '/')
}

// Covered reports whether one of the allowed prefixes covers p. Those that are
// not valid cover nothing.
func Covered(allowed []string, p Prefix) bool {
	return slices.ContainsFunc(allowed, func(s string) bool {
		outer, err := ParsePrefix(s)
		return err == nil && outer.Covers(p)
	})
}
