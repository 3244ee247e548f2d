// Package gateway is a supervisor's HTTP address: its probes, and the way in to its gears' own endpoints.
package gateway

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gorilla/mux"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/supervisor"
)

// DefaultAddress is Bento's port, on loopback.
const DefaultAddress = "127.0.0.1:4195"

// gearIdleTimeout is short because a worker that is leaving waits for us to hang up.
// If it hung up itself, it could do so on a request that was just on its way.
const gearIdleTimeout = 100 * time.Millisecond

type gateway struct {
	sup    *supervisor.Supervisor
	proxy  *httputil.ReverseProxy
	router atomic.Pointer[generationRouter]
}

// generationRouter has the routes of the gears as one reload left them.
type generationRouter struct {
	http.Handler
	generation uint64
}

func (g *gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	router, generation := g.router.Load(), g.sup.Generation()
	if router == nil || router.generation != generation {
		router = &generationRouter{g.routes(), generation}
		g.router.Store(router)
	}
	router.ServeHTTP(w, r)
}

// Serve answers on listener until the returned server is shut down.
func Serve(listener net.Listener, sup *supervisor.Supervisor) *http.Server {
	g := &gateway{sup: sup}
	quiet := log.New(io.Discard, "", 0)
	g.proxy = &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.Header.Set(engine.CallerHeader, r.In.RemoteAddr)
			for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
				if values := r.In.Header[name]; values != nil {
					r.Out.Header[name] = values // The gear sees what it would have seen on an address of its own.
				}
			}
		},
		Transport: &http.Transport{DialContext: g.dial, MaxIdleConnsPerHost: 256, IdleConnTimeout: gearIdleTimeout, DisableCompression: true},
		ErrorLog:  quiet,
	}
	server := &http.Server{Handler: g, ReadHeaderTimeout: time.Minute, ErrorLog: quiet}
	go func() { _ = server.Serve(listener) }()
	return server
}

// dial takes a gear's name for a host.
func (g *gateway) dial(ctx context.Context, _, address string) (net.Conn, error) {
	gear, _, _ := net.SplitHostPort(address)
	return g.sup.DialGear(ctx, gear)
}

func (g *gateway) routes() http.Handler {
	router := mux.NewRouter()
	router.HandleFunc("/ping", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "pong") })
	addProbes(router, g.sup)

	endpoints := g.sup.Endpoints()
	owners := map[string][]string{}
	for gear, served := range endpoints {
		for _, endpoint := range served {
			if !slices.Contains(owners[endpoint.Path], gear) {
				owners[endpoint.Path] = append(owners[endpoint.Path], gear)
			}
		}
	}
	type route struct {
		prefix, gear string
		supervisor.Endpoint
	}
	var routes []route
	for gear, served := range endpoints {
		for _, endpoint := range served {
			if routes = append(routes, route{"/gears/" + gear, gear, endpoint}); len(owners[endpoint.Path]) == 1 {
				routes = append(routes, route{"", gear, endpoint})
			}
		}
	}
	// The longest first, so that a prefix hides nothing beneath it.
	slices.SortFunc(routes, func(a, b route) int { return len(b.prefix+b.Path) - len(a.prefix+a.Path) })
	for _, r := range routes {
		handler := http.StripPrefix(r.prefix, g.forwardTo(r.gear))
		if r.Guarded {
			continue
		}
		if strings.HasSuffix(r.Path, "/") {
			router.PathPrefix(r.prefix + r.Path).Handler(handler)
		} else {
			router.Path(r.prefix + r.Path).Handler(handler)
		}
	}
	return router
}

func (g *gateway) forwardTo(gear string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r = r.Clone(r.Context())
		r.URL.Scheme, r.URL.Host = "http", gear
		g.proxy.ServeHTTP(w, r)
	})
}
