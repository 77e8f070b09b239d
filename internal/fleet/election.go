package fleet

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/internal/jstream"
)

const (
	// answerRounds is how many rounds a gateway waits for the answer to a question.
	answerRounds = 5
	// maxUnanswered is how many questions in a row the elected gateway may ignore.
	maxUnanswered = 3
)

// Job is work that one gateway at a time should do. Calls come one at a time.
type Job interface {
	// Begin starts the work on this gateway.
	Begin() error
	// Check is called every round while this gateway is elected.
	Check()
	// Yield ends the work here, because another gateway turns out to do it too.
	Yield(ctx context.Context)
	// Interrupted says that, for a while, the work was done by no gateway or by two.
	Interrupted()
}

// ElectionConfig is what StandBy needs.
type ElectionConfig struct {
	// Conn is the connection on which the job is done.
	Conn *nats.Conn
	// Gateway is this gateway's id.
	Gateway string
	// Name starts the election's subjects, and Group names its queue group.
	Name, Group string
	// Round is how often the other gateways ask whether the elected one is there.
	Round time.Duration
	Job   Job
}

// Election gives a Job to one gateway. Two may have it for a moment, and then the one
// with the higher id yields, so the job must survive that.
//
// It asks on the job's own connection instead of reading Heartbeats, because that
// connection can fail while the control connection lives. NATS says at once when
// nobody listens, so this needs no stream leader and replaces a crashed gateway in a round.
type Election struct {
	cfg ElectionConfig
	// The elected gateway answers with its id at ask, and at ask.<id>, and repeats its
	// id at announce. One standby answers at handOver, once it has begun the job.
	ask, announce, handOver string
	elected                 atomic.Bool

	// The rest belongs to whichever of StandBy, Run and Close is running.
	inbox      chan *nats.Msg
	listening  []*nats.Subscription // for the current role
	leader     string               // the elected gateway when last heard
	unanswered int
	// frozen is a gateway that stopped answering, but whose connection NATS may still hold.
	frozen string
}

// StandBy joins an election, and begins the job if no gateway has it. Call Run next,
// and Close after Run has returned.
func StandBy(ctx context.Context, cfg ElectionConfig) (*Election, error) {
	e := &Election{
		cfg: cfg, inbox: make(chan *nats.Msg, 64),
		// Every release must spell these alike. ".claim" has nothing to do with topic claims.
		ask: cfg.Name + ".ask", announce: cfg.Name + ".claim", handOver: cfg.Name + ".hand-over",
	}
	if err := e.standBy(); err != nil {
		return nil, err
	}
	e.checkLeader(ctx)
	return e, nil
}

// Elected reports whether this gateway has the job. Any goroutine may call it.
func (e *Election) Elected() bool { return e.elected.Load() }

// Run takes part in the election until ctx ends.
func (e *Election) Run(ctx context.Context) {
	// Standbys ask at different times, so that one of them is usually first.
	tick := time.NewTicker(e.cfg.Round + rand.N(e.cfg.Round/4))
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case msg := <-e.inbox:
			switch {
			case msg.Subject == e.handOver:
				if e.takeOver() == nil {
					_ = msg.Respond(nil) // without an answer, the other gateway assumes an interruption
				}
			case e.Elected() && string(msg.Data) < e.cfg.Gateway:
				e.yield(ctx)
			}
		case <-tick.C:
			if e.Elected() {
				e.checkSelf(ctx)
			} else {
				e.checkLeader(ctx)
			}
		}
	}
}

// HandOver has a standby begin the job, after Run has returned and before the caller
// ends the job here. It fails with nats.ErrNoResponders if there is no standby.
func (e *Election) HandOver(ctx context.Context) error {
	_, err := e.request(ctx, e.handOver)
	return err
}

// Close stops answering the other gateways. Ending the job is up to the caller.
func (e *Election) Close() {
	e.elected.Store(false)
	e.stopListening()
}

func (e *Election) request(ctx context.Context, subject string) (*nats.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, answerRounds*e.cfg.Round)
	defer cancel()
	return e.cfg.Conn.RequestWithContext(ctx, subject, nil)
}

// checkLeader takes over if the elected gateway is gone or frozen.
func (e *Election) checkLeader(ctx context.Context) {
	answer, err := e.request(ctx, e.ask)
	switch {
	case err == nil:
		e.leader = string(answer.Data)
		e.unanswered = 0
		return
	case ctx.Err() != nil || !e.cfg.Conn.IsConnected():
		e.unanswered = 0
		return
	case !errors.Is(err, nats.ErrNoResponders):
		e.unanswered++
		if e.unanswered < maxUnanswered {
			return
		}
		e.frozen = e.leader
	}
	if e.takeOver() == nil {
		e.cfg.Job.Interrupted()
	}
}

func (e *Election) checkSelf(ctx context.Context) {
	_ = e.cfg.Conn.Publish(e.announce, []byte(e.cfg.Gateway)) // it is repeated every round
	e.cfg.Job.Check()
	if e.frozen != "" {
		// Until NATS drops its connection, a frozen gateway is sent its share of the work.
		if _, err := e.request(ctx, e.ask+"."+e.frozen); err == nil || errors.Is(err, nats.ErrNoResponders) {
			e.frozen = ""
		}
		e.cfg.Job.Interrupted()
	}
}

func (e *Election) listen(sub *nats.Subscription, err error) error {
	if err == nil {
		e.listening = append(e.listening, sub)
	}
	return err
}

func (e *Election) stopListening() {
	for _, sub := range e.listening {
		jstream.Unsubscribe(sub)
	}
	e.listening = nil
}

func (e *Election) standBy() error {
	return e.listen(e.cfg.Conn.ChanQueueSubscribe(e.handOver, e.cfg.Group, e.inbox))
}

func (e *Election) takeOver() error {
	if e.Elected() {
		return nil
	}
	if err := e.cfg.Job.Begin(); err != nil {
		return err
	}
	e.stopListening()
	e.unanswered = 0
	e.elected.Store(true)
	conn, id := e.cfg.Conn, e.cfg.Gateway
	answer := func(msg *nats.Msg) { _ = msg.Respond([]byte(id)) } // the question is repeated
	return errors.Join(
		e.listen(conn.Subscribe(e.ask, answer)),
		e.listen(conn.Subscribe(e.ask+"."+id, answer)),
		e.listen(conn.ChanSubscribe(e.announce, e.inbox)),
		conn.Publish(e.announce, []byte(id)),
	)
}

func (e *Election) yield(ctx context.Context) {
	e.Close()
	e.cfg.Job.Yield(ctx)
	e.cfg.Job.Interrupted()
	_ = e.standBy() // it fails only on a closed connection
}
