package accounts

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/natsauth"
)

// Subjects in the store account that every root may import.
const (
	// Capture starts the subjects on which publishes to topics with history
	// arrive: capture.<account>.<address as tokens>. NATS pins the account.
	Capture = "capture"
	// nudge carries nothing. See accountOf.
	nudge = "nudge"
)

// servicesRevision must grow whenever serviceAccounts changes.
const servicesRevision = 1

// serviceAccounts returns the JWTs of the control and store accounts. Every
// gateway signs the same bytes, so that neither account is updated in normal
// operation: an update would fail JetStream calls in flight.
func (s *Store) serviceAccounts() ([]*accountRecord, error) {
	control := natsauth.Account{Name: "scopewire-control", Signers: []string{natsauth.GatewaySigner}, MaxConnections: -1, JetStream: true}
	store := control
	store.Name = "scopewire-store"
	store.Exports = []natsauth.Export{
		{Subject: Capture + ".*.>", Service: true, Public: true, AccountToken: 2},
		{Subject: nudge + ".*", Public: true},
	}
	issuedAt := int64(s.keys.Generation)*1000 + servicesRevision
	controlJWT, controlErr := s.keys.SignAccount(s.keys.ControlSecret(), &control, issuedAt)
	storeJWT, storeErr := s.keys.SignAccount(s.keys.StoreSecret(), &store, issuedAt)
	return []*accountRecord{
		{Account: s.keys.ControlSecret().Account(), JWT: controlJWT, IssuedAt: issuedAt},
		{Account: s.keys.StoreSecret().Account(), JWT: storeJWT, IssuedAt: issuedAt},
	}, errors.Join(controlErr, storeErr)
}

// pushServiceAccounts gives each node the newest version that any has, ours included.
func (s *Store) pushServiceAccounts(ctx context.Context) error {
	accounts, err := s.serviceAccounts()
	if err != nil {
		return err
	}
	for _, account := range accounts {
		held, err := s.cluster.lookup(ctx, account.Account)
		if err != nil {
			return err
		}
		for _, token := range held {
			if claims, err := jwt.DecodeAccountClaims(token); err == nil && claims.IssuedAt > account.IssuedAt {
				account.JWT, account.IssuedAt = token, claims.IssuedAt
			}
		}
		if !s.cluster.agrees(held, account.JWT) {
			if _, err := s.cluster.push(ctx, account.JWT); err != nil {
				return err
			}
		}
	}
	return nil
}

// trySigningKey logs in to an empty account of its own, if another key signed the
// accounts in use. NATS stores an account whoever signed it and then refuses its
// users, so one gateway with the wrong key file could lock everybody out.
func (s *Store) trySigningKey(ctx context.Context, dial func(...nats.Option) (*nats.Conn, error)) error {
	secret := s.keys.Secret.Derive("trial", s.keys.OperatorSigningSeed)
	trial, err := s.keys.SignAccount(secret, &natsauth.Account{Name: "scopewire-trial", Signers: []string{natsauth.GatewaySigner}, MaxConnections: -1}, 1)
	if err != nil {
		return err
	}
	held, err := s.cluster.lookup(ctx, s.keys.ControlSecret().Account())
	if err != nil || !slices.ContainsFunc(held, func(token string) bool { return token != "" && issuer(token) != issuer(trial) }) {
		return err
	}
	if _, err := s.cluster.push(ctx, trial); err != nil {
		return err
	}
	conn, err := dial(nats.UserJWTAndSeed(secret.GatewayUser(0)), nats.NoReconnect())
	if err == nil {
		conn.Close()
	}
	return err
}

func issuer(token string) string {
	claims, err := jwt.DecodeAccountClaims(token)
	if err != nil {
		return ""
	}
	return claims.Issuer
}

// Lasting returns the options of a connection that a gateway keeps for life. It
// notices a dead node within seconds, reconnects for ever, and fails a publish
// while it is down rather than sending it late.
func Lasting(name, token, seed string) []nats.Option {
	return []nats.Option{
		nats.Name(name), nats.UserJWTAndSeed(token, seed), nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(200 * time.Millisecond), nats.ReconnectJitter(100*time.Millisecond, 200*time.Millisecond),
		nats.ReconnectBufSize(-1), nats.PingInterval(2 * time.Second), nats.MaxPingsOutstanding(3),
		nats.FlusherTimeout(5 * time.Second), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}),
	}
}

