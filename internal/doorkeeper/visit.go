package doorkeeper

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/scopewire/scopewire/internal/pause"
)

const (
	// writeTime is how long a client may take no data. It is above NATS's own limit, so it only
	// ends what NATS has given up.
	writeTime = 30 * time.Second
	// lastWordsTime is how long one side stays open after the other has gone. Closing with
	// unread input would reset it, and could lose what it was last sent.
	lastWordsTime = 2 * time.Second
	// resetDelay is how long a node has to read a client's last messages before an abrupt end.
	resetDelay = 100 * time.Millisecond
)

// visit is one client's connection, and the one to a node that it is joined to.
type visit struct {
	keeper       *Doorkeeper
	client, node net.Conn
	port         port
	// refused is set before the node is told of the end.
	refused atomic.Pointer[refusal]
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

// join passes both directions on. Whatever ends the client's, the node then sees the end of its
// input, handles what came before and hangs up.
func (v *visit) join() {
	atNode, leaveNode := context.WithCancel(context.Background())
	defer leaveNode()
	var hearing sync.WaitGroup
	defer hearing.Wait()
	hearing.Go(func() {
		v.hear(atNode)
		v.endInput(atNode)
		_, _ = io.Copy(io.Discard, v.client) // until it hangs up, or its time is over
	})
	toClient := newPipe(v.node, timedWriter{v.client})
	isWhole := passFromNode(toClient, v.port)
	if reason := v.refused.Load(); reason != nil && isWhole {
		reason.tell(toClient.out)
	}
	isClientGone := toClient.out.Flush() != nil
	over := time.AfterFunc(lastWordsTime, func() {
		v.node.Close()
		v.client.Close()
	})
	defer over.Stop()
	if isClientGone {
		_, _ = io.Copy(io.Discard, v.node) // its last messages may still be on their way there
	}
	v.node.Close()
	leaveNode()
	if !isClientGone && v.keeper.lingering.TryAcquire(1) {
		defer v.keeper.lingering.Release(1)
		closeWrite(v.client)
		hearing.Wait()
	}
	v.client.Close()
}

// hear passes on what the client sends, until that ends or is refused. Its login holds a place
// until atNode ends.
func (v *visit) hear(atNode context.Context) {
	k, toNode := v.keeper, newPipe(v.client, v.node)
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

// endInput has the node hang up. The orderly way ties one of this host's ports up for a minute,
// so clients that come and go faster than their root's share of those get a reset.
func (v *visit) endInput(atNode context.Context) {
	switch {
	case atNode.Err() != nil:
	case !v.isAdmitted:
		v.node.Close()
	case v.keeper.takePortToClose(v.signer):
		closeWrite(v.node)
		_ = v.node.SetReadDeadline(time.Now().Add(writeTime)) // for a node that has gone silent
	default:
		pause.For(atNode, resetDelay)
		v.node.Close()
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
