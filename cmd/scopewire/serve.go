package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/gateway"
	"github.com/scopewire/scopewire/internal/setting"
)

type serveCommand struct {
	Config string `help:"YAML whose keys are the names of these flags. Flags and variables win over it." placeholder:"FILE"`

	Listen      string `default:"127.0.0.1:8080" help:"Address for HTTP and WebSocket." placeholder:"HOST:PORT"`
	AdminListen string `help:"Move the control API, console and metrics to this address." placeholder:"HOST:PORT"`
	TLSCert     string `help:"PEM certificate that turns on TLS." placeholder:"FILE" and:"tls"`
	TLSKey      string `help:"PEM key of that certificate." placeholder:"FILE" and:"tls"`
	DataDir     string `default:"scopewire-data" help:"Folder for keys and the embedded NATS's storage." placeholder:"DIR"`

	AdminKey         string   `help:"At least 24 characters. Default: made at first start, in DIR/admin.key." placeholder:"KEY" xor:"admin"`
	AdminKeyFile     string   `help:"Read the admin key from a file." placeholder:"FILE" xor:"admin"`
	PreviousAdminKey string   `help:"An older admin key that goes on working during a rotation." placeholder:"KEY"`
	Project          []string `help:"Apply a project document at start, unless it was applied before. May repeat." placeholder:"FILE" sep:"none"`

	AuthFile    string        `help:"NoLag's static auth file, reloaded when it changes." placeholder:"FILE"`
	AuthURL     string        `help:"NoLag's HTTP auth backend." placeholder:"URL"`
	AuthSecret  string        `help:"Bearer secret for that backend." placeholder:"SECRET"`
	AuthRecheck time.Duration `default:"30s" help:"How often the backend is asked about each connection."`

	NATSListen     string `name:"nats-listen" default:"127.0.0.1:4222" help:"The embedded NATS's client port, or off." placeholder:"HOST:PORT"`
	NATSWSListen   string `name:"nats-ws-listen" default:"off" help:"The embedded NATS's WebSocket port, or off." placeholder:"HOST:PORT"`
	NATSLeafListen string `name:"nats-leaf-listen" default:"off" help:"The embedded NATS's port for leaf nodes, or off." placeholder:"HOST:PORT"`
	NATSListenCert string `name:"nats-listen-cert" help:"PEM certificate that turns on TLS for those three ports." placeholder:"FILE" and:"nats-tls"`
	NATSListenKey  string `name:"nats-listen-key" help:"PEM key of that certificate." placeholder:"FILE" and:"nats-tls"`
	NATSURL        string `name:"nats-url" help:"Use an external cluster: every node, with commas." placeholder:"URL,..."`
	Keys           string `help:"The gateway.keys that scopewire init wrote." placeholder:"FILE"`
	NATSCA         string `name:"nats-ca" help:"CA of the external cluster." placeholder:"FILE"`
	NATSCert       string `name:"nats-cert" help:"Client certificate for the external cluster." placeholder:"FILE"`
	NATSKey        string `name:"nats-key" help:"Key of that certificate." placeholder:"FILE"`

	NATSPublicURL []string `name:"nats-public-url" help:"Where mints send direct clients, such as to doorkeepers. CELL=URL serves one cell. Default: the NATS that this gateway uses." placeholder:"URL"`

	EnforceClaims  bool     `help:"Enforce claims in every project that does not set enforceClaims."`
	AllowedOrigins []string `help:"Pages that may connect, such as https://app.example.com or https://*.example.com. Default: all." placeholder:"ORIGIN"`
	TrustedProxies []string `help:"Proxies whose X-Forwarded-For is believed." placeholder:"CIDR"`
	WebhookAllow   []string `help:"Private networks that webhooks, and identity providers named by a project key, may be on." placeholder:"CIDR"`

	StorageBudget    string `help:"The most that tenants' stored data may take, such as 10GB or 512MiB. Default: three quarters of what JetStream may store." placeholder:"SIZE"`
	MaxHistoryTopics int    `default:"100000" help:"How many different topics with history one root may subscribe to on this gateway." placeholder:"COUNT"`
	AcceptStateLoss  string `help:"Go on with control state that has lost changes. The refusal to start gives the code." placeholder:"CODE"`

	DrainTime time.Duration `default:"5s" help:"Spread the closing of clients over this long at shutdown."`
	Pprof     bool          `help:"Serve /debug/pprof/ to the admin key."`
	logFlags
}

// logFlags belong to the commands that keep running.
type logFlags struct {
	LogLevel  slog.Level `default:"info" help:"debug, info, warn or error."`
	LogFormat string     `default:"json" enum:"json,text" help:"json or text."`
}

