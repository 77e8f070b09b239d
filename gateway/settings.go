package gateway

import (
	"fmt"
	"slices"
	"strings"

	"github.com/scopewire/scopewire/internal/setting"
)

// clean drops the stray white space that settings pick up on their way here. It
// refuses, without quoting them, those that a later error would quote.
func (c *Config) clean() (err error) {
	for _, secret := range []struct {
		flag  string
		value *string
	}{{"--admin-key", &c.AdminKey}, {"--previous-admin-key", &c.PreviousAdminKey}, {"--auth-secret", &c.AuthSecret}} {
		*secret.value, err = setting.Secret(*secret.value)
		if err != nil {
			return fmt.Errorf("%s: %w", secret.flag, err)
		}
	}
	for _, list := range []struct {
		flag  string
		items *[]string
	}{
		{"--allowed-origins", &c.AllowedOrigins}, {"--trusted-proxies", &c.TrustedProxies}, {"--webhook-allow", &c.WebhookAllow},
		{"--nats-public-url", &c.NATSPublicURLs},
	} {
		*list.items, err = setting.List(*list.items)
		if err != nil {
			return fmt.Errorf("%s: %w", list.flag, err)
		}
	}
	for _, file := range [][2]string{
		{"--keys", c.KeysFile}, {"--auth-file", c.AuthFile}, {"--nats-ca", c.NATSCA}, {"--nats-cert", c.NATSCert}, {"--nats-key", c.NATSKey},
		{"--nats-listen-cert", c.NATSListenCert}, {"--nats-listen-key", c.NATSListenKey},
	} {
		if setting.MayBeSecret(file[1]) || strings.HasPrefix(file[1], "{") || strings.Contains(strings.TrimSpace(file[1]), "\n") {
			return fmt.Errorf("%s: there is no such file; give its path, not its content", file[0])
		}
	}
	return c.checkURLs()
}

func (c *Config) checkURLs() error {
	if c.AuthURL != "" {
		if _, err := setting.HTTPURL(c.AuthURL); err != nil {
			return fmt.Errorf("--auth-url %w", err)
		}
	}
	if c.NATSURL == "" {
		return nil
	}
	urls, err := setting.List(strings.Split(c.NATSURL, ","))
	if err == nil {
		err = setting.CheckNATSURLs(urls)
	}
	if err != nil {
		return fmt.Errorf("--nats-url: %w", err)
	}
	return nil
}

// parsePublicURLs sorts URLs by the cell that they name, if any. No URLs give nil.
func parsePublicURLs(list []string) (byCell map[string][]string, _ error) {
	for i, item := range list {
		cell, text, namesCell := strings.Cut(item, "=")
		if !namesCell || strings.Contains(cell, "/") {
			cell, text = "", item
		}
		u, err := setting.NATSURL(strings.TrimSpace(text))
		if err != nil || u.User != nil || u.RawQuery != "" || !slices.Contains([]string{"nats", "tls", "ws", "wss"}, u.Scheme) {
			return nil, fmt.Errorf("URL %d of %d must look like nats://host:4222 or CELL=nats://host:4222, with no user, password or query: every tenant sees it", i+1, len(list))
		}
		if byCell == nil {
			byCell = map[string][]string{}
		}
		cell = strings.TrimSpace(cell)
		byCell[cell] = append(byCell[cell], u.String())
	}
	return byCell, nil
}

// listError names the flag of a list that was refused. It keeps the cause, which
// quotes an item, unless one may be a secret.
func listError(flag string, items []string, cause error) error {
	if i := slices.IndexFunc(items, setting.MayBeSecret); i >= 0 {
		return fmt.Errorf("%s is not valid, and its item %d looks like a secret", flag, i+1)
	}
	return fmt.Errorf("%s: %w", flag, cause)
}
