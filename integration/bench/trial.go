//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// patience bounds each wait, and longestRun a whole run besides the soak's time.
	patience, longestRun = time.Minute, 10 * time.Minute
	// workers is how many connections or API calls are under way at once.
	workers = 16
)

// trial is one run. It owns the servers, sockets and goroutines, and its context
// ends at the first failure.
type trial struct {
	*bench
	ctx     context.Context
	fail    context.CancelCauseFunc
	name    string
	folder  string
	figures figures

	processes []*process
	ports     []net.PacketConn
	tasks     sync.WaitGroup
}

// try makes one run, and leaves nothing behind.
func (b *bench) try(ctx context.Context, name string, run func(*trial) error) (figures, error) {
	folder, err := os.MkdirTemp(b.dir, "run")
	if err != nil {
		return nil, err
	}
	runtime.GC() // so that the last run's garbage is not collected during this one
	ctx, cancel := context.WithTimeout(ctx, longestRun+b.soak)
	defer cancel()
	t := &trial{bench: b, name: name, folder: folder, figures: figures{}}
	t.ctx, t.fail = context.WithCancelCause(ctx)
	err = run(t)
	if t.ctx.Err() != nil {
		err = context.Cause(t.ctx)
	}
	if err != nil {
		err = fmt.Errorf("%s: %w%s", name, err, t.logTails())
	}
	t.fail(nil)
	t.stopServers(syscall.SIGKILL)
	t.tasks.Wait()
	for _, port := range t.ports {
		port.Close()
	}
	return t.figures, errors.Join(err, os.RemoveAll(folder))
}

// spawn runs a task whose error fails the trial.
func (t *trial) spawn(task func() error) {
	t.tasks.Go(func() {
		if err := task(); err != nil {
			t.fail(err)
		}
	})
}

// each calls do for 0 to n-1, several at once, until one fails.
func (t *trial) each(n int, do func(i int) error) error {
	group, ctx := errgroup.WithContext(t.ctx)
	group.SetLimit(workers)
	for i := 0; i < n && ctx.Err() == nil; i++ {
		group.Go(func() error { return do(i) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return t.ctx.Err()
}

func (t *trial) sleep(d time.Duration) error {
	select {
	case <-time.After(d):
	case <-t.ctx.Done():
	}
	return t.ctx.Err()
}

// until polls check while it reports what is still wrong.
func (t *trial) until(check func() error) error {
	for deadline := time.Now().Add(patience); ; {
		err := check()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) || t.sleep(20*time.Millisecond) != nil {
			return fmt.Errorf("waited in vain: %w", err)
		}
	}
}

// address returns a free loopback address below the ports of outgoing connections.
// A UDP socket of the same number keeps the module's tests off it.
func (t *trial) address() string {
	for range 1000 {
		addr := fmt.Sprint("127.0.0.1:", 12000+rand.IntN(20000))
		reservation, err := net.ListenPacket("udp", addr)
		if err != nil {
			continue
		}
		t.ports = append(t.ports, reservation)
		if probe, err := net.Listen("tcp", addr); err == nil {
			probe.Close()
			return addr
		}
	}
	t.fail(errors.New("found no free port"))
	return "127.0.0.1:0"
}

// write saves a file in the trial's folder, and returns its path.
func (t *trial) write(name string, content []byte) string {
	path := filepath.Join(t.folder, name)
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.fail(err)
	}
	return path
}

type process struct {
	cmd    *exec.Cmd
	log    string
	ending chan struct{} // closed when the exit is wanted
	exited chan struct{}
}

// command returns a program that has none of the caller's settings for the
// servers, and that dies with this process.
func command(path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "SCOPEWIRE_") || strings.HasPrefix(v, "CENTRIFUGO_")
	})
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// start runs a server, and waits until it listens on addr.
func (t *trial) start(addr, path string, args ...string) error {
	log, err := os.CreateTemp(t.folder, "log")
	if err != nil {
		return err
	}
	defer log.Close()
	p := &process{cmd: command(path, args...), log: log.Name(), ending: make(chan struct{}), exited: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr = log, log
	if err := p.cmd.Start(); err != nil {
		return err
	}
	t.processes = append(t.processes, p)
	t.spawn(func() error {
		defer close(p.exited)
		_ = p.cmd.Wait() // ProcessState says how it ended
		select {
		case <-p.ending:
			return nil
		default:
			return fmt.Errorf("%s ended by itself: %s", filepath.Base(path), p.cmd.ProcessState)
		}
	})
	return t.until(func() error {
		probe, err := net.Dial("tcp", addr)
		if err == nil {
			probe.Close()
		}
		return err
	})
}

func (t *trial) stopServers(signal syscall.Signal) {
	for _, p := range slices.Backward(t.processes) {
		close(p.ending)
		_ = p.cmd.Process.Signal(signal) // it may have ended already
		overdue := time.AfterFunc(patience, func() { _ = p.cmd.Process.Kill() })
		<-p.exited
		overdue.Stop()
	}
	t.processes = nil
}

func (t *trial) logTails() (tails string) {
	for _, p := range t.processes {
		if log, _ := os.ReadFile(p.log); len(log) > 0 { // a log that cannot be read adds nothing
			tails += fmt.Sprintf("\nend of %s's output:\n%s", filepath.Base(p.cmd.Path), log[max(len(log)-1500, 0):])
		}
	}
	return tails
}
