package limit

import "sync"

// Few is how many connections a root may have and still get one of the last places.
const Few = 50

// Places is room that is held for long, as by connections, so nobody waits for it. A key may take
// five sixths of what the others leave, so the biggest is refused first. The last twentieth is only
// for keys that have few takers. It is safe for concurrent use.
type Places struct {
	size func() int
	few  int

	mu    sync.Mutex
	taken int
	held  map[string]holding
}

type holding struct{ takers, amount int }

// NewPlaces returns room whose size may change.
func NewPlaces(size func() int, few int) *Places {
	return &Places{size: size, few: few, held: map[string]holding{}}
}

// Take reports false if there is no room for a key's next taker. Otherwise Give must follow.
func (p *Places) Take(key string, amount int) bool {
	size := p.size()
	p.mu.Lock()
	defer p.mu.Unlock()
	own := p.held[key]
	room := size - (p.taken - own.amount)
	if own.takers >= p.few {
		room -= size / 20
		room -= room / 6
	}
	if own.amount+amount > room {
		return false
	}
	p.taken += amount
	p.held[key] = holding{own.takers + 1, own.amount + amount}
	return true
}

// Give undoes Take.
func (p *Places) Give(key string, amount int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	own := p.held[key]
	p.taken -= amount
	p.held[key] = holding{own.takers - 1, own.amount - amount}
	if own.takers == 1 {
		delete(p.held, key)
	}
}

// Descriptors are the file descriptors that tenants' connections may take, at any door. There is
// one such room because the system has one limit for the whole process. Without a descriptor,
// it could neither store a revocation nor hear of one.
var Descriptors = NewPlaces(func() int {
	all := openFileLimit()
	return all - min(max(all/8, 512), all/2)
}, Few)

// noFileLimit stands for a system that sets none.
const noFileLimit = 1 << 30
