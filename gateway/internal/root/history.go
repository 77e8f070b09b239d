package root

import (
	"context"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/history"
	"github.com/scopewire/scopewire/gateway/internal/message"
	"github.com/scopewire/scopewire/gateway/internal/restore"
	"github.com/scopewire/scopewire/internal/control"
	"github.com/scopewire/scopewire/internal/control/state"
	"github.com/scopewire/scopewire/internal/fault"
)

// historyTopic returns the history settings of an address, if it has history.
func historyTopic(stored *accounts.Root, addr string) (history.Topic, bool) {
	policy := stored.Rules.History(addr)
	if policy == nil {
		return history.Topic{}, false
	}
	return history.Topic{
		Account: stored.Account, Address: addr, Policy: *policy,
		MaxRootBytes: stored.Limits.MaxHistoryBytes, MaxMessageBytes: stored.Limits.MaxMessageSize,
		Moderated: stored.Rules.BeforePublish(addr) != nil,
	}, true
}

// lookUpTopic is historyTopic for the active root that has an account.
func (s *Set) lookUpTopic(account, addr string) (history.Topic, bool) {
	stored, err := s.activeRootOf(account)
	if err != nil {
		return history.Topic{}, false
	}
	return historyTopic(stored, addr)
}

func (s *Set) keepsHistory(account string) bool {
	stored, err := s.activeRootOf(account)
	return err == nil && len(stored.Rules.HistoryPatterns()) > 0
}

func (s *Set) activeRootOf(account string) (*accounts.Root, error) {
	current := s.Store.State()
	name, _ := current.RootOf(account)
	return current.ActiveRoot(name)
}

func (s *Set) storedAccounts() (accounts []string) {
	for record := range state.AccountRecords(control.Of(s.Store).Journal.State(), "") {
		accounts = append(accounts, record.Account)
	}
	return accounts
}

func (s *Set) pausedCaptures() []string {
	return state.PausedCaptures(control.Of(s.Store).Journal.State())
}

// besideOlder reports whether a live gateway does not read one root's outage of capture.
func (s *Set) besideOlder() bool {
	return !state.EveryGatewayHas(control.Of(s.Store).Journal.State(), state.LevelFairShares)
}

// ReadHistory returns the page of an address's history before a cursor, oldest first,
// and the cursor of the page before that. A nil keep accepts every message.
func (s *Set) ReadHistory(ctx context.Context, stored *accounts.Root, addr, before string, limit int, keep func(*message.Message) bool) ([]*message.Message, string, error) {
	// A page must fit in the 1 MiB frame that NoLag's Python SDK accepts.
	const defaultPage, maxPage, maxPageBytes = 50, 1000, 512 << 10
	topic, hasHistory := historyTopic(stored, addr)
	if !hasHistory {
		return nil, "", fault.New(fault.NoHistory, "this topic keeps no history: set topicConfigs.<topic>.history in its app")
	}
	if limit <= 0 {
		limit = defaultPage
	}
	return s.history.Read(ctx, topic, before, min(limit, maxPage), keep, maxPageBytes)
}

// ReadHistory is [Set.ReadHistory] under the grants and claims of a subscription, and
// under the filters given or, if they are nil, those that the client has on the topic.
func (c *Client) ReadHistory(topic string, filters [][]string, before string, limit int) ([]*message.Message, string, error) {
	if _, err := resolve(address.Root{}, topic, address.Check); err != nil {
		return nil, "", err
	}
	if live := c.find(subscriptionKey{topic: topic}); live != nil && filters == nil {
		filters = live.wanted.Filters
	}
	reader, err := c.newSubscription(restore.Subscription{Topic: topic, Filters: filters}, subscribing)
	if err != nil {
		return nil, "", err
	}
	if err := reader.check(); err != nil {
		return nil, "", err
	}
	set := c.root.set
	messages, next, err := set.ReadHistory(set.ctx, c.Identity().Root, reader.pattern, before, limit, reader.mayHave)
	if err != nil {
		return nil, "", err
	}
	// Rights may have changed during the read.
	if err := reader.checkGrants(); err != nil {
		return nil, "", err
	}
	return messages, next, nil
}
