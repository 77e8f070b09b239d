package root

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/fanout"
	"github.com/scopewire/scopewire/gateway/internal/history"
	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/internal/control"
	"github.com/scopewire/scopewire/internal/control/state"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/jstream"
	"github.com/scopewire/scopewire/internal/limit"
)

const (
	// Every gateway is asked twice: to drop what it has yet to store, and later to tell its subscribers.
	erasingQuestion, erasedQuestion = "erasing", "erased"
	// erasurePatience bounds a gateway's wait for NATS while it answers either.
	erasurePatience = time.Second
	// answerWithin is when an erasure stops waiting for its messages to be overwritten.
	answerWithin = 1500 * time.Millisecond
	// addressesPerQuestion keeps a question small, since revocations travel the same way.
	addressesPerQuestion = 256
)

// erasureCall is what the gateways are told of an erasure.
type erasureCall struct {
	message.Erasure
	Root    address.Root
	Account string
	// Retained are some of the addresses whose values were erased. With More set, the
	// erasure has been told already, and these are all that is new.
	Retained []string
	More     bool
}

// findings has the addresses of erased messages, by id.
type findings map[string]string

func (f findings) note(m *message.Message) { f[m.ID] = m.Address }

func newErasureTurns() *limit.Shares { return limit.NewShares(limit.Bounds{PerKey: 1}) }

// Erase removes the messages that e covers from a root's history, retained values and webhook
// queue, and tells those who may have had them. It returns how many it found, and names the
// gateways that did not confirm. After an error, the same call completes the erasure.
func (s *Set) Erase(ctx context.Context, stored *accounts.Root, e message.Erasure) (count int, outcome accounts.Outcome, _ error) {
	if err := state.CheckUpgraded(control.Of(s.Store).Journal.State(), "erasure"); err != nil {
		return 0, outcome, err
	}
	overwriting, stop := context.WithTimeout(ctx, answerWithin)
	defer stop()
	waiting, cancel := context.WithTimeout(ctx, jstream.Patience)
	defer cancel()
	done, err := s.erasures.Take(waiting, stored.Account, 1)
	if err != nil {
		return 0, outcome, fault.New(fault.RateLimitExceeded, "a root's erasures run one at a time, and too many are waiting: slow down, or erase more with each")
	}
	defer done()

	if e == (message.Erasure{Actor: e.Actor}) {
		if err := s.members.EraseActor(ctx, stored.Account, e.Actor); err != nil {
			return 0, outcome, err
		}
	}
	call := erasureCall{Erasure: e, Root: stored.Name, Account: stored.Account}
	outcome.Pending = s.tellAll(ctx, erasingQuestion, call, s.dropUnstored)
	values, found := findings{}, findings{}
	var erasing errgroup.Group
	erasing.Go(func() error { return s.retained.EraseValues(ctx, stored.Account, e, values.note) })
	erasing.Go(func() error { return s.Webhooks.EraseQueued(ctx, stored.Name, stored.Account, e, found.note) })
	if err := erasing.Wait(); err != nil {
		return 0, outcome, err
	}
	maps.Copy(found, values)
	retained := slices.Compact(slices.Sorted(maps.Values(values)))
	// History comes last, because its record of the erasure has all of these streams scrubbed.
	if err := s.history.EraseMessages(ctx, stored.Account, e, retained, found.note); err != nil {
		return 0, outcome, err
	}

	if addr, isFound := found[e.ID]; isFound && e.ID != "" {
		call.Pattern = addr
	}
	outcome.Pending = append(outcome.Pending, s.announceErasure(context.WithoutCancel(ctx), call, retained)...)
	outcome.Pending = slices.Compact(slices.Sorted(slices.Values(outcome.Pending)))
	if !s.history.Overwrite(overwriting, stored.Account) {
		outcome.Warnings = []string{"the messages are out of reach but not all overwritten yet: the gateways keep at it"}
	}
	return len(found), outcome, nil
}

// announceErasure has every gateway tell its subscribers, and names those that may not have.
func (s *Set) announceErasure(ctx context.Context, call erasureCall, retained []string) (unconfirmed []string) {
	for !call.More || len(retained) > 0 {
		call.Retained = retained[:min(len(retained), addressesPerQuestion)]
		retained = retained[len(call.Retained):]
		patience := askPatience
		if len(unconfirmed) > 0 {
			patience /= 10 // or a frozen gateway would hold up every further question
		}
		asking, cancel := context.WithTimeout(ctx, patience)
		unconfirmed = append(unconfirmed, s.tellAll(asking, erasedQuestion, call, s.tellSubscribers)...)
		cancel()
		call.More = true
	}
	return unconfirmed
}

