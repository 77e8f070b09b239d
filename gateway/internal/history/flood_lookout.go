package history

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/internal/pause"
)

// By the time a root's queue overflows, NATS may hold many times as much for the shared
// connection. So while direct publishes are heavy, a lookout asks NATS how much that is, and
// takes what is read meanwhile as a sample of whose it is.
const (
	// bytesBetweenChecks counts direct publishes only. Gateways pace their own.
	bytesBetweenChecks = 512 << 10
	// sampleBytes of one root end a sample. It is more than one message can have.
	sampleBytes = 2 << 20
)

// lookout diverts a root for which more waits in NATS than its queue could take. It is safe
// for concurrent use.
type lookout struct {
	floods *floods
	wake   chan struct{}

	mu         sync.Mutex // no other lock is taken under it
	untilCheck int
	sample     *sample // nil between checks
}

// sample is what the shared connection has brought since a check began.
type sample struct {
	bytes  int
	direct map[string]int // by account
	// heaviest is set, and full closed, once a root has sent sampleBytes. Nothing changes after that.
	heaviest string
	full     chan struct{}
}

func newSample() *sample { return &sample{direct: map[string]int{}, full: make(chan struct{})} }

func (s *sample) add(account string, bytes int, isDirect bool) {
	if s.heaviest != "" {
		return
	}
	s.bytes += bytes
	if !isDirect {
		return
	}
	s.direct[account] += bytes
	if s.direct[account] >= sampleBytes {
		s.heaviest = account
		close(s.full)
	}
}

// floods reports whether the heaviest root's part of a backlog is more than a root may have waiting.
func (s *sample) floods(backlog int64) bool {
	return backlog*int64(s.direct[s.heaviest]) > maxRootQueuedBytes*int64(s.bytes)
}

// note counts a captured message. It does not wait.
func (l *lookout) note(account string, msg *nats.Msg) {
	isDirect := msg.Header[stampHeader] == nil
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.sample != nil {
		l.sample.add(account, msg.Size(), isDirect)
	}
	if !isDirect {
		return
	}
	l.untilCheck -= msg.Size()
	if l.untilCheck <= 0 {
		l.untilCheck = bytesBetweenChecks
		pause.Wake(l.wake)
	}
}

// run keeps watch until ctx ends. It opens no connection before the first direct publish.
func (l *lookout) run(ctx context.Context) {
	spares := l.floods.spares
	defer spares.close()
	renewal := time.NewTicker(time.Second)
	defer renewal.Stop()
	l.mu.Lock()
	l.untilCheck = 0
	l.mu.Unlock()
	for isNeeded := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-l.wake:
			isNeeded = true
			l.check(ctx)
		case <-renewal.C:
			if isNeeded {
				spares.renew(ctx)
			}
		}
	}
}

// check may fail without harm, since a flood also shows when its queue overflows.
func (l *lookout) check(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	taken := newSample()
	l.setSample(taken)
	defer l.setSample(nil)
	backlog, err := l.backlog(ctx)
	if err != nil {
		l.floods.in.store.log.Debug("NATS did not say how many direct publishes wait", "error", err)
		return
	}
	if backlog <= maxRootQueuedBytes {
		return
	}
	select {
	case <-taken.full:
		if taken.floods(backlog) {
			l.floods.divert(taken.heaviest)
		}
	case <-ctx.Done():
	}
}

func (l *lookout) setSample(s *sample) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sample = s
}

// backlog returns how many bytes NATS holds for the shared connection. Any user may ask that
// about its own account's connections.
func (l *lookout) backlog(ctx context.Context) (int64, error) {
	spares := l.floods.spares
	id, err := spares.shared.GetClientID()
	if err != nil {
		return 0, err
	}
	question, err := json.Marshal(map[string]any{"cid": id, "server_name": spares.shared.ConnectedServerName(), "exact_match": true})
	if err != nil {
		return 0, err
	}
	conn, err := spares.take()
	if err != nil {
		return 0, err
	}
	defer spares.put(conn)
	reply, err := conn.RequestWithContext(ctx, "$SYS.REQ.ACCOUNT.PING.CONNZ", question)
	if err != nil {
		return 0, err
	}
	var answer struct {
		Data struct {
			Connections []struct {
				Pending int64 `json:"pending_bytes"`
			}
		}
	}
	if err := json.Unmarshal(reply.Data, &answer); err != nil {
		return 0, err
	}
	if len(answer.Data.Connections) != 1 {
		return 0, errors.New("the node does not list the shared connection")
	}
	return answer.Data.Connections[0].Pending, nil
}
