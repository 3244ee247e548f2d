// Package gateway is a supervisor's HTTP address: its probes, and the way in to its gears' own endpoints.
package gateway

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorilla/mux"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/supervisor"
)

// DefaultAddress is Bento's port, on loopback.
const DefaultAddress = "127.0.0.1:4195"

type gateway struct {
	sup    *supervisor.Supervisor
	guard  guard
	probes map[string]http.HandlerFunc
	// open carries anybody's requests that a relay cannot, and admitted those that have passed the guard.
	open, admitted *httputil.ReverseProxy
	routes         atomic.Pointer[routes]
}

// routes are the gears' endpoints in one generation of the scenario.
type routes struct {
	router *mux.Router
	// literal has the router's choice for each path that has no variable, as asking it is slow.
	literal    map[string]http.Handler
	generation uint64
}

// Serve answers on listener until the returned server is shut down. A token
// takes the place of all other checks on who may use guarded endpoints.
func Serve(listener net.Listener, sup *supervisor.Supervisor, token string) *http.Server {
	g := &gateway{sup: sup, guard: guard{token: token}}
	g.open, g.admitted = g.newProxy(false), g.newProxy(true)
	g.probes = probesOf(sup)
	server := &http.Server{Handler: g, ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = server.Serve(listener) }()
	return server
}

func (g *gateway) newProxy(admitted bool) *httputil.ReverseProxy {
	return &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.Header.Set(engine.CallerHeader, r.In.RemoteAddr)
			if r.Out.Header.Del(engine.AdmittedHeader); admitted {
				r.Out.Header.Set(engine.AdmittedHeader, "1")
			}
			if g.guard.bearsToken(r.In) {
				r.Out.Header.Del("Authorization") // An http_server would copy it into its messages.
			}
			for _, name := range forwardingHeaders {
				if values := r.In.Header[name]; values != nil {
					r.Out.Header[name] = values // The gear sees what it would have seen on an address of its own.
				}
			}
		},
		Transport: &http.Transport{
			DialContext: g.dial, MaxIdleConnsPerHost: maxIdle, IdleConnTimeout: gearIdleTimeout, DisableCompression: true,
			DisableKeepAlives: admitted, // A change must not be sent down a connection to a worker that has just died.
		},
		ErrorLog: log.New(io.Discard, "", 0), BufferPool: copyBuffers{},
	}
}

// copyBuffers spares the proxy a new 32 KiB for each response.
type copyBuffers struct{}

var copyBufferPool = sync.Pool{New: func() any { return new([32 << 10]byte) }}

func (copyBuffers) Get() []byte    { return copyBufferPool.Get().(*[32 << 10]byte)[:] }
func (copyBuffers) Put(buf []byte) { copyBufferPool.Put((*[32 << 10]byte)(buf)) }

// dial takes a gear's name for a host.
func (g *gateway) dial(ctx context.Context, _, address string) (net.Conn, error) {
	gear, _, _ := net.SplitHostPort(address)
	return g.sup.DialGear(ctx, gear)
}

func (g *gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if probe := g.probes[r.URL.Path]; probe != nil {
		probe(w, r)
		return
	}
	current, generation := g.routes.Load(), g.sup.Generation()
	if current == nil || current.generation != generation {
		current = g.newRoutes(generation)
		g.routes.Store(current)
	}
	if handler := current.literal[r.URL.Path]; handler != nil {
		handler.ServeHTTP(w, r)
	} else {
		current.router.ServeHTTP(w, r)
	}
}

func (g *gateway) newRoutes(generation uint64) *routes {
	made := &routes{router: mux.NewRouter(), literal: map[string]http.Handler{}, generation: generation}
	relays := map[string]*relay{}
	for _, next := range routesOf(g.sup.Endpoints()) {
		if relays[next.gear] == nil {
			dial := func(ctx context.Context) (net.Conn, error) { return g.sup.DialGear(ctx, next.gear) }
			relays[next.gear] = &relay{gear: next.gear, guard: g.guard, pool: pool{dial: dial}}
		}
		full := next.prefix + next.Path
		if route := made.router.NewRoute().Handler(g.handler(next, relays[next.gear])); strings.HasSuffix(full, "/") {
			route.PathPrefix(full)
		} else {
			route.Path(full)
		}
		// The first route that matches wins, so those to come cannot change this. The router redirects an unclean path.
		var match mux.RouteMatch
		if full == path.Clean(full) && made.router.Match(&http.Request{URL: &url.URL{Path: full}}, &match) {
			made.literal[full] = match.Handler
		}
	}
	return made
}

// route is one way to an endpoint: bare, or behind its gear's prefix.
type route struct {
	prefix, gear string
	supervisor.Endpoint
}

// routesOf returns routes in the order in which they are to be tried.
func routesOf(endpoints map[string][]supervisor.Endpoint) (all []route) {
	owners := map[string][]string{}
	for gear, served := range endpoints {
		if slices.ContainsFunc(served, func(e supervisor.Endpoint) bool { return e.Guarded }) {
			// An http_server that is posted later may choose any path.
			served = append(slices.Clone(served), supervisor.Endpoint{Path: "/"})
		}
		for _, endpoint := range served {
			if all = append(all, route{"/gears/" + gear, gear, endpoint}); !slices.Contains(owners[endpoint.Path], gear) {
				owners[endpoint.Path] = append(owners[endpoint.Path], gear)
			}
		}
	}
	for _, r := range slices.Clone(all) {
		// A gear that asks for / itself has it before one that might.
		asked := slices.DeleteFunc(slices.Clone(owners[r.Path]), func(gear string) bool {
			return r.Path == "/" && !slices.Contains(endpoints[gear], r.Endpoint)
		})
		if r.prefix = ""; len(owners[r.Path]) == 1 || slices.Equal(asked, []string{r.gear}) {
			all = append(all, r)
		}
	}
	// No wildcard hides the dynamic API or another gear's prefix, and no prefix hides what is beneath it.
	slices.SortFunc(all, func(a, b route) int {
		return cmp.Or(trueFirst(a.Guarded, b.Guarded), len(b.prefix)-len(a.prefix), len(b.Path)-len(a.Path), strings.Compare(a.Path, b.Path))
	})
	return all
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

func (g *gateway) handler(to route, quick *relay) http.Handler {
	return http.StripPrefix(to.prefix, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		proxy := g.open
		if to.Guarded {
			if proxy = g.admitted; !g.guard.admits(w, r) {
				return
			}
		}
		if !g.hasWorker(w, to.gear) {
			return
		}
		if !to.Guarded && isPlain(r) {
			quick.ServeHTTP(w, r)
			return
		}
		r = r.Clone(r.Context())
		r.URL.Scheme, r.URL.Host = "http", to.gear
		proxy.ServeHTTP(w, r)
	}))
}

// hasWorker answers for a gear that has none coming: a request that waited for one would be served long after its caller had left.
func (g *gateway) hasWorker(w http.ResponseWriter, name string) bool {
	if state := g.sup.StateOf(name); state == supervisor.Stopped || state == supervisor.Finished || state == supervisor.Failed {
		http.Error(w, fmt.Sprintf("gear %q is %s", name, state), http.StatusServiceUnavailable)
		return false
	}
	return true
}
