package bento

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/felixge/httpsnoop"
	"github.com/gorilla/handlers"
	"github.com/gorilla/mux"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
)

// responsePatience is how long a server that is closing waits for the responses under way.
const responsePatience = time.Second

// routes gathers the HTTP handlers that the engine registers, and serves them.
type routes struct {
	// constructed is closed when the engine registers /ready, the last thing that it does in starting.
	constructed chan struct{}

	servers []*http.Server
	door    door
	// offering counts the batches that an http_server output has for its callers.
	offering atomic.Int64

	mu       sync.RWMutex
	ready    http.HandlerFunc
	handlers map[string]http.HandlerFunc
	// routers has one entry for each server's prefix. It is emptied when a handler is added.
	routers map[string]*mux.Router
}

func newRoutes() *routes {
	return &routes{constructed: make(chan struct{}), handlers: map[string]http.HandlerFunc{}, routers: map[string]*mux.Router{}}
}

// HandleFunc implements service.HTTPMultiplexer. A path may be registered again, at any time.
func (r *routes) HandleFunc(path string, handler func(http.ResponseWriter, *http.Request)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if path == "/ready" {
		if r.ready == nil {
			close(r.constructed)
		}
		r.ready = handler
		return
	}
	r.handlers[path] = handler
	clear(r.routers)
}

// router returns the routes of the server with the given prefix. The engine's handlers need gorilla's path variables.
func (r *routes) router(prefix string) *mux.Router {
	r.mu.RLock()
	router := r.routers[prefix]
	r.mu.RUnlock()
	if router != nil {
		return router
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	served := map[string]http.HandlerFunc{}
	for registered, handler := range r.handlers {
		if owner, path := config.SplitServerPath(registered); owner == prefix {
			served[path] = handler
		}
	}
	r.routers[prefix] = newRouter(served)
	return r.routers[prefix]
}

// newRouter takes handlers by path. One that ends in a slash also gets the paths beneath it that no other has.
func newRouter(served map[string]http.HandlerFunc) *mux.Router {
	router := mux.NewRouter()
	for _, path := range slices.Backward(slices.Sorted(maps.Keys(served))) {
		if route := router.NewRoute().Handler(served[path]); strings.HasSuffix(path, "/") {
			route.PathPrefix(path)
		} else {
			route.Path(path)
		}
	}
	return router
}

func (r *routes) handler(prefix string, maxMessage int) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.ContentLength > int64(maxMessage) {
			http.Error(w, fmt.Sprintf("the body is over the limit of %d bytes", maxMessage), http.StatusRequestEntityTooLarge)
			return
		}
		request.Body = http.MaxBytesReader(w, request.Body, int64(maxMessage))
		r.router(prefix).ServeHTTP(hideRefusals(w), request)
	})
}

// listen serves the gear's own addresses, and the socket that its supervisor forwards to.
func (r *routes) listen(plan *config.Plan, maxMessage int, wrap func(http.Handler) http.Handler) error {
	for i, server := range plan.Servers {
		listener, err := listenOn(server)
		if err != nil {
			return err
		}
		r.serve(listener, r.ownHandler(server, config.ServerPrefix(i), maxMessage))
	}
	if len(plan.Endpoints) == 0 {
		return nil
	}
	socket := os.NewFile(engine.ListenerFD, "gear socket")
	defer socket.Close()
	listener, err := net.FileListener(socket)
	if err == nil {
		r.serve(listener, behindProxy(wrap(r.handler("", maxMessage))))
	}
	return err
}

func (r *routes) ownHandler(server config.Server, prefix string, maxMessage int) http.Handler {
	return withCORS(server, r.handler(prefix, maxMessage))
}

func withCORS(server config.Server, handler http.Handler) http.Handler {
	if server.Origins != nil {
		methods := handlers.AllowedMethods([]string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"})
		handler = handlers.CORS(handlers.AllowedOrigins(server.Origins), methods)(handler)
	}
	return handler
}

func listenOn(server config.Server) (net.Listener, error) {
	var secure *tls.Config
	if server.CertFile != "" || server.KeyFile != "" {
		certificate, err := tls.LoadX509KeyPair(server.CertFile, server.KeyFile)
		if err != nil {
			return nil, hint.Wrap(fmt.Errorf("http_server: %w", err), "name a certificate in cert_file and its key in key_file, both as PEM")
		}
		secure = &tls.Config{Certificates: []tls.Certificate{certificate}, NextProtos: []string{"h2", "http/1.1"}}
	}
	listener, err := net.Listen("tcp", server.Address)
	if err != nil {
		return nil, hint.Wrap(fmt.Errorf("http_server: %w", err), "choose another address, or stop what uses this one")
	} else if secure != nil {
		listener = tls.NewListener(listener, secure)
	}
	return listener, nil
}

func (r *routes) serve(listener net.Listener, handler http.Handler) {
	r.servers = append(r.servers, r.door.serve(listener, handler))
}

// shutDown lets the responses that are under way go out.
func (r *routes) shutDown() {
	ctx, cancel := context.WithTimeout(context.Background(), responsePatience)
	defer cancel()
	for _, server := range r.servers {
		_ = server.Shutdown(ctx)
	}
}

// behindProxy restores the caller's address, which the supervisor passes in a header.
func behindProxy(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		request.RemoteAddr = request.Header.Get(engine.CallerHeader)
		request.Header.Del(engine.CallerHeader)
		next.ServeHTTP(w, request)
	})
}

// hideRefusals turns the engine's answer to a refused message, a 502 with the error's text, into a bare 500.
func hideRefusals(w http.ResponseWriter) http.ResponseWriter {
	hidden := false
	return httpsnoop.Wrap(w, httpsnoop.Hooks{
		WriteHeader: func(next httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc {
			return func(code int) {
				// http.Error sets this header, and a sync_response with a status of its own does not.
				if hidden = code == http.StatusBadGateway && w.Header().Get("X-Content-Type-Options") != ""; hidden {
					code = http.StatusInternalServerError
					w.Header().Del("Content-Encoding")
				}
				next(code)
			}
		},
		Write: func(next httpsnoop.WriteFunc) httpsnoop.WriteFunc {
			return func(body []byte) (int, error) {
				if hidden {
					return len(body), nil
				}
				return next(body)
			}
		},
	})
}

// outputConnected reports whether all of the engine's outputs are connected. One that waits for a caller is not.
func (r *routes) outputConnected() bool {
	count, down := r.outputs()
	return count > 0 && down == nil && r.offering.Load() == 0
}

// outputs asks the engine how many outputs it has, and for the paths of those that are not connected.
func (r *routes) outputs() (count int, down []string) {
	r.mu.RLock()
	ready := r.ready
	r.mu.RUnlock()
	response := httptest.NewRecorder()
	ready(response, httptest.NewRequest(http.MethodGet, "/ready", nil))
	var report struct {
		Statuses []struct {
			Path      string
			Connected bool
		}
	}
	_ = json.Unmarshal(response.Body.Bytes(), &report)
	for _, status := range report.Statuses {
		if !strings.HasPrefix(status.Path, "input") {
			if count++; !status.Connected {
				down = append(down, status.Path)
			}
		}
	}
	return count, down
}
