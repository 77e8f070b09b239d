package natstest

import (
	"net"
	"strings"
	"sync"
	"testing"
)

type proxyState int

const (
	forwarding proxyState = iota
	stalled
	cut
)

// Proxy is a TCP relay on loopback that a test can break. A NATS client behind
// it needs nats.IgnoreDiscoveredServers, or it finds a way round.
type Proxy struct {
	listener net.Listener
	target   string
	workers  sync.WaitGroup

	mu      sync.Mutex
	changed *sync.Cond // signals a change of state
	state   proxyState
	conns   map[net.Conn]struct{}
}

// NewProxy forwards to target, which is HOST:PORT with or without a scheme.
func NewProxy(t testing.TB, target string) *Proxy {
	t.Helper()
	if _, rest, found := strings.Cut(target, "://"); found {
		target = rest
	}
	listener, err := net.Listen("tcp", hostPort(0))
	check(t, err)
	p := &Proxy{listener: listener, target: target, conns: map[net.Conn]struct{}{}}
	p.changed = sync.NewCond(&p.mu)
	p.workers.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.workers.Go(func() { p.serve(client) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		p.Cut()
		p.workers.Wait()
	})
	return p
}

// Addr returns the HOST:PORT to connect to.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Cut closes every connection, and closes new ones as they arrive.
func (p *Proxy) Cut() { p.set(cut) }

// Stall holds back all bytes, and tells neither end.
func (p *Proxy) Stall() { p.set(stalled) }

// Restore forwards again, beginning with what Stall held back.
func (p *Proxy) Restore() { p.set(forwarding) }

func (p *Proxy) set(state proxyState) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state = state
	if state == cut {
		for conn := range p.conns {
			conn.Close()
		}
	}
	p.changed.Broadcast()
}

func (p *Proxy) serve(client net.Conn) {
	defer p.drop(client)
	if !p.admit(client) {
		return
	}
	upstream, err := net.DialTimeout("tcp", p.target, patience)
	if err != nil {
		return
	}
	defer p.drop(upstream)
	if !p.admit(upstream) {
		return
	}
	p.workers.Go(func() { p.pump(upstream, client) })
	p.pump(client, upstream)
}

func (p *Proxy) admit(conn net.Conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns[conn] = struct{}{}
	return p.state != cut
}

func (p *Proxy) drop(conn net.Conn) {
	conn.Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.conns, conn)
}

// pump copies until either side fails. A stall holds back the end of the stream too.
func (p *Proxy) pump(to, from net.Conn) {
	defer to.Close()
	buffer := make([]byte, 32<<10)
	for {
		n, readErr := from.Read(buffer)
		p.mu.Lock()
		for p.state == stalled {
			p.changed.Wait()
		}
		p.mu.Unlock()
		if _, err := to.Write(buffer[:n]); err != nil || readErr != nil {
			return
		}
	}
}
