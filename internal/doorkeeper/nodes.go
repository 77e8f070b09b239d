package doorkeeper

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"time"
)

// Nodes is the way to NATS.
type Nodes struct {
	// Addresses holds HOST:PORT of each node. A client gets any one that answers.
	Addresses []string
	// TLS returns the settings for a node that requires TLS. Nil trusts the system's CAs.
	TLS func() *tls.Config
	// RequireTLS refuses a node that offers none, and TLSFirst starts it before the node greets.
	RequireTLS, TLSFirst bool
	// InProcess says that the node runs in this process, whose file descriptors it uses.
	InProcess bool
}

// nodeTime is how long a node has to greet. Stock clients wait 2 s, and a second node needs time too.
const nodeTime = time.Second

// dial returns a connection on which a node waits for a login, and the line that it greeted with.
func (n *Nodes) dial(ctx context.Context) (net.Conn, []byte, error) {
	var failures []error
	for tried, i := range rand.Perm(len(n.Addresses)) {
		patience := nodeTime
		if tried == len(n.Addresses)-1 {
			patience = handshakeTime
		}
		conn, greeting, err := n.dialOne(ctx, n.Addresses[i], patience)
		if err == nil {
			return conn, greeting, nil
		}
		failures = append(failures, fmt.Errorf("%s: %w", n.Addresses[i], err))
	}
	return nil, nil, errors.Join(failures...)
}

func (n *Nodes) dialOne(ctx context.Context, address string, patience time.Duration) (_ net.Conn, greeting []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	socket, err := (&net.Dialer{KeepAlive: -1}).DialContext(ctx, "tcp", address) // NATS's pings find dead peers
	if err != nil {
		return nil, nil, err
	}
	// Closing then frees the port at once. [visit.endInput] lets the node read all before that.
	_ = socket.(*net.TCPConn).SetLinger(0) // the greeting reports a broken connection
	keep := context.AfterFunc(ctx, func() { socket.Close() })
	conn, greeting, err := n.greet(socket, address)
	if !keep() {
		return nil, nil, fmt.Errorf("no greeting came within %v", patience)
	}
	if err != nil {
		socket.Close()
	}
	return conn, greeting, err
}

func (n *Nodes) greet(conn net.Conn, address string) (net.Conn, []byte, error) {
	if n.TLSFirst {
		conn = n.secure(conn, address)
	}
	in := bufio.NewReader(conn)
	greeting, err := readLine(in)
	if err != nil {
		return nil, nil, err
	}
	var info struct {
		TLSRequired bool `json:"tls_required"`
	}
	if err := readInfo(greeting, &info); err != nil {
		return nil, nil, err
	}
	// A node says nothing more before the login, unless it is about to hang up.
	if more, _ := in.Peek(in.Buffered()); len(more) > 0 {
		return nil, nil, fmt.Errorf("it says %.200q", more)
	}
	if n.TLSFirst || !info.TLSRequired && !n.RequireTLS {
		return conn, greeting, nil
	}
	secure := n.secure(conn, address)
	return secure, greeting, secure.Handshake()
}

func (n *Nodes) secure(conn net.Conn, address string) *tls.Conn {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if n.TLS != nil {
		config = n.TLS()
	}
	config.ServerName, _, _ = net.SplitHostPort(address) // it has been dialled
	return tls.Client(conn, config)
}
