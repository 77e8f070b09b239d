package accounts

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/scopewire/scopewire/internal/atomicfile"
	"github.com/scopewire/scopewire/natsauth"
)

// headMark says how far control state has come. It is kept outside the stream,
// because a stream that has lost its end looks like one that never had it.
type headMark struct {
	Store string `json:"store"`
	Seq   uint64 `json:"seq"`
}

// markKeeper is where the mark is kept. Read gives the zero mark if there is none.
type markKeeper interface {
	read(context.Context) (headMark, error)
	write(context.Context, headMark) error
}

// markHead records the current head. Callers that queue up share one write.
func (s *Store) markHead(ctx context.Context) {
	s.marked.Lock()
	defer s.marked.Unlock()
	state := s.State()
	mark := headMark{Store: state.head.Store, Seq: state.seq}
	if mark == s.marked.headMark {
		return
	}
	if err := s.marks.write(ctx, mark); err != nil {
		s.log.Warn("could not note how far control state has come; the gateway keeps trying", "error", err)
		return
	}
	s.marked.headMark = mark
}

// fileMark keeps the mark in the file of that name, for an embedded NATS.
type fileMark string

func (path fileMark) read(context.Context) (headMark, error) {
	data, err := os.ReadFile(string(path))
	if errors.Is(err, fs.ErrNotExist) {
		return headMark{}, nil
	}
	if err != nil {
		return headMark{}, fmt.Errorf("%w: %w", errHopeless, err)
	}
	var stored envelope[headMark]
	if json.Unmarshal(data, &stored) != nil || stored.Value.Store == "" {
		return headMark{}, fmt.Errorf("%w: %s is damaged, so the data folder may have lost changes: restore a backup, or delete that file to start without its check", errHopeless, path)
	}
	return stored.Value, nil
}

func (path fileMark) write(_ context.Context, mark headMark) error {
	data, err := encode(mark)
	if err != nil {
		return err
	}
	return atomicfile.Replace(string(path), data)
}

// nodeMark keeps the mark as the name of an account that admits nobody. Every
// node stores that JWT apart from JetStream, and none ever loads the account.
type nodeMark struct {
	cluster *cluster
	keys    *natsauth.Keys
}

const markName = "scopewire-head %s %d"

func (n nodeMark) secret() natsauth.Secret { return n.keys.Secret.Derive("account", "head") }

func (n nodeMark) read(ctx context.Context) (mark headMark, err error) {
	held, err := n.cluster.lookup(ctx, n.secret().Account())
	if err != nil {
		return mark, err
	}
	if newest := newestAccount(held); newest != nil {
		_, err = fmt.Sscanf(newest.Name, markName, &mark.Store, &mark.Seq)
	}
	return mark, err
}

func (n nodeMark) write(ctx context.Context, mark headMark) error {
	account := &natsauth.Account{Name: fmt.Sprintf(markName, mark.Store, mark.Seq)}
	// The issue time only orders the nodes' copies, and seconds would tie.
	token, err := n.keys.SignAccount(n.secret(), account, time.Now().UnixMilli())
	if err != nil {
		return err
	}
	// Every node gets it. One copy is enough, so no change waits for a slow node.
	_, err = n.cluster.pushUntil(ctx, token, func([][]byte) bool { return true })
	return err
}
