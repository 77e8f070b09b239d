package webhook

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/scopewire/scopewire/internal/fault"
)

const (
	maxFailures = 1000 // for each root
	failureAge  = 7 * 24 * time.Hour

	defaultPage = 100
	maxPage     = 500
)

// Failure is a hook that was given up on. It holds no payload and no header,
// and of the URL only the scheme and host.
type Failure struct {
	// ID is the event's, as sent in NoLag-Webhook-Id. A hydration has none.
	ID       string    `json:"id,omitzero"`
	Type     string    `json:"type"`
	Root     string    `json:"root"`
	App      string    `json:"app,omitzero"`
	Room     string    `json:"room,omitzero"`
	Topic    string    `json:"topic,omitzero"`
	Actor    string    `json:"actor,omitzero"`
	Target   string    `json:"target,omitzero"`
	Reason   string    `json:"reason"`
	Status   int       `json:"status,omitzero"`
	Attempts int       `json:"attempts"`
	FailedAt time.Time `json:"failedAt,omitzero"`
	// Count is above 1 when the entry stands for a burst, and describes its first.
	Count int `json:"count"`
}

type failureRecord struct {
	Format  int     `json:"format"`
	Failure Failure `json:"failure"`
}

// failure describes the event, with no cause yet.
func (e *event) failure() Failure {
	f := Failure{
		ID: e.id, Type: e.kind, Root: e.src.Root.String(), Count: 1,
		App: e.src.AppID, Room: e.src.RoomName, Topic: e.src.TopicName, Actor: e.src.Actor,
	}
	if u, err := url.Parse(e.hook.URL); err == nil && u.Host != "" {
		f.Target = u.Scheme + "://" + u.Host
	}
	return f
}

func (f Failure) because(cause *callError, attempts int) Failure {
	f.Reason, f.Status, f.Attempts, f.FailedAt = cause.reason, cause.status, attempts, time.Now().UTC()
	return f
}

func (s *Service) storeFailure(ctx context.Context, l lane, f Failure) error {
	record, err := json.Marshal(failureRecord{recordFormat, f})
	if err != nil {
		return err
	}
	id := rand.Text()
	return persist(ctx, func(ctx context.Context) error {
		_, err := s.js.Publish(ctx, failurePrefix+l.String(), record, jetstream.WithMsgID(id))
		return err
	})
}

// Failures lists a project's failures, oldest first. after is empty or an
// earlier next, and next is empty on the last page.
func (s *Service) Failures(ctx context.Context, projectSlug, after string, limit int) (items []Failure, next string, err error) {
	if limit <= 0 {
		limit = defaultPage
	}
	limit = min(limit, maxPage)
	// Cursors are sealed, since sequence numbers count every project's failures.
	label := "webhook failures " + projectSlug
	seq := uint64(1)
	if after != "" {
		sealed, _ := base64.RawURLEncoding.DecodeString(after) // what is left of a bad one does not open
		plain, err := s.config.Keys.Open(label, sealed)
		if err != nil || len(plain) != 8 {
			return nil, "", fault.New(fault.InvalidCursor, "the cursor is not from this project's list of failures: start again without one")
		}
		seq = binary.BigEndian.Uint64(plain)
	}
	items = []Failure{}
	for {
		msg, err := s.failures.GetMsg(ctx, seq, jetstream.WithGetMsgSubject(failurePrefix+token(projectSlug)+".*"))
		switch {
		case errors.Is(err, jetstream.ErrMsgNotFound):
			return items, "", nil
		case err != nil:
			return nil, "", errors.Join(fault.New(fault.BrokerUnavailable, "the list of failures could not be read: try again"), err)
		case len(items) == limit:
			sealed := s.config.Keys.Seal(label, binary.BigEndian.AppendUint64(nil, msg.Sequence))
			return items, base64.RawURLEncoding.EncodeToString(sealed), nil
		}
		var record failureRecord
		err = json.Unmarshal(msg.Data, &record)
		if record.Format > recordFormat {
			err = errNewerFormat
		}
		if err != nil {
			return nil, "", fmt.Errorf("read a webhook failure: %w", err)
		}
		items, seq = append(items, record.Failure), msg.Sequence+1
	}
}
