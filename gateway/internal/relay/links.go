package relay

import (
	"strings"
	"time"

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
