package state

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/scopewire/scopewire/address"
	"github.com/scopewire/scopewire/internal/fault"
)

// AccountLookup returns the latest version of an account that NATS holds, or nil.
type AccountLookup func(account string) (*jwt.AccountClaims, error)

// bareToken takes a token out of the lines that nsc writes around it.
func bareToken(text string) string {
	token, _ := jwt.ParseDecoratedJWT([]byte(text)) // it never fails, and returns other text as it is
	return cmp.Or(strings.TrimSpace(token), text)
}

// checkActivation verifies an outside account's token against that account as
// NATS holds it. NATS itself would accept a bad one and deliver nothing.
func (s *State) checkActivation(name address.Root, token string, lookup AccountLookup) (*outsideExport, error) {
	root, err := s.Root(name)
	if err != nil {
		return nil, err
	}
	act, err := jwt.DecodeActivationClaims(token)
	if err != nil {
		return nil, fault.New(fault.InvalidRequest, "token: this is not a NATS activation token")
	}
	if act.Subject != root.Account {
		return nil, fault.New(fault.InvalidRequest, "token: it was made for another account; this root's is %s", root.Account)
	}
	offer := &outsideExport{Account: cmp.Or(act.IssuerAccount, act.Issuer), Subject: string(act.ImportSubject), Service: act.IsService()}
	if act.Expires != 0 {
		offer.ExpiresAt = time.Unix(act.Expires, 0).UTC()
	}
	if !nkeys.IsValidPublicAccountKey(offer.Account) || !mappable(offer.Subject) {
		return nil, fault.New(fault.InvalidRequest, "token: its subject must start with a literal, and no token of it with $")
	}
	exporter, err := lookup(offer.Account)
	if err != nil {
		return nil, err
	}
	_, managed := s.RootOf(offer.Account)
	if exporter == nil || managed || !exporter.DidSign(act) || !slices.ContainsFunc(exporter.Exports, func(e *jwt.Export) bool {
		// IsClaimRevoked would refuse a token with no issue time, which NATS accepts.
		revoked := e.Revocations.IsRevoked(act.Subject, time.Unix(act.IssuedAt, 0))
		return e.Type == act.ImportType && act.ImportSubject.IsContainedIn(e.Subject) && !revoked
	}) {
		return nil, fault.New(fault.NotOffered, "token: its account does not export that subject, did not sign the token, or has revoked it")
	}
	return offer, nil
}

// mappable reports whether a subject can be mounted under a link's name. NATS
// reads a token such as $1 as a reference to a wildcard.
func mappable(subject string) bool {
	return subject != "" && subject[0] != '*' && subject[0] != '>' && !strings.Contains("."+subject, ".$") && !strings.ContainsAny(subject, " \t\r\n{}")
}
