package doorkeeper

import (
	"encoding/json"
	"sync"

	"github.com/nats-io/jwt/v2"
)

// DefaultPlaces leaves most of a node's 65,536 connections to gateways, and stays within the
// 28,232 ports that Linux has for connections to one address.
const DefaultPlaces = 24_000

const (
	// The last sixth of the places is kept for roots that have few: under an eightieth of that part.
	keptPart = 6
	fewPart  = 80
)

// places counts the clients that have logged in, by the key that signed their tokens.
type places struct {
	all, kept, few int

	mu    sync.Mutex
	taken int
	held  map[string]int
}

func newPlaces(all int) *places {
	kept := all / keptPart
	return &places{all: all, kept: kept, few: max(kept/fewPart, 1), held: map[string]int{}}
}

// take reports false if there is no place for that signer. Otherwise give must follow.
func (p *places) take(signer string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	free := p.all - p.taken
	if free == 0 || free <= p.kept && p.held[signer] >= p.few {
		return false
	}
	p.taken++
	p.held[signer]++
	return true
}

func (p *places) give(signer string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.taken--
	p.held[signer]--
	if p.held[signer] == 0 {
		delete(p.held, signer)
	}
}

// signerOf returns the key that signed a login's token, which stands for its root, or "" if the
// token is not sound. Anyone could write another root's account into a token, but not sign as that root.
func signerOf(login []byte) string {
	var fields struct {
		JWT string `json:"jwt"`
	}
	if json.Unmarshal(login, &fields) != nil {
		return ""
	}
	claims, err := jwt.DecodeUserClaims(fields.JWT)
	if err != nil {
		return ""
	}
	return claims.Issuer
}
