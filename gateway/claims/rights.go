package claims

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/scopewire/scopewire/internal/fault"
)

// Rights is a set of things that an owner may do under its prefix. In JSON it
// is a list of names.
type Rights uint8

// The rights, and the set that a claim gets when it asks for none.
const (
	Read   Rights = 1 << iota // subscribe to events and read history
	Write                     // publish retained values
	Invoke                    // serve requests and listen on an $inbox
	Emit                      // publish events

	DefaultRights = Read | Write | Invoke | Emit
)

var rightNames = []string{"read", "write", "invoke", "emit"}

// ParseRights reads a list of names. An empty list gives the empty set.
func ParseRights(names []string) (Rights, error) {
	var rights Rights
	for _, name := range names {
		i := slices.Index(rightNames, name)
		if i < 0 {
			return 0, fault.New(fault.ClaimDenied, "%.40q is not a right: use read, write, invoke or emit", name)
		}
		rights |= 1 << i
	}
	return rights, nil
}

// Has reports whether r holds every right of other.
func (r Rights) Has(other Rights) bool { return r&other == other }

// Names lists the rights in the order read, write, invoke, emit.
func (r Rights) Names() []string {
	names := make([]string, 0, len(rightNames))
	for i, name := range rightNames {
		if r.Has(1 << i) {
			names = append(names, name)
		}
	}
	return names
}

func (r Rights) String() string { return strings.Join(r.Names(), ",") }

// MarshalJSON writes the list of names.
func (r Rights) MarshalJSON() ([]byte, error) { return json.Marshal(r.Names()) }

// UnmarshalJSON reads a list of names.
func (r *Rights) UnmarshalJSON(data []byte) (err error) {
	var names []string
	if err := json.Unmarshal(data, &names); err != nil {
		return err
	}
	*r, err = ParseRights(names)
	return err
}
