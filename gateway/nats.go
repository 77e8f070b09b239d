package gateway

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/deploy"
	"github.com/scopewire/scopewire/internal/certificate"
	"github.com/scopewire/scopewire/natsauth"
)

// broker is the way to NATS, embedded or external.
type broker struct {
	keys     *natsauth.Keys
	embedded *deploy.Embedded // nil for an external cluster
	url      string
	options  []nats.Option
	log      *slog.Logger
	// tlsFirst says whether the nodes start TLS before they greet. It is nil until one has answered.
	tlsFirst atomic.Pointer[bool]
}

func openBroker(ctx context.Context, s *settings) (b *broker, err error) {
	b = &broker{log: s.Log, url: s.NATSURL, options: []nats.Option{nats.IgnoreDiscoveredServers(), nats.Timeout(3 * time.Second)}}
	if s.NATSURL == "" {
		b.embedded, err = deploy.StartEmbedded(ctx, deploy.EmbeddedConfig{
			DataDir: s.DataDir, Listen: s.NATSListen, WebSocketListen: s.NATSWebSocketListen, LeafListen: s.NATSLeafListen,
			AllowedOrigins: s.AllowedOrigins, TLSCert: s.NATSListenCert, TLSKey: s.NATSListenKey, Log: s.Log,
		})
		if err != nil {
			return nil, nameListenFlag(err)
		}
		b.keys = b.embedded.Keys()
		return b, nil
	}
	b.keys, err = natsauth.ReadKeys(s.KeysFile)
	if err != nil {
		return nil, fmt.Errorf("--keys: %w", err)
	}
	secure, err := secureOptions(s)
	if err != nil {
		return nil, fmt.Errorf("TLS for NATS, from --nats-ca, --nats-cert and --nats-key: %w", err)
	}
	b.options = append(b.options, secure...)
	return b, nil
}

// nameListenFlag adds the flag that moves a port which the embedded NATS could not open.
func nameListenFlag(err error) error {
	for flag, line := range map[string]string{
		"--nats-listen":      "open the client port",
		"--nats-ws-listen":   "open the WebSocket port",
		"--nats-leaf-listen": "Error listening on leafnode port",
	} {
		if strings.Contains(err.Error(), line) {
			return fmt.Errorf("%w: give %s another address, or off", err, flag)
		}
	}
	return err
}

// secureOptions reports a file that cannot be read now, so that it is not waited for like a node.
func secureOptions(s *settings) ([]nats.Option, error) {
	var own nats.TLSCertHandler
	var trusted nats.RootCAsHandler
	if s.NATSCA != "" {
		authorities, err := certificate.OpenAuthorities(s.NATSCA, s.Log)
		if err != nil {
			return nil, err
		}
		trusted = func() (*x509.CertPool, error) { return authorities.Current(), nil }
	}
	if s.NATSCert != "" {
		pair, err := certificate.OpenPair(s.NATSCert, s.NATSKey, s.Log)
		if err != nil {
			return nil, err
		}
		own = func() (tls.Certificate, error) { return *pair.Current(), nil }
	}
	if own == nil && trusted == nil {
		return nil, nil
	}
	return []nats.Option{nats.ClientTLSConfig(own, trusted)}, nil
}

// logLoss reports the errors that mean lost messages and reach no caller. The rest,
// such as a refused login while reconnecting, show as a connection that is down.
func (b *broker) logLoss(conn *nats.Conn, _ *nats.Subscription, err error) {
	if errors.Is(err, nats.ErrSlowConsumer) || errors.Is(err, nats.ErrPermissionViolation) {
		b.log.Warn("a connection to NATS has dropped messages", "connection", conn.Opts.Name, "error", err)
	}
}

// publicURLs returns what mints name, or nil for the URLs of the external cluster.
func (b *broker) publicURLs(s *settings) map[string][]string {
	if s.publicURLs != nil || b.embedded == nil {
		return s.publicURLs
	}
	host, _, _ := net.SplitHostPort(s.NATSListen) // a port that is off has no host either
	if host == "" || net.ParseIP(host).IsUnspecified() {
		return map[string][]string{} // every interface is no host that a client could dial
	}
	return map[string][]string{"": {b.embedded.ClientURL()}}
}

// warnOfPublicURLs cannot refuse a misspelt cell, since a cell that is down may not be known yet.
func warnOfPublicURLs(s *settings, cells []string) {
	for cell := range s.publicURLs {
		if cell != "" && !slices.Contains(cells, cell) {
			s.Log.Warn("--nats-public-url names a cell that is not known", "cell", cell, "known", cells)
		}
	}
	for _, cell := range cells {
		if s.publicURLs != nil && s.publicURLs[cell] == nil && s.publicURLs[""] == nil {
			s.Log.Warn("--nats-public-url has no URL for a cell, so its roots' mints name none", "cell", cell)
		}
	}
}
