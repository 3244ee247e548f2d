// Package serve is a worker's HTTP: the handlers that its components register, and the listeners that lead to them.
package serve

import (
	"context"
	"crypto/tls"
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/felixge/httpsnoop"
	"github.com/gorilla/handlers"
	"github.com/gorilla/mux"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/rewrite"
	"github.com/gearbox-project/gearbox/worker/bento/internal/wslimit"
)

// responsePatience is how long a server that is closing waits for the responses under way.
const responsePatience = time.Second

// Routes gathers the HTTP handlers that the engine registers, and serves them.
type Routes struct {
	maxMessage int
	servers    []*http.Server
	door       Door

	mu       sync.RWMutex
	handlers map[string]http.HandlerFunc
	// routers has one entry for each server's prefix. It is emptied when a handler is added.
	routers map[string]*mux.Router
}

// NewRoutes takes the largest body that a caller may send.
func NewRoutes(maxMessage int) *Routes {
	return &Routes{maxMessage: maxMessage, handlers: map[string]http.HandlerFunc{}, routers: map[string]*mux.Router{}}
}

// Add registers a handler. A path may be registered again, at any time.
func (r *Routes) Add(path string, handler http.HandlerFunc) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.handlers[path] = handler
	clear(r.routers)
}

// Forget removes the handlers of the servers with the given prefixes.
func (r *Routes) Forget(prefixes []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.handlers, func(registered string, _ http.HandlerFunc) bool {
		prefix, _ := rewrite.SplitServerPath(registered)
		return slices.Contains(prefixes, prefix)
	})
	clear(r.routers)
}

// Listen serves the gear's own addresses, and the socket that its supervisor forwards to.
func (r *Routes) Listen(plan *analyse.Plan, wrap func(http.Handler) http.Handler) error {
	for i, server := range plan.Servers {
		listener, err := ListenOn(server)
		if err != nil {
			return err
		}
		r.serve(listener, r.OwnHandler(server, rewrite.ServerPrefix(i)))
	}
	if len(plan.Endpoints) == 0 {
		return nil
	}
	socket := os.NewFile(engine.ListenerFD, "gear socket")
	defer socket.Close()
	listener, err := net.FileListener(socket)
	if err == nil {
		r.serve(listener, behindProxy(wrap(r.Handler(""))))
	}
	return err
}

// CloseDoor lets no more callers in, and returns when those who are inside have been served.
func (r *Routes) CloseDoor() { r.door.Close() }

// Router returns the routes of the server with the given prefix. The engine's handlers need gorilla's path variables.
func (r *Routes) Router(prefix string) *mux.Router {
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
		if owner, path := rewrite.SplitServerPath(registered); owner == prefix {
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

// Handler returns that of the server with the given prefix.
func (r *Routes) Handler(prefix string) http.Handler {
	maxMessage := r.maxMessage
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.ContentLength > int64(maxMessage) {
			http.Error(w, fmt.Sprintf("the body is over the limit of %d bytes", maxMessage), http.StatusRequestEntityTooLarge)
			return
		}
		request.Body = http.MaxBytesReader(w, request.Body, int64(maxMessage))
		r.Router(prefix).ServeHTTP(hideRefusals(wslimit.Writer(w, request, maxMessage)), request)
	})
}

// OwnHandler is Handler for a server with an address of its own.
func (r *Routes) OwnHandler(server analyse.Server, prefix string) http.Handler {
	return withCORS(server, r.Handler(prefix))
}

func withCORS(server analyse.Server, handler http.Handler) http.Handler {
	if server.Origins != nil {
		methods := handlers.AllowedMethods([]string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"})
		handler = handlers.CORS(handlers.AllowedOrigins(server.Origins), methods)(handler)
	}
	return handler
}

// ListenOn opens a server's address.
func ListenOn(server analyse.Server) (net.Listener, error) {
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

func (r *Routes) serve(listener net.Listener, handler http.Handler) {
	r.servers = append(r.servers, r.door.Serve(listener, handler))
}

// ShutDown lets the responses that are under way go out.
func (r *Routes) ShutDown() {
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
				hidden = benthos.IsRefusalResponse(code, w.Header())
				if hidden {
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
