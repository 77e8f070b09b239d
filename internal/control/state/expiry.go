package state

import "time"

// tombstoneLife is how long a deleted root's account goes on being pushed to nodes.
const tombstoneLife = 30 * 24 * time.Hour

// NextDeadline returns the first time after now at which one of these records
// changes by time alone, or the zero time.
func NextDeadline(s *State, keys []string, now time.Time) (next time.Time) {
	for _, k := range keys {
		if s.record(k) == nil {
			continue
		}
		for _, when := range kindOf(k).deadlines(s, k) {
			if when.After(now) {
				next = earliest(next, when)
			}
		}
	}
	return next
}

func exportDeadlines(s *State, k string) []time.Time {
	return []time.Time{get[exportRecord](s, k).Export.ExpiresAt.Time}
}

func ledgerDeadlines(s *State, k string) (times []time.Time) {
	for _, dead := range get[ledgerRecord](s, k).Dead {
		times = append(times, dead.From)
	}
	return times
}

func removalDeadlines(s *State, k string) []time.Time {
	if removal := get[Account](s, k).Removal; removal != nil {
		return []time.Time{removal.Until}
	}
	return nil
}

// Prune drops the records that no longer decide anything.
func (t *Tx) Prune() error {
	for _, kind := range kinds {
		kind.prune(t)
	}
	return nil
}

func pruneLedgers(t *Tx) {
	for _, l := range under[ledgerRecord](t.Before, kindLedger) {
		t.putLedger(l.pruned(t.now))
	}
}

func pruneTombstones(t *Tx) {
	for k, a := range under[Account](t.Before, kindAccount) {
		switch {
		case a.Removal != nil && !a.Removal.Until.After(t.now):
			t.giveUp(a)
		case a.Erased && t.now.Sub(time.Unix(a.IssuedAt, 0)) > tombstoneLife:
			t.delete(k)
		}
	}
}

func pruneDeletedRooms(t *Tx) {
	for k, a := range under[appliedRecord](t.Before, kindApplied) {
		if !a.PrivateUntil.IsZero() && t.now.After(a.PrivateUntil) {
			t.delete(k)
		}
	}
}
