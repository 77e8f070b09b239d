package doorkeeper

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
)

func readInfo(line []byte, into any) error {
	text, isInfo := bytes.CutPrefix(line, []byte("INFO "))
	if !isInfo || !bytes.HasPrefix(text, []byte("{")) || json.Unmarshal(text, into) != nil {
		return errors.New("it does not greet as a NATS node does")
	}
	return nil
}

// port is how one client sees the doorkeeper.
type port struct {
	own, client netip.AddrPort
	requiresTLS bool
}

// info rewrites a node's INFO line to describe this port. It names no node's address, since a
// client that learnt of the nodes would try them when it reconnects.
func (p port) info(line []byte) ([]byte, error) {
	var fields map[string]json.RawMessage
	if err := readInfo(line, &fields); err != nil {
		return nil, err
	}
	for _, name := range []string{"connect_urls", "ws_connect_urls", "ip", "tls_verify", "tls_available"} {
		delete(fields, name)
	}
	for name, value := range map[string]any{"host": p.own.Addr(), "port": p.own.Port(), "client_ip": p.client.Addr().WithZone(""), "tls_required": p.requiresTLS} {
		fields[name], _ = json.Marshal(value) // these types cannot fail
	}
	text, err := json.Marshal(fields)
	return fmt.Appendf(nil, "INFO %s\r\n", text), err
}
