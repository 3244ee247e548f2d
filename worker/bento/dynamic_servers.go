package bento

import (
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/gorilla/mux"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
)

// memberServers are a member's http_server inputs that have addresses of their own.
type memberServers struct {
	// listeners holds those that are open, by prefix.
	listeners map[string]net.Listener
	door      door
}

// listen opens what a member has not open. It takes an address that the old member has away from it.
func (d *dynamics) listen(m, old *member) error {
	if m.servers.listeners == nil {
		m.servers.listeners = map[string]net.Listener{}
	}
	for prefix, wanted := range m.plan.Own {
		if m.servers.listeners[prefix] != nil {
			continue
		}
		listener, err := listenOn(wanted)
		if err != nil && old != nil && len(old.servers.listeners) > 0 {
			old.servers.closeListeners()
			listener, err = listenOn(wanted)
		}
		if err != nil {
			return err
		}
		m.servers.listeners[prefix] = listener
		m.servers.door.serve(listener, d.gear.routes.ownHandler(wanted, prefix, d.gear.maxMessage()))
	}
	return nil
}

// reopen gives a member its addresses back, after a replacement that came to nothing.
func (d *dynamics) reopen(m *member) {
	if m == nil || m.plan == nil || m.ended.Load() {
		return
	}
	if err := d.listen(m, nil); err != nil {
		d.gear.log.out.Error().Str("input", m.id).Msg(err.Error())
	}
}

func (s *memberServers) closeListeners() {
	for _, listener := range s.listeners {
		_ = listener.Close()
	}
	clear(s.listeners)
}

func (d *dynamics) forgetPaths(m *member) {
	if m.plan == nil {
		return
	}
	if prefixes := slices.AppendSeq(slices.Clone(m.plan.Shared), maps.Keys(m.plan.Own)); len(prefixes) > 0 {
		// Later, as the engine registers a server's paths once more when it has closed.
		time.AfterFunc(time.Minute, func() { d.gear.routes.forget(prefixes) })
	}
}

func (r *routes) forget(prefixes []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.handlers, func(registered string, _ http.HandlerFunc) bool {
		prefix, _ := config.SplitServerPath(registered)
		return slices.Contains(prefixes, prefix)
	})
	clear(r.routers)
}

// serving yields the members that have been built.
func (d *dynamics) serving(yield func(*member) bool) {
	for _, set := range d.sets {
		for _, m := range set.all() {
			if m.plan != nil && !m.ended.Load() && !yield(m) {
				return
			}
		}
	}
}

// outputsNeedHTTP reports whether a drain could not end without requests: to post an output, or to read one.
func (d *dynamics) outputsNeedHTTP() bool {
	for m := range d.serving {
		if m.output != nil && len(m.plan.Shared) > 0 {
			return true
		}
	}
	return d.waitingOn() != ""
}

// checkPaths keeps two members from serving one path on the supervisor's address.
func (d *dynamics) checkPaths(m, old *member) error {
	for other := range d.serving {
		for _, path := range m.plan.Paths {
			if other != old && path != "" && slices.Contains(other.plan.Paths, path) {
				return hint.Wrap(fmt.Errorf("%q serves %s already", other.id, path), "choose another path")
			}
		}
	}
	return nil
}

// before puts the API and the members' servers before the gear's other handlers on the supervisor's socket.
// Only the supervisor's word leads to the API, and to nothing else, so no path can confuse the two.
func (d *dynamics) before(others http.Handler) http.Handler {
	if len(d.sets) == 0 {
		return others
	}
	api, routes := d.api(), d.gear.routes
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.Header.Get(engine.AdmittedHeader) != "" {
			api.ServeHTTP(w, request)
			return
		}
		for m := range d.serving {
			for _, prefix := range m.plan.Shared {
				if routes.router(prefix).Match(request, new(mux.RouteMatch)) {
					routes.handler(prefix, d.gear.maxMessage()).ServeHTTP(w, request)
					return
				}
			}
		}
		others.ServeHTTP(w, request)
	})
}
