package history

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"github.com/scopewire/scopewire/internal/pause"
)

// By the time a root's queue overflows, NATS may hold many times as much for the shared
// connection. So a lookout asks NATS now and then how much that is. NATS does not say whose
// messages they are, and those at the front may be a neighbour's, so the lookout also has NATS
// count what a suspect goes on to send.
const (
	bytesBetweenChecks = 512 << 10
	// suspiciousBacklog starts the count, which costs NATS a second copy of the suspect's messages.
	suspiciousBacklog = maxRootQueuedBytes / 2
	// questionInterval keeps the lookout from loading a node that is busy already.
	questionInterval = 5 * time.Millisecond
)

// lookout diverts a root for which more waits in NATS than its queue could take. It is safe
// for concurrent use.
type lookout struct {
	floods   *floods
	wake     chan struct{}
	warnings rate.Sometimes

	mu         sync.Mutex // no other lock is taken under it
	untilCheck int
	// suspect sent the message that called for the next check. So the more of the traffic is a
	// root's, the likelier it is to be checked.
	suspect string
	// read is how much of the counted root's data the shared connection has brought.
	counted string
	read    int64
}

func newLookout(f *floods) *lookout {
	return &lookout{floods: f, wake: make(chan struct{}, 1), warnings: rate.Sometimes{Interval: time.Minute}}
}

// note counts a captured message. It does not wait.
func (l *lookout) note(account string, msg *nats.Msg) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if account == l.counted {
		l.read += int64(msg.Size())
	}
	l.untilCheck -= msg.Size()
	if l.untilCheck <= 0 {
		l.untilCheck, l.suspect = bytesBetweenChecks, account
		pause.Wake(l.wake)
	}
}

// run keeps watch until ctx ends. It opens no connection before the first message is captured.
func (l *lookout) run(ctx context.Context) {
	var renewing sync.WaitGroup
	defer l.floods.spares.close()
	defer renewing.Wait()
	keepSpares := sync.OnceFunc(func() { renewing.Go(func() { l.floods.spares.keepReady(ctx) }) })
	l.mu.Lock()
	l.untilCheck = 0
	l.mu.Unlock()
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.wake:
		}
		keepSpares()
		l.mu.Lock()
		suspect := l.suspect
		l.mu.Unlock()
		if err := l.check(ctx, suspect); err != nil && ctx.Err() == nil {
			l.warnings.Do(func() {
				l.floods.in.store.log.Warn("NATS did not say how many direct publishes wait, so a flood may be found late", "error", err)
			})
		}
		pause.For(ctx, questionInterval)
	}
}

func (l *lookout) check(ctx context.Context, suspect string) error {
	if l.floods.isDiverted(suspect) {
		return nil
	}
	shared, err := l.traffic(ctx, l.floods.spares.shared)
	if err != nil || shared.Pending <= suspiciousBacklog {
		return err
	}
	floods, err := l.outrunsReader(ctx, suspect)
	if floods {
		l.floods.divert(suspect)
	}
	return err
}

// outrunsReader watches a root for as long as it sends at the pace of a flood, and reports
// whether it gets further ahead of the shared connection's reader than its queue has room for.
// The copies that it subscribes to are outside the queue group, so the root loses nothing.
func (l *lookout) outrunsReader(ctx context.Context, account string) (bool, error) {
	spares, watch := l.floods.spares, l.floods.in.store.config.floodWatch
	counter, err := spares.useUp()
	if err != nil {
		return false, err
	}
	defer counter.Close()
	l.count(account)
	defer l.count("")
	// An idle connection has read all that NATS has sent it.
	before, began := int64(counter.Stats().InBytes), time.Now() //nolint:gosec // it is far from that large
	if _, err := counter.ChanSubscribe(capturePrefix+account+".>", make(chan *nats.Msg)); err != nil {
		return false, err
	}
	for pause.For(ctx, questionInterval) {
		asked := time.Since(began)
		copies, err := l.traffic(ctx, counter)
		if err != nil {
			return false, err
		}
		sent := copies.Sent - before
		ahead := sent - l.countRead()
		if ahead > maxRootQueuedBytes {
			return true, nil
		}
		// The first few answers may come before the subscription, or between two large messages.
		isSlow := sent < floodBytes*int64(asked-watch/5)/int64(watch)
		// A root that gains is watched for longer, if at that rate it gets there in eight times as long.
		isKeptUpWith := asked > watch && ahead <= maxRootQueuedBytes*int64(asked)/int64(8*watch)
		if isSlow || isKeptUpWith {
			break
		}
	}
	return false, nil
}

func (l *lookout) count(account string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counted, l.read = account, 0
}

func (l *lookout) countRead() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.read
}

// traffic is what a node says of one of its connections.
type traffic struct {
	// Sent counts the data of messages as they are queued, and Pending all that is still queued.
	Sent    int64 `json:"out_bytes"`
	Pending int64 `json:"pending_bytes"`
}

// traffic asks about a connection over an idle one. Any user may ask about its own account's.
func (l *lookout) traffic(ctx context.Context, about *nats.Conn) (traffic, error) {
	id, err := about.GetClientID()
	if err != nil {
		return traffic{}, err
	}
	question, err := json.Marshal(map[string]any{"cid": id, "server_name": about.ConnectedServerName(), "exact_match": true})
	if err != nil {
		return traffic{}, err
	}
	conn, err := l.floods.spares.take()
	if err != nil {
		return traffic{}, err
	}
	defer l.floods.spares.put(conn)
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	reply, err := conn.RequestWithContext(ctx, "$SYS.REQ.ACCOUNT.PING.CONNZ", question)
	if err != nil {
		return traffic{}, err
	}
	var answer struct {
		Data struct{ Connections []traffic }
	}
	if err := json.Unmarshal(reply.Data, &answer); err != nil {
		return traffic{}, err
	}
	if len(answer.Data.Connections) != 1 {
		return traffic{}, errors.New("the node does not list the connection")
	}
	return answer.Data.Connections[0], nil
}
