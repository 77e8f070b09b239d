package accounts

import (
	"context"
	"slices"
	"time"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/fault"
)

// What an API key can do.
const (
	CanMint    = "mint"
	CanPublish = "publish"
	CanRead    = "read"
	CanManage  = "manage"
	// CanMetrics stands alone, on a key that is bound to nothing.
	CanMetrics = "metrics"
)

// Key describes an API key, which is bound to one project or to one root.
type Key struct {
	ID      string `json:"id,omitzero"`
	Name    string `json:"name"`
	Project string `json:"project,omitzero"`
	Root    string `json:"root,omitzero"`
	// Can defaults to mint, publish, read and manage.
	Can       []string  `json:"can,omitzero"`
	CreatedAt time.Time `json:"createdAt,omitzero"`
}

// Check reports what is wrong with the description of a new key.
func (k *Key) Check() error {
	if err := address.CheckPrintable("the name", k.Name); err != nil || k.Name == "" || len(k.Name) > 255 {
		return fault.New(fault.InvalidRequest, "name: give the key a name of 1 to 255 printable bytes")
	}
	if slices.Equal(k.Can, []string{CanMetrics}) && k.Project+k.Root == "" {
		return nil
	}
	for _, can := range k.Can {
		if !slices.Contains(boundRights(), can) {
			return fault.New(fault.InvalidRequest, `can: %.40q is not one of mint, publish, read and manage; a metrics key has "can": ["metrics"] and no project or root`, can)
		}
	}
	switch {
	case k.Can != nil && len(k.Can) == 0:
		return fault.New(fault.InvalidRequest, "can: the list is empty; leave it out for a key that can do everything in its project or root")
	case (k.Project == "") == (k.Root == ""):
		return fault.New(fault.InvalidRequest, "bind the key to exactly one of project and root")
	case k.Root != "":
		if _, err := address.ParseRoot(k.Root); err != nil {
			return invalid("root", err)
		}
	}
	return nil
}

func boundRights() []string { return []string{CanMint, CanPublish, CanRead, CanManage} }

// CreateKey makes an API key and returns its secret, which is shown only now.
func (s *Store) CreateKey(ctx context.Context, k Key) (created Key, secret string, outcome Outcome, err error) {
	if err := k.Check(); err != nil {
		return Key{}, "", Outcome{}, err
	}
	if k.Can == nil {
		k.Can = boundRights()
	}
	event := k.event("key.create")
	outcome, err = s.change(ctx, event, func(t *tx) (err error) {
		if root, notRoot := address.ParseRoot(k.Root); notRoot == nil {
			_, err = t.Root(root)
		} else if k.Project != "" {
			_, err = t.project(k.Project)
		}
		const maxKeys = 1000
		if t.Keys(Page{Limit: maxKeys - 1}, func(other Key) bool { return other.Project == k.Project && other.Root == k.Root }).Next != "" {
			return fault.New(fault.QuotaExceeded, "a project or root may have %d keys: delete one first", maxKeys)
		}
		k.ID, secret = t.newCredential(kindAPIKey, apiKeyPrefix)
		k.CreatedAt, event.Target = t.now.UTC().Truncate(time.Second), k.ID
		t.put(apiKeyRecord{Key: k, Hash: hashSecret(secret)}, kindAPIKey, k.ID)
		return err
	})
	if outcome.Created = true; err != nil {
		return Key{}, "", Outcome{}, err
	}
	return k, k.ID + "." + secret, outcome, nil
}

func (k *Key) event(action string) *Event {
	if root, err := address.ParseRoot(k.Root); err == nil {
		return rootEvent(action, root, k.ID)
	}
	return projectEvent(action, k.Project, k.ID)
}

// DeleteKey ends an API key.
func (s *Store) DeleteKey(ctx context.Context, id string) (Outcome, error) {
	event := &Event{}
	return s.change(ctx, event, func(t *tx) error {
		k, err := t.Key(id)
		if err == nil {
			*event = *k.event("key.delete")
			t.delete(kindAPIKey, id)
		}
		return err
	})
}

// Key looks an API key up by its id.
func (s *State) Key(id string) (Key, error) {
	if k := get[apiKeyRecord](s, kindAPIKey, id); k != nil {
		return k.Key, nil
	}
	return Key{}, fault.New(fault.NotFound, "there is no such key")
}

// KeyOf returns the API key whose secret is given.
func (s *State) KeyOf(secret string) (Key, bool) {
	id, matches := splitCredential(secret)
	if k := get[apiKeyRecord](s, kindAPIKey, id); k != nil && matches(k.Hash) {
		return k.Key, true
	}
	return Key{}, false
}

// Keys lists the API keys that keep picks.
func (s *State) Keys(page Page, keep func(Key) bool) List[Key] {
	return list(s, page, func(k *apiKeyRecord) (Key, bool) { return k.Key, keep(k.Key) }, kindAPIKey)
}
