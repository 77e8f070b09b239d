package journal

import (
	"context"
	"errors"
	"time"

	"github.com/scopewire/scopewire/internal/control/state"
	"github.com/scopewire/scopewire/internal/jstream"
	"github.com/scopewire/scopewire/internal/pause"
)

// abandonedAfter is how long the rest of a large transaction is waited for
// before its writer counts as dead and the part that it wrote is taken as is.
const abandonedAfter = 10 * time.Second

var errUnfinished = errors.New("a large change is still being written")

// Follow confirms state until ctx ends. It calls confirmed after each success, and
// recovered after the first that follows a failure.
func (j *Journal) Follow(ctx context.Context, confirmed func(context.Context) error, recovered func()) {
	var failing error
	var mending jstream.Trouble
	for wait := SyncInterval; pause.For(ctx, wait); {
		err := j.Sync(ctx)
		if err == nil {
			if err := j.mend(ctx); mending.Begins(ctx, err) {
				j.cfg.Log.Warn("a change could not be stored, and the gateway could not check or undo what is left of it", "error", err)
			}
			err = confirmed(ctx)
		}
		if err == nil {
			// The latest mark wins, and another gateway's may have come late or not at all.
			j.markHead(ctx)
		}
		loss, isLoss := errors.AsType[*lossError](err)
		_, wasLoss := errors.AsType[*lossError](failing)
		switch {
		case ctx.Err() != nil:
			return
		case isLoss && !wasLoss:
			j.cfg.Log.Error("cannot confirm control state; if this lasts, restart the gateway to be told the ways out", "error", loss)
			failing = err
		case err != nil && failing == nil && !errors.Is(err, errUnfinished):
			j.cfg.Log.Warn("cannot confirm control state", "error", err)
			failing = err
		case err == nil && failing != nil:
			j.cfg.Log.Info("control state is confirmed again")
			failing = nil
			recovered()
		}
		wait = SyncInterval
		if err != nil {
			wait /= 5
		}
	}
}

// Sync brings State up to date with every change that has been acknowledged. Callers
// that queue up share one read.
func (j *Journal) Sync(ctx context.Context) error {
	called := time.Now()
	if err := j.reading.Acquire(ctx, 1); err != nil {
		return Unavailable(err)
	}
	defer j.reading.Release(1)
	began, reconnects := time.Now(), j.cfg.Conn.Stats().Reconnects
	if last := j.confirmed.Load(); last.at.After(called) && last.reconnects == reconnects && j.behindNodes() == nil {
		return nil
	}
	if err := j.readAndInstall(ctx); err != nil {
		// While a new leader is elected nothing can be committed, so a replica's word
		// is enough to resume after a reconnect. It does not put off going stale.
		if last := j.confirmed.Load(); last.reconnects != reconnects && j.stream.replicaHead(ctx) == j.Seq() {
			j.confirmed.Store(&confirmation{at: last.at, reconnects: reconnects})
		}
		return Unavailable(err)
	}
	if loss := j.behindNodes(); loss != nil {
		return Unavailable(loss)
	}
	j.confirmed.Store(&confirmation{at: began, reconnects: reconnects})
	return nil
}

// syncPatiently is Sync that waits out elections and large changes.
func (j *Journal) syncPatiently(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, commitPatience)
	defer cancel()
	for {
		err := j.Sync(ctx)
		if err == nil || errors.Is(err, state.ErrUnreadable) || !j.cfg.Conn.IsConnected() || !pause.For(ctx, 50*time.Millisecond) {
			return err
		}
	}
}

// readAndInstall reads again if this gateway's own commit was installed meanwhile, unless that
// commit came after all that was read.
func (j *Journal) readAndInstall(ctx context.Context) error {
	for {
		known := j.latest.Load()
		next, changed, err := j.read(ctx, known, fromReplicas)
		if _, isLoss := errors.AsType[*lossError](err); isLoss {
			next, changed, err = j.read(ctx, known, fromLeader) // only one replica may be damaged
		}
		if err != nil || j.install(known, next, changed) {
			return err
		}
		if now := j.latest.Load(); now.head.StreamID == next.head.StreamID && now.seq >= next.seq {
			return nil
		}
	}
}

// read returns the state at the stream's head, and the keys that differ from known. It returns
// known if that head has been installed meanwhile.
func (j *Journal) read(ctx context.Context, known *snapshot, from source) (*snapshot, []string, error) {
	next, seq, store := known.State, known.seq, known.head.StreamID
	markersGone := time.Since(j.confirmed.Load().at) > markerLife/2
	var changed []string
	for {
		top, topSeq, err := j.stream.head(ctx)
		switch {
		case err != nil:
			return nil, nil, err
		case topSeq == 0 && known.seq > 0:
			return nil, nil, stateLost("the stream %s has lost its last change, or all of them", stateStream)
		case topSeq == 0:
			return known, nil, nil
		case top.More && !j.abandoned(topSeq):
			return nil, nil, errUnfinished
		case top.StreamID == store && topSeq < seq:
			return nil, nil, stateLost("the stream %s ends at entry %d, and had reached %d", stateStream, topSeq, seq)
		}
		if now := j.latest.Load(); now.head.StreamID == top.StreamID && now.seq > known.seq && now.seq >= topSeq {
			return known, nil, nil // this gateway's own commits have got as far meanwhile
		}
		if top.StreamID != store || markersGone {
			changed = append(changed, state.RecordKeys(known.State)...)
			next, seq, store, markersGone = state.Empty(), 0, top.StreamID, false
		}
		messages, err := j.stream.between(ctx, seq, topSeq, from)
		if err != nil {
			return nil, nil, err
		}
		var keys []string
		next, keys, err = j.withMessages(next, messages)
		if err != nil {
			return nil, nil, err
		}
		changed = append(changed, keys...)
		// A hole is a record that was overwritten, perhaps by a transaction past this
		// head. Only the checksum, or a head that holds still, proves the picture whole.
		if top.Sum != state.Checksum(next) && topSeq != seq && uint64(len(messages)) != topSeq-seq-1 {
			seq = topSeq
			continue
		}
		if top.Sum != "" && top.Sum != state.Checksum(next) {
			return nil, nil, stateLost("records are missing from the stream %s, or differ from those that were written", stateStream)
		}
		return &snapshot{State: next, seq: topSeq, head: top}, changed, nil
	}
}

// withMessages lets go of each message's data once it is decoded, so that a start does not
// hold all state twice.
func (j *Journal) withMessages(s *state.State, messages []message) (_ *state.State, changed []string, _ error) {
	if len(messages) == 0 {
		return s, nil, nil
	}
	return state.With(s, j.cfg.Keys, func(yield func(state.Stored) bool) {
		for i, m := range messages {
			messages[i].Data = nil
			if m.Key != headKey && !yield(m.Stored) {
				return
			}
		}
	})
}

func (j *Journal) abandoned(seq uint64) bool {
	if j.unfinished.seq != seq {
		j.unfinished.seq, j.unfinished.since = seq, time.Now()
	}
	return time.Since(j.unfinished.since) > abandonedAfter
}
