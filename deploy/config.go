// Package deploy sets NATS up for Scopewire: a server inside this process, or
// keys and configuration files for stock nats-server nodes. Both come from one
// template, so that what holds on one holds on the other.
package deploy

import (
	"fmt"
	"strings"
	"text/template"
)

// nodeConfig is all that differs between the configurations of NATS nodes.
// An empty field leaves its setting out.
type nodeConfig struct {
	trust
	Name, Storage     string
	Listen, Advertise string
	Monitor           string
	WebSocket         string
	AllowedOrigins    []string
	TLS               tlsFiles // of the client, WebSocket and leaf ports

	// A leaf before nats-server 2.15 hangs up on a node that has no_advertise.
	LeafListen, LeafAdvertise string

	RouteListen, RouteAdvertise string
	RoutePassword               string
	Routes                      []string // HOST:PORT of every node of its cluster
	RouteTLS                    tlsFiles // of the links between cells too
	// OwnRoutes holds the accounts that share their route with no other, each with its placeholder.
	OwnRoutes map[string]string

	Cell, CellListen, CellAdvertise string
	CellPassword                    string
	CellLinks                       []cellLink
	WithoutJetStream                bool
}

type tlsFiles struct{ Cert, Key, CA string }

var configTemplate = template.Must(template.New("nats").Funcs(template.FuncMap{"q": quote}).Parse(
	`# A NATS node for Scopewire. Start it with: nats-server -c THIS_FILE
server_name: {{q .Name}}
{{- with .Listen}}
listen: {{q .}}
{{- end}}
{{- with .Advertise}}
client_advertise: {{q .}}
{{- end}}
{{- with .Monitor}}
# Monitoring asks for no login, so it stays on loopback.
http: {{q .}}
{{- end}}
{{- template "tls" .TLS}}

# A login carries all of a token's grants in one line.
max_control_line: 65536
# NATS cuts off a connection for which this much waits. With its default, a tenant's sudden
# flood can fill the one that all tenants' history shares before a gateway has moved that tenant off it.
max_pending: 128MB

operator: {{q .OperatorJWT}}
system_account: {{q .SystemAccount}}
resolver {
  type: full
  dir: {{q (print .Storage "/jwt")}}
  # Gateways repair a node that has missed an account update, and this is for when none
  # runs. Any difference, even an update under way, has a node read every account again.
  interval: {{if .Cell}}"1h"{{else}}"2m"{{end}}
}
resolver_preload {
  {{.SystemAccount}}: {{q .SystemAccountJWT}}
  {{- range $account, $placeholder := .OwnRoutes}}
  {{$account}}: {{q $placeholder}}
  {{- end}}
}
{{- if not .WithoutJetStream}}

jetstream {
  store_dir: {{q .Storage}}
  # A revocation that was acknowledged must outlast a power cut.
  sync_interval: always
}
{{- end}}
{{- if .WebSocket}}

websocket {
  listen: {{q .WebSocket}}
  {{- with .AllowedOrigins}}
  allowed_origins: [
    {{- range .}}
    {{q .}}
    {{- end}}
  ]
  {{- end}}
  {{- if .TLS.Cert}}
  tls { cert_file: {{q .TLS.Cert}}, key_file: {{q .TLS.Key}} }
  {{- else}}
  no_tls: true
  {{- end}}
}
{{- end}}
{{- if .LeafListen}}

# Other NATS servers join a root here, with a token that was minted for a leaf node.
leafnodes {
  listen: {{q .LeafListen}}
  {{- with .LeafAdvertise}}
  advertise: {{q .}}
  {{- end}}
  {{- if .TLS.Cert}}
  tls { cert_file: {{q .TLS.Cert}}, key_file: {{q .TLS.Key}} }
  {{- end}}
}
{{- end}}
{{- if .Routes}}

# Routes carry the traffic of every account: keep this password secret.
cluster {
  name: {{q (or .Cell "scopewire")}}
  listen: {{q .RouteListen}}
  advertise: {{q .RouteAdvertise}}
  authorization { user: "route", password: {{q .RoutePassword}} }
  {{- template "mutual" .RouteTLS}}
  {{- with .OwnRoutes}}
  # The control and store accounts have routes of their own, which they share with
  # no tenant's account. Every node of this cluster must list the same accounts.
  accounts: [
    {{- range $account, $_ := .}}
    {{q $account}}
    {{- end}}
  ]
  {{- end}}
  # NATS imports these two subjects into every account, and an answer can be aimed at them.
  # This keeps them off the route that revocations take. Each node still answers its own clients.
  permissions { import { deny: ["$SYS.REQ.ACCOUNT.*.CONNZ", "$SYS.REQ.ACCOUNT.*.STATZ"] } }
  routes: [
    {{- range .Routes}}
    {{q (print "nats://route:" $.RoutePassword "@" .)}}
    {{- end}}
  ]
}
{{- end}}
{{- if .Cell}}

# NATS calls the links between cells gateways. They too carry every account's traffic.
gateway {
  name: {{q .Cell}}
  listen: {{q .CellListen}}
  advertise: {{q .CellAdvertise}}
  authorization { user: "cell", password: {{q .CellPassword}} }
  {{- template "mutual" .RouteTLS}}
  # With none, NATS dials a cell that is not listed here without a pause, or gives it up.
  connect_retries: 100000
  {{- with .CellLinks}}
  gateways: [
    {{- range .}}
    {name: {{q .Name}}, urls: [
      {{- range .Nodes}}
      {{q (print "nats://cell:" $.CellPassword "@" .)}}
      {{- end}}
    ]}
    {{- end}}
  ]
  {{- end}}
}
{{- end}}
{{define "mutual"}}{{if .Cert}}
  tls { cert_file: {{q .Cert}}, key_file: {{q .Key}}, ca_file: {{q .CA}} }
{{- end}}{{end}}
{{- define "tls"}}{{if .Cert}}
tls { cert_file: {{q .Cert}}, key_file: {{q .Key}} }
{{- end}}{{end}}`))

func (c *nodeConfig) render() (string, error) {
	var text strings.Builder
	if err := configTemplate.Execute(&text, c); err != nil {
		return "", fmt.Errorf("write the configuration of %s: %w", c.Name, err)
	}
	return text.String(), nil
}

// quote spells any bytes as one string of NATS's configuration language, which
// knows fewer escapes than Go does.
func quote(text string) string {
	var out strings.Builder
	out.WriteByte('"')
	for _, b := range []byte(text) {
		if b < ' ' || b > '~' || b == '"' || b == '\\' {
			fmt.Fprintf(&out, `\x%02x`, b)
		} else {
			out.WriteByte(b)
		}
	}
	out.WriteByte('"')
	return out.String()
}
