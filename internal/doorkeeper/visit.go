package doorkeeper

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// writeTime is how long a client may take no data. It is above NATS's own limit, so it only
	// ends what NATS has given up.
	writeTime = 30 * time.Second
	// lastWordsTime is how long a connection stays open for its peer to read why it ends. Closing
	// with unread input would reset it, and could lose that reason.
	lastWordsTime = 2 * time.Second
)

// visit joins a client to a node until either is done. With secure, the client must start TLS
// after the greeting, as NATS's protocol has it.
func (k *Doorkeeper) visit(client net.Conn, secure *tls.Config) {
	defer k.closeInTheEnd(client)()
	node, greeting, err := k.cfg.Nodes.dial(k.ctx)
	if err != nil {
		k.warn("the doorkeeper reaches no node of NATS, so direct clients are turned away", err)
		return
	}
	defer k.closeInTheEnd(node)()
	client, err = k.greet(client, greeting, secure)
	if err != nil {
		k.cfg.Log.Debug("a direct client left before its login", "error", err)
		return
	}
	k.join(client, node)
}

// closeInTheEnd closes a connection when the doorkeeper closes or the result is called.
func (k *Doorkeeper) closeInTheEnd(conn net.Conn) func() {
	stop := context.AfterFunc(k.ctx, func() { conn.Close() })
	return func() {
		stop()
		conn.Close()
	}
}

func (k *Doorkeeper) greet(client net.Conn, greeting []byte, secure *tls.Config) (net.Conn, error) {
	greeting, err := ownInfo(greeting, k.cfg.TLS != nil)
	if err != nil {
		return nil, err
	}
	if _, err := (timedWriter{client}).Write(greeting); err != nil || secure == nil {
		return client, err
	}
	ctx, cancel := context.WithTimeout(k.ctx, handshakeTime)
	defer cancel()
	secured := tls.Server(client, secure)
	return secured, secured.HandshakeContext(ctx)
}

// join passes both directions on. Whatever ends the client's, the node then sees the end of its
// input, handles what came before and hangs up.
func (k *Doorkeeper) join(client, node net.Conn) {
	atNode, leaveNode := context.WithCancel(context.Background())
	var refused atomic.Pointer[refusal]
	var hearing sync.WaitGroup
	hearing.Go(func() {
		if reason, isRefusal := errors.AsType[refusal](k.hear(atNode, client, node)); isRefusal {
			refused.Store(&reason)
		}
		closeWrite(node)
		_ = node.SetReadDeadline(time.Now().Add(writeTime)) // for a node that has gone silent
		_, _ = io.Copy(io.Discard, client)                  // until it hangs up, or its time is over
	})
	toClient := newPipe(node, timedWriter{client})
	isWhole := passFromNode(toClient, k.cfg.TLS != nil)
	if reason := refused.Load(); reason != nil && isWhole {
		fmt.Fprintf(toClient.out, "-ERR '%s'\r\n", *reason)
	}
	_ = toClient.out.Flush() // the client may be gone
	leaveNode()
	// If the client has gone first, its last messages may still be on their way to the node.
	over := time.AfterFunc(lastWordsTime, func() {
		node.Close()
		client.Close()
	})
	defer over.Stop()
	closeWrite(client)
	hearing.Wait()
}

// hear passes on what a client sends, until that ends or is refused. The client's login holds
// a place until atNode ends.
func (k *Doorkeeper) hear(atNode context.Context, client, node net.Conn) error {
	var signer string
	toNode := newPipe(client, node)
	err := passFromClient(toNode, func(login []byte) error {
		signer = signerOf(login)
		leave, err := k.admit(signer)
		if err == nil {
			context.AfterFunc(atNode, leave)
		}
		return err
	})
	_ = toNode.out.Flush() // the node may be gone
	if errors.As(err, new(refusal)) {
		k.refusals.Do(func() {
			k.cfg.Log.Warn("the doorkeeper has refused a direct client", "reason", err, "from", client.RemoteAddr().String(), "signingKey", signer)
		})
	}
	return err
}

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
