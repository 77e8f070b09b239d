package accounts

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/fault"
)

const (
	auditStream = "SCOPEWIRE_AUDIT"
	auditAll    = "scopewire.audit.all"
)

func auditStreamConfig(replicas int) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name: auditStream, Subjects: []string{"scopewire.audit.>"}, Replicas: replicas, Storage: jetstream.FileStorage,
		MaxAge: 400 * 24 * time.Hour, MaxMsgsPerSubject: 100_000, MaxMsgs: 2_000_000,
		AllowDirect: true, AllowAtomicPublish: true, DenyDelete: true,
	}
}

// Event is one entry of the audit log.
type Event struct {
	Time time.Time `json:"time"`
	// By is "admin", an API key's id, or what [WithCaller] was given.
	By      string `json:"by"`
	Action  string `json:"action"` // such as scope.suspend
	Project string `json:"project,omitzero"`
	Root    string `json:"root,omitzero"`
	Target  string `json:"target,omitzero"`
}

func projectEvent(action, slug, target string) *Event {
	return &Event{Action: action, Project: slug, Target: target}
}

func rootEvent(action string, root address.Root, target string) *Event {
	return &Event{Action: action, Project: root.Project, Root: root.String(), Target: target}
}

// verb names a put by what it did.
func verb(created, wasActive, isActive bool) string {
	switch {
	case created:
		return "create"
	case wasActive && !isActive:
		return "suspend"
	case isActive && !wasActive:
		return "resume"
	}
	return "update"
}

// auditSubject returns the subject of a root's log, a project's, or with neither
// the whole log. It goes by ids, so that a later owner of a slug sees nothing.
func (s *State) auditSubject(slug, root string) string {
	if r := get[rootRecord](s, kindRoot, root); r != nil {
		return "scopewire.audit.root." + r.Account
	}
	if p := get[projectRecord](s, kindProject, slug); p != nil && root == "" {
		return "scopewire.audit.project." + p.ID
	}
	if slug+root == "" {
		return auditAll
	}
	return ""
}

// Audit adds an action that changed no control state to the log.
func (s *Store) Audit(ctx context.Context, action string, root address.Root, target string) {
	s.record(ctx, s.State(), s.State(), *rootEvent(action, root, target))
}

// record stores each event once for each log that shows it. The process log gets
// them too, so they are not lost when JetStream fails just after the change.
func (s *Store) record(ctx context.Context, before, after *State, events ...Event) {
	now, caller := time.Now().UTC(), cmp.Or(callerOf(ctx), "gateway")
	subjectOf := func(slug, root string) string {
		return cmp.Or(after.auditSubject(slug, root), before.auditSubject(slug, root))
	}
	var messages []*nats.Msg
	// One project's large document must not push the others out of the shared log.
	const mostShared = 1000
	for i, event := range events {
		event.Time, event.By = now, caller
		s.log.Info("audit", "by", event.By, "action", event.Action, "project", event.Project, "root", event.Root, "target", event.Target)
		data, _ := encode(event) // strings and the time now always encode
		logs := map[string]bool{subjectOf(event.Project, ""): true, subjectOf("", event.Root): true}
		logs[auditAll] = i < mostShared || i == len(events)-1
		for subject, shows := range logs {
			if shows && subject != "" {
				messages = append(messages, &nats.Msg{Subject: subject, Data: data, Header: nats.Header{}})
			}
		}
	}
	// Short batches are stored well within a request's time, even on a slow disk.
	const batchSize = 200
	for batch := range slices.Chunk(messages, batchSize) {
		if _, err := s.journal.publish(ctx, batch); err != nil {
			s.log.Error("could not store an audit entry", "action", events[0].Action, "error", err)
			return
		}
	}
}

// AuditLog reads the log, newest first: a root's if root is given, else a
// project's if slug is, else all of it.
func (s *Store) AuditLog(ctx context.Context, slug, root string, page Page) (List[Event], error) {
	result, subject := List[Event]{Items: []Event{}}, s.State().auditSubject(slug, root)
	if subject == "" {
		return result, fault.New(fault.NotFound, "there is no such project or root")
	}
	// The cursor is sealed, since sequence numbers tell how busy other tenants are.
	var upTo uint64
	if page.After != "" {
		plain, err := s.openCursor(subject, page.After)
		if upTo, _ = strconv.ParseUint(plain, 10, 64); err != nil {
			return result, err
		}
	}
	for {
		msg, err := s.lastAudit(ctx, subject, upTo)
		if err != nil || msg == nil {
			return result, err
		}
		if len(result.Items) == page.size() {
			result.Next = s.sealCursor(subject, strconv.FormatUint(upTo, 10))
			return result, nil
		}
		var entry envelope[Event]
		if err := json.Unmarshal(msg.Data, &entry); err != nil {
			return result, fmt.Errorf("read the audit log: %w", err)
		}
		result.Items = append(result.Items, entry.Value)
		seq, _ := strconv.ParseUint(msg.Header.Get(jetstream.SequenceHeader), 10, 64)
		if upTo = seq - 1; seq <= 1 {
			return result, nil
		}
	}
}

// lastAudit returns the subject's last message up to a sequence (0 for the end), or nil.
func (s *Store) lastAudit(ctx context.Context, subject string, upTo uint64) (*nats.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	query := fmt.Appendf(nil, `{"multi_last":[%q],"up_to_seq":%d}`, subject, upTo)
	msg, err := s.control.RequestWithContext(ctx, "$JS.API.DIRECT.GET."+auditStream, query)
	if err != nil {
		return nil, unavailable(err)
	}
	switch status := msg.Header.Get("Status"); status {
	case "":
		return msg, nil
	case "404", "204":
		return nil, nil //nolint:nilnil // the log has no earlier entry
	default:
		return nil, unavailable(fmt.Errorf("read the audit log: %s %s", status, msg.Header.Get("Description")))
	}
}

func (s *Store) sealCursor(subject, plain string) string {
	return base64.RawURLEncoding.EncodeToString(s.keys.Seal(subject, []byte(plain)))
}

func (s *Store) openCursor(subject, cursor string) (string, error) {
	sealed, _ := base64.RawURLEncoding.DecodeString(cursor) // what does not decode does not open
	plain, err := s.keys.Open(subject, sealed)
	if err != nil {
		return "", fault.New(fault.InvalidCursor, "after: pass the next of the previous page of the same list")
	}
	return string(plain), nil
}
