package gateway

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/gateway/internal/guard"
	"github.com/scopewire/scopewire/internal/atomicfile"
	"github.com/scopewire/scopewire/internal/origin"
	"github.com/scopewire/scopewire/internal/setting"
)

// Config describes a gateway. The zero value of each field is the safe choice;
// only DataDir, or NATSURL with KeysFile and AdminKey, is required.
type Config struct {
	// DataDir holds the keys and storage of the embedded NATS.
	DataDir string
	// NATSListen and NATSWebSocketListen open the embedded NATS's direct door at
	// HOST:PORT. Empty leaves a port closed.
	NATSListen, NATSWebSocketListen string
	// NATSLeafListen is the same for leaf nodes.
	NATSLeafListen string
	// NATSListenCert and NATSListenKey are PEM files that turn on TLS for all three.
	NATSListenCert, NATSListenKey string

	// NATSURL lists the nodes of an external cluster, with commas, and replaces the
	// embedded NATS. KeysFile is the gateway.keys that scopewire init wrote.
	NATSURL, KeysFile string
	// NATSCA, NATSCert and NATSKey are PEM files for TLS to that cluster.
	NATSCA, NATSCert, NATSKey string
	// NATSPublicURLs are where direct clients should connect, such as at doorkeepers. Mints name
	// them instead of NATSURL or NATSListen. Write CELL=URL for one that serves a single cell.
	NATSPublicURLs []string

	// AcceptStateLoss is the code from a refusal to start on control state that has
	// lost changes. With it, New goes on with what is left, and ends the minted tokens
	// of the roots that remain.
	AcceptStateLoss string

	// StorageBudget is the most bytes that all roots' stored data may take. Near it, the
	// biggest roots' writes are refused. The default, and the most that counts, is what
	// JetStream may store less a reserve for control state and claims.
	StorageBudget int64
	// MaxHistoryTopics is how many different topics with history one root's clients may
	// subscribe to on this gateway. A wildcard counts as one. The default is 100,000.
	MaxHistoryTopics int

	// AdminKey has at least 24 characters. If it is empty, one is made at first
	// start and kept in DataDir as admin.key.
	AdminKey string
	// PreviousAdminKey goes on working while callers move to a new AdminKey.
	PreviousAdminKey string

	// Projects are applied at start, each unless that very document was before.
	Projects []*accounts.Document

	// AuthFile is NoLag's static auth file. It is read again when it changes.
	AuthFile string
	// AuthURL and AuthSecret name NoLag's HTTP auth backend. AuthRecheck is how
	// often it is asked about each connection; the default is 30 s.
	AuthURL, AuthSecret string
	AuthRecheck         time.Duration

	// EnforceClaims applies to projects that do not set enforceClaims.
	EnforceClaims bool
	// AllowedOrigins lists the pages that may connect, such as https://app.example.com or
	// https://*.example.com. Empty admits all.
	AllowedOrigins []string
	// TrustedProxies lists the addresses and ranges whose X-Forwarded-For is believed.
	TrustedProxies []string
	// WebhookAllow lists the private addresses and ranges that webhooks may call,
	// and at which an identity provider that an API key named may be.
	WebhookAllow []string
	// Pprof serves /debug/pprof/ to the admin key.
	Pprof bool

	// Name tells this gateway from others in answers and logs, and must stay the
	// same across restarts. The default is the host name.
	Name string
	// Version is shown in the OpenAPI document.
	Version string
	// Log defaults to slog.Default().
	Log *slog.Logger
}

const (
	minAdminKey  = 24
	adminKeyFile = "admin.key"
	headFile     = "state-head"
)

// Validate reports what is wrong with the settings, without touching anything.
func (c *Config) Validate() error {
	_, err := c.parse()
	return err
}

// settings is a Config with its defaults filled in and its lists parsed.
type settings struct {
	Config
	origins               origin.List
	proxies, webhookAllow []netip.Prefix
	publicURLs            map[string][]string
}

