package guard

import (
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"

	"github.com/scopewire/scopewire/internal/fault"
)

const (
	failureBurst  = 30
	failureRefill = time.Second
	maxAddresses  = 50_000
)

// Brake slows down an address whose logins keep failing: after 30 failures it
// gets one try a second. An IPv6 address counts with the rest of its /64. The
// zero value is ready, and its methods may be called concurrently.
type Brake struct {
	// clearAt is when every address will have a try again, so that Check needs no
	// lock while none is braked.
	clearAt atomic.Pointer[time.Time]

	mu    sync.Mutex
	tries *simplelru.LRU[netip.Addr, *rate.Limiter]
}

// NewBrake returns a Brake that has seen no failure.
func NewBrake() *Brake { return &Brake{} }

// Check returns fault.TooManyAttempts while the address is braked.
func (b *Brake) Check(ip netip.Addr) error {
	if clearAt := b.clearAt.Load(); clearAt == nil || time.Now().After(*clearAt) {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if tries, ok := b.tries.Get(network(ip)); ok && tries.Tokens() < 1 {
		return fault.New(fault.TooManyAttempts, "too many logins from this address have failed: wait a few seconds")
	}
	return nil
}

// Failed counts one refused login. An outage is not one.
func (b *Brake) Failed(ip netip.Addr) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.tries == nil {
		b.tries, _ = simplelru.NewLRU[netip.Addr, *rate.Limiter](maxAddresses, nil) // fails only for a size below 1
	}
	tries, ok := b.tries.Get(network(ip))
	if !ok {
		tries = rate.NewLimiter(rate.Every(failureRefill), failureBurst)
		b.tries.Add(network(ip), tries)
	}
	tries.Allow()
	if tries.Tokens() < 1 {
		b.clearAt.Store(new(time.Now().Add(failureRefill)))
	}
}

func network(ip netip.Addr) netip.Addr {
	ip = ip.Unmap()
	if ip.Is6() {
		return netip.PrefixFrom(ip, 64).Masked().Addr()
	}
	return ip
}