func (s *Store) boot(ctx context.Context, cfg Config) error {
	dial := cfg.Dial
	err := s.retry(ctx, "reach NATS", func(context.Context) error {
		conn, err := dial(append(Lasting(s.name+" system", s.keys.SystemUserJWT, s.keys.SystemUserSeed),
			nats.CustomInboxPrefix(natsauth.SystemInbox))...)
		if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
			return fmt.Errorf("%w: name the CA of the NATS nodes with --nats-ca: %w", errHopeless, err)
		}
		if errors.Is(err, nats.ErrAuthorization) {
			return fmt.Errorf("%w: NATS refuses the system user of the key file; it must run in operator mode under the operator that the keys were made for", errHopeless)
		}
		if err == nil {
			s.cluster = newCluster(conn, s.keys.Nodes)
		}
		return err
	})
	if err != nil {
		return err
	}
	if err := s.retry(ctx, "check what NATS offers", s.cluster.checkOffer); err != nil {
		return err
	}
	refusals := 0
	untrusted := func(err error) error {
		if !errors.Is(err, nats.ErrAuthorization) {
			return s.cluster.explain(err)
		}
		if refusals++; refusals < 5 { // a node may not have the account yet
			return err
		}
		return fmt.Errorf("%w: NATS does not trust the key file's operator signing key: the nodes' operator JWT must list it; "+
			"in a rotation, restart the nodes first, and afterwards use only the new gateway.keys", errHopeless)
	}
	err = s.retry(ctx, "try the signing key", func(ctx context.Context) error { return untrusted(s.trySigningKey(ctx, dial)) })
	if err != nil {
		return err
	}
	err = s.retry(ctx, "open the control account", func(ctx context.Context) (err error) {
		if err := s.pushServiceAccounts(ctx); err != nil {
			return s.cluster.explain(err)
		}
		token, seed := s.keys.ControlSecret().GatewayUser(0)
		s.control, err = dial(Lasting(s.name+" control", token, seed)...)
		return untrusted(err)
	})
	if err != nil {
		return err
	}
	s.Steer(s.control)
	s.journal, s.marks = journal{conn: s.control}, nodeMark{cluster: s.cluster, keys: s.keys}
	if cfg.HeadFile != "" {
		s.marks = fileMark(cfg.HeadFile)
	}
	err = s.retry(ctx, "learn how large a token NATS accepts", func(context.Context) (err error) {
		s.maxToken, err = s.largestToken(dial)
		return err
	})
	if err != nil {
		return err
	}
	return s.retry(ctx, "open control state in JetStream", func(ctx context.Context) error {
		// A node that started after the first push needs the accounts to hold a replica.
		if _, err := s.cluster.survey(ctx); err != nil {
			return err
		}
		if err := s.pushServiceAccounts(ctx); err != nil {
			return err
		}
		if s.replicas = min(s.cluster.jetStreamSize(), 3); s.replicas == 0 {
			return errors.New("the JetStream cluster has not formed yet")
		}
		if err := ensureStream(ctx, s.control, stateStreamConfig(s.replicas)); err != nil {
			return err
		}
		if err := ensureStream(ctx, s.control, auditStreamConfig(s.replicas)); err != nil {
			return err
		}
		return s.openState(ctx)
	})
}

// largestToken finds how long a token NATS accepts at login. Its
// max_control_line decides, which a server does not announce.
func (s *Store) largestToken(dial func(...nats.Option) (*nats.Conn, error)) (int, error) {
	const (
		restOfLogin = 600 // the other fields of a client's CONNECT line
		wanted      = 64 << 10
		natsDefault = 4 << 10
	)
	line := wanted
	for ; line > natsDefault; line /= 4 {
		fits, err := s.acceptsLogin(dial, line-2000)
		if err != nil {
			return 0, err
		}
		if fits {
			break
		}
	}
	if line < wanted {
		s.log.Warn("NATS has a max_control_line under 64 KiB, so direct tokens hold fewer grants", "tokenBytes", line-restOfLogin)
	}
	return line - restOfLogin, nil
}

// acceptsLogin reports whether NATS takes a login that is padded by so many bytes.
// NATS just hangs up on one that is too long, which looks like any passing fault.
// So the answer is no only if it fails again and again while a short login works.
func (s *Store) acceptsLogin(dial func(...nats.Option) (*nats.Conn, error), padding int) (bool, error) {
	login := func(padding int) error {
		conn, err := dial(nats.UserJWTAndSeed(s.keys.ControlSecret().GatewayUser(padding)), nats.NoReconnect())
		if err == nil {
			conn.Close()
		}
		return err
	}
	for range 3 {
		if login(padding) == nil {
			return true, nil
		}
		if err := login(0); err != nil {
			return false, err
		}
	}
	return false, nil
}
