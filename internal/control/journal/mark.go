package journal

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/scopewire/scopewire/internal/atomicfile"
	"github.com/scopewire/scopewire/internal/control/startup"
	"github.com/scopewire/scopewire/internal/control/state"
)

// Mark says how far control state has come. It is kept outside the stream,
// because a stream that has lost its end looks like one that never had it.
type Mark struct {
	StreamID string `json:"store"`
	Seq      uint64 `json:"seq"`
}

// MarkKeeper is where the mark is kept. Read gives the zero mark if there is none.
type MarkKeeper interface {
	Read(context.Context) (Mark, error)
	Write(context.Context, Mark) error
}

// markHead records the current head.
func (j *Journal) markHead(ctx context.Context) { j.markReaching(ctx, j.Seq()) }

// markReaching records the current head, unless the mark has reached seq. So callers
// that queue up share one write.
func (j *Journal) markReaching(ctx context.Context, seq uint64) {
	j.marked.Lock()
	defer j.marked.Unlock()
	latest := j.latest.Load()
	mark := Mark{StreamID: latest.head.StreamID, Seq: latest.seq}
	if mark.StreamID == j.marked.StreamID && seq <= j.marked.Seq {
		return
	}
	err := j.cfg.Marks.Write(ctx, mark)
	if j.marked.trouble.Begins(ctx, err) {
		j.cfg.Log.Warn("could not note how far control state has come; the gateway keeps trying", "error", err)
	}
	if err == nil {
		j.marked.Mark = mark
	}
}

// MarkFile keeps the mark in the file of that name, for an embedded NATS.
type MarkFile string

func (path MarkFile) Read(context.Context) (Mark, error) {
	data, err := os.ReadFile(string(path))
	if errors.Is(err, fs.ErrNotExist) {
		return Mark{}, nil
	}
	if err != nil {
		return Mark{}, fmt.Errorf("%w: %w", startup.ErrHopeless, err)
	}
	var mark Mark
	if state.Decode(string(path), data, &mark) != nil || mark.StreamID == "" {
		return Mark{}, fmt.Errorf("%w: %s is damaged or from a later release, and the data folder may have lost changes: upgrade Scopewire, restore a backup, or delete that file to start without its check", startup.ErrHopeless, path)
	}
	return mark, nil
}

func (path MarkFile) Write(_ context.Context, mark Mark) error {
	data, err := state.Encode(mark)
	if err != nil {
		return err
	}
	return atomicfile.Update(string(path), data)
}
