package bento

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/gorilla/mux"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/printable"
	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

const (
	maxPosted = 1 << 20
	maxID     = 200
)

// refusal is an error with an HTTP status. Any other is the config's fault.
type refusal struct {
	error
	status int
}

func refuse(status int, format string, args ...any) error {
	return refusal{fmt.Errorf(format, args...), status}
}

// listing is one member in the list of a dynamic component.
type listing struct {
	Uptime string `json:"uptime"`
	Config any    `json:"config"`
	Error  string `json:"error,omitempty"`
}

func (d *dynamics) api() http.Handler {
	router := mux.NewRouter()
	for _, set := range d.sets {
		list := func(w http.ResponseWriter, _ *http.Request) error { return writeJSON(w, set.list()) }
		withMember := func(handle func(http.ResponseWriter, *member) error) verb {
			return func(w http.ResponseWriter, r *http.Request) error {
				m, err := set.find(mux.Vars(r)["id"])
				if err != nil {
					return err
				}
				return handle(w, m)
			}
		}
		router.Handle(set.Base, verbs{http.MethodGet: list})
		router.Handle(set.Base+"/", verbs{http.MethodGet: list})
		router.Handle(set.Base+"/{id}/uptime", verbs{http.MethodGet: withMember(func(w http.ResponseWriter, m *member) error {
			_, _ = io.WriteString(w, m.uptime())
			return nil
		})})
		router.Handle(set.Base+"/{id}", verbs{
			http.MethodGet:    withMember(func(w http.ResponseWriter, m *member) error { return writeJSON(w, jsonValue(m.config)) }),
			http.MethodPost:   func(w http.ResponseWriter, r *http.Request) error { return d.post(set, w, r) },
			http.MethodDelete: func(_ http.ResponseWriter, r *http.Request) error { return d.delete(set, mux.Vars(r)["id"]) },
		})
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		router.ServeHTTP(w, r)
		// If we hung up on a body that the supervisor is still passing on, it would answer 502 in place of our refusal.
		_, _ = io.CopyN(io.Discard, r.Body, 8*maxPosted)
	})
}

type (
	verb  func(http.ResponseWriter, *http.Request) error
	verbs map[string]verb
)

func (v verbs) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	handle := v[strings.Replace(r.Method, http.MethodHead, http.MethodGet, 1)]
	if handle == nil {
		allowed := slices.DeleteFunc([]string{http.MethodGet, http.MethodPost, http.MethodDelete}, func(name string) bool { return v[name] == nil })
		w.Header().Set("Allow", strings.Join(allowed, ", "))
		http.Error(w, "this path takes "+w.Header().Get("Allow"), http.StatusMethodNotAllowed)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	if err := handle(w, r); err != nil {
		answer := refusal{status: http.StatusBadRequest}
		errors.As(err, &answer)
		http.Error(w, printable.Text(err.Error()), answer.status)
	}
}

func writeJSON(w http.ResponseWriter, value any) error {
	w.Header().Set("Content-Type", "application/json")
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // The caller has gone.
	return nil
}

func (m *member) uptime() string {
	if m.ended.Load() {
		return "stopped"
	}
	return time.Since(m.started).Round(time.Millisecond).String()
}

func (s *memberSet) list() map[string]listing {
	list := map[string]listing{}
	for id, m := range s.all() {
		entry := listing{Uptime: m.uptime(), Config: jsonValue(m.config)}
		if m.broken != nil {
			entry.Error = m.broken.Error()
		}
		list[id] = entry
	}
	return list
}

func (s *memberSet) find(id string) (*member, error) {
	if m := s.all()[id]; m != nil {
		return m, nil
	}
	return nil, refuse(http.StatusNotFound, "there is no %s %q", s.Sort, id)
}

// mayChange is called with d.changing held.
func (d *dynamics) mayChange(set *memberSet, id string) error {
	if slices.Contains(set.Fixed, id) {
		return refuse(http.StatusConflict, "input %q reads stdin or a port, so only the scenario can change it", id)
	}
	// An output is still taken in a drain, which may be waiting for one.
	if d.closed || (set.Sort == config.Input && (d.gear.session.Reading.Err() != nil || d.gear.sourceEnded())) {
		return hint.Wrap(refuse(http.StatusServiceUnavailable, "the gear's worker is stopping"), "try again")
	}
	return nil
}

func (d *dynamics) post(set *memberSet, w http.ResponseWriter, request *http.Request) error {
	m := &member{id: mux.Vars(request)["id"]}
	if len(m.id) > maxID || !utf8.ValidString(m.id) || strings.ContainsFunc(m.id, unicode.IsControl) {
		return fmt.Errorf("an id is text of at most %d bytes, with no control characters", maxID)
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, request.Body, maxPosted))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return refuse(http.StatusRequestEntityTooLarge, "the config is over the limit of %s", humanize.IBytes(maxPosted))
	} else if err != nil {
		return err
	}
	var warnings string
	if m.config, warnings, err = d.vet(set.Sort, body); err != nil {
		return err
	}
	if err := d.replace(set, m); err != nil {
		return err
	}
	d.gear.log.out.Info().Str(string(set.Sort), m.id).Msg("posted")
	_, _ = io.WriteString(w, printable.Text(warnings))
	return nil
}

// replace does all that can fail before it touches the member that has m's id.
func (d *dynamics) replace(set *memberSet, m *member) error {
	text, err := tree.Render(m.config)
	if err != nil {
		return err
	}
	d.changing.Lock()
	defer d.changing.Unlock()
	old, r := set.all()[m.id], record{Config: text, Posted: time.Now().UnixNano()}
	if err := d.mayChange(set, m.id); err != nil {
		return err
	}
	if err := d.build(set, m, old); err != nil {
		return err
	}
	if err := d.save(set, map[string]record{m.id: r}); err != nil {
		d.discard(m, old)
		return err
	}
	if old != nil {
		d.stop(old)
	}
	m.started = time.Now()
	d.launch(set, m, r)
	return nil
}

func (d *dynamics) delete(set *memberSet, id string) error {
	d.changing.Lock()
	defer d.changing.Unlock()
	if err := d.mayChange(set, id); err != nil {
		return err
	}
	m, err := set.find(id)
	if err != nil {
		return err
	}
	if err := d.save(set, map[string]record{id: {Deleted: set.Configured[id] != nil}}); err != nil {
		return err
	}
	if d.stop(m); set.Sort == config.Output {
		set.fanOut.detach(id)
	}
	set.put(id, nil)
	d.gear.connections.wake()
	d.gear.log.out.Info().Str(string(set.Sort), id).Msg("deleted")
	return nil
}
