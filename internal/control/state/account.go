package state

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/project"
	"github.com/scopewire/scopewire/internal/serviceaccount"
	"github.com/scopewire/scopewire/natsauth"
)

// CaptureVersion starts a token that may stand before the address in a captured subject, and goes
// on with the issue time of the account's JWT. No token of an address starts like this.
const CaptureVersion = "@"

// versionedMark ends the digest of a JWT whose captured subjects have a version. The first
// release cannot read those, and the digest makes it sign the account anew when it starts.
const versionedMark = "+versioned"

// signBatch keeps a transaction that signs accounts short, and its conflicts with others few.
const signBatch = 100

// gatewayOnlySigner signs tokens for the gateway door alone. No account lists it.
const gatewayOnlySigner = "gateway-door"

// signer names the key for a root's direct tokens. Tokens that take their grants
// from the rules for an ad hoc actor type have a key per type: their holders are
// recorded nowhere, so when the rules give that type less, only dropping the key
// can end them, and it spares everyone else.
func (r *Root) signer(ruleType string) string {
	name := fmt.Sprintf("user/%d/%d", r.record.Epoch, r.record.DirectEpoch)
	if ruleType == "" {
		return name
	}
	return fmt.Sprintf("%s/%s/%d/%d", name, ruleType, r.project.RuleEpochs[ruleType], r.record.RuleEpochs[ruleType])
}

// accountOf derives a root's account from state.
func (s *State) accountOf(root *Root, keys *natsauth.Keys, now time.Time) *natsauth.Account {
	account := &natsauth.Account{Name: root.Name.String()}
	if !root.Active {
		return account
	}
	account.Signers = []string{natsauth.GatewaySigner, root.signer("")}
	for _, actorType := range project.ActorTypes() {
		account.Signers = append(account.Signers, root.signer(actorType))
	}
	account.MaxConnections = -1
	if root.Limits.MaxConnections > 0 {
		account.MaxConnections = root.Limits.MaxConnections + int64(len(root.record.Gateways))
	}
	account.MaxLeaves = root.leafLimit()
	account.Revoked = s.revoked(root, now)
	recorded, _ := s.recordedSigners(root, now)
	account.Signers = append(account.Signers, recorded...)
	s.addLinks(account, root, now)
	exportToCompanion(account, root)
	if s.isCapturePaused(root) {
		return account
	}
	for _, pattern := range root.Rules.HistoryPatterns() {
		account.Imports = append(account.Imports, natsauth.Import{
			Account: keys.StoreAccount(), Service: true,
			Subject: key(serviceaccount.Capture, root.Account, address.Tokens(pattern)), Local: root.Name.Subject(pattern),
		})
	}
	return account
}

// signed reports whether the stored JWT already says what account does.
func (s *State) signed(root *Root, account *natsauth.Account, keys *natsauth.Keys) bool {
	stored := get[Account](s, kindAccount, root.Account)
	if stored == nil || stored.Generation < keys.Generation {
		return false
	}
	digest, versioned := strings.CutSuffix(stored.Digest, versionedMark)
	return digest == account.Digest() && (!versioned || EveryGatewayHas(s, LevelFairShares))
}

// AccountRecord returns the stored account with that public key, or nil.
func AccountRecord(s *State, account string) *Account { return get[Account](s, kindAccount, account) }

// AccountRecords yields the stored accounts whose keys sort after the one given.
func AccountRecords(s *State, past string) iter.Seq[*Account] {
	return func(yield func(*Account) bool) {
		for _, a := range after[Account](s, kindAccount+".", past) {
			if !yield(a) {
				return
			}
		}
	}
}

// OlderThan reports whether the account is stored, with a JWT issued before that time.
func (a *Account) OlderThan(issuedAt int64) bool { return a != nil && a.IssuedAt < issuedAt }

// AwaitsErasure reports whether the account is a deleted root's, with data still to be erased.
func (a *Account) AwaitsErasure() bool { return a != nil && a.Deleted && !a.Erased }

// MarkErased notes that a deleted root's data is gone.
func (t *Tx) MarkErased(account string) {
	if a := AccountRecord(t.State, account); a.AwaitsErasure() {
		erased := *a
		erased.Erased = true
		t.put(erased, kindAccount, account)
	}
}

// WrittenAccounts returns the public keys of the accounts that the transaction has put or deleted.
func (t *Tx) WrittenAccounts() []string {
	accounts := t.written(kindAccount)
	for i, k := range accounts {
		accounts[i] = strings.TrimPrefix(k, kindAccount+".")
	}
	return accounts
}

