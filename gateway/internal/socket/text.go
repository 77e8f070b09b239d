package socket

import "unicode/utf8"

// textChecker checks a text message as it arrives, so that a bad one is refused
// without waiting for its last fragment. Each byte is checked once.
type textChecker struct {
	valid int // how many bytes are known to be whole, valid characters
}

// accepts takes all that has arrived so far, and reports whether that is UTF-8 or
// could still become so. A fragment may end in the middle of a character.
func (t *textChecker) accepts(data []byte) bool {
	fresh := data[t.valid:]
	for i := len(fresh) - 1; i >= 0 && len(fresh)-i < utf8.UTFMax; i-- {
		if utf8.RuneStart(fresh[i]) {
			if !utf8.FullRune(fresh[i:]) {
				fresh = fresh[:i]
			}
			break
		}
	}
	t.valid += len(fresh)
	return utf8.Valid(fresh)
}
