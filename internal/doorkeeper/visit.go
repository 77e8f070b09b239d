package doorkeeper

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/scopewire/scopewire/internal/pause"
)

const (
	// writeTime is how long a client may take no data. It is above NATS's own limit, so it only
	// ends what NATS has given up.
	writeTime = 30 * time.Second
	// lastWordsTime is how long one side has to read what it was last sent, where nothing tells when it has.
	lastWordsTime = 2 * time.Second
)

// visit is one client's connection, and the one to a node that it is joined to.
type visit struct {
	keeper       *Doorkeeper
	client, node net.Conn
	port         port
	// refused is set before the node is told of the end.
	refused atomic.Pointer[refusal]
	// lastPong is the number of the PONG after which the node has handled all that the client sent. It starts at 0.
	lastPong atomic.Int64
	// These belong to the goroutine that hears the client.
	signer     string
	isAdmitted bool
}

// visit joins a client to a node until either is done. With secure, the client must start TLS
// after the greeting, as NATS's protocol has it.
func (k *Doorkeeper) visit(client net.Conn, secure *tls.Config) {
	defer k.closeInTheEnd(client)()
	node, greeting, err := k.cfg.Nodes.dial(k.ctx)
	if err != nil {
		k.warn("the doorkeeper reaches no node of NATS, so direct clients are turned away", err)
		errNoNode.tell(timedWriter{client})
		return
	}
	defer k.closeInTheEnd(node)()
	v := &visit{keeper: k, client: client, node: node, port: port{addressOf(client.LocalAddr()), addressOf(client.RemoteAddr()), k.cfg.TLS != nil}}
	if err := v.greet(greeting, secure); err != nil {
		k.cfg.Log.Debug("a direct client left before its login", "error", err)
		return
	}
	v.join()
}

func addressOf(end net.Addr) netip.AddrPort {
	address, _ := netip.ParseAddrPort(end.String()) // it only goes into the greeting
	return address
}

// closeInTheEnd closes a connection when the doorkeeper closes or the result is called.
func (k *Doorkeeper) closeInTheEnd(conn net.Conn) func() {
	stop := context.AfterFunc(k.ctx, func() { conn.Close() })
	return func() {
		stop()
		conn.Close()
	}
}

func (v *visit) greet(greeting []byte, secure *tls.Config) error {
	greeting, err := v.port.info(greeting)
	if err != nil {
		return err
	}
	if _, err := (timedWriter{v.client}).Write(greeting); err != nil || secure == nil {
		return err
	}
	ctx, cancel := context.WithTimeout(v.keeper.ctx, handshakeTime)
	defer cancel()
	secured := tls.Server(v.client, secure)
	v.client = secured
	return secured.HandshakeContext(ctx)
}

// join passes both directions on, until the node hangs up or has handled the client's last input.
func (v *visit) join() {
	atNode, leaveNode := context.WithCancel(context.Background())
	var hearing sync.WaitGroup
	hearing.Go(func() {
		toNode := newPipe(v.client, v.node)
		v.hear(atNode, toNode)
		v.endInput(atNode, toNode)
		_, _ = io.Copy(io.Discard, v.client) // until it hangs up, or its time is over
	})
	toClient := newPipe(v.node, &forgivingWriter{client: v.client})
	passFromNode(toClient, v.port, &v.lastPong)
	v.node.Close()
	if reason := v.refused.Load(); reason != nil && !toClient.isMidMessage {
		reason.tell(toClient.out)
	}
	_ = toClient.out.Flush() // that writer never fails
	leaveNode()
	// Closing with unread input would reset the connection, and the client might not learn why it ends.
	if v.keeper.lingering.TryAcquire(1) {
		over := time.AfterFunc(lastWordsTime, func() { v.client.Close() })
		closeWrite(v.client)
		hearing.Wait()
		over.Stop()
		v.keeper.lingering.Release(1)
	}
	v.client.Close()
	hearing.Wait()
}

// hear passes on what the client sends, until that ends or is refused. Its login holds a place
// until atNode ends.
func (v *visit) hear(atNode context.Context, toNode *pipe) {
	k := v.keeper
	err := passFromClient(toNode, func(login []byte) error {
		v.signer = signerOf(login)
		leave, err := k.admit(v.signer)
		if err == nil {
			v.isAdmitted = true
			context.AfterFunc(atNode, leave)
		}
		return err
	})
	_ = toNode.out.Flush() // the node may be gone
	if reason, isRefusal := errors.AsType[refusal](err); isRefusal {
		v.refused.Store(&reason)
		k.refusals.Do(func() {
			k.cfg.Log.Warn("the doorkeeper has refused a direct client", "reason", reason, "from", v.port.client, "signingKey", v.signer)
		})
	}
}

// endInput ends the node's connection once the node has handled what it was sent. A PING finds
// out when that is. Closing the connection in the orderly way would too, but would tie up one of
// this host's ports for a minute, and clients that come and go could take them all.
func (v *visit) endInput(atNode context.Context, toNode *pipe) {
	switch {
	case !v.isAdmitted:
		v.node.Close()
	case toNode.isMidMessage:
		pause.For(atNode, lastWordsTime)
		v.node.Close()
	default:
		v.lastPong.Store(toNode.pings + 1)
		_ = v.node.SetDeadline(time.Now().Add(writeTime)) // for a node that has gone silent
		_, _ = io.WriteString(v.node, "PING\r\n")         // if this fails, so does the wait for the answer
	}
}

// tell cannot report a failure to anyone.
func (r refusal) tell(client io.Writer) { fmt.Fprintf(client, "-ERR '%s'\r\n", r) }

// closeWrite tells the peer that nothing more will come.
func closeWrite(conn net.Conn) {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite() // it fails only if the peer is gone
	}
}

type timedWriter struct{ net.Conn }

func (w timedWriter) Write(data []byte) (int, error) {
	_ = w.SetWriteDeadline(time.Now().Add(writeTime)) // the write reports a closed connection
	count, err := w.Conn.Write(data)
	_ = w.SetWriteDeadline(time.Time{}) // TLS and WebSocket also write by themselves
	return count, err
}

// forgivingWriter drops what a client cannot take any more. The node's direction must go on,
// since the client's last messages may still be on their way there.
type forgivingWriter struct {
	client net.Conn
	isGone bool
}

func (w *forgivingWriter) Write(data []byte) (int, error) {
	if !w.isGone {
		_, err := timedWriter{w.client}.Write(data)
		w.isGone = err != nil
		if errors.Is(err, os.ErrDeadlineExceeded) {
			w.client.Close() // after any other error, its input ends by itself
		}
	}
	return len(data), nil
}
