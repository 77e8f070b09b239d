package webhook

import (
	"context"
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

	// These three are counted in Config.TimeUnit.
	scanInterval = 2
	pullWait     = 5
	// ackWait is how long a killed gateway's calls wait for another gateway.
	ackWait = 10

	// unreadableWait is how long a record that this gateway cannot read is put off.
	unreadableWait = time.Minute
)

// scan finds the roots that have work, whichever gateway queued it.
func (s *Service) scan() {
	var trouble jstream.Trouble
	for {
		counts, err := s.queue.Counts(s.calling, queuePrefix+">")
		if trouble.Begins(s.calling, err) {
			s.config.Log.Warn("the webhook queue cannot be read for now", "error", err)
		}
		for subject := range counts {
			if tokens := strings.Split(strings.TrimPrefix(subject, queuePrefix), "."); len(tokens) == 3 {
				s.startPump(rootKey{tokens[0], tokens[1]})
			}
		}
		if !pause.For(s.calling, scanInterval*s.config.TimeUnit) {
			return
		}
	}
}

func (s *Service) startPump(root rootKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, running := s.pumps[root]; running || s.closed {
		return
	}
	s.pumps[root] = struct{}{}
	s.callers.Go(func() {
		s.pump(root)
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.pumps, root)
	})
}

// pump works one root's queue until it is idle or NATS fails. The next scan
// starts it again if anything is left.
func (s *Service) pump(root rootKey) {
	consumer, err := s.queue.Consumer(s.calling, jetstream.ConsumerConfig{
		Durable: root.account, FilterSubject: queuePrefix + root.String() + ".*",
		AckPolicy: jetstream.AckExplicitPolicy, AckWait: ackWait * s.config.TimeUnit,
		MaxAckPending: maxQueued + maxQueuedLarge, InactiveThreshold: 5 * time.Minute,
	})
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
		ctx, cancel := context.WithTimeout(s.calling, pullWait*s.config.TimeUnit)
		msg, err := consumer.Next(jetstream.FetchContext(ctx))
		cancel()
		if err != nil {
			<-slots
			if len(slots) == 0 || !pause.For(s.calling, s.config.TimeUnit/4) {
				return
			}
			continue
		}
		calls.Go(func() {
			defer func() { <-slots }()
			s.work(root, msg)
		})
	}
}

// work makes one attempt at a job. An acknowledgement that is lost only makes
// the job come again, so their errors are ignored.
func (s *Service) work(root rootKey, msg jetstream.Msg) {
	j, err := s.unseal(root, msg.Data())
	meta, metaErr := msg.Metadata()
	if err := errors.Join(err, metaErr); err != nil {
		s.config.Log.Error("a queued webhook could not be read, and stays queued", "error", err)
		_ = msg.NakWithDelay(unreadableWait)
		return
	}
	release := s.keepInProgress(msg)
	var failed *callError
	leave, err := s.calls.Take(s.calling, root.project, 1)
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
		_ = msg.NakWithDelay(s.backoff(attempt))
		s.config.Observe(Retried)
	default:
		if s.giveUp(root, meta.Sequence.Stream, j.OnFailure.because(failed, attempt)) == nil {
			_ = msg.Ack()
			s.config.Observe(Failed)
		}
	}
}

// giveUp lists a job's failure, unless its root was erased during the call.
func (s *Service) giveUp(root rootKey, seq uint64, f Failure) error {
	ctx, cancel := context.WithTimeout(s.storing, 3*time.Second)
	defer cancel()
	queued, err := s.queue.Next(ctx, queuePrefix+root.String()+".*", seq-1)
	if err != nil || queued.Seq != seq {
		return err
	}
	return s.storeFailure(ctx, root, f)
}

// keepInProgress keeps a job from other gateways until release is called.
func (s *Service) keepInProgress(msg jetstream.Msg) (release func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var holder sync.WaitGroup
	holder.Go(func() {
		for pause.For(ctx, ackWait*s.config.TimeUnit/4) {
			_ = msg.InProgress()
		}
	})
	return func() {
		cancel()
		holder.Wait()
	}
}
