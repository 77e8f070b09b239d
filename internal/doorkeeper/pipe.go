package doorkeeper

import (
	"bufio"
	"bytes"
	"errors"
	"io"
)

const (
	bufferSize = 8 << 10
	// longestLine is above the max_control_line of Scopewire's configurations, so that NATS's limit applies.
	longestLine = 128 << 10
)

// pipe carries NATS's protocol in one direction. It gathers what it passes on into few writes,
// and holds nothing back while it waits for more.
type pipe struct {
	in  *bufio.Reader
	out *bufio.Writer
	// isMidMessage is set while a message has been passed on in part, so that nothing else can follow.
	isMidMessage bool
	// pings counts the PING lines that a client has sent, or the PONG lines that a node has.
	pings int64
}

func newPipe(from io.Reader, to io.Writer) *pipe {
	out := bufio.NewWriterSize(to, bufferSize)
	return &pipe{in: bufio.NewReaderSize(flushingReader{from, out}, bufferSize), out: out}
}

type flushingReader struct {
	io.Reader
	out *bufio.Writer
}

func (r flushingReader) Read(into []byte) (int, error) {
	if err := r.out.Flush(); err != nil {
		return 0, err
	}
	return r.Reader.Read(into)
}

// readLine returns a line with its end, which is valid until the next read.
func readLine(in *bufio.Reader) ([]byte, error) {
	var start []byte
	for {
		part, err := in.ReadSlice('\n')
		switch {
		case len(start)+len(part) > longestLine:
			return nil, errLongLine
		case errors.Is(err, bufio.ErrBufferFull):
			start = append(start, part...)
		case start == nil:
			return part, err
		default:
			return append(start, part...), err
		}
	}
}

func (p *pipe) write(data []byte) error {
	_, err := p.out.Write(data)
	return err
}

// pass passes on so many bytes unseen.
func (p *pipe) pass(count int) error {
	for count > 0 {
		if _, err := p.in.Peek(1); err != nil {
			return err
		}
		part, _ := p.in.Peek(min(count, p.in.Buffered())) // that much is there
		if err := p.write(part); err != nil {
			return err
		}
		passed, _ := p.in.Discard(len(part))
		count -= passed
	}
	return nil
}

// passUnless passes on so many bytes if they do not hold text. If they do, it stops before
// the end of that text.
func (p *pipe) passUnless(text []byte, count int) (found bool, err error) {
	for count > 0 {
		part, err := p.in.Peek(min(count, bufferSize))
		if err != nil {
			return false, err
		}
		if bytes.Contains(part, text) {
			return true, nil
		}
		clean := len(part)
		if clean < count {
			clean -= len(text) // it could begin there
		}
		if err := p.pass(clean); err != nil {
			return false, err
		}
		count -= clean
	}
	return false, nil
}

// cutSize takes the number off the end of a line, and reports false if there is none.
func cutSize(line []byte) (rest []byte, size int, ok bool) {
	const mostDigits = 9 // as in NATS
	line = bytes.TrimRight(line, " \t\r\n")
	start := bytes.LastIndexAny(line, " \t") + 1
	digits := line[start:]
	for _, digit := range digits {
		if digit < '0' || digit > '9' {
			return nil, 0, false
		}
		size = 10*size + int(digit-'0')
	}
	return line[:start], size, len(digits) > 0 && len(digits) <= mostDigits
}
