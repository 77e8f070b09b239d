// Package session is the WebSocket door. It turns frames into calls on a root.Client,
// and that client's events into frames. It decides nothing about rights or delivery.
package session

import (
	"context"
	"net/http"
	"net/netip"

	"github.com/scopewire/scopewire/gateway/internal/root"
	"github.com/scopewire/scopewire/gateway/internal/socket"
	"github.com/scopewire/scopewire/internal/fault"
)

// Server accepts connections and owns their goroutines.
type Server struct {
	roots   *root.Set
	sockets *socket.Server

	ctx  context.Context // ends at Close
	stop context.CancelFunc
}

// NewServer returns a Server that must be closed. Zero settings have their defaults.
func NewServer(roots *root.Set, settings socket.Config) *Server {
	s := &Server{roots: roots}
	s.ctx, s.stop = context.WithCancel(context.Background())
	settings.Log, settings.OnClose = roots.Log, s.countClose
	s.sockets = socket.NewServer(settings)
	return s
}

func (s *Server) countClose(reason fault.Code) {
	s.roots.Metrics.Closes.WithLabelValues(string(reason)).Inc()
}

// Accept upgrades a request from an IP address, or answers why it cannot.
func (s *Server) Accept(w http.ResponseWriter, r *http.Request, from netip.Addr) {
	_ = s.sockets.Accept(w, r, func(conn *socket.Conn) socket.Handler { return newSession(s, conn, from) }) // it has answered
}

// Close closes what is still open, waits for the peers until ctx ends, and then waits
// for every goroutine. Call [root.Set.EndClients] first.
func (s *Server) Close(ctx context.Context) {
	s.stop()
	s.sockets.Close(ctx)
}
