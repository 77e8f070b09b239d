// Package api serves the gateway's HTTP API. Every route is a row of one table,
// from which come its authorisation, its handler and its OpenAPI description.
package api

import (
	"cmp"
	"context"
	"crypto/sha256"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"golang.org/x/time/rate"

	"github.com/scopewire/scopewire/accounts"
	"github.com/scopewire/scopewire/gateway/internal/guard"
	"github.com/scopewire/scopewire/gateway/internal/oidc"
	"github.com/scopewire/scopewire/gateway/internal/root"
	"github.com/scopewire/scopewire/internal/fault"
	"github.com/scopewire/scopewire/internal/limit"
	"github.com/scopewire/scopewire/internal/origin"
)

// Config is what New needs. Only Roots is required.
type Config struct {
	// Roots is asked about a root only once the caller's key is known to reach it.
	Roots *root.Set
	// AdminKeys holds the current admin key, and the previous one during a rotation.
	AdminKeys      []string
	Origins        origin.List
	TrustedProxies []netip.Prefix
	Brake          *guard.Brake
	Metrics        http.Handler
	// PrivateTargets are where an identity provider that an API key named may be.
	PrivateTargets []netip.Prefix
	// Pprof serves /debug/pprof/ to the admin key.
	Pprof   bool
	Version string
	Log     *slog.Logger
}

// API is the HTTP API of one gateway.
type API struct {
	cfg       Config
	store     *accounts.Store
	roots     *root.Set
	adminKeys []digest
	routes    []route
	openAPI   func() ([]byte, error)
	verifier  *oidc.Verifier
	exchanges *limit.Shares        // by root
	readTurns *limit.Shares        // by root or project
	rates     *limit.Rates[digest] // of POST /v1/publish, by key
	intake    *intake
	mounted   map[*http.ServeMux]bool
	serving   sync.RWMutex // read-locked by every call that needs control state
	closed    bool         // under serving

	// exchangeBrake is apart from Config.Brake, because it stops valid id tokens too.
	exchangeBrake *guard.Brake
	failureLines  *rate.Limiter
	// transfers ends at Close, which would otherwise wait for a whole backup.
	transfers    context.Context
	endTransfers context.CancelFunc
}

type digest = [sha256.Size]byte

// New returns an API to mount with Public and Admin.
func New(cfg Config) *API {
	const ratedKeys = 100_000
	cfg.Log = cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	cfg.Brake = cmp.Or(cfg.Brake, guard.NewBrake())
	a := &API{
		cfg: cfg, store: cfg.Roots.Store, roots: cfg.Roots, verifier: oidc.New(cfg.Log, cfg.PrivateTargets),
		intake: newIntake(), exchanges: newExchanges(), readTurns: newReadTurns(), mounted: map[*http.ServeMux]bool{},
	}
	a.exchangeBrake, a.failureLines = guard.NewBrake(), rate.NewLimiter(1, 10)
	a.transfers, a.endTransfers = context.WithCancel(context.Background())
	a.rates = limit.NewRates[digest](batchRate, batchRate, ratedKeys)
	for _, key := range cfg.AdminKeys {
		if key != "" {
			a.adminKeys = append(a.adminKeys, sha256.Sum256([]byte(key)))
		}
	}
	a.routes = slices.Concat(a.systemRoutes(), archiveRoutes(), projectRoutes(), memberRoutes(), keyRoutes(), tokenRoutes(), exchangeRoutes(), publishRoutes(), rootRoutes(),
		grantRoutes(), connectionRoutes(), banRoutes(), erasureRoutes(), webhookRoutes(), jobRoutes(), usageRoutes(), storageRoutes(), linkRoutes(),
		auditRoutes(), cellRoutes())
	a.startCountsAtZero()
	a.openAPI = sync.OnceValues(a.describe)
	return a
}

// Public adds the routes for browsers and publishers, and the probes.
func (a *API) Public(mux *http.ServeMux) { a.mount(mux, publicListener) }

// Admin adds all other routes, and the probes. It may get the same mux as Public.
func (a *API) Admin(mux *http.ServeMux) { a.mount(mux, adminListener) }

// Close waits for the calls in progress. Later ones get shutting_down.
func (a *API) Close() {
	a.endTransfers()
	a.serving.Lock()
	defer a.serving.Unlock()
	a.closed = true
}

func (a *API) mount(mux *http.ServeMux, on listener) {
	first := !a.mounted[mux]
	a.mounted[mux] = true
	for i := range a.routes {
		if rt := &a.routes[i]; rt.on == on || rt.on == everyListener && first {
			mux.HandleFunc(rt.pattern, func(w http.ResponseWriter, r *http.Request) { a.serve(rt, w, r) })
		}
	}
	if first {
		mux.HandleFunc(fallbackPattern, func(w http.ResponseWriter, r *http.Request) { noRoute(mux, w, r) })
	}
}

const fallbackPattern = "/v1/"

// noRoute answers what the mux would answer in plain text.
func noRoute(mux *http.ServeMux, w http.ResponseWriter, r *http.Request) {
	var allowed []string
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		if _, pattern := mux.Handler(&http.Request{Method: method, Host: r.Host, URL: r.URL}); strings.HasPrefix(pattern, method+" "+fallbackPattern) {
			allowed = append(allowed, method)
		}
	}
	if len(allowed) == 0 {
		writeProblem(w, fault.New(fault.NotFound, "there is no such route at this address: GET /openapi.json lists the routes, and --admin-listen moves most of them"))
		return
	}
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	err := fault.New(fault.MethodNotAllowed, "this route takes %s", strings.Join(allowed, ", "))
	if r.URL.Path == batchPath {
		writeBatchError(w, err, nil)
		return
	}
	writeProblem(w, err)
}
