package socket

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/scopewire/scopewire/gateway/internal/fanout"
	"github.com/scopewire/scopewire/internal/fault"
)

func numbered(i int) string { return fmt.Sprint(i, strings.Repeat(".", i*7919%30011)) }

func TestMessagesOfEverySize(t *testing.T) {
	plainAndTLS(t, Config{}, func(t *testing.T, f *fixture) {
		p, _ := f.login()
		for _, size := range []int{0, 125, 126, 504, 65535, 65536, maxMessageBytes} {
			p.send(masked(finalBit|opBinary, strings.Repeat("x", size)))
			p.want(opBinary, strings.Repeat("x", size))
		}
		p.send(text(strings.Repeat("x", 2*maxMessageBytes)))
		p.wantFarewell(1009, fault.FrameTooLarge)
	})
}

func TestBytesSentWithTheUpgrade(t *testing.T) {
	plainAndTLS(t, Config{}, func(t *testing.T, f *fixture) {
		long := strings.Repeat("x", 3000)
		p, _ := f.dial(slices.Concat(text(long), text("second"))...)
		p.want(opText, long)
		p.want(opText, "second")
	})
}

func TestControlFramesStayWholeAmongData(t *testing.T) {
	plainAndTLS(t, Config{}, func(t *testing.T, f *fixture) {
		const count = 200
		p, e := f.login()
		var sender sync.WaitGroup
		defer sender.Wait()
		sender.Go(func() {
			var b fanout.Batch
			defer b.Flush()
			for i := range count {
				if frame := NewFrame(false, []byte(numbered(i))); i%3 == 0 {
					e.Send(frame)
				} else {
					e.Queue(frame, &b)
				}
			}
		})
		ping := strings.Repeat("p", maxControlBytes)
		pingFrame := masked(finalBit|opPing, ping)
		p.send(bytes.Repeat(slices.Concat(pingFrame, masked(opText, "a"), pingFrame, masked(finalBit, "b")), count))
		for data, pongs, echoes := 0, 0, 0; data+pongs+echoes < 4*count; {
			switch opcode, payload := p.next(); {
			case opcode == opBinary && payload == numbered(data):
				data++
			case opcode == opPong && payload == ping:
				pongs++
			case opcode == opText && payload == "ab":
				echoes++
			default:
				t.Fatalf("unexpected frame %d %.40q", opcode, payload)
			}
		}
	})
}

func TestCloseReachesAPeerThatIsStillSending(t *testing.T) {
	plainAndTLS(t, Config{}, func(t *testing.T, f *fixture) {
		p, e := f.login()
		for i := range 100 {
			e.Send(NewFrame(true, []byte(numbered(i))))
		}
		e.Close(4001, strings.Repeat("é", 100), NewFrame(true, []byte("last")))
		e.Close(4002, "again", nil)
		e.Send(NewFrame(true, []byte("late")))
		receive(t, e.closed)
		p.send(bytes.Repeat(text(numbered(1)), 100))
		for i := range 100 {
			p.want(opText, numbered(i))
		}
		p.want(opText, "last")
		p.wantClose(4001, strings.Repeat("é", 61))
	})
}

func TestPeerCloses(t *testing.T) {
	plainAndTLS(t, Config{}, func(t *testing.T, f *fixture) {
		p, e := f.dial(slices.Concat(text("a"), masked(finalBit|opClose, "\x03\xe8bye"))...)
		p.want(opText, "a")
		p.want(opClose, "\x03\xe8bye")
		p.wantEnd()
		receive(t, e.closed)
	})
}

func TestUnfinishedMessageIsNotDelivered(t *testing.T) {
	p, _ := start(t, Config{}, false).dial(masked(opText, "half")...)
	must(t, p.Conn.(*net.TCPConn).CloseWrite())
	p.wantEnd()
}

func TestProtocolBreach(t *testing.T) {
	f := start(t, Config{}, false)
	for _, frame := range [][]byte{NewFrame(true, []byte("unmasked")), masked(finalBit|3, ""), masked(opPing, ""), masked(finalBit, "")} {
		p, _ := f.dial(frame...)
		p.wantClose(1002, string(fault.MalformedFrame))
	}
}

func TestLimitBeforeLogin(t *testing.T) {
	f := start(t, Config{}, false)
	pongs := bytes.Repeat(masked(finalBit|opPong, "12"), maxBytesBeforeLogin/8)
	p, _ := f.dial()
	p.send(slices.Concat(pongs, text("login")))
	p.wantFarewell(1009, fault.FrameTooLarge)

	p, _ = f.dial()
	p.send(slices.Concat(pongs[16:], text("login"), pongs, text("in")))
	p.want(opText, "login")
	p.want(opText, "in")
}

func TestSlowReaderLearnsWhy(t *testing.T) {
	plainAndTLS(t, Config{MaxQueuedBytes: 1 << 20}, func(t *testing.T, f *fixture) {
		p, e := f.login()
		sent := 0
		for ; sent < 20000 && !e.closing.Load(); sent++ {
			e.Send(NewFrame(false, []byte(numbered(sent))))
		}
		if reason := receive(t, f.reasons); reason != fault.SlowConsumer {
			t.Fatal(reason)
		}
		receive(t, e.closed)
		for i := 0; ; i++ {
			opcode, payload := p.next()
			if opcode == opText && payload == string(fault.SlowConsumer) && i < sent-1 {
				break
			}
			if payload != numbered(i) {
				t.Fatalf("frame %d is %.40q", i, payload)
			}
		}
		p.wantClose(4008, "slow_consumer")
	})
}

