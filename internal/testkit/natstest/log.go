package natstest

import (
	"strings"
	"sync"
	"testing"
)

// Log collects what is written to it, from any goroutine. The zero value is ready.
type Log struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *Log) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Await fails the test unless the text appears.
func (l *Log) Await(t testing.TB, text string) {
	t.Helper()
	Eventually(t, "the log to say "+text, func() bool { return strings.Contains(l.String(), text) })
}
