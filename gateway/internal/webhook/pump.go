package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/scopewire/scopewire/internal/jstream"
	"github.com/scopewire/scopewire/internal/pause"
)

const (
	maxAttempts = 5
	// Calls at once, on each gateway.
	callsPerRoot    = 8
	callsPerProject = 64
	maxBusyRoots    = 100_000

	scanInterval = 2 * time.Second
	pullWait     = 5 * time.Second
	// ackWait is how long a killed gateway's calls wait for another gateway.
	ackWait = 10 * time.Second
	// unreadableWait is how long a record that this gateway cannot read is put off.
	unreadableWait = time.Minute
)

// scan finds the roots that have work, whichever gateway queued it.
func (s *Service) scan() {
	var trouble jstream.Trouble
	for {
		ctx, cancel := context.WithTimeout(s.calling, natsTimeout)
		counts, err := s.queued(ctx, queuePrefix+">")
		cancel()
		if trouble.Begins(s.calling, err) {
			s.config.Log.Warn("the webhook queue cannot be read for now", "error", err)
		}
		for subject := range counts {
			if tokens := strings.Split(strings.TrimPrefix(subject, queuePrefix), "."); len(tokens) == 3 {
				s.startPump(lane{tokens[0], tokens[1]})
			}
		}
		if !pause.For(s.calling, scanInterval) {
			return
		}
	}
}

// queued counts jobs by subject. Stream.Info would, but is not safe for
// concurrent use.
func (s *Service) queued(ctx context.Context, filter string) (map[string]uint64, error) {
	query := `{"subjects_filter":"` + filter + `"}`
	msg, err := s.config.Conn.RequestWithContext(ctx, jetstream.DefaultAPIPrefix+"STREAM.INFO."+queueStream, []byte(query))
	if err != nil {
		return nil, err
	}
	var info struct {
		Error *jetstream.APIError   `json:"error"`
		State jetstream.StreamState `json:"state"`
	}
	if err := json.Unmarshal(msg.Data, &info); err != nil {
		return nil, err
	}
	if info.Error != nil {
		return nil, info.Error
	}
	return info.State.Subjects, nil
}

func (s *Service) startPump(l lane) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, running := s.pumps[l]; running || s.closed {
		return
	}
	s.pumps[l] = struct{}{}
	s.callers.Go(func() {
		s.pump(l)
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.pumps, l)
	})
}

// pump works one root's queue until it is idle or NATS fails. The next scan
// starts it again if anything is left.
func (s *Service) pump(l lane) {
	ctx, cancel := context.WithTimeout(s.calling, natsTimeout)
	consumer, err := s.js.CreateOrUpdateConsumer(ctx, queueStream, jetstream.ConsumerConfig{
		Durable: l.account, FilterSubject: queuePrefix + l.String() + ".*",
		AckPolicy: jetstream.AckExplicitPolicy, AckWait: ackWait,
		MaxAckPending: maxQueued + maxQueuedLarge, InactiveThreshold: 5 * time.Minute,
	})
	cancel()
	if err != nil {
		if s.calling.Err() == nil {
			s.config.Log.Warn("a webhook queue could not be opened, and will be tried again", "error", err)
		}
		return
	}
	var calls sync.WaitGroup
	defer calls.Wait()
	slots := make(chan struct{}, callsPerRoot)
	for s.calling.Err() == nil {
		slots <- struct{}{}
		ctx, cancel := context.WithTimeout(s.calling, pullWait)
		msg, err := consumer.Next(jetstream.FetchContext(ctx))
		cancel()
		if err != nil {
			<-slots
			if len(slots) == 0 || !pause.For(s.calling, natsPause) {
				return
			}
			continue
		}
		calls.Go(func() {
			defer func() { <-slots }()
			s.work(l, msg)
		})
	}
}

// work makes one attempt at a job. An acknowledgement that is lost only makes
// the job come again, so their errors are ignored.
func (s *Service) work(l lane, msg jetstream.Msg) {
	j, err := s.unseal(l, msg.Data())
	meta, metaErr := msg.Metadata()
	if err := errors.Join(err, metaErr); err != nil {
		s.config.Log.Error("a queued webhook could not be read, and stays queued", "error", err)
		_ = msg.NakWithDelay(unreadableWait)
		return
	}
	release := hold(msg)
	var failed *callError
	leave, err := s.calls.Take(s.calling, l.project, 1)
	if err == nil {
		_, failed = s.call(s.calling, &j.Request, 0)
		leave()
	}
	release()
	switch attempt := int(meta.NumDelivered); {
	case err == nil && failed == nil:
		_ = msg.Ack()
		s.config.Observe(Delivered)
	case s.calling.Err() != nil:
		_ = msg.Nak()
	case failed.retryable && attempt < maxAttempts:
		_ = msg.NakWithDelay(backoff(attempt))
		s.config.Observe(Retried)
	default:
		if s.giveUp(l, meta.Sequence.Stream, j.Subject.because(failed, attempt)) == nil {
			_ = msg.Ack()
			s.config.Observe(Failed)
		}
	}
}

// giveUp lists a job's failure, unless its root was erased during the call.
func (s *Service) giveUp(l lane, seq uint64, f Failure) error {
	ctx, cancel := context.WithTimeout(s.storing, natsTimeout)
	defer cancel()
	switch _, err := s.queue.GetMsg(ctx, seq); {
	case errors.Is(err, jetstream.ErrMsgNotFound):
		return nil
	case err != nil:
		return err
	}
	return s.storeFailure(ctx, l, f)
}

// hold keeps a job from other gateways until release is called.
func hold(msg jetstream.Msg) (release func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var holder sync.WaitGroup
	holder.Go(func() {
		for pause.For(ctx, ackWait/4) {
			_ = msg.InProgress()
		}
	})
	return func() { cancel(); holder.Wait() }
}