// tellAll puts a question to every gateway, this one included, and names those that do not
// confirm. Each answers with its name if it has failed.
func (s *Set) tellAll(ctx context.Context, question string, call erasureCall, local func(erasureCall) string) []string {
	own := local(call)
	answers, silent := askOthers[string](ctx, s, question, call)
	return slices.DeleteFunc(slices.Concat(answers, silent, []string{own}), func(name string) bool { return name == "" })
}

func (s *Set) nameIfFailed(err error) string {
	if err == nil {
		return ""
	}
	return "gateway " + control.Of(s.Store).Fleet.Name()
}

func (s *Set) dropUnstored(call erasureCall) (failed string) {
	ctx, cancel := context.WithTimeout(s.ctx, erasurePatience)
	defer cancel()
	return s.nameIfFailed(s.Webhooks.EraseBuffered(ctx, call.Root, call.Account, call.Erasure))
}

// tellSubscribers sends the notices that history does not: those for topics without it, for
// load-balanced groups, and for the roots that have had the messages over a link.
func (s *Set) tellSubscribers(call erasureCall) (failed string) {
	ctx, cancel := context.WithTimeout(s.ctx, erasurePatience)
	defer cancel()
	var err error
	for _, r := range s.all() {
		if r.stored().Account == call.Account {
			err = r.tellOwn(ctx, call)
		} else if !call.More {
			r.sendNotices(call.Erasure, r.relay.Heard(call.Account, call.Erasure), false)
		}
	}
	return s.nameIfFailed(err)
}

func (r *Root) tellOwn(ctx context.Context, call erasureCall) (err error) {
	addresses := map[string]bool{}
	if !call.More {
		// A message that NATS has already must not arrive after its notice.
		err = errors.Join(r.set.history.LearnErasures(ctx, call.Account), r.relay.Sync(ctx))
		addresses = r.relay.Heard(call.Account, call.Erasure)
		if call.Pattern != "" && !address.HasWildcard(call.Pattern) {
			addresses[call.Pattern] = true
		}
	}
	for _, addr := range call.Retained {
		addresses[addr] = true
	}
	// An actor's name goes only where it was seen, or to the one topic that the caller named.
	r.sendNotices(call.Erasure, addresses, !call.More && call.Actor == "")
	return err
}

// sendNotices tells the subscribers of the addresses. With widely, it also tells every
// subscriber of one address that the erasure reaches.
func (r *Root) sendNotices(e message.Erasure, addresses map[string]bool, widely bool) {
	if len(addresses) == 0 && !widely {
		return
	}
	under := map[string][]string{} // the addresses that each pattern matches
	matching := func(pattern string) []string {
		if _, known := under[pattern]; known {
			return under[pattern]
		}
		under[pattern] = nil
		if address.HasWildcard(pattern) {
			under[pattern] = slices.DeleteFunc(slices.Sorted(maps.Keys(addresses)), func(addr string) bool { return !address.Overlap(pattern, addr) })
		} else if addresses[pattern] || widely && e.Reaches(pattern) {
			under[pattern] = []string{pattern}
		}
		return under[pattern]
	}
	rules := r.stored().Rules
	for _, c := range r.clients() {
		c.mu.Lock()
		subs := slices.Collect(maps.Values(c.subs))
		c.mu.Unlock()
		var batch fanout.Batch
		for _, sub := range subs {
			for _, addr := range matching(sub.pattern) {
				inHistory := sub.history != nil && rules.History(addr) != nil
				if notice := e.Notice(addr); !inHistory && !sub.key.serving && !address.Forbidden(address.Subscribe, addr) && sub.mayHave(notice) {
					sub.send(event{message: notice}, &batch)
				}
			}
		}
		batch.Flush()
	}
}

// scrub gets what was erased out of the files of the streams other than history's.
func (s *Set) scrub(ctx context.Context, roots []history.ErasedRoot) error {
	select {
	case <-s.opened:
	case <-ctx.Done():
		return ctx.Err()
	}
	hadValues := false
	for _, root := range roots {
		if root.Deleted {
			// An earlier scrub may have stored a value again while its root was being erased.
			if err := s.retained.Erase(ctx, root.Account); err != nil {
				return err
			}
		}
		had, err := s.retained.HasHadValues(ctx, root.Account)
		hadValues = hadValues || had || root.Deleted || err != nil
	}
	err := errors.Join(s.Webhooks.Scrub(ctx), s.members.Scrub(ctx))
	if hadValues {
		err = errors.Join(err, s.retained.Scrub(ctx))
	}
	return err
}

func (s *Set) logScrubbed(account string) {
	root := "a deleted one"
	if name, exists := s.Store.State().RootOf(account); exists {
		root = name.String()
	}
	s.Log.Info("a root's erased data has been overwritten", "root", root, "account", account)
}
