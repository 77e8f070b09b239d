package address

import (
	"fmt"
	"net/url"
	"strings"
)

// Subject returns the NATS subject of a valid address inside the root.
func (r Root) Subject(address string) string {
	return r.String() + "." + Tokens(address)
}

// Subjects returns the NATS subjects that together match what a valid pattern
// matches. A final # also matches zero segments, so it takes two.
func (r Root) Subjects(pattern string) []string {
	if stem, ok := strings.CutSuffix(pattern, "/#"); ok {
		return []string{r.Subject(stem), r.Subject(pattern)}
	}
	return []string{r.Subject(pattern)}
}

// Tokens spells a valid address or pattern as NATS tokens, without a root.
func Tokens(pattern string) string {
	var b strings.Builder
	b.Grow(len(pattern))
	for i := range len(pattern) {
		switch c := pattern[i]; c {
		case '/':
			b.WriteByte('.')
		case '+':
			b.WriteByte('*')
		case '#':
			b.WriteByte('>')
		default:
			writeEscaped(&b, c)
		}
	}
	return b.String()
}

// Escape percent-encodes any text into one literal NATS token, which is also a
// safe header value. [url.PathUnescape] reverses it.
func Escape(text string) string {
	var b strings.Builder
	b.Grow(len(text))
	for i := range len(text) {
		writeEscaped(&b, text[i])
	}
	return b.String()
}

func writeEscaped(b *strings.Builder, c byte) {
	const hex = "0123456789ABCDEF"
	if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '_' || c == ':' || c == '$' || c == '-' {
		b.WriteByte(c)
		return
	}
	b.WriteByte('%')
	b.WriteByte(hex[c>>4])
	b.WriteByte(hex[c&15])
}

// Address reverses Subject. Direct clients can publish on subjects that no
// address maps to, such as one with a literal * or a needless escape; those are
// refused, so that two subjects never pass for one address.
func (r Root) Address(subject string) (string, error) {
	tokens, ok := strings.CutPrefix(subject, r.String()+".")
	if !ok {
		return "", fmt.Errorf("the subject %.120q is outside the root %s", subject, r)
	}
	address, err := url.PathUnescape(strings.ReplaceAll(tokens, ".", "/"))
	if err != nil || Tokens(address) != tokens {
		return "", fmt.Errorf("the subject %.120q is not the spelling of any address", subject)
	}
	// A link puts its app and a name in front of an address of any legal size.
	own := address
	if parts := strings.SplitN(address, "/", 3); len(parts) == 3 && (parts[0] == Shared || parts[0] == Scopes) && CheckSlug(parts[1]) == nil {
		own = parts[2]
	}
	if err := Check(own); err != nil {
		return "", err
	}
	return address, nil
}
