package accounts

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/project"
)

// lossError is evidence that control state lacks changes that were acknowledged.
type lossError struct {
	evidence string
	// code names this loss, so that one left in a setting does not accept the next.
	code string
}

func (e *lossError) Error() string {
	return "control state is damaged or has gone backwards: " + e.evidence
}

func stateLost(format string, args ...any) error {
	return &lossError{evidence: fmt.Sprintf(format, args...)}
}

// refusal is the error with which a gateway declines to start.
func (e *lossError) refusal() error {
	const ways = "Serving it would bring back rights that were taken away. Put NATS's latest storage back, or restore a backup into empty storage"
	if e.code == "" {
		return fmt.Errorf("%w. %s, or start the gateway again to be offered going on with what is left", e, ways)
	}
	return fmt.Errorf("%w. %s. Or start once with --accept-state-loss %s to go on with what is left: "+
		"that ends minted tokens, but deleted keys and actors may be back, and a lost scope's tokens open NATS itself until they expire", e, ways, e.code)
}

func (s *Store) lossCode(facts ...any) string {
	return hex.EncodeToString(s.keys.Secret.Derive("loss", fmt.Sprintln(facts...))[:4])
}

// openState reads all state at start, and checks it against what is known outside it.
func (s *Store) openState(ctx context.Context) error {
	// Both are read before the state, so that other gateways' commits cannot put them ahead.
	mark, err := s.marks.read(ctx)
	if err != nil {
		return err
	}
	stream, err := s.journal.streamState(ctx)
	if err != nil {
		return err
	}
	err = s.Sync(ctx)
	if err == nil {
		err = s.State().checkReaches(mark, stream.LastSeq)
	}
	if loss, isLoss := errors.AsType[*lossError](err); isLoss {
		loss.code = s.lossCode(mark, stream.LastSeq)
		if loss.code == s.acceptLoss {
			return s.salvage(ctx, stream.LastSeq)
		}
	}
	if err != nil || s.acceptLoss == "" {
		return err
	}
	// The code may be for a loss that only the nodes' accounts show.
	issued, err := s.issuedAtNodes(ctx, s.State())
	if err != nil {
		return err
	}
	for account, issuedAt := range issued {
		if s.acceptLoss == s.lossCode(s.State().head.Store, key(kindAccount, account), issuedAt) && get[accountRecord](s.State(), kindAccount, account).olderThan(issuedAt) {
			return s.salvage(ctx, stream.LastSeq)
		}
	}
	s.log.Warn("--accept-state-loss names no loss that there is: remove it")
	return nil
}

// checkReaches returns a lossError if the state ends before the mark or the stream.
func (s *State) checkReaches(mark headMark, streamEnd uint64) error {
	switch {
	case s.seq < streamEnd:
		return stateLost("the stream %s reaches entry %d, and its last whole change ends at %d", stateStream, streamEnd, s.seq)
	case mark.Store != "" && s.seq == 0:
		return stateLost("the stream %s is empty, and had reached entry %d", stateStream, mark.Seq)
	case mark.Store != "" && mark.Store != s.head.Store:
		return stateLost("the stream %s is not the one that was last in use", stateStream)
	case s.seq < mark.Seq:
		return stateLost("the stream %s ends at entry %d, and had reached %d", stateStream, s.seq, mark.Seq)
	}
	return nil
}

func (a *accountRecord) olderThan(issuedAt int64) bool { return a != nil && a.IssuedAt < issuedAt }

// newerAccount is a JWT that a node holds and state does not know of. Only stored
// JWTs are pushed, so state has lost the change that signed it.
type newerAccount struct {
	store, recordKey string
	issuedAt         int64
}

// behindNodes returns a lossError for as long as state has not caught up with a
// newerAccount, or been replaced.
func (s *Store) behindNodes() error {
	newer, state := s.newer.Load(), s.State()
	if newer == nil || newer.store != state.head.Store {
		return nil
	}
	if a := get[accountRecord](state, newer.recordKey); a.olderThan(newer.issuedAt) {
		evidence := fmt.Sprintf("NATS holds a later version of the account of %s than the state does", a.Root)
		return &lossError{evidence: evidence, code: s.lossCode(newer.store, newer.recordKey, newer.issuedAt)}
	}
	return nil
}

