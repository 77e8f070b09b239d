// Package session speaks the WebSocket protocol. A Session takes its root from
// its verified credential, once, and reaches NATS only through that root's tenant.
package session

import (
	"context"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/scopewire/scopewire/gateway/internal/login"
	"github.com/scopewire/scopewire/gateway/internal/restore"
	"github.com/scopewire/scopewire/gateway/internal/socket"
	"github.com/scopewire/scopewire/gateway/internal/tenant"
	"github.com/scopewire/scopewire/internal/fault"
)

// Manager accepts connections and owns their goroutines.
type Manager struct {
	tenants *tenant.Set
	logins  *login.Sources
	records *restore.Store
	sockets *socket.Server

	ctx  context.Context // ends at Close
	stop context.CancelFunc

	mu       sync.Mutex
	draining bool
	tasks    sync.WaitGroup
}

// NewManager returns a Manager that must be closed.
func NewManager(tenants *tenant.Set, logins *login.Sources, records *restore.Store) *Manager {
	m := &Manager{tenants: tenants, logins: logins, records: records}
	m.ctx, m.stop = context.WithCancel(context.Background())
	m.sockets = socket.NewServer(socket.Config{Log: tenants.Log, OnClose: m.countClose})
	return m
}

func (m *Manager) countClose(reason fault.Code) {
	m.tenants.Metrics.Closes.WithLabelValues(string(reason)).Inc()
}

// Accept upgrades a request from the address, or answers why it cannot.
func (m *Manager) Accept(w http.ResponseWriter, r *http.Request, from netip.Addr) {
	_ = m.sockets.Accept(w, r, func(conn *socket.Conn) socket.Handler { return newSession(m, conn, from) }) // it has answered
}

// background runs a task that Close waits for, unless that is already waiting.
func (m *Manager) background(task func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() == nil {
		m.tasks.Go(task)
	}
}

func shuttingDown() error {
	return fault.New(fault.ShuttingDown, "this gateway is stopping: connect again")
}

// Ready returns nil while new clients can be served.
func (m *Manager) Ready() error {
	m.mu.Lock()
	draining := m.draining
	m.mu.Unlock()
	if draining {
		return shuttingDown()
	}
	return m.tenants.Store.Ready()
}

// Drain refuses new logins and closes the connections evenly over a span of
// time, so that they do not all land on another gateway at once.
func (m *Manager) Drain(ctx context.Context, over time.Duration) {
	m.mu.Lock()
	m.draining = true
	m.mu.Unlock()
	// A few connections need no spreading.
	const longestStep = 100 * time.Millisecond
	members, start := m.tenants.Members(), time.Now()
	step := min(over/time.Duration(max(len(members), 1)), longestStep)
	for i, member := range members {
		select {
		case <-time.After(time.Until(start.Add(time.Duration(i) * step))):
		case <-ctx.Done():
		}
		member.End(shuttingDown())
	}
}

// Close closes what is still open and waits for every goroutine.
func (m *Manager) Close(ctx context.Context) {
	m.mu.Lock()
	m.draining = true
	m.mu.Unlock()
	// A session that closes itself knows which messages its client still gets.
	for _, member := range m.tenants.Members() {
		member.End(shuttingDown())
	}
	m.mu.Lock()
	m.stop()
	m.mu.Unlock()
	m.sockets.Close(ctx)
	m.tasks.Wait()
}
