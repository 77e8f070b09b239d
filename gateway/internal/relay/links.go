package relay

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/address"
)

// routes caches the root's live links for one state.
type routes struct {
	state   *accounts.State
	byMount map[string]accounts.Route
}

// route finds the link behind an address under a reserved app, and what the
// other root calls that address.
func (r *Relay) route(addr string) (route accounts.Route, farAddress string, live bool) {
	state := r.cfg.Store.State()
	app, rest, _ := strings.Cut(addr, "/")
	name, tail, _ := strings.Cut(rest, "/")
	if app == address.Scopes {
		route, live = state.Collected(r.name, name)
		return route, tail, live
	}
	cached := r.routes.Load()
	if cached == nil || cached.state != state {
		cached = &routes{state: state, byMount: state.Routes(r.name, time.Now())}
		r.routes.Store(cached)
	}
	mount := addr[:min(len(app)+1+len(name), len(addr))]
	route, live = cached.byMount[mount]
	return route, route.Prefix + addr[len(mount):], live
}

// rootName returns the root that has an account, or the key of an outside one.
func (r *Relay) rootName(account string) string {
	if name, managed := r.cfg.Store.State().RootOf(account); managed {
		return name.String()
	}
	return account
}

// callerAccount reads the header that NATS appends to a message that crosses a
// service link. It returns "" if there is none that can be relied on.
func callerAccount(msg *nats.Msg) string {
	values := msg.Header["Nats-Request-Info"]
	if len(values) == 0 {
		return ""
	}
	// The client library stops reading headers at an empty line, and splits them
	// at a bare newline. A caller could use both to put a forgery where NATS does
	// not look and hide the true header behind it. Then at least that header's
	// bytes are missing from what was parsed.
	const shortestTrueHeader = len(`Nats-Request-Info: {"acc":""}`) + 56
	unparsed := msg.Size() - len(msg.Subject) - len(msg.Reply) - len(msg.Data) - len("NATS/1.0\n\n")
	for name, list := range msg.Header {
		if name == "Status" || name == "Description" {
			continue // the library may have made these from fewer bytes, in the first line
		}
		for _, value := range list {
			unparsed -= len(name) + len(":\n") + len(value)
		}
	}
	var info struct {
		Account string `json:"acc"`
	}
	if unparsed >= shortestTrueHeader || json.Unmarshal([]byte(values[len(values)-1]), &info) != nil {
		return ""
	}
	return info.Account
}