func TestPingFloodIsBounded(t *testing.T) {
	f := start(t, Config{MaxQueuedBytes: 64 << 10}, false)
	p, e := f.login()
	pings := bytes.Repeat(masked(finalBit|opPing, strings.Repeat("p", maxControlBytes)), 1000)
	for i := 0; i < 500 && !e.closing.Load(); i++ {
		p.send(pings)
	}
	if reason := receive(t, f.reasons); reason != fault.SlowConsumer {
		t.Fatal(reason)
	}
}

func TestWaitRoomPacesASender(t *testing.T) {
	plainAndTLS(t, Config{MaxQueuedBytes: 256 << 10}, func(t *testing.T, f *fixture) {
		const count = 1000
		p, e := f.login()
		var sender sync.WaitGroup
		sender.Go(func() {
			for i := 0; i < count && e.WaitRoom(t.Context()) == nil; i++ {
				e.Send(NewFrame(true, []byte(numbered(i))))
			}
		})
		for i := range count {
			p.want(opText, numbered(i))
		}
		sender.Wait()
		e.Close(4000, "", nil)
		if err := e.WaitRoom(t.Context()); !errors.Is(err, net.ErrClosed) {
			t.Errorf("WaitRoom = %v", err)
		}
	})
}

func TestOnlySilenceIsIdleness(t *testing.T) {
	f := start(t, Config{PingInterval: 50 * time.Millisecond, IdleTimeout: time.Second}, false)
	blocked, e := f.dial(slices.Concat(text("block"), text("next"))...)
	resume := sync.OnceFunc(func() { close(e.resume) })
	defer resume()
	blocked.want(opText, "block") // not held back while Frame blocks
	ponging, _ := f.dial()
	silent, s := f.dial()
	for !s.closing.Load() {
		if opcode, _ := ponging.next(); opcode != opPing {
			t.Fatalf("got frame %d, want a ping", opcode)
		}
		ponging.send(masked(finalBit|opPong, ""))
	}
	ponging.send(text("here"))
	ponging.want(opText, "here")
	silent.wantFarewell(4009, fault.IdleTimeout)
	resume()
	blocked.want(opText, "next")
}

func TestPanicClosesOneConnection(t *testing.T) {
	f := start(t, Config{}, false)
	other, _ := f.dial()
	p, e := f.dial(slices.Concat(text("panic"), text("never"))...)
	p.want(opText, "panic")
	p.wantClose(1011, string(fault.Internal))
	receive(t, e.closed)
	other.send(text("fine"))
	other.want(opText, "fine")
}

func TestServerClose(t *testing.T) {
	plainAndTLS(t, Config{}, func(t *testing.T, f *fixture) {
		polite, _ := f.login()
		_, stuck := f.login()
		stuck.Send(NewFrame(false, make([]byte, 16<<20)))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		done := make(chan struct{})
		go func() {
			defer close(done)
			f.server.Close(ctx)
		}()
		polite.wantFarewell(1012, fault.ShuttingDown)
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, f.web.URL, nil)
		must(t, err)
		response, err := f.web.Client().Do(request)
		must(t, err)
		must(t, response.Body.Close())
		if response.StatusCode != http.StatusServiceUnavailable {
			t.Errorf("status %d while closing", response.StatusCode)
		}
		cancel()
		receive(t, done)
		receive(t, stuck.closed)
	})
}

func TestBatchReachesEveryConnection(t *testing.T) {
	f := start(t, Config{}, false)
	var b fanout.Batch
	peers := make([]*peer, 200) // enough for a flush on several goroutines
	for i := range peers {
		var e *echo
		peers[i], e = f.dial()
		e.Queue(NewFrame(true, []byte("one")), &b)
		e.Queue(NewFrame(true, []byte("two")), &b)
	}
	b.Flush()
	for _, p := range peers {
		p.want(opText, "one")
		p.want(opText, "two")
	}
}

// BenchmarkBatch sends 64 frames to each of 100 connections per operation.
func BenchmarkBatch(b *testing.B) {
	const window = 64
	f := start(b, Config{}, false)
	frame := NewFrame(false, make([]byte, 128))
	peers, conns := make([]*peer, 100), make([]*echo, 100)
	for i := range peers {
		peers[i], conns[i] = f.dial()
	}
	received := make([]byte, window*len(frame))
	var batch fanout.Batch
	b.ReportAllocs()
	for b.Loop() {
		for range window {
			for _, e := range conns {
				e.Queue(frame, &batch)
			}
		}
		batch.Flush()
		for _, p := range peers {
			_, err := io.ReadFull(p.reader, received)
			must(b, err)
		}
	}
	b.ReportMetric(float64(b.N*window*len(conns))/b.Elapsed().Seconds(), "deliveries/s")
}

// BenchmarkIdle reports heap and stack per connection, the test's client included.
func BenchmarkIdle(b *testing.B) {
	f := start(b, Config{}, false)
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	for b.Loop() {
		p, _ := f.login()
		p.send(masked(finalBit|opPing, ""))
		p.want(opPong, "")
	}
	runtime.GC()
	runtime.GC() // empties the pools
	runtime.ReadMemStats(&after)
	b.ReportMetric((float64(after.HeapAlloc)-float64(before.HeapAlloc))/float64(b.N), "heap-B/conn")
	b.ReportMetric((float64(after.StackInuse)-float64(before.StackInuse))/float64(b.N), "stack-B/conn")
}
