package rig

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// CPUTime reads a process's CPU clock, which is finer than the ticks in /proc.
func CPUTime(pid int) (time.Duration, error) {
	var now unix.Timespec
	clock := int32(^pid<<3 | 2) // as clock_getcpuclockid(3) makes it
	if err := unix.ClockGettime(clock, &now); err != nil {
		return 0, fmt.Errorf("read the CPU clock of process %d: %w", pid, err)
	}
	return time.Duration(now.Nano()), nil
}

// ProcValue returns the rest of the file's first line that starts with key, or nothing.
func ProcValue(path, key string) string {
	text, _ := os.ReadFile(path) // callers notice the empty value
	for line := range strings.Lines(string(text)) {
		if rest, ok := strings.CutPrefix(line, key); ok {
			return strings.Trim(rest, ": \t\n")
		}
	}
	return ""
}

// CPU returns the time that a running process has used since its start.
func (p *Process) CPU() time.Duration {
	p.t.Helper()
	used, err := CPUTime(p.cmd.Process.Pid)
	Check(p.t, err)
	return used
}

// PeakMemory returns the most bytes that a running process has had resident.
func (p *Process) PeakMemory() int { return p.memory("VmHWM") }

// Memory returns the anonymous bytes that a running process has resident.
func (p *Process) Memory() int { return p.memory("RssAnon") }

func (p *Process) memory(key string) int {
	p.t.Helper()
	text := ProcValue(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid), key)
	kibibytes, err := strconv.Atoi(strings.TrimSuffix(text, " kB"))
	Check(p.t, err)
	return kibibytes << 10
}

// LimitFiles makes each of the process's writes to a file fail, as on a full disk,
// until lift is called. It takes no room, and touches no other process.
func (p *Process) LimitFiles() (lift func()) {
	p.t.Helper()
	pid := p.cmd.Process.Pid
	var usual unix.Rlimit
	Check(p.t, unix.Prlimit(pid, unix.RLIMIT_FSIZE, nil, &usual))
	Check(p.t, unix.Prlimit(pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Max: usual.Max}, nil))
	return func() { Check(p.t, unix.Prlimit(pid, unix.RLIMIT_FSIZE, &usual, nil)) }
}

// LimitDescriptors lowers the process's open-file limit, and reports whether the system lets it.
func (p *Process) LimitDescriptors(count int) bool {
	return unix.Prlimit(p.cmd.Process.Pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(count), Max: uint64(count)}, nil) == nil
}
