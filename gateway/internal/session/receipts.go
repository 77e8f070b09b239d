package session

import (
	"encoding/binary"
	"hash/crc32"
	"time"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/gateway/internal/fanout"
	"github.com/scopewire/scopewire/gateway/internal/socket"
)

// NoLag's clients acknowledge nothing, and a phone that has gone to sleep still
// seems to take messages. But every WebSocket client answers pings, in order. So
// a ping that carries a cursor follows messages from history, and its pong is the
// receipt from which a reconnect resumes.

const (
	receiptRate, receiptBurst = 2, 20 // for a connection, each second
	// receiptPatience is how long a live link may take to answer.
	receiptPatience = 2 * time.Second
)

// position returns the cursor of the last message that was queued for the client,
// or that it did not want.
func (sub *subscription) position() string {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	return sub.queued
}

// queuedLocked moves the position, after the frames up to it have been queued.
func (sub *subscription) queuedLocked(cursor string, batch *fanout.Batch) {
	if cursor == "" || sub.session.ending.Load() || address.HasWildcard(sub.pattern) {
		return
	}
	sub.queued = cursor
	if sub.unheardSince.IsZero() {
		sub.unheardSince = time.Now()
	}
	sub.askReceiptLocked(batch)
}

// tag tells a connection's subscriptions apart in a ping. A cursor opens on its
// own topic only, so a clash could cost a gap notice and no more.
func (sub *subscription) tag() uint32 { return crc32.ChecksumIEEE([]byte(sub.key.topic)) }

// askReceiptLocked sends the ping with the batch, or at once if that is nil.
func (sub *subscription) askReceiptLocked(batch *fanout.Batch) {
	s := sub.session
	if sub.unheardSince.IsZero() || sub.asked == sub.queued || !s.receipts.Allow() {
		return
	}
	sub.asked = sub.queued
	if ping := socket.NewPing(append(binary.BigEndian.AppendUint32(nil, sub.tag()), sub.queued...)); batch != nil {
		s.conn.Queue(ping, batch)
	} else {
		s.conn.Send(ping)
	}
}

// Pong implements socket.PongHandler.
func (s *Session) Pong(payload []byte) {
	const tagBytes = 4
	defer s.keepPace()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sub := range s.subs {
		if sub.history == nil || len(payload) <= tagBytes || sub.tag() != binary.BigEndian.Uint32(payload) {
			continue
		}
		sub.mu.Lock()
		sub.heard, sub.unheardSince = string(payload[tagBytes:]), time.Now()
		if sub.heard == sub.queued {
			sub.unheardSince = time.Time{}
		}
		sub.askReceiptLocked(nil)
		sub.mu.Unlock()
	}
}

// checkpoint runs at each heartbeat. It stores the receipts, for a reconnect that
// comes after this gateway was killed or before it has noticed the loss.
func (s *Session) checkpoint() {
	s.mu.Lock()
	defer s.mu.Unlock()
	moved := false
	for _, sub := range s.subs {
		if sub.history != nil {
			moved, sub.confirmed = moved || sub.confirmed != sub.heard, sub.heard
			sub.mu.Lock()
			sub.askReceiptLocked(nil)
			sub.mu.Unlock()
		}
	}
	if moved {
		s.saveLocked()
	}
}

// finalPosition is where a reconnect resumes after this connection has closed. An
// orderly close of a live link delivers what is queued, so it needs no receipt.
func (s *Session) finalPosition(sub *subscription) string {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	orderly := s.conn.PeerClosed() || s.ending.Load() && !s.lostLink.Load()
	if orderly && time.Since(sub.unheardSince) < receiptPatience {
		return sub.queued
	}
	return sub.heard
}
