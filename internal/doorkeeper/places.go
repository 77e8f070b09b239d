package doorkeeper

import (
	"encoding/json"

	"github.com/nats-io/jwt/v2"

	"github.com/scopewire/scopewire/internal/limit"
)

const (
	// mostClients leaves most of a node's 65,536 connections to gateways, and stays within the
	// 28,232 ports that Linux has for connections to one address.
	mostClients = 24_000
	// mostLingering is how many clients may stay connected, without a place, to read why they were put out.
	mostLingering = 64
)

// admit gives a client its place, or says why there is none.
func (k *Doorkeeper) admit(signer string) (leave func(), _ error) {
	descriptors := 2
	if k.cfg.Nodes.InProcess {
		descriptors++
	}
	if !k.places.Take(signer, 1) {
		return nil, errFull
	}
	if !limit.Descriptors.Take(signer, descriptors) {
		k.places.Give(signer, 1)
		return nil, errNoDescriptors
	}
	return func() {
		limit.Descriptors.Give(signer, descriptors)
		k.places.Give(signer, 1)
	}, nil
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
