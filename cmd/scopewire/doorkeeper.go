package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"

	"github.com/scopewire/scopewire/internal/certificate"
	"github.com/scopewire/scopewire/internal/doorkeeper"
	"github.com/scopewire/scopewire/internal/origin"
	"github.com/scopewire/scopewire/internal/setting"
)

// doorkeeperCommand's flags mean what those of serve do, so both can read the same variables.
type doorkeeperCommand struct {
	NATSListen     string   `name:"nats-listen" default:"127.0.0.1:4222" help:"Address for direct clients, or off." placeholder:"HOST:PORT"`
	NATSWSListen   string   `name:"nats-ws-listen" default:"off" help:"Address for direct clients over WebSocket, or off." placeholder:"HOST:PORT"`
	NATSListenCert string   `name:"nats-listen-cert" help:"PEM certificate that turns on TLS for both." placeholder:"FILE" and:"listen-tls"`
	NATSListenKey  string   `name:"nats-listen-key" help:"PEM key of that certificate." placeholder:"FILE" and:"listen-tls"`
	AllowedOrigins []string `help:"Pages that may open the WebSocket port, such as https://*.example.com. Default: all." placeholder:"ORIGIN"`

	NATSURL      []string `name:"nats-url" required:"" help:"The nodes of one cluster or cell, with commas." placeholder:"URL"`
	NATSCA       string   `name:"nats-ca" help:"CA of those nodes." placeholder:"FILE"`
	NATSCert     string   `name:"nats-cert" help:"Client certificate for those nodes." placeholder:"FILE" and:"node-tls"`
	NATSKey      string   `name:"nats-key" help:"Key of that certificate." placeholder:"FILE" and:"node-tls"`
	NATSTLSFirst bool     `name:"nats-tls-first" help:"Start TLS at once, for nodes that have handshake_first."`

	logFlags
}

func (c *doorkeeperCommand) Run(ctx context.Context, s *streams) error {
	log := c.logger(s.stderr)
	cfg, err := c.config(log)
	if err != nil {
		return usageError{err}
	}
	defer heedHangUps(nil, log)()
	if err := cfg.Listen(port(c.NATSListen), port(c.NATSWSListen)); err != nil {
		return fmt.Errorf("%w: see --nats-listen and --nats-ws-listen", err)
	}
	keeper := doorkeeper.Start(cfg)
	defer keeper.Close()
	clients, webSockets := keeper.URLs()
	log.Info("ready", "url", clients, "webSocketUrl", webSockets)
	<-ctx.Done()
	return nil
}

func (c *doorkeeperCommand) config(log *slog.Logger) (cfg doorkeeper.Config, err error) {
	cfg.Log = log
	if port(c.NATSListen) == "" && port(c.NATSWSListen) == "" {
		return cfg, errors.New("--nats-listen and --nats-ws-listen are both off, so no client could connect")
	}
	origins, err := setting.List(c.AllowedOrigins)
	if err == nil {
		cfg.Origins, err = origin.Parse(origins)
	}
	if err != nil {
		return cfg, fmt.Errorf("--allowed-origins: %w", err)
	}
	if c.NATSListenCert != "" {
		cfg.TLS, err = certificate.Server(c.NATSListenCert, c.NATSListenKey, log)
		if err != nil {
			return cfg, fmt.Errorf("--nats-listen-cert and --nats-listen-key: %w", err)
		}
	}
	cfg.Nodes, err = c.nodes()
	if err != nil {
		return cfg, fmt.Errorf("--nats-url: %w", err)
	}
	cfg.Nodes.TLS, err = c.nodeTLS(log)
	return cfg, err
}

func (c *doorkeeperCommand) nodes() (doorkeeper.Nodes, error) {
	nodes := doorkeeper.Nodes{TLSFirst: c.NATSTLSFirst, RequireTLS: c.NATSCA+c.NATSCert != ""}
	urls, err := setting.List(c.NATSURL)
	if len(urls) == 0 {
		return nodes, cmp.Or(err, errors.New("name at least one node"))
	}
	for i, text := range urls {
		u, err := setting.NATSURL(text)
		if err != nil || u.Scheme != "nats" && u.Scheme != "tls" {
			return nodes, fmt.Errorf("URL %d of %d must look like nats://host:4222 or tls://host:4222", i+1, len(urls))
		}
		nodes.RequireTLS = nodes.RequireTLS || u.Scheme == "tls"
		nodes.Addresses = append(nodes.Addresses, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "4222")))
	}
	return nodes, nil
}

// nodeTLS returns what makes the settings for one connection, from the files as they are then.
func (c *doorkeeperCommand) nodeTLS(log *slog.Logger) (_ func() *tls.Config, err error) {
	var authorities *certificate.Files[*x509.CertPool]
	var pair *certificate.Files[*tls.Certificate]
	if c.NATSCA != "" {
		authorities, err = certificate.OpenAuthorities(c.NATSCA, log)
		if err != nil {
			return nil, fmt.Errorf("--nats-ca: %w", err)
		}
	}
	if c.NATSCert != "" {
		pair, err = certificate.OpenPair(c.NATSCert, c.NATSKey, log)
		if err != nil {
			return nil, fmt.Errorf("--nats-cert and --nats-key: %w", err)
		}
	}
	return func() *tls.Config {
		config := &tls.Config{MinVersion: tls.VersionTLS12}
		if authorities != nil {
			config.RootCAs = authorities.Current()
		}
		if pair != nil {
			config.Certificates = []tls.Certificate{*pair.Current()}
		}
		return config
	}, nil
}
