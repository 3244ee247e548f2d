// Package api is the HTTP API by which the members of dynamic components are listed, posted and deleted.
package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/gorilla/mux"

	"github.com/gearbox-project/gearbox/internal/printable"
)

const (
	maxBody = 1 << 20
	maxID   = 200
)

// A Set is one dynamic component. An error of its methods is the config's fault, unless Refuse made it.
type Set interface {
	List() map[string]Listing
	Find(id string) (Listing, error)
	Post(id string, body []byte) (warnings string, err error)
	Delete(id string) error
}

// Listing is one member.
type Listing struct {
	Uptime string `json:"uptime"`
	Config any    `json:"config"`
	Error  string `json:"error,omitempty"`
}

type refusal struct {
	error
	status int
}

// Refuse gives an error an HTTP status.
func Refuse(status int, err error) error { return refusal{err, status} }

// New serves sets, each under its URL path.
func New(sets map[string]Set) http.Handler {
	router := mux.NewRouter()
	for base, set := range sets {
		list := func(w http.ResponseWriter, _ *http.Request) error {
			writeJSON(w, set.List())
			return nil
		}
		show := func(write func(http.ResponseWriter, Listing)) verb {
			return func(w http.ResponseWriter, r *http.Request) error {
				member, err := set.Find(mux.Vars(r)["id"])
				if err == nil {
					write(w, member)
				}
				return err
			}
		}
		router.Handle(base, verbs{http.MethodGet: list})
		router.Handle(base+"/", verbs{http.MethodGet: list})
		router.Handle(base+"/{id}/uptime", verbs{http.MethodGet: show(func(w http.ResponseWriter, m Listing) { _, _ = io.WriteString(w, m.Uptime) })})
		router.Handle(base+"/{id}", verbs{
			http.MethodGet:    show(func(w http.ResponseWriter, m Listing) { writeJSON(w, m.Config) }),
			http.MethodPost:   func(w http.ResponseWriter, r *http.Request) error { return post(set, w, r) },
			http.MethodDelete: func(_ http.ResponseWriter, r *http.Request) error { return set.Delete(mux.Vars(r)["id"]) },
		})
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		router.ServeHTTP(w, r)
		// If we hung up on a body that the supervisor is still passing on, it would answer 502 in place of our refusal.
		_, _ = io.CopyN(io.Discard, r.Body, 8*maxBody)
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

func writeJSON(w http.ResponseWriter, value any) {
	w.Header().Set("Content-Type", "application/json")
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // The caller has gone.
}

func post(set Set, w http.ResponseWriter, request *http.Request) error {
	id := mux.Vars(request)["id"]
	if len(id) > maxID || !utf8.ValidString(id) || strings.ContainsFunc(id, unicode.IsControl) {
		return fmt.Errorf("an id is text of at most %d bytes, with no control characters", maxID)
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, request.Body, maxBody))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return Refuse(http.StatusRequestEntityTooLarge, fmt.Errorf("the config is over the limit of %s", humanize.IBytes(maxBody)))
	} else if err != nil {
		return err
	}
	warnings, err := set.Post(id, body)
	if err == nil {
		_, _ = io.WriteString(w, printable.Text(warnings))
	}
	return err
}
