// Package control is the API by which the gearbox command talks to a running
// supervisor: HTTP on a socket in the state directory, which only its owner can open.
package control

import (
	"encoding/gob"
	"errors"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/gearbox-project/gearbox/internal/deadletter"
	"github.com/gearbox-project/gearbox/supervisor"
)

// Every call is a POST of one gob value, answered by a stream of them. Unlike
// JSON, gob carries payloads and reasons that are not UTF-8 as they are.

// reply is one value of an answer. The last has End set, so that a broken stream is not taken for a short one.
type reply[T any] struct {
	Value T
	End   bool
	Err   string
	// NoSuchGear tells that Err is a supervisor.ErrNoSuchGear.
	NoSuchGear bool
}

type none struct{ Unused bool }

type listRequest struct {
	Filter      deadletter.Filter
	WithPayload bool
}

// Serve answers calls about sup until the returned server is closed.
func Serve(listener net.Listener, sup *supervisor.Supervisor) io.Closer {
	mux := http.NewServeMux()
	handle(mux, "status", func(_ *http.Request, _ none, send func(supervisor.Status) error) error {
		return send(sup.Status())
	})
	handle(mux, "letters/list", func(r *http.Request, list listRequest, send func(deadletter.Letter) error) error {
		return sup.DeadLetters().List(r.Context(), list.Filter, list.WithPayload, send)
	})
	server := &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	return server
}

func handle[Request, Value any](mux *http.ServeMux, name string, answer func(*http.Request, Request, func(Value) error) error) {
	mux.HandleFunc("POST /"+name, func(w http.ResponseWriter, r *http.Request) {
		var request Request
		replies := gob.NewEncoder(w)
		err := gob.NewDecoder(r.Body).Decode(&request)
		if err == nil {
			err = answer(r, request, func(value Value) error {
				return errors.Join(replies.Encode(reply[Value]{Value: value}), http.NewResponseController(w).Flush())
			})
		}
		last := reply[Value]{End: true, NoSuchGear: errors.Is(err, supervisor.ErrNoSuchGear)}
		if err != nil {
			last.Err = err.Error()
		}
		_ = replies.Encode(last) // If the caller has gone, there is nobody to tell.
	})
}
