package accounts

import (
	"context"
	"encoding/json"
	"regexp"
	"strings"

	"github.com/scopewire/scopewire/internal/fault"
)

// backupFile is all control state. Its secrets stay sealed or hashed, so it
// opens only beside the key file that it was made with.
type backupFile struct {
	Format int `json:"scopewireBackup"`
	// Control is the control account's key, which tells key files apart.
	Control string                     `json:"control"`
	Records map[string]json.RawMessage `json:"records"`
}

// Backup returns all control state at one moment, for Restore.
func (s *Store) Backup(ctx context.Context) ([]byte, error) {
	if err := s.Sync(ctx); err != nil {
		return nil, err
	}
	state := s.State()
	file := backupFile{Format: stateFormat, Control: s.keys.ControlSecret().Account(), Records: map[string]json.RawMessage{}}
	for k := range after[any](state, "", "") {
		if strings.HasPrefix(k, kindGateway+".") {
			continue
		}
		data, err := encode(state.record(k))
		if err != nil {
			return nil, err
		}
		file.Records[k] = data
	}
	s.record(ctx, state, state, Event{Action: "state.backup"})
	return json.Marshal(file)
}

// Restore loads a backup into a deployment that has no projects. It never merges,
// because an old backup would bring back rights that were taken away since.
func (s *Store) Restore(ctx context.Context, backup []byte) (Outcome, error) {
	var file backupFile
	switch err := json.Unmarshal(backup, &file); {
	case err != nil || file.Format == 0:
		return Outcome{}, fault.New(fault.InvalidRequest, "this is not a whole backup: pass the file that scopewire backup wrote")
	case file.Format > stateFormat:
		return Outcome{}, fault.New(fault.InvalidRequest, "the backup has format %d and this version reads format %d: upgrade Scopewire", file.Format, stateFormat)
	case file.Control != s.keys.ControlSecret().Account():
		return Outcome{}, fault.New(fault.Conflict, "the backup was made with another key file: start the gateway with that gateway.keys")
	}
	restored := emptyState()
	for k, data := range file.Records {
		record, err := decode(s.keys, k, data)
		if err != nil || k == headKey || !validKey.MatchString(k) {
			return Outcome{}, fault.New(fault.InvalidRequest, "the backup's record %.200q is damaged or from a newer version", k)
		}
		restored = restored.with(k, record)
	}
	// Nodes may have kept accounts that are newer than the backup's.
	issued, err := s.issuedAtNodes(ctx, restored)
	if err != nil {
		return Outcome{}, unavailable(err)
	}
	return s.change(ctx, &Event{Action: "state.restore"}, func(t *tx) error {
		for _, kind := range []string{kindProject, kindAccount} {
			if t.count(kind) > 0 {
				return fault.New(fault.Conflict, "this deployment already holds state: restore into a fresh one")
			}
		}
		for k := range file.Records {
			t.put(restored.record(k), k)
		}
		t.followNodes(issued)
		return nil
	})
}

var validKey = regexp.MustCompile(`^[A-Za-z0-9_=-]+(\.[A-Za-z0-9_=-]+)+$`)
