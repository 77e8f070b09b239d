package doorkeeper

import (
	"bytes"
	"sync/atomic"
)

// refusal is why the doorkeeper ends a connection, in the words that the client is told.
type refusal string

func (r refusal) Error() string { return string(r) }

const (
	errTraced        refusal = "Messages cannot be traced here: send no Nats-Trace-Dest header"
	errFull          refusal = "Maximum Connections Exceeded: this root has its share of the doorkeeper, which keeps the rest for other roots"
	errNoDescriptors refusal = "Maximum Connections Exceeded: this root has its share of the open-file limit, and the rest is kept for other roots"
	errSecondLogin   refusal = "Protocol Violation: a connection logs in once"
	errNoNode        refusal = "No Node Of NATS Answers"
	errUnknown       refusal = "Unknown Protocol Operation"
	errLongLine      refusal = "Maximum Control Line Exceeded"
)

// traceHeader has a node report on a message. The report waits, without a bound, in the one queue
// that also carries the node's answers to gateways. NATS knows only this spelling, at a line's start.
var traceHeader = []byte("\nNats-Trace-Dest:")

const lineEnd = len("\r\n")

// passFromClient passes on what a client sends, until that ends or is refused. It shows admit
// the argument of CONNECT first.
//
// If NATS and this function disagreed on where a message ends, a client could hide a traced
// message in another's payload. So each line must either mean the same to both, or end the connection
// in one of them. TestNATSTracesNothingThatPasses checks that against a real node.
func passFromClient(p *pipe, admit func(login []byte) error) error {
	hasLoggedIn := false
	for {
		line, err := readLine(p.in)
		if err != nil {
			return err
		}
		// NATS drops a line's last byte if there is a carriage return anywhere in it.
		if i := bytes.IndexByte(line, '\r'); i >= 0 && i != len(line)-lineEnd {
			return errUnknown
		}
		switch {
		case startsWith(line, "PUB"):
			err = passMessage(p, line)
		case startsWith(line, "HPUB"):
			err = passUntraced(p, line)
		case hasArgument(line, "SUB"), hasArgument(line, "UNSUB"), startsWith(line, "PONG"):
			err = p.write(line)
		case startsWith(line, "PING"):
			p.pings++
			err = p.write(line)
		case !hasArgument(line, "CONNECT"):
			return errUnknown
		case hasLoggedIn:
			return errSecondLogin
		default:
			hasLoggedIn = true
			err = admit(line[len("CONNECT"):])
			if err == nil {
				err = p.write(line)
			}
		}
		if err != nil {
			return err
		}
	}
}

func startsWith(line []byte, operation string) bool {
	return len(line) > len(operation) && bytes.EqualFold(line[:len(operation)], []byte(operation))
}

// hasArgument is startsWith for an operation that needs one. Where it is missing, NATS takes the next line for it.
func hasArgument(line []byte, operation string) bool {
	return startsWith(line, operation) && len(bytes.TrimLeft(line[len(operation):], " \t\r\n")) > 0
}

// passMessage passes on a line that ends with a size, and the bytes that it announces.
func passMessage(p *pipe, line []byte) error {
	_, size, ok := cutSize(line)
	if !ok {
		return errUnknown
	}
	p.isMidMessage = true
	if err := p.write(line); err != nil {
		return err
	}
	return passRest(p, size)
}

func passRest(p *pipe, size int) error {
	err := p.pass(size + lineEnd)
	p.isMidMessage = err != nil
	return err
}

// passUntraced is passMessage for a message with headers. Of a traced one NATS gets nothing, or if
// its headers are very long a start, with which it does nothing.
func passUntraced(p *pipe, line []byte) error {
	rest, size, hasSize := cutSize(line)
	_, headerSize, hasHeaderSize := cutSize(rest)
	if !hasSize || !hasHeaderSize || headerSize > size {
		return errUnknown
	}
	line = bytes.Clone(line) // the next read may overwrite it
	first, err := p.in.Peek(min(headerSize, bufferSize))
	if err != nil {
		return err
	}
	if bytes.Contains(first, traceHeader) {
		return errTraced
	}
	p.isMidMessage = true
	if err := p.write(line); err != nil {
		return err
	}
	isTraced, err := p.passUnless(traceHeader, headerSize)
	if err != nil {
		return err
	}
	if isTraced {
		return errTraced
	}
	return passRest(p, size-headerSize)
}

// passFromNode passes on what a node sends, until that ends or comes to the PONG that has the
// number in lastPong.
func passFromNode(p *pipe, own port, lastPong *atomic.Int64) {
	for {
		line, err := readLine(p.in)
		if err != nil {
			return
		}
		switch {
		case startsWith(line, "MSG"), startsWith(line, "HMSG"):
			err = passMessage(p, line)
		case startsWith(line, "INFO"):
			line, err = own.info(line)
			if err == nil {
				err = p.write(line)
			}
		case startsWith(line, "PONG"):
			p.pings++
			if p.pings == lastPong.Load() {
				return
			}
			err = p.write(line)
		default:
			err = p.write(line)
		}
		if err != nil {
			return
		}
	}
}
