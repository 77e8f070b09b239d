//go:build linux

package main

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/netip"

	"github.com/golang-jwt/jwt/v5"
)

// The systems under test.
const (
	scopewire      = "scopewire"
	centrifugo     = "centrifugo"
	centrifugoNATS = "centrifugo-nats"
	natsWebSocket  = "nats"
)

var allSystems = []string{scopewire, centrifugo, centrifugoNATS, natsWebSocket}

// server is a running system, with a token for each connection of its load.
type server struct {
	doors       []*door
	tokens      []string
	topicFormat string
	gateway     *gateway // nil unless the system is Scopewire
}

// connections counts the members of all rooms, and fanout's publisher.
func (l load) connections() int { return l.rooms * l.seats() }

func (l load) seats() int {
	if l.window > 0 {
		return l.members + 1
	}
	return l.members
}

func (t *trial) serve(l load) (*server, error) {
	switch l.system {
	case scopewire:
		return t.serveScopewire(l)
	case natsWebSocket:
		return t.serveNATS(l)
	}
	return t.serveCentrifugo(l)
}

func (t *trial) serveCentrifugo(l load) (*server, error) {
	addr, secret := t.address(), rand.Text()
	config := fields{
		"http_server": fields{"address": "127.0.0.1", "port": netip.MustParseAddrPort(addr).Port()},
		"usage_stats": fields{"disabled": true},
		"log":         fields{"level": "warn"},
		"client":      fields{"token": fields{"hmac_secret_key": secret}},
		"channel":     fields{"without_namespace": fields{"allow_subscribe_for_client": true, "allow_publish_for_client": true}},
		"websocket":   fields{"use_write_buffer_pool": true, "read_buffer_size": 512, "write_buffer_size": 4096},
	}
	if l.system == centrifugoNATS {
		broker := t.address()
		config["broker"] = fields{"enabled": true, "type": "nats", "nats": fields{"url": "nats://" + broker}}
		if err := t.start(broker, t.nats, "-c", t.write("nats.conf", fmt.Appendf(nil, "listen: %q\n", broker))); err != nil {
			return nil, err
		}
	}
	text, err := json.Marshal(config)
	if err != nil {
		return nil, err
	}
	s := &server{
		doors:  []*door{{addr: addr, path: "/connection/websocket", subprotocol: "centrifuge-protobuf", dialect: centrifugoDialect{}}},
		tokens: make([]string, l.connections()), topicFormat: "bench.r%d.events",
	}
	for i := range s.tokens {
		s.tokens[i], err = jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{"sub": actorName(i)}).SignedString([]byte(secret))
		if err != nil {
			return nil, err
		}
	}
	return s, t.start(addr, t.centrifugo, "--config", t.write("centrifugo.json", text))
}

func (t *trial) serveNATS(l load) (*server, error) {
	addr, token := t.address(), rand.Text()
	config := fmt.Appendf(nil, "listen: %q\nauthorization { token: %q }\nwebsocket { listen: %q, no_tls: true }\n", t.address(), token, addr)
	s := &server{doors: []*door{{addr: addr, path: "/", dialect: natsDialect{}}}, topicFormat: "bench.r%d.events"}
	for range l.connections() {
		s.tokens = append(s.tokens, token)
	}
	return s, t.start(addr, t.nats, "-c", t.write("nats.conf", config))
}
