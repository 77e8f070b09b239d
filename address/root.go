package address

import (
	"fmt"
	"strings"
)

const unscoped = "_"

// Root names one scope of one project, and so one NATS account.
type Root struct {
	Project string
	// Scope is empty for the root that a project's unscoped actors share.
	Scope string
}

// ParseRoot reads "project.scope", or "project._" for the unscoped root.
func ParseRoot(s string) (Root, error) {
	project, scope, ok := strings.Cut(s, ".")
	if !ok {
		return Root{}, fmt.Errorf("the root %.120q must be written project.scope, or project._ for unscoped actors", s)
	}
	if err := CheckSlug(project); err != nil {
		return Root{}, fmt.Errorf("the root's project: %w", err)
	}
	if scope == unscoped {
		return Root{Project: project}, nil
	}
	if err := CheckSlug(scope); err != nil {
		return Root{}, fmt.Errorf("the root's scope: %w", err)
	}
	return Root{Project: project, Scope: scope}, nil
}

// String returns the name that the API, logs and subjects use.
func (r Root) String() string {
	if r.Scope == "" {
		return r.Project + "." + unscoped
	}
	return r.Project + "." + r.Scope
}

// MarshalText writes the root as String does.
func (r Root) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText reads the root as ParseRoot does.
func (r *Root) UnmarshalText(text []byte) (err error) {
	*r, err = ParseRoot(string(text))
	return err
}

// CheckSlug reports why s cannot name a project, scope, app, room or lobby.
func CheckSlug(s string) error {
	const maxSlug = 100
	valid := s != "" && len(s) <= maxSlug && s[0] != '-' && s[len(s)-1] != '-'
	for i := 0; valid && i < len(s); i++ {
		c := s[i]
		valid = c == '-' || 'a' <= c && c <= 'z' || '0' <= c && c <= '9'
	}
	if !valid {
		return fmt.Errorf("%.120q is not a slug: use 1 to %d of a-z, 0-9 and -, with no hyphen at either end", s, maxSlug)
	}
	return nil
}
