package socket

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/scopewire/scopewire/internal/fault"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = 30 * time.Second

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func receive[T any](t testing.TB, from <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-from:
	case <-time.After(patience):
		t.Fatal("nothing happened")
	}
	return v
}

// echo repeats messages, except for a few that are commands.
type echo struct {
	*Conn
	resume, closed chan struct{}
}

func (e *echo) Frame(text bool, data []byte) {
	e.Send(NewFrame(text, data))
	switch string(data) {
	case "login":
		e.LoggedIn()
	case "block":
		<-e.resume
	case "panic":
		panic("asked to")
	}
}

func (e *echo) Farewell(reason fault.Code, _ string) Frame { return NewFrame(true, []byte(reason)) }

func (e *echo) Closed() { close(e.closed) }

type fixture struct {
	testing.TB
	server   *Server
	web      *httptest.Server
	accepted chan *echo
	reasons  chan fault.Code
}

func start(t testing.TB, config Config, secure bool) *fixture {
	f := &fixture{TB: t, accepted: make(chan *echo, 1), reasons: make(chan fault.Code, 1024)}
	config.Log = slog.New(slog.DiscardHandler)
	config.OnClose = func(reason fault.Code) { f.reasons <- reason }
	f.server = NewServer(config)
	f.web = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = f.server.Accept(w, r, func(c *Conn) Handler {
			e := &echo{c, make(chan struct{}), make(chan struct{})}
			f.accepted <- e
			return e
		})
	}))
	if secure {
		f.web.StartTLS()
	} else {
		f.web.Start()
	}
	t.Cleanup(func() {
		f.server.Close(t.Context())
		f.web.Close()
	})
	return f
}

func plainAndTLS(t *testing.T, config Config, test func(*testing.T, *fixture)) {
	t.Run("plain", func(t *testing.T) { test(t, start(t, config, false)) })
	t.Run("TLS", func(t *testing.T) { test(t, start(t, config, true)) })
}

// peer is a client that shows every frame, control frames included.
type peer struct {
	net.Conn
	t      testing.TB
	reader *bufio.Reader
}

// dial sends early in the same write as the upgrade request.
func (f *fixture) dial(early ...byte) (*peer, *echo) {
	socket, err := new(net.Dialer).DialContext(context.Background(), "tcp", f.web.Listener.Addr().String())
	must(f, err)
	f.Cleanup(func() { _ = socket.Close() })
	must(f, socket.SetDeadline(time.Now().Add(patience)))
	p := &peer{Conn: socket, t: f}
	if f.web.TLS != nil {
		config := f.web.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
		config.ServerName = "127.0.0.1"
		p.Conn = tls.Client(socket, config)
	}
	p.reader = bufio.NewReaderSize(p.Conn, 16)
	p.send(append([]byte("GET / HTTP/1.1\r\nHost: test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"+
		"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"), early...))
	response, err := http.ReadResponse(p.reader, nil)
	must(f, err)
	must(f, response.Body.Close())
	return p, receive(f, f.accepted)
}

func (f *fixture) login() (*peer, *echo) {
	p, e := f.dial()
	p.send(text("login"))
	p.want(opText, "login")
	e.LoggedIn()
	return p, e
}

// masked builds a client's frame with the given first byte.
func masked(first byte, payload string) []byte {
	plain := newFrame(0, []byte(payload))
	mask := []byte{1, 2, 3, 4}
	f := append([]byte{first, plain[1] | maskedBit}, plain[2:len(plain)-len(payload)]...)
	f = append(f, mask...)
	for i := range len(payload) {
		f = append(f, payload[i]^mask[i%4])
	}
	return f
}

func text(payload string) []byte { return masked(finalBit|opText, payload) }

func (p *peer) send(b []byte) {
	p.t.Helper()
	_, err := p.Write(b)
	must(p.t, err)
}

func (p *peer) take(n int) []byte {
	p.t.Helper()
	b := make([]byte, n)
	_, err := io.ReadFull(p.reader, b)
	must(p.t, err)
	return b
}

func (p *peer) next() (opcode byte, payload string) {
	p.t.Helper()
	header := p.take(2)
	size := int(header[1])
	switch size {
	case 126:
		size = int(binary.BigEndian.Uint16(p.take(2)))
	case 127:
		size = int(binary.BigEndian.Uint64(p.take(8)))
	}
	return header[0] ^ finalBit, string(p.take(size))
}

// want skips the server's pings.
func (p *peer) want(opcode byte, payload string) {
	p.t.Helper()
	got, data := p.next()
	for got == opPing {
		got, data = p.next()
	}
	if got != opcode || data != payload {
		p.t.Fatalf("got frame %d %.40q, want %d %.40q", got, data, opcode, payload)
	}
}

// wantClose answers the close frame and checks that nothing follows it.
func (p *peer) wantClose(code int, reason string) {
	p.t.Helper()
	payload := string([]byte{byte(code >> 8), byte(code)}) + reason
	p.want(opClose, payload)
	p.send(masked(finalBit|opClose, payload))
	p.wantEnd()
}

func (p *peer) wantFarewell(code int, reason fault.Code) {
	p.t.Helper()
	p.want(opText, string(reason))
	p.wantClose(code, string(reason))
}

func (p *peer) wantEnd() {
	p.t.Helper()
	if b, err := p.reader.ReadByte(); !errors.Is(err, io.EOF) {
		p.t.Fatalf("got %#x, %v, want the end", b, err)
	}
}
