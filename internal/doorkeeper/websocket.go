package doorkeeper

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"

	"github.com/coder/websocket"
)

// underlyingKey finds the connection that a request came on.
type underlyingKey struct{}

func (k *Doorkeeper) serveWebSockets(listener net.Listener) {
	if k.cfg.TLS != nil {
		listener = tls.NewListener(listener, k.cfg.TLS)
	}
	server := &http.Server{
		Handler: http.HandlerFunc(k.upgrade), ReadTimeout: handshakeTime, WriteTimeout: handshakeTime, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(k.cfg.Log.Handler(), slog.LevelDebug),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, underlyingKey{}, conn)
		},
	}
	server.SetKeepAlivesEnabled(false) // or requests that upgrade nothing could hold a connection for ever
	defer server.Close()
	_ = server.Serve(listener) // it ends only when the doorkeeper closes
}

func (k *Doorkeeper) upgrade(w http.ResponseWriter, r *http.Request) {
	if !k.cfg.Origins.Allows(r) {
		http.Error(w, "this page's origin is not allowed", http.StatusForbidden)
		return
	}
	if !k.enter() {
		http.Error(w, "the doorkeeper is closing", http.StatusServiceUnavailable)
		return
	}
	defer k.running.Done()
	socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{InsecureSkipVerify: true}) // the origin is checked above
	if err != nil {
		return // Accept has answered
	}
	socket.SetReadLimit(-1) // frames are passed on as they come, and NATS limits each message
	k.visit(&webSocketConn{Conn: r.Context().Value(underlyingKey{}).(net.Conn), socket: socket}, nil)
}

// webSocketConn is a WebSocket as a stream of bytes. Unlike the library's own, it reads text
// frames as well as binary ones, as NATS does, and Close ends it whatever the peer does.
type webSocketConn struct {
	// Conn is the underlying connection, whose deadlines and addresses apply.
	net.Conn
	socket *websocket.Conn
	// message is the one that is being read, or nil.
	message io.Reader
}

func (c *webSocketConn) Read(into []byte) (count int, err error) {
	for count == 0 && err == nil {
		if c.message == nil {
			_, c.message, err = c.socket.Reader(context.Background())
			continue
		}
		count, err = c.message.Read(into)
		if errors.Is(err, io.EOF) {
			c.message, err = nil, nil
		}
	}
	return count, err
}

func (c *webSocketConn) Write(data []byte) (int, error) {
	if err := c.socket.Write(context.Background(), websocket.MessageBinary, data); err != nil {
		return 0, err
	}
	return len(data), nil
}

// CloseWrite sends the closing frame, and waits for the peer's.
func (c *webSocketConn) CloseWrite() error { return c.socket.Close(websocket.StatusNormalClosure, "") }

func (c *webSocketConn) Close() error { return errors.Join(c.Conn.Close(), c.socket.CloseNow()) }
