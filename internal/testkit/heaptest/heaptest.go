// Package heaptest measures the peak of the live heap, for tests.
package heaptest

import (
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// A concurrent collection counts as live whatever is allocated while it runs.
const exactCollection = "gcstoptheworld=1"

// Isolated reports whether the test has a process of its own in which Peak is
// exact. If not, it runs the test in such a process, and the caller must return.
func Isolated(t *testing.T) bool {
	t.Helper()
	if os.Getenv("GODEBUG") == exactCollection {
		return true
	}
	t.Parallel()
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "GODEBUG="+exactCollection, "GOMAXPROCS=1")
	output, err := child.CombinedOutput()
	t.Logf("%s", output)
	if err != nil {
		t.Error(err)
	}
	return false
}

// Peak returns the most bytes that run had live at once. It collects whenever
// the heap has grown by a tenth, so it may miss that much, but never adds any.
func Peak(run func()) int {
	live := func() int {
		sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		metrics.Read(sample)
		return int(sample[0].Value.Uint64())
	}
	defer debug.SetGCPercent(debug.SetGCPercent(10))
	runtime.GC()
	runtime.GC() // the second empties pools
	var (
		mu           sync.Mutex
		before, peak = live(), 0
		done         bool
		sample       func(*[64]byte)
	)
	// A finalizer runs after each collection, and sets itself again.
	sample = func(bait *[64]byte) {
		mu.Lock()
		defer mu.Unlock()
		if !done {
			peak = max(peak, live()-before)
			runtime.SetFinalizer(bait, sample)
		}
	}
	runtime.SetFinalizer(new([64]byte), sample)
	run()
	mu.Lock()
	defer mu.Unlock()
	done = true
	return max(peak, live()-before)
}

// Fill returns a text of about size bytes. The part of pattern between « and »
// is repeated, each time with a new short name in place of @.
func Fill(pattern string, size int) string {
	head, rest, _ := strings.Cut(pattern, "«")
	item, tail, _ := strings.Cut(rest, "»")
	var text strings.Builder
	text.WriteString(head)
	for i := int64(0); text.Len()+len(tail)+2*len(item)+8 < size; i++ {
		text.WriteString(strings.ReplaceAll(item, "@", "x"+strconv.FormatInt(i, 36)))
	}
	return text.String() + tail
}