func (c *Config) parse() (s settings, err error) {
	s.Config = *c
	c = &s.Config
	if err := c.clean(); err != nil {
		return s, err
	}
	host, _ := os.Hostname() // a name is only a label
	s.Name, s.Log, s.AuthRecheck = cmp.Or(c.Name, host, "gateway"), cmp.Or(c.Log, slog.Default()), cmp.Or(c.AuthRecheck, 30*time.Second)
	external := c.NATSURL != ""
	switch {
	case external && c.KeysFile == "":
		return s, errors.New("an external NATS needs --keys: the gateway.keys that scopewire init wrote")
	case external && c.AdminKey == "":
		return s, errors.New("an external NATS needs --admin-key, so that every gateway has the same one")
	case external && c.NATSLeafListen != "":
		return s, errors.New("--nats-leaf-listen is for the embedded NATS: an external one takes leaf nodes itself, as init --leaf-port sets up")
	case !external && c.KeysFile+c.NATSCA+c.NATSCert+c.NATSKey != "":
		return s, errors.New("--keys, --nats-ca, --nats-cert and --nats-key need --nats-url")
	case !external && c.DataDir == "":
		return s, errors.New("the embedded NATS needs a data folder")
	case (c.NATSCert == "") != (c.NATSKey == ""):
		return s, errors.New("--nats-cert and --nats-key go together")
	case c.AdminKey != "" && len(c.AdminKey) < minAdminKey:
		return s, fmt.Errorf("--admin-key or --admin-key-file: an admin key needs at least %d characters", minAdminKey)
	case c.PreviousAdminKey != "" && len(c.PreviousAdminKey) < minAdminKey:
		return s, fmt.Errorf("--previous-admin-key: an admin key needs at least %d characters", minAdminKey)
	case (c.AuthURL == "") != (c.AuthSecret == ""):
		return s, errors.New("--auth-url and --auth-secret go together")
	case c.StorageBudget < 0:
		return s, errors.New("--storage-budget cannot be negative")
	case c.MaxHistoryTopics < 0:
		return s, errors.New("--max-history-topics cannot be negative")
	case s.AuthRecheck < 100*time.Millisecond:
		return s, errors.New("--auth-recheck must be at least 100ms")
	}
	s.publicURLs, err = parsePublicURLs(c.NATSPublicURLs)
	if err != nil {
		return s, fmt.Errorf("--nats-public-url: %w", err)
	}
	s.origins, err = origin.Parse(c.AllowedOrigins)
	if err != nil {
		return s, listError("--allowed-origins", c.AllowedOrigins, err)
	}
	s.proxies, err = guard.ParseProxies(c.TrustedProxies)
	if err != nil {
		return s, listError("--trusted-proxies", c.TrustedProxies, err)
	}
	s.webhookAllow, err = guard.ParseProxies(c.WebhookAllow)
	if err != nil {
		return s, listError("--webhook-allow", c.WebhookAllow, err)
	}
	return s, nil
}

// loadAdminKey reads the key in the data folder, and makes it at first start.
// The embedded NATS's lock on the folder keeps other processes out.
func loadAdminKey(dataDir string, log *slog.Logger) (string, error) {
	path := filepath.Join(dataDir, adminKeyFile)
	key, err := setting.ReadSecret(path)
	if errors.Is(err, fs.ErrNotExist) {
		key = rand.Text() + rand.Text()
		err = atomicfile.Create(path, []byte(key+"\n"))
		if err == nil {
			log.Info("made an admin key", "file", path)
		}
		return key, err
	}
	if err == nil && len(key) < minAdminKey {
		err = fmt.Errorf("it holds fewer than %d characters", minAdminKey)
	}
	if err != nil && !errors.As(err, new(*fs.PathError)) {
		err = fmt.Errorf("%s: %w; delete it to have a new key made", path, err)
	}
	return key, err
}
