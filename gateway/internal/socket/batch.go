package socket

import (
	"runtime"
	"sync"
	"sync/atomic"
)

// connsPerWorker is how many writes make it worth waking another core.
const connsPerWorker = 64

// Batch gathers frames for many connections, so that each connection's share
// goes out in one write. The zero value is ready, for one goroutine at a time.
// It must not be copied once used.
type Batch struct {
	conns   []*Conn
	next    atomic.Int64 // index in conns of the next one to flush
	workers sync.WaitGroup
}

// Add queues f, in order with Conn.Send, for the next Flush. It writes only if
// so much has gathered that holding it could make a good reader look slow.
func (b *Batch) Add(c *Conn, f Frame) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case !c.pushLocked(f), c.draining:
	case c.queue.cost >= c.little():
		c.flushLocked()
	case c.batch != b:
		c.batch = b
		b.conns = append(b.conns, c)
	}
}

// Len returns how many connections await a Flush.
func (b *Batch) Len() int { return len(b.conns) }

// Flush writes to every connection that was added, without waiting for any peer.
func (b *Batch) Flush() {
	if len(b.conns) == 0 {
		return
	}
	b.next.Store(0)
	if workers := len(b.conns) / connsPerWorker; workers > 1 {
		for range min(workers, runtime.GOMAXPROCS(0)) - 1 {
			b.workers.Go(b.work)
		}
	}
	b.work()
	b.workers.Wait()
	clear(b.conns)
	b.conns = b.conns[:0]
}

func (b *Batch) work() {
	for i := b.next.Add(1) - 1; i < int64(len(b.conns)); i = b.next.Add(1) - 1 {
		c := b.conns[i]
		c.mu.Lock()
		if c.batch == b {
			c.batch = nil
		}
		c.flushLocked()
		c.mu.Unlock()
	}
}