// salvage makes whatever the stream still holds the state of a new store.
func (s *Store) salvage(ctx context.Context, end uint64) error {
	records, err := s.journal.between(ctx, 0, end+1)
	if err != nil {
		return err
	}
	left, err := emptyState().withStored(s.keys, records)
	if err != nil {
		return err
	}
	issued, err := s.issuedAtNodes(ctx, left)
	if err != nil {
		return err
	}
	t := s.beginAt(left.at(end, head{}))
	t.put(gatewayRecord{ID: s.id, Name: s.name}, kindGateway, s.id) // so that there is a write
	t.mendReferences()
	t.followNodes(issued)
	var roots []address.Root
	for _, r := range under[rootRecord](t.State, kindRoot) {
		// The clock gives an epoch beyond any that the lost changes had reached.
		next := *r
		next.Epoch = max(r.Epoch, t.now.Unix())
		t.revokeRoot(next)
		roots = append(roots, r.Name)
	}
	for len(roots) > 0 && err == nil {
		roots, err = t.signAccounts(roots)
	}
	if err := cmp.Or(err, t.err); err != nil {
		return err
	}
	committed, err := s.commit(ctx, t)
	if err == nil && !committed {
		err = errors.New("another gateway is changing the state")
	}
	if err == nil {
		err = s.Sync(ctx)
	}
	if err != nil {
		return err
	}
	s.markHead(ctx)
	s.acceptLoss = ""
	s.log.Warn("went on with what was left of control state: the remaining roots' minted tokens have ended; make the changes that were lost again")
	s.record(WithCaller(ctx, "start-up"), s.State(), s.State(), Event{Action: "state.acceptLoss"})
	return nil
}

// mendReferences deals with records whose project or root is lost. A project gets
// a record with no apps, because applying its document would otherwise clear its
// tenants away as leftovers. What belonged to a root goes, or the next tenant of
// that name would get it.
func (t *tx) mendReferences() {
	for _, r := range under[rootRecord](t.State, kindRoot) {
		if slug := r.Name.Project; t.record(key(kindProject, slug)) == nil {
			t.put(projectRecord{ID: rand.Text(), Slug: slug, Settings: project.Settings{Name: slug, Slug: slug}}, kindProject, slug)
			t.delete(kindApplied, slug)
			for k, c := range under[credentialRecord](t.State, kindCredential) {
				if c.Project == slug && c.Sealed != nil {
					t.delete(k) // a signing key that no document could take away
				}
			}
		}
	}
	lost := map[address.Root]bool{}
	for k := range after[any](t.State, "", "") {
		var name address.Root
		switch r := t.record(k).(type) {
		case *accountRecord:
			name = r.Root
		case *exportRecord:
			name = r.Root
		}
		if name.Project != "" && t.record(key(kindRoot, name.String())) == nil {
			lost[name] = true
		}
	}
	for name := range lost {
		t.deleteDependents(name.Project, map[string]bool{name.String(): true})
	}
}

// issuedAtNodes returns, by account, when the latest JWT that any node holds was
// issued. It asks about the accounts that the state names.
func (s *Store) issuedAtNodes(ctx context.Context, state *State) (map[string]int64, error) {
	accounts := map[string]bool{}
	for _, a := range under[accountRecord](state, kindAccount) {
		accounts[a.Account] = true
	}
	for _, r := range under[rootRecord](state, kindRoot) {
		accounts[r.Account] = true
	}
	var mu sync.Mutex
	issued := map[string]int64{}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(pushesAtOnce)
	for account := range accounts {
		group.Go(func() error {
			held, err := s.cluster.lookup(ctx, account)
			if newest := newestAccount(held); newest != nil {
				mu.Lock()
				defer mu.Unlock()
				issued[account] = newest.IssuedAt
			}
			return err
		})
	}
	return issued, group.Wait()
}

// followNodes is for state that is knowingly older than the nodes' accounts. It
// has those accounts signed again, later than the nodes' versions.
func (t *tx) followNodes(issued map[string]int64) {
	for account, issuedAt := range issued {
		next := accountRecord{Account: account}
		if old := get[accountRecord](t.State, kindAccount, account); old != nil {
			next = *old
		}
		if next.IssuedAt < issuedAt {
			next.IssuedAt, next.Digest = issuedAt, ""
			t.put(next, kindAccount, account)
		}
	}
}