func (c *logFlags) logger(to io.Writer) *slog.Logger {
	options := &slog.HandlerOptions{Level: c.LogLevel}
	if c.LogFormat == "text" {
		return slog.New(slog.NewTextHandler(to, options))
	}
	return slog.New(slog.NewJSONHandler(to, options))
}

func (c *serveCommand) Run(ctx context.Context, s *streams) error {
	log := c.logger(s.stderr)
	cfg, err := c.config(log)
	if err != nil {
		return err
	}
	site := &site{listen: c.Listen, adminListen: c.AdminListen, cert: c.TLSCert, key: c.TLSKey, drainTime: c.DrainTime}
	handler := func(gw *gateway.Gateway) http.Handler {
		if c.AdminListen != "" {
			return gw.PublicHandler()
		}
		return gw
	}
	return site.run(ctx, cfg, handler, func(gw *gateway.Gateway) error {
		nats := gw.NATSURL()
		if c.NATSURL != "" {
			nats = "external" // its URLs may hold secrets
		}
		log.Info("ready", "url", site.url, "adminUrl", site.adminURL, "nats", nats)
		return nil
	})
}

// port turns the flag value "off" into the empty address.
func port(flag string) string {
	if strings.EqualFold(flag, "off") {
		return ""
	}
	return flag
}

// parseBudget reads a size. Its errors do not quote the text, which may be a misplaced secret.
func parseBudget(text string) (int64, error) {
	bytes, err := humanize.ParseBytes(strings.TrimSpace(text))
	switch {
	case strings.Contains(text, ","): // the library would read 1,5GB as 15GB
		return 0, errors.New("write the size without a comma, such as 1500MB or 1.5GB")
	case err != nil || bytes > math.MaxInt64:
		return 0, errors.New("give a positive number and a unit, such as 10GB or 512MiB")
	case bytes < humanize.MByte:
		return 0, errors.New("give at least 1MB, or leave it out for the default; a number without a unit counts bytes")
	}
	return int64(bytes), nil
}

func (c *serveCommand) config(log *slog.Logger) (gateway.Config, error) {
	cfg := gateway.Config{
		DataDir: c.DataDir, NATSListen: port(c.NATSListen), NATSWebSocketListen: port(c.NATSWSListen),
		NATSLeafListen: port(c.NATSLeafListen), NATSListenCert: c.NATSListenCert, NATSListenKey: c.NATSListenKey,
		NATSURL: c.NATSURL, KeysFile: c.Keys, NATSCA: c.NATSCA, NATSCert: c.NATSCert, NATSKey: c.NATSKey, NATSPublicURLs: c.NATSPublicURL,
		AdminKey: c.AdminKey, PreviousAdminKey: c.PreviousAdminKey,
		AuthFile: c.AuthFile, AuthURL: c.AuthURL, AuthSecret: c.AuthSecret, AuthRecheck: c.AuthRecheck,
		EnforceClaims: c.EnforceClaims, AllowedOrigins: c.AllowedOrigins, TrustedProxies: c.TrustedProxies, WebhookAllow: c.WebhookAllow,
		MaxHistoryTopics: c.MaxHistoryTopics, AcceptStateLoss: c.AcceptStateLoss, Pprof: c.Pprof, Log: log,
	}
	if c.AdminKeyFile != "" {
		key, err := setting.ReadSecret(c.AdminKeyFile)
		if err != nil {
			return cfg, fmt.Errorf("--admin-key-file: %w", err)
		}
		if setting.Unexpanded(key) {
			log.Warn("settings", "warning", "--admin-key-file "+setting.UnexpandedWarning)
		}
		cfg.AdminKey = key
	}
	if c.DrainTime < 0 {
		return cfg, usageError{errors.New("--drain-time cannot be negative")}
	}
	if c.MaxHistoryTopics < 1 {
		return cfg, usageError{errors.New("--max-history-topics must be at least 1: it cannot be switched off")}
	}
	if c.StorageBudget != "" {
		var err error
		cfg.StorageBudget, err = parseBudget(c.StorageBudget)
		if err != nil {
			return cfg, usageError{fmt.Errorf("--storage-budget: %w", err)}
		}
	}
	if err := cfg.Validate(); err != nil {
		return cfg, usageError{err}
	}
	files := map[string]string{} // by slug
	for _, path := range c.Project {
		content, err := os.ReadFile(path)
		if err != nil {
			return cfg, fmt.Errorf("--project: %w", err)
		}
		doc, err := accounts.ParseDocument(content)
		if err != nil {
			return cfg, fileFault(path, err)
		}
		if other, taken := files[doc.Slug()]; taken {
			return cfg, fmt.Errorf("%s and %s both describe the project %s: pass one of them", other, path, doc.Slug())
		}
		files[doc.Slug()], cfg.Projects = path, append(cfg.Projects, doc)
	}
	return cfg, nil
}