// OutdatedRoots lists the roots whose stored JWT no longer follows from the state.
func OutdatedRoots(s *State, keys *natsauth.Keys, now time.Time) (outdated []address.Root) {
	inUse := s.inUse()
	for _, r := range under[rootRecord](s, kindRoot) {
		if !inUse(r) {
			continue
		}
		if root, err := s.Root(r.Name); err == nil && !s.signed(root, s.accountOf(root, keys, now), keys) {
			outdated = append(outdated, r.Name)
		} else if err == nil && s.outdatedCompanion(AllowanceOf(s, r.Name, r.Account), keys, now) != nil {
			outdated = append(outdated, r.Name)
		}
	}
	return outdated
}

// SignAccounts stores new JWTs for up to signBatch roots that are in use, and returns the roots
// that it did not get to.
func (t *Tx) SignAccounts(roots []address.Root) (rest []address.Root, err error) {
	inUse := t.inUse()
	for count := 0; len(roots) > 0 && count < signBatch; roots = roots[1:] {
		root, missing := t.Root(roots[0])
		if missing != nil || !inUse(root.record) {
			continue
		}
		if account := t.accountOf(root, t.keys, t.now); !t.signed(root, account, t.keys) {
			err = errors.Join(err, t.sign(root.record, account, Account{}))
			count++
		}
		err = errors.Join(err, t.SignCompanion(AllowanceOf(t.State, root.Name, root.Account)))
	}
	return roots, err
}

// sign fills in record and stores it.
func (t *Tx) sign(root *rootRecord, account *natsauth.Account, record Account) (err error) {
	record.Account, record.Root, record.Digest = root.Account, root.Name, account.Digest()
	record.IssuedAt, record.Generation = t.now.Unix(), t.keys.Generation
	old := get[Account](t.State, kindAccount, root.Account)
	if old != nil {
		// Nodes that compare copies keep the later one, and cannot order a tie.
		record.IssuedAt, record.Home = max(record.IssuedAt, old.IssuedAt+1), old.Home
		record.CapturePaused = old.CapturePaused && !record.Deleted
	} else if !record.Deleted {
		record.Home = t.chooseHome(root)
	}
	if slices.ContainsFunc(account.Imports, func(i natsauth.Import) bool { return i.Exporter != nil }) {
		record.Rank = 2
		if len(account.Exports) > 0 {
			record.Rank = 1
		}
	}
	// A companion imports streams from itself too, which SignAccount adds.
	if account.Storage != nil || slices.ContainsFunc(account.Imports, func(i natsauth.Import) bool { return !i.Service }) {
		// A subscription made while a node applies an update misses the imported
		// streams, unless the update also changes the list of them. This import
		// changes every time. It is not part of the digest.
		account.Imports = append(account.Imports, natsauth.Import{
			Account: t.keys.StoreAccount(), Subject: key(serviceaccount.Idle, strconv.FormatInt(record.IssuedAt, 10)), Local: "_SCOPEWIRE." + serviceaccount.Idle,
		})
	}
	if t.versionCapture(root, account, record.IssuedAt) {
		record.Digest += versionedMark
	}
	record.JWT, err = t.keys.SignAccount(root.secret, account, record.IssuedAt)
	if err != nil && !t.putsLink {
		// A link that NATS would refuse must not stand in the way of a revocation.
		t.log.Error("a root's links carry no traffic until one of them is changed", "root", root.Name, "error", err)
		account.Exports, account.Imports = nil, nil
		record.JWT, err = t.keys.SignAccount(root.secret, account, record.IssuedAt)
	}
	if err != nil {
		return fault.New(fault.Conflict, "%v", err)
	}
	record.Narrowed = old != nil && (old.Narrowed || narrows(old.JWT, record.JWT, t.keys.StoreAccount(), t.freedSeats(root)))
	t.put(record, kindAccount, root.Account)
	return nil
}

// versionCapture puts a version in the subjects on which the root's publishes are captured,
// if every gateway can read it. While a node applies an update, a publish goes through both the
// old import and the new, and the versions tell that from two publishes.
func (t *Tx) versionCapture(root *rootRecord, account *natsauth.Account, issuedAt int64) (changed bool) {
	prefix := key(serviceaccount.Capture, root.Account) + "."
	for n, i := range account.Imports {
		tokens, captures := strings.CutPrefix(i.Subject, prefix)
		if captures && i.Account == t.keys.StoreAccount() && (changed || EveryGatewayHas(t.State, LevelFairShares)) {
			account.Imports[n].Subject = prefix + key(CaptureVersion+strconv.FormatInt(issuedAt, 10), tokens)
			changed = true
		}
	}
	return changed
}

// liveAccount returns an active root's account, else "".
func (s *State) liveAccount(name address.Root) string {
	if root, err := s.Root(name); err == nil && root.Active {
		return root.Account
	}
	return ""
}
