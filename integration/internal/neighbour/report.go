//go:build linux

package neighbour

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/scopewire/scopewire/client"
	"github.com/scopewire/scopewire/internal/fault"
)

// Report is what happened in one row. Read it once Play has ended.
type Report struct {
	// Waits has the quiet tenant's longest wait for each kind of call.
	Waits map[string]time.Duration
	// Lag is the longest that the process which measures those was itself held up.
	Lag time.Duration
	// Calls is how many calls the quiet tenant made.
	Calls int
	// Faults are the quiet tenant's errors, gaps and losses, and whatever the noisy one
	// got that was neither service nor a refusal that names a limit.
	Faults Tally
	// Recovery is how long calls went on failing once a full disk had room again.
	Recovery time.Duration
	// Excused are the quiet tenant's errors until then.
	Excused Tally
	// Served and Refusals count what the noisy tenant got.
	Served   int
	Refusals Tally
	// Notes say what else the row saw.
	Notes []string

	mu sync.Mutex
	// outageBegan and outageEnded enclose the time in which calls may fail.
	outageBegan, outageEnded time.Time
}

// Revoke is the key in Waits of a right that is taken away. The wait lasts until the API
// has answered and the actor's connections have been closed.
const Revoke = "revoke"

// Tally counts errors. Those that differ only in their numbers count as one.
type Tally map[string]*tallied

type tallied struct {
	first string
	count int
}

var numbers = regexp.MustCompile(`\d+`)

func (t *Tally) add(text string) {
	if *t == nil {
		*t = Tally{}
	}
	kind := numbers.ReplaceAllString(text, "")
	if (*t)[kind] == nil {
		(*t)[kind] = &tallied{first: text}
	}
	(*t)[kind].count++
}

// Total returns how many errors there were.
func (t Tally) Total() (total int) {
	for _, entry := range t {
		total += entry.count
	}
	return total
}

// Lines returns the first error of each kind, with its count.
func (t Tally) Lines() (lines []string) {
	for _, kind := range slices.Sorted(maps.Keys(t)) {
		lines = append(lines, fmt.Sprintf("%d × %s", t[kind].count, t[kind].first))
	}
	return lines
}

// record notes how a call of the quiet tenant ended.
func (r *Report) record(call string, began time.Time, err error) {
	took, excused := time.Since(began), r.excuses(began)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.Calls++
	switch {
	case err != nil && excused:
		r.Excused.add(call + ": " + err.Error())
	case err != nil:
		r.Faults.add(call + ": " + err.Error())
	}
	if r.Waits == nil {
		r.Waits = map[string]time.Duration{}
	}
	if !excused {
		r.Waits[call] = max(r.Waits[call], took)
	}
}

// fault notes what no outage excuses.
func (r *Report) fault(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.Faults.add(fmt.Sprintf(format, args...))
}

func (r *Report) note(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}

// beginOutage excuses the calls that are under way or begin before end is called.
func (r *Report) beginOutage() (end func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.outageBegan, r.outageEnded = time.Now(), time.Time{}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.outageEnded = time.Now()
	}
}

// excuses reports whether an outage has touched a call that began then.
func (r *Report) excuses(began time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.outageBegan.IsZero() && (r.outageEnded.IsZero() || began.Before(r.outageEnded))
}

// noisy notes how a call of the noisy tenant ended, and reports whether it was served.
func (r *Report) noisy(err error) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err == nil:
		r.Served++
	case namesALimit(err):
		r.Refusals.add(err.Error())
	default:
		r.Faults.add("the noisy tenant: " + err.Error())
	}
	return err == nil
}

// namesALimit reports whether a refusal tells a tenant which bound it has met.
func namesALimit(err error) bool {
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		return strings.Contains(refusal.Description, "a root's calls") || strings.Contains(refusal.Description, "limits.jetstream")
	}
	refusal, ok := errors.AsType[*client.Error](err)
	if !ok {
		return false
	}
	switch refusal.Code {
	case fault.QuotaExceeded, fault.RateLimitExceeded, fault.ConnectionLimitReached, fault.TooManySubscriptions, fault.SlowConsumer:
		return refusal.Hint != ""
	case fault.BrokerUnavailable:
		return strings.Contains(refusal.Hint, "opening") // roots wait for their turn to open
	}
	return false
}

// longest returns the longest wait so far for a kind of call.
func (r *Report) longest(call string) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.Waits[call]
}

// sawOutage reports whether a call has failed in an outage.
func (r *Report) sawOutage() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.Excused) > 0
}
