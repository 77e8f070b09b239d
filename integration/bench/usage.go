//go:build linux

package main

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// usage is CPU time, user and system, up to an instant.
type usage struct {
	at                          time.Time
	servers, generator, machine time.Duration
}

func (t *trial) usage() usage {
	u := usage{at: time.Now(), generator: t.cpuTime(os.Getpid())}
	for _, p := range t.processes {
		u.servers += t.cpuTime(p.cmd.Process.Pid)
	}
	// The columns are user, nice, system, idle, iowait, irq, softirq and steal.
	const idle, iowait, columns, tick = 3, 4, 8, 10 * time.Millisecond
	for i, field := range strings.Fields(procValue("/proc/stat", "cpu ")) {
		if ticks, err := strconv.Atoi(field); err == nil && i < columns && i != idle && i != iowait {
			u.machine += time.Duration(ticks) * tick
		}
	}
	return u
}

// cpuTime reads a process's CPU clock, which is finer than the ticks in /proc.
func (t *trial) cpuTime(pid int) time.Duration {
	var now unix.Timespec
	clock := int32(^pid<<3 | 2) // as clock_getcpuclockid(3) makes it
	if err := unix.ClockGettime(clock, &now); err != nil {
		t.fail(fmt.Errorf("read the CPU clock of process %d: %w", pid, err))
	}
	return time.Duration(now.Nano())
}

// since returns the servers' CPU in microseconds and the seconds that have passed,
// and records how busy the rest of the machine was meanwhile.
func (t *trial) since(before usage) (cpu, seconds float64) {
	now := t.usage()
	servers, generator := now.servers-before.servers, now.generator-before.generator
	seconds = now.at.Sub(before.at).Seconds()
	t.figures[generatorCores] = generator.Seconds() / seconds
	t.figures[otherCores] = max(now.machine-before.machine-servers-generator, 0).Seconds() / seconds
	return float64(servers.Microseconds()), seconds
}

// memory returns the servers' anonymous RSS in KiB.
func (t *trial) memory() (total float64) {
	for _, p := range t.processes {
		text := procValue(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid), "RssAnon")
		size, err := strconv.ParseFloat(strings.TrimSuffix(text, " kB"), 64)
		if err != nil {
			t.fail(fmt.Errorf("read a server's memory: %w", err))
		}
		total += size
	}
	return total
}

// procValue returns the rest of the first line that starts with key, or nothing.
func procValue(path, key string) string {
	text, _ := os.ReadFile(path) // callers notice the empty value
	for line := range strings.Lines(string(text)) {
		if rest, ok := strings.CutPrefix(line, key); ok {
			return strings.Trim(rest, ": \t\n")
		}
	}
	return ""
}

func hardware() string {
	memory, _ := strconv.Atoi(strings.TrimSuffix(procValue("/proc/meminfo", "MemTotal"), " kB")) // 0 if unknown
	return fmt.Sprintf("%d cores of %s, %.0f GiB, Linux %s, %s", runtime.NumCPU(), procValue("/proc/cpuinfo", "model name"),
		float64(memory)/(1<<20), procValue("/proc/sys/kernel/osrelease", ""), runtime.Version())
}
