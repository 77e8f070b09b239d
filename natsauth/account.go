package natsauth

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"
)

// Account is all that decides an account's JWT. With no Signers and a
// MaxConnections of 0 it is a tombstone, which admits nobody.
type Account struct {
	Name string
	// Signers name the signing keys that NATS should trust.
	Signers []string
	// MaxConnections is -1 for no limit.
	MaxConnections int64
	JetStream      bool
	// Revoked maps a user key to the latest issue time that is refused.
	Revoked map[string]int64
	Exports []Export
	Imports []Import
	// Storage, if set, gives the account JetStream within limits, and its API only through a gateway.
	Storage *StorageLimits `json:",omitzero"`
	// MaxLeaves is how many leaf nodes may connect.
	MaxLeaves int64 `json:",omitzero"`
	// OtherSigningKeys are public keys to trust beside Signers.
	OtherSigningKeys []string `json:",omitzero"`
}

// Export offers a subject to other accounts.
type Export struct {
	Subject string
	Service bool
	// Public needs no activation token.
	Public bool
	// AccountToken is the position, from 1, at which an importer must put its own key.
	AccountToken uint
	// OfferedAt is the issue time of its activation tokens. It is no part of an account.
	OfferedAt int64 `json:"-"`
}

// Import maps another account's subject to a local one.
type Import struct {
	Account, Subject, Local string
	Service                 bool
	// Token is an activation token that someone else signed.
	Token string
	// Exporter, when set, signs the activation token, which ends at ExpiresAt.
	Exporter  Secret `json:"-"`
	ExpiresAt int64
}

// Digest returns a hash that changes when the account's JWT would have to.
func (a *Account) Digest() string {
	sum := sha256.Sum256(compactJSON(a))
	return hex.EncodeToString(sum[:16])
}

// SignAccount returns the JWT of the account that the secret stands for. Equal
// arguments give equal bytes. Of two JWTs, nodes keep the later issuedAt.
func (k *Keys) SignAccount(secret Secret, account *Account, issuedAt int64) (string, error) {
	operator, err := k.operatorSigner()
	if err != nil {
		return "", err
	}
	jwtClaims := jwt.NewAccountClaims(secret.Account())
	jwtClaims.ID = fmt.Sprintf("%s-%d", account.Digest(), issuedAt)
	jwtClaims.Name, jwtClaims.Issuer, jwtClaims.IssuedAt = account.Name, operator.public, issuedAt
	jwtClaims.Type, jwtClaims.Version = jwt.AccountClaim, 2
	jwtClaims.Limits.Conn, jwtClaims.Limits.LeafNodeConn = account.MaxConnections, account.MaxLeaves
	jwtClaims.Revocations = account.Revoked
	if account.JetStream {
		jwtClaims.Limits.JetStreamLimits = jwt.JetStreamLimits{MemoryStorage: -1, DiskStorage: -1, Streams: -1, Consumer: -1}
	}
	if account.Storage != nil {
		account.Storage.apply(&jwtClaims.Limits)
		divertAPI(jwtClaims, secret)
	}
	for _, source := range secret.signerSources() {
		for _, name := range account.Signers {
			jwtClaims.SigningKeys.Add(source.signer(name).public)
		}
	}
	jwtClaims.SigningKeys.Add(account.OtherSigningKeys...)
	for _, e := range account.Exports {
		jwtClaims.Exports.Add(&jwt.Export{
			Subject: jwt.Subject(e.Subject), Type: exportType(e.Service), TokenReq: !e.Public, AccountTokenPosition: e.AccountToken,
		})
	}
	for _, i := range account.Imports {
		if i.Exporter != nil {
			i.Token = i.Exporter.Activation(GatewaySigner, jwtClaims.Subject, Export{Subject: i.Subject, Service: i.Service, OfferedAt: issuedAt}, i.ExpiresAt)
		}
		// Share and AllowTrace stay off: they show one side's users to the other.
		jwtClaims.Imports.Add(&jwt.Import{
			Account: i.Account, Subject: jwt.Subject(i.Subject), LocalSubject: jwt.RenamingSubject(i.Local),
			Type: exportType(i.Service), Token: i.Token,
		})
	}
	var results jwt.ValidationResults
	jwtClaims.Validate(&results)
	if problems := results.Errors(); len(problems) > 0 {
		return "", fmt.Errorf("NATS would refuse the account of %s: %w", account.Name, errors.Join(problems...))
	}
	return operator.sign(jwtClaims), nil
}

// SignAgain returns a JWT from SignAccount with another issue time. It needs no secret, so it
// serves for the account of a deleted root.
func (k *Keys) SignAgain(token string, issuedAt int64) (string, error) {
	operator, err := k.operatorSigner()
	if err != nil {
		return "", err
	}
	jwtClaims, err := jwt.DecodeAccountClaims(token)
	if err != nil {
		return "", fmt.Errorf("read an account's JWT: %w", err)
	}
	digest, _, _ := strings.Cut(jwtClaims.ID, "-")
	jwtClaims.ID, jwtClaims.Issuer, jwtClaims.IssuedAt = fmt.Sprintf("%s-%d", digest, issuedAt), operator.public, issuedAt
	return operator.sign(jwtClaims), nil
}

func (k *Keys) operatorSigner() (keyPair, error) {
	_, seed, err := nkeys.DecodeSeed([]byte(k.OperatorSigningSeed))
	if err != nil {
		return keyPair{}, errors.New("the operator signing key is not a seed")
	}
	return newKeyPair(nkeys.PrefixByteOperator, seed), nil
}

// Activation returns the token with which the importer's account may import one
// subject, until expiresAt (0 for never) or until the named signer is dropped.
func (s Secret) Activation(signerName, importer string, export Export, expiresAt int64) string {
	signer := s.signer(signerName)
	jwtClaims := jwt.NewActivationClaims(importer)
	jwtClaims.Issuer, jwtClaims.IssuerAccount, jwtClaims.Expires = signer.public, s.Account(), expiresAt
	// The jwt package takes a token with no issue time for a revoked one.
	jwtClaims.IssuedAt = max(export.OfferedAt, 1)
	jwtClaims.ImportSubject, jwtClaims.ImportType = jwt.Subject(export.Subject), exportType(export.Service)
	jwtClaims.Type, jwtClaims.Version = jwt.ActivationClaim, 2
	return signer.sign(jwtClaims)
}

func exportType(service bool) jwt.ExportType {
	if service {
		return jwt.Service
	}
	return jwt.Stream
}

// ControlSecret stands for the account that holds control state.
func (k *Keys) ControlSecret() Secret { return k.AccountSecret(k.Secret.Derive("account", "control")) }

// StoreSecret stands for the account that holds history and retained values.
func (k *Keys) StoreSecret() Secret { return k.AccountSecret(k.Secret.Derive("account", "store")) }

// StoreAccount returns the store account's public key.
func (k *Keys) StoreAccount() string {
	if last := lastStoreAccount.Load(); last != nil && hmac.Equal(last.secret, k.Secret) {
		return last.account
	}
	derived := &storeAccount{secret: slices.Clone(k.Secret), account: k.StoreSecret().Account()}
	lastStoreAccount.Store(derived)
	return derived.account
}

// lastStoreAccount spares deriving that key again, which would be most of the cost of
// checking a root's account. A process nearly always has one deployment's keys.
var lastStoreAccount atomic.Pointer[storeAccount]

type storeAccount struct {
	secret  Secret
	account string
}
