package limit

import (
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"
)

// Rates is a token bucket for each key. It remembers the most recently used keys,
// and any other has a full bucket. It is safe for concurrent use.
type Rates[K comparable] struct {
	perSecond rate.Limit
	burst     int
	buckets   *lru.Cache[K, *rate.Limiter]
}

// NewRates returns a Rates that remembers maxKeys keys, and at least one.
func NewRates[K comparable](perSecond rate.Limit, burst, maxKeys int) *Rates[K] {
	buckets, _ := lru.New[K, *rate.Limiter](max(maxKeys, 1)) // fails only for a size below 1
	return &Rates[K]{perSecond: perSecond, burst: burst, buckets: buckets}
}

// Allow takes n tokens from the key's bucket, or none if it has fewer.
func (r *Rates[K]) Allow(key K, n int) bool {
	bucket, known := r.buckets.Get(key)
	if !known {
		bucket = rate.NewLimiter(r.perSecond, r.burst)
		if earlier, raced, _ := r.buckets.PeekOrAdd(key, bucket); raced {
			bucket = earlier
		}
	}
	return bucket.AllowN(time.Now(), n)
}

// Empty reports whether the key's bucket has no token. It takes none.
func (r *Rates[K]) Empty(key K) bool {
	bucket, known := r.buckets.Get(key)
	return known && bucket.Tokens() < 1
}

// Len returns how many keys are remembered.
func (r *Rates[K]) Len() int { return r.buckets.Len() }
