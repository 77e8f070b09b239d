package journal

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/scopewire/scopewire/internal/control/state"
	"github.com/scopewire/scopewire/internal/cursor"
	"github.com/scopewire/scopewire/internal/fault"
)

const (
	auditPrefix                            = "scopewire.audit."
	maxAuditEntries, maxAuditEntriesPerLog = 2_000_000, 100_000
)

func auditStreamConfig(replicas int) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name: "SCOPEWIRE_AUDIT", Subjects: []string{auditPrefix + ">"}, Replicas: replicas,
		MaxAge: 400 * 24 * time.Hour, MaxMsgsPerSubject: maxAuditEntriesPerLog, MaxMsgs: maxAuditEntries, DenyDelete: true,
		AllowDirect: true, AllowAtomicPublish: true,
	}
}

// Audit stores each event once for each log that shows it. The process log gets
// them too, so they are not lost when JetStream fails just after the change.
func (j *Journal) Audit(ctx context.Context, before, after *state.State, events ...state.Event) {
	j.storeEvents(ctx, before, after, events, len(events))
}

// AuditCommit is Audit for a transaction's events. Only the start of a large document's goes
// to the log of the whole deployment, so that it does not push other projects out of that.
func (j *Journal) AuditCommit(ctx context.Context, t Commit) {
	mostShared := 1000
	if t.Continues() {
		mostShared = 0
	}
	j.storeEvents(ctx, t.Before, t.State, t.Events, mostShared)
}

func (j *Journal) storeEvents(ctx context.Context, before, after *state.State, events []state.Event, mostShared int) {
	now, caller := time.Now().UTC(), cmp.Or(state.Caller(ctx), "gateway")
	logOf := func(slug, root string) string {
		return cmp.Or(state.AuditLogName(after, slug, root), state.AuditLogName(before, slug, root))
	}
	// The name is stored, so that it outlasts the key.
	callerName := cmp.Or(state.CallerKey(ctx, after).Name, state.CallerKey(ctx, before).Name)
	var messages []*nats.Msg
	for i, event := range events {
		event.Time, event.By, event.ByName = now, caller, callerName
		j.cfg.Log.Info("audit", "by", event.By, "action", event.Action, "project", event.Project, "root", event.Root, "target", event.Target,
			"requestId", state.RequestID(ctx))
		data, _ := state.Encode(event) // strings and the time now always encode
		logs := map[string]bool{logOf(event.Project, ""): true, logOf("", event.Root): true}
		logs[state.WholeAuditLog] = i < mostShared || event.Action == state.ApplyAction
		for name, shows := range logs {
			if shows && name != "" {
				messages = append(messages, &nats.Msg{Subject: auditPrefix + name, Data: data})
			}
		}
	}
	if len(messages) == 0 {
		return
	}
	store := j.storeInOrder
	if len(events) == 1 {
		store = j.storeSideBySide
	}
	if err := store(ctx, messages); err != nil {
		j.cfg.Log.Error("could not store an audit entry", "action", events[0].Action, "error", err)
	}
	j.auditGrew.Store(true)
}

func (j *Journal) storeInOrder(ctx context.Context, entries []*nats.Msg) error {
	// Short batches are stored well within a request's time, even on a slow disk.
	const batchSize = 200
	for batch := range slices.Chunk(entries, batchSize) {
		if err := j.audit.WriteAll(ctx, batch); err != nil {
			return err
		}
	}
	return nil
}

// storeSideBySide is for a few entries of different logs. A single NATS server makes a folder
// and files for each atomic batch, which would add half to the time of a revocation.
func (j *Journal) storeSideBySide(ctx context.Context, entries []*nats.Msg) error {
	var writing errgroup.Group
	for _, entry := range entries {
		writing.Go(func() error {
			_, err := j.audit.Write(ctx, entry)
			return err
		})
	}
	return writing.Wait()
}

// AuditLog reads the log, newest first: a root's if root is given, else a
// project's if slug is, else all of it.
func (j *Journal) AuditLog(ctx context.Context, slug, root string, page state.Page) (state.List[state.Event], error) {
	result, name := state.List[state.Event]{Items: []state.Event{}}, state.AuditLogName(j.State(), slug, root)
	if name == "" {
		return result, fault.New(fault.NotFound, "there is no such project or root")
	}
	subject := auditPrefix + name
	// With no cursor this is 0, which stands for the end of the log.
	upTo, err := strconv.ParseUint(string(cursor.OpenPage(j.cfg.Keys, subject, page.After)), 10, 64)
	if err != nil && page.After != "" {
		return result, fault.New(fault.InvalidCursor, "after: pass the next of the previous page of the same list")
	}
	for {
		entry, err := j.audit.LastUpTo(ctx, subject, upTo)
		switch {
		case err != nil:
			return result, Unavailable(err)
		case entry.Seq == 0:
			return result, nil
		case len(result.Items) == state.PageSize(page):
			result.Next = cursor.SealPage(j.cfg.Keys, subject, strconv.AppendUint(nil, upTo, 10))
			return result, nil
		}
		// Unlike a record, an event in a later format is shown as far as it is understood.
		var stored struct{ Value state.Event }
		if err := json.Unmarshal(entry.Data, &stored); err != nil {
			return result, fmt.Errorf("read the audit log: %w", err)
		}
		result.Items = append(result.Items, stored.Value)
		if entry.Seq == 1 {
			return result, nil
		}
		upTo = entry.Seq - 1
	}
}
