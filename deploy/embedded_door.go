package deploy

import (
	"cmp"
	"log/slog"
	"net"
	"net/url"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/scopewire/scopewire/internal/certificate"
	"github.com/scopewire/scopewire/internal/doorkeeper"
	"github.com/scopewire/scopewire/internal/origin"
)

// door checks the settings of the direct door, and opens nothing.
func (cfg *EmbeddedConfig) door(log *slog.Logger) (door doorkeeper.Config, err error) {
	door.Log = log
	for _, address := range []string{cfg.Listen, cfg.WebSocketListen} {
		if _, err := natsListen(address); err != nil {
			return door, err
		}
	}
	var origins []string
	for _, text := range cfg.AllowedOrigins {
		if page, err := url.Parse(text); err == nil && page.Host != "" {
			text = page.Scheme + "://" + page.Host // a page's whole address stands for its origin, as in NATS
		}
		origins = append(origins, text)
	}
	door.Origins, err = origin.Parse(origins)
	if err == nil && cfg.TLSCert != "" {
		door.TLS, err = certificate.Server(cfg.TLSCert, cfg.TLSKey, log)
	}
	return door, err
}

// openDoor puts a doorkeeper on the ports for direct clients.
func (cfg *EmbeddedConfig) openDoor(door doorkeeper.Config, srv *server.Server) (*doorkeeper.Doorkeeper, error) {
	if own := srv.Addr(); own != nil {
		door.Nodes = doorkeeper.Nodes{Addresses: []string{own.String()}, InProcess: true}
	}
	if err := door.Listen(cfg.Listen, cfg.WebSocketListen); err != nil {
		return nil, err
	}
	return doorkeeper.Start(door), nil
}

// dialable gives a listener's URL the host that was asked for, or loopback for every interface.
// A certificate is made out to that name, and not to the address that it stands for.
func dialable(listener, asked string) string {
	u, err := url.Parse(listener)
	if err != nil || listener == "" {
		return listener
	}
	host, _, _ := net.SplitHostPort(asked) // it has been listened on
	if net.ParseIP(host).IsUnspecified() {
		host = ""
	}
	u.Host = net.JoinHostPort(cmp.Or(host, loopback), u.Port())
	return u.String()
}
