package dynamic

import (
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/gorilla/mux"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/dynamic/api"
	"github.com/gearbox-project/gearbox/worker/bento/internal/rewrite"
	"github.com/gearbox-project/gearbox/worker/bento/internal/serve"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// sharedAddress marks a member's server that has none of its own.
const sharedAddress = "shared"

// servers are a member's http_server components.
type servers struct {
	// shared holds the prefixes of those that are on the supervisor's address, and paths what they serve.
	shared, paths []string
	// own holds the inputs that have an address, by prefix.
	own map[string]analyse.Server

	mu sync.Mutex
	// listeners holds those of own that are open.
	listeners map[string]net.Listener
	door      serve.Door
}

// nextServers returns the first of count indexes for rewrite.ServerPrefix.
func (d *Sets) nextServers(count int) int { return int(d.servers.Add(int64(count))) - count }

// claimPaths edits the servers without an address, so that their handlers are told from those of others.
func (s *servers) claimPaths(all analyse.Components, nextServers func(int) int) {
	isShared := func(c tree.Component) bool { return c.Kind == "http_server" && tree.Text(c.Fields, "address") == "" }
	for _, c := range all.Inputs {
		if isShared(c) {
			s.paths = append(s.paths, analyse.PathField(c.Fields, "path", "/post"))
			tree.Set(c.EditFields(), "address", tree.Scalar(sharedAddress))
		}
	}
	for _, c := range all.Outputs {
		if !isShared(c) {
			continue
		}
		prefix := rewrite.ServerPrefix(nextServers(1))
		s.shared, s.paths = append(s.shared, prefix), append(s.paths, analyse.PathField(c.Fields, "path", "/get"))
		for key, fallback := range map[string]string{"path": "/get", "stream_path": "/get/stream", "ws_path": "/get/ws"} {
			if path := analyse.PathField(c.Fields, key, fallback); path != "" {
				tree.Set(c.EditFields(), key, tree.Scalar(prefix+path))
			}
		}
	}
}

func (s *servers) claimAddresses(planned []analyse.Server, first int) {
	s.own, s.listeners = map[string]analyse.Server{}, map[string]net.Listener{}
	for i, server := range planned {
		if prefix := rewrite.ServerPrefix(first + i); server.Address == sharedAddress {
			s.shared = append(s.shared, prefix)
		} else {
			s.own[prefix] = server
		}
	}
}

func (s *servers) closeListeners() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, listener := range s.listeners {
		_ = listener.Close()
	}
	clear(s.listeners)
}

// closeDoor returns when the callers who are inside have been served.
func (s *servers) closeDoor() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.door.Close()
}

// listen opens what the member has not open. It takes an address that the old member has away from it.
func (m *member) listen(old *member) error {
	s := &m.servers
	s.mu.Lock()
	defer s.mu.Unlock()
	for prefix, wanted := range s.own {
		if s.listeners[prefix] != nil {
			continue
		}
		listener, err := serve.ListenOn(wanted)
		if err != nil && old != nil {
			old.servers.closeListeners()
			listener, err = serve.ListenOn(wanted)
		}
		if err != nil {
			return err
		}
		s.listeners[prefix] = listener
		s.door.Serve(listener, m.env.Routes.OwnHandler(wanted, prefix))
	}
	return nil
}

// reopen gives the member its addresses back, after a replacement that came to nothing.
func (m *member) reopen() {
	if in := m.input.Load(); in == nil || in.reading.Err() != nil {
		return
	}
	if err := m.listen(nil); err != nil {
		m.env.Log.Error().Str("input", m.id).Msg(err.Error())
	}
}

func (m *member) forgetPaths() {
	routes, prefixes := m.env.Routes, slices.AppendSeq(slices.Clone(m.servers.shared), maps.Keys(m.servers.own))
	if len(prefixes) > 0 {
		routes.Forget(prefixes)
		// The engine registers a server's paths once more when it has closed.
		time.AfterFunc(time.Minute, func() { routes.Forget(prefixes) })
	}
}

// checkPaths keeps two members from serving one path on the supervisor's address.
func (m *member) checkPaths(old *member) error {
	for other := range m.everyMember {
		for _, path := range m.servers.paths {
			if other != old && !other.ended.Load() && path != "" && slices.Contains(other.servers.paths, path) {
				return hint.Wrap(fmt.Errorf("%q serves %s already", other.id, path), "choose another path")
			}
		}
	}
	return nil
}

// Before puts the API and the members' servers before the gear's other handlers on the supervisor's socket.
// Only the supervisor's word leads to the API, and to nothing else, so no path can confuse the two.
func (d *Sets) Before(others http.Handler) http.Handler {
	if len(d.sets) == 0 {
		return others
	}
	byBase := map[string]api.Set{}
	for _, s := range d.sets {
		byBase[s.Base] = s
	}
	changes, routes := api.New(byBase), d.env.Routes
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.Header.Get(engine.AdmittedHeader) != "" {
			changes.ServeHTTP(w, request)
			return
		}
		for m := range d.everyMember {
			for _, prefix := range m.servers.shared {
				if !m.ended.Load() && routes.Router(prefix).Match(request, new(mux.RouteMatch)) {
					routes.Handler(prefix).ServeHTTP(w, request)
					return
				}
			}
		}
		others.ServeHTTP(w, request)
	})
}
