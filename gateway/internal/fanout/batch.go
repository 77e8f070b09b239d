// Package fanout makes it cheap to hand one event to many clients, whatever door
// they came in by. A feature passes a [Batch] and a [Cache] along with its events,
// and only the door knows what the bytes mean.
package fanout

import (
	"runtime"
	"sync"
	"sync/atomic"
)

// writersPerWorker is how many writes make it worth waking another core.
const writersPerWorker = 64

// Writer is a connection that has output queued.
type Writer interface {
	// FlushFor writes what is queued, without waiting for the peer. It may run on
	// any goroutine.
	FlushFor(*Batch)
}

// Batch lists the connections that have been given output during a burst of events,
// so that each gets one write for the whole burst. The zero value is ready, for one
// goroutine at a time. It must not be copied once used.
type Batch struct {
	writers []Writer
	next    atomic.Int64 // index in writers of the next one to flush
	workers sync.WaitGroup
}

// Add lists a connection for the next Flush.
func (b *Batch) Add(w Writer) { b.writers = append(b.writers, w) }

// Len returns how many connections await a Flush.
func (b *Batch) Len() int { return len(b.writers) }

// Flush writes to every connection that was added.
func (b *Batch) Flush() {
	if len(b.writers) == 0 {
		return
	}
	b.next.Store(0)
	if workers := len(b.writers) / writersPerWorker; workers > 1 {
		for range min(workers, runtime.GOMAXPROCS(0)) - 1 {
			b.workers.Go(b.work)
		}
	}
	b.work()
	b.workers.Wait()
	clear(b.writers)
	b.writers = b.writers[:0]
}

func (b *Batch) work() {
	for i := b.next.Add(1) - 1; i < int64(len(b.writers)); i = b.next.Add(1) - 1 {
		b.writers[i].FlushFor(b)
	}
}
