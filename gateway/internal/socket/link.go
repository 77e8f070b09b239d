package socket

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync"
	"time"
	"unicode/utf8"
)

const (
	maxBytesBeforeLogin = 128 << 10

	idleReadBytes  = 512 // holds any control frame
	burstReadBytes = 32 << 10
)

// errLinkDown replaces every read error, because the library takes io.EOF in
// the middle of a message for the end of that message.
var errLinkDown = errors.New("the connection ended")

var burstBuffers = sync.Pool{New: func() any { return new([burstReadBytes]byte) }}

// hijacker gives the library a link and small buffers in place of net/http's.
type hijacker struct {
	http.ResponseWriter
	conn *Conn
}

func (h hijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	socket, buffered, err := http.NewResponseController(h.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, fmt.Errorf("take over the socket: %w", err)
	}
	_ = socket.SetDeadline(time.Time{}) // on a dead socket, the first read fails too
	early, _ := buffered.Peek(buffered.Reader.Buffered())

	c := h.conn
	c.raw = rawConn(socket)
	c.link = link{Conn: socket, owner: c, unread: bytes.Clone(early)}
	c.reader = bufio.NewReaderSize(&c.link, idleReadBytes)
	return &c.link, bufio.NewReadWriter(c.reader, bufio.NewWriterSize(&c.link, 16)), nil
}

// link is the socket as the library sees it. Only the reader calls the library,
// so only the reader calls Read, Write and Close.
type link struct {
	net.Conn
	owner *Conn

	unread   []byte                // read from the socket but not yet passed on
	borrowed *[burstReadBytes]byte // backs unread
	flowing  bool                  // the last read filled its buffer
	down     bool
	received int    // bytes passed on before login
	control  []byte // the part of a control frame written so far
}

// Read is where a blocked reader learns that closing has begun. It is on the
// stack of every idle connection, so it and its callees keep small frames.
func (l *link) Read(p []byte) (int, error) {
	c := l.owner
	if allowed := maxBytesBeforeLogin - l.received; allowed > 0 && allowed < len(p) && !c.loggedIn.Load() {
		p = p[:allowed] // reading ahead must not count against a login that fits
	}
	for !l.down {
		c.settle()
		n, err := l.fill(p)
		if n > 0 {
			l.count(n)
			return n, nil
		}
		if err != nil {
			woken := c.closing.Load() && !c.settled && errors.Is(err, os.ErrDeadlineExceeded)
			l.down = !woken
		}
	}
	return 0, errLinkDown
}

// fill borrows a large buffer while input keeps coming, to save system calls.
func (l *link) fill(p []byte) (n int, err error) {
	if len(l.unread) == 0 {
		if !l.flowing || len(p) >= burstReadBytes {
			n, err = l.Conn.Read(p)
			l.flowing = n == len(p)
			return n, err
		}
		l.borrowed = burstBuffers.Get().(*[burstReadBytes]byte)
		n, err = l.Conn.Read(l.borrowed[:])
		l.unread = l.borrowed[:n]
	}
	n = copy(p, l.unread)
	l.unread = l.unread[n:]
	if len(l.unread) == 0 {
		if l.borrowed != nil {
			burstBuffers.Put(l.borrowed)
		}
		l.unread, l.borrowed = nil, nil
	}
	return n, err
}

func (l *link) count(n int) {
	c := l.owner
	c.heard.Store(int64(c.server.now()))
	if c.loggedIn.Load() || c.closing.Load() {
		return
	}
	l.received += n
	if l.received > maxBytesBeforeLogin {
		c.fail(tooEager)
	}
}

// Write takes the library's pongs and close frames. They come in pieces, and
// are queued only once whole, or a data frame could land inside one.
func (l *link) Write(p []byte) (int, error) {
	l.control = append(l.control, p...)
	if len(l.control) < 2 || len(l.control) < 2+int(l.control[1]) {
		return len(p), nil
	}
	f := Frame(l.control)
	l.control = nil
	switch {
	case f[0] != finalBit|opClose:
		l.owner.Send(f)
	case len(f) >= 4 && int(f[2])<<8|int(f[3]) == breach.status:
		l.owner.fail(breach)
	case len(f) > 4 && !utf8.Valid(f[4:]): // the library repeats the peer's reason unchecked
		l.owner.fail(badReason)
	default:
		l.owner.peerClosed = true
		l.owner.closeWith(f)
	}
	return len(p), nil
}

// Close leaves the socket open: the library calls it right after writing a
// close frame, which may still be queued.
func (l *link) Close() error { return nil }
