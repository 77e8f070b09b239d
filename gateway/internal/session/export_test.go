package session

import "github.com/scopewire/scopewire/gateway/internal/history"

// HistorySink returns a subscription as history sees it.
func (s *Session) HistorySink(topic string) history.Sink {
	return historySink{s.find(subscriptionKey{topic: topic})}
}
