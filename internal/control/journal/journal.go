// Package journal keeps control state in JetStream. It puts the transactions of all
// gateways in one order, follows what the others commit, notices state
// that has been lost, and keeps the audit log.
package journal

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/semaphore"

	"github.com/scopewire/scopewire/internal/control/state"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/jstream"
	"github.com/scopewire/scopewire/internal/pause"
	"github.com/scopewire/scopewire/natsauth"
)

const (
	// SyncInterval is how often a gateway confirms its state.
	SyncInterval = time.Second
	// StaleAfter is how long a gateway goes on with state that it cannot confirm.
	// It outlasts the election of a new stream leader.
	StaleAfter = 30 * time.Second
)

// Config is what New needs.
type Config struct {
	// Conn is a connection to the control account.
	Conn  *nats.Conn
	Keys  *natsauth.Keys
	Marks MarkKeeper
	// Cells is given to each transaction.
	Cells state.Cells
	// IssueTimes asks the NATS nodes about the accounts that a state names.
	IssueTimes func(context.Context, *state.State) (state.IssueTimes, error)
	// AcceptLoss is the code that the operator gave for going on after a loss.
	AcceptLoss string
	// Changed runs each time State has changed in these keys, and must not block. It
	// calls applied, then or later, once this gateway's clients follow the change.
	Changed func(before, after *state.State, keys []string, applied func())
	// AwaitAll, if set, returns when every gateway has applied a span or ctx has ended.
	AwaitAll func(ctx context.Context, span Span)
	Log      *slog.Logger
}

// Journal is one gateway's copy of control state, and its way to change it. Call
// Open first. It is then safe for concurrent use.
type Journal struct {
	cfg    Config
	stream stream
	audit  *jstream.Stream

	staleAfter atomic.Int64 // a time.Duration
	auditGrew  atomic.Bool
	// appendFailed is set when a batch was neither stored nor overtaken, until mend has looked.
	appendFailed atomic.Bool

	latest    atomic.Pointer[snapshot]
	confirmed atomic.Pointer[confirmation]
	newer     atomic.Pointer[newerAccount]
	marked    struct {
		sync.Mutex // a turn at writing the mark
		Mark       // the latest that was written
		trouble    jstream.Trouble
	}

	queue      queue
	precedence *precedence
	listening  bool // belongs to Open
	// rest is how a pacer rests.
	rest func(context.Context, time.Duration) bool
	// reading is a turn at I/O: one read of the stream at a time. A context ends the wait for it.
	reading *semaphore.Weighted
	// installing puts the changes of latest, and the calls of Config.Changed, in one order.
	installing sync.Mutex
	unapplied  sync.Map // Span to a channel that is closed once it is applied
	// unfinished belongs to whoever has the turn to read.
	unfinished struct {
		seq   uint64
		since time.Time
	}
}

// snapshot is the state as of one head in the stream.
type snapshot struct {
	*state.State
	seq  uint64
	head head
	// next is filled in when this snapshot is replaced by one that differs.
	next *step
}

// confirmation says when state was last confirmed, and on which connection.
type confirmation struct {
	at         time.Time
	reconnects uint64
}

// New returns a journal with empty state.
func New(cfg Config) *Journal {
	j := &Journal{cfg: cfg, precedence: newPrecedence(cfg.Conn), rest: pause.For, reading: semaphore.NewWeighted(1)}
	j.SetStaleAfter(StaleAfter)
	j.latest.Store(&snapshot{State: state.Empty(), next: &step{}})
	j.confirmed.Store(&confirmation{at: time.Now()})
	return j
}

// Open makes one attempt at creating the streams that are missing and reading all
// state. Wrap it in [StopOnLoss].
func (j *Journal) Open(ctx context.Context, replicas int) error {
	if !j.listening {
		if err := j.precedence.listen(); err != nil {
			return err
		}
		j.listening = true
	}
	conn := jstream.Share(j.cfg.Conn)
	j.stream = stream{jstream.New(conn, stateStreamConfig(replicas))}
	j.audit = jstream.New(conn, auditStreamConfig(replicas))
	// The mark and the stream's end are read before the state, so that other
	// gateways' commits cannot put them ahead of it.
	mark, err := j.cfg.Marks.Read(ctx)
	if err != nil {
		return err
	}
	extent, err := j.stream.State(ctx)
	if err != nil {
		return err
	}
	if _, err := j.audit.State(ctx); err != nil {
		return err
	}
	return j.readChecked(ctx, mark, extent.Last)
}

// State returns the latest state that this gateway has read.
func (j *Journal) State() *state.State { return j.latest.Load().State }

// Seq returns the position of that state in the stream.
func (j *Journal) Seq() uint64 { return j.latest.Load().seq }

// Stale reports whether state has gone unconfirmed for too long.
func (j *Journal) Stale() bool {
	return time.Since(j.confirmed.Load().at) > time.Duration(j.staleAfter.Load())
}

// SetStaleAfter replaces StaleAfter, for a test that cannot wait that long. A longer
// time is not safe, because other gateways give a silent one up soon after StaleAfter.
func (j *Journal) SetStaleAfter(limit time.Duration) { j.staleAfter.Store(int64(limit)) }

// Ready returns nil when State can be trusted to decide who gets in.
func (j *Journal) Ready() error {
	switch {
	case !j.cfg.Conn.IsConnected():
		return fault.New(fault.BrokerUnavailable, "the gateway cannot reach NATS: try again shortly")
	case j.behindNodes() != nil:
		return fault.New(fault.BrokerUnavailable, "the gateway's control state has gone backwards: its log says more")
	case j.confirmed.Load().reconnects != j.cfg.Conn.Stats().Reconnects || j.Stale():
		return CatchingUp()
	}
	return nil
}

// CatchingUp is the refusal of a gateway whose state may be behind.
func CatchingUp() error {
	return fault.New(fault.BrokerUnavailable, "the gateway is catching up with NATS: try again shortly")
}

// Unavailable reports that NATS could not be asked, and keeps the cause.
func Unavailable(cause error) error {
	if _, known := errors.AsType[*fault.Error](cause); known || errors.Is(cause, state.ErrUnreadable) {
		return cause
	}
	return errors.Join(fault.New(fault.BrokerUnavailable, "NATS did not confirm the request: try again shortly"), cause)
}
