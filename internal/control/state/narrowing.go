package state

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"

	"github.com/nats-io/jwt/v2"
)

// accountRights is the part of an account's JWT that says who gets in, and what crosses.
type accountRights struct {
	SigningKeys []string `json:"signing_keys"`
	Revocations map[string]int64
	Limits      jwt.OperatorLimits
	Exports     []struct {
		Subject, Type string
		NeedsToken    bool `json:"token_req"`
	}
	Imports []struct {
		imported
		Token string
	}
}

type imported struct{ Account, Subject, Type string }

// readPayload is for a JWT that has been checked before, so it spares the check of the signature.
func readPayload(token string, into any) error {
	_, rest, _ := strings.Cut(token, ".")
	payload, _, _ := strings.Cut(rest, ".")
	text, err := base64.RawURLEncoding.DecodeString(payload)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}

// narrows reports whether an account's new JWT takes away anything that the old one gave.
// freedSeats counts the connections that gateways have given back, which no tenant loses.
func narrows(oldJWT, newJWT, storeAccount string, freedSeats int) bool {
	var old, now struct{ Nats accountRights }
	if cmp.Or(readPayload(oldJWT, &old), readPayload(newJWT, &now)) != nil {
		return oldJWT != ""
	}
	before, after := &old.Nats, &now.Nats
	if after.Limits.Conn > 0 {
		after.Limits.Conn += int64(freedSeats)
	}
	for user, cutoff := range after.Revocations {
		if cutoff > before.Revocations[user] {
			return true
		}
	}
	linkEnds := after.linkEnds(storeAccount)
	for i, end := range before.linkEnds(storeAccount) {
		if newEnd, isKept := linkEnds[i]; !isKept || isLower(newEnd, end) {
			return true
		}
	}
	return lacksAny(after.SigningKeys, before.SigningKeys) || lacksAny(after.Exports, before.Exports) ||
		!slices.EqualFunc(after.bounds(), before.bounds(), func(bound, was int64) bool { return !isLower(bound, was) })
}

// linkEnds returns when each import expires. It leaves out those from the store account, which
// give nothing.
func (r *accountRights) linkEnds(storeAccount string) map[imported]int64 {
	ends := map[imported]int64{}
	for _, i := range r.Imports {
		if i.Account != storeAccount {
			var activation struct{ Exp int64 }
			_ = readPayload(i.Token, &activation) // the import of a public export has no token
			ends[i.imported] = cmp.Or(activation.Exp, jwt.NoLimit)
		}
	}
	return ends
}

// bounds lists the limits that gateways set, in a fixed order.
func (r *accountRights) bounds() []int64 {
	storage := cmp.Or(r.Limits.JetStreamTieredLimits["R1"], r.Limits.JetStreamLimits)
	return []int64{r.Limits.Conn, r.Limits.LeafNodeConn, storage.DiskStorage, storage.Streams, storage.Consumer}
}

// isLower compares two bounds, either of which may be jwt.NoLimit.
func isLower(bound, than int64) bool {
	return bound != jwt.NoLimit && (than == jwt.NoLimit || bound < than)
}

func lacksAny[T comparable](list, of []T) bool {
	has := make(map[T]bool, len(list))
	for _, item := range list {
		has[item] = true
	}
	return slices.ContainsFunc(of, func(item T) bool { return !has[item] })
}
