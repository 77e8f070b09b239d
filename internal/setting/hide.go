package setting

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	// keyLike matches a long run of letters and digits, as keys and tokens have,
	// or a single word as long as an admin key.
	keyLike = regexp.MustCompile(`[A-Za-z0-9]{20}|^[^./\\:\s]{24,}$|^-----BEGIN`)
	// urlSecrets matches the user and password of a URL, or its query. It asks for
	// no valid URL, since a malformed one is what errors quote.
	urlSecrets = regexp.MustCompile(`://([^,]*@)|^([^,/]*:[^,/]*@)|://[^?#,]*([?#][^,]+)`)
)

// MayBeSecret reports whether a value that was meant to be a name, an address or
// a path looks like a secret that was put in the wrong place.
func MayBeSecret(value string) bool {
	if !keyLike.MatchString(value) && !urlSecrets.MatchString(value) {
		return false
	}
	exists := func(path string) bool {
		_, err := os.Stat(path)
		return err == nil
	}
	folder := filepath.Dir(value)
	return !exists(value) && (len(folder) <= 1 || !exists(folder))
}

// Hider is a writer that leaves out the secrets that it has been told of, for the
// errors of libraries that quote their input. A secret must come in one Write.
// Write is as safe for concurrent use as To's; the other methods come first.
type Hider struct {
	To      io.Writer
	secrets []string
}

// Hidden stands in for what a Hider leaves out.
const Hidden = "(not shown)"

// Secret hides a value that is a secret. A short one is passed over, because it
// could be an ordinary word, which hiding would give away.
func (h *Hider) Secret(value string) {
	const shortest = 12
	value = strings.TrimSpace(value)
	if len(value) >= shortest {
		h.add(value)
	}
}

// Suspect hides the parts of any other value that may be secrets.
func (h *Hider) Suspect(value string) {
	value = strings.TrimSpace(value)
	if !MayBeSecret(value) {
		if strings.Contains(value, ",") {
			for item := range strings.SplitSeq(value, ",") {
				h.Suspect(item)
			}
		}
		return
	}
	if !strings.Contains(value, "://") {
		h.add(value)
	}
	for _, match := range urlSecrets.FindAllStringSubmatch(value, -1) {
		h.add(match[1] + match[2] + match[3])
		if user, _, found := strings.Cut(match[1], ":"); found {
			h.add(user + ":***@") // as net/http spells it
		}
	}
	if _, query, found := strings.Cut(value, "?"); found && query != "" {
		h.add("?" + query)
	}
	for part := range strings.FieldsFuncSeq(value, func(r rune) bool { return r <= ' ' || strings.ContainsRune(`,:/@="'`, r) }) {
		if keyLike.MatchString(part) {
			h.add(part)
		}
	}
}

func (h *Hider) add(secret string) {
	quoted := strconv.Quote(secret)
	h.secrets = append(h.secrets, secret, quoted[1:len(quoted)-1])
	slices.SortFunc(h.secrets, func(a, b string) int { return len(b) - len(a) })
}

// Write also hides the start of a secret, since some errors cut a value short.
func (h *Hider) Write(p []byte) (int, error) {
	const telling = 32
	text := string(p)
	for _, secret := range h.secrets {
		start := secret[:min(len(secret), telling)]
		parts := strings.Split(text, start)
		for i := 1; i < len(parts); i++ {
			rest := secret[len(start):]
			for rest != "" && strings.HasPrefix(parts[i], rest[:1]) {
				parts[i], rest = parts[i][1:], rest[1:]
			}
		}
		text = strings.Join(parts, Hidden)
	}
	if _, err := io.WriteString(h.To, text); err != nil {
		return 0, err
	}
	return len(p), nil
}
