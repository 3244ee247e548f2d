// Package control is the API by which the gearbox command talks to a running
// supervisor: HTTP on a socket in the state directory, which only its owner can open.
package control

import (
	"bytes"
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/internal/deadletter"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/proto"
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

type statusRequest struct{ Inspect bool }

type listRequest struct {
	Filter      deadletter.Filter
	WithPayload bool
}

// Verb is something to do to a gear.
type Verb string

// The verbs.
const (
	Start   Verb = "start"
	Stop    Verb = "stop"
	Restart Verb = "restart"
)

type gearRequest struct {
	Verb       Verb
	Gear, Port string
	Follow     bool
}

type lettersRequest struct {
	IDs       []string
	PerSecond float64
}

// Tapped is a message that passed a tapped port, after Missed others that were skipped.
type Tapped struct {
	ID     string
	Body   []byte
	Meta   map[string]string
	Missed uint64
}

// Node is a running supervisor, with what only the program that runs it has.
type Node struct {
	*supervisor.Supervisor
	// ReloadFile reads the scenario's file again and reloads it.
	ReloadFile func(scenario.ImportPaths) (supervisor.Changes, error)
	Log        *LogBook
}

// Serve answers calls about node until the returned server is shut down.
func Serve(listener net.Listener, node Node) *http.Server {
	mux := http.NewServeMux()
	handle(mux, "status", func(ctx context.Context, r statusRequest, send func(supervisor.Status) error) error {
		if r.Inspect {
			return send(node.Inspect(ctx))
		}
		return send(node.Status())
	})
	handle(mux, "refusal", func(_ context.Context, r gearRequest, send func(supervisor.Refusal) error) error {
		if refusal, ok := node.LastRefusal(r.Gear); ok {
			return send(refusal)
		}
		return nil
	})
	handle(mux, "command", func(ctx context.Context, r gearRequest, _ func(none) error) error {
		do := map[Verb]func(context.Context, string) error{Start: node.StartGear, Stop: node.StopGear, Restart: node.RestartGear}[r.Verb]
		if do == nil {
			return errors.ErrUnsupported
		}
		return do(ctx, r.Gear)
	})
	reload := func(_ context.Context, imports scenario.ImportPaths, send func(supervisor.Changes) error) error {
		changes, err := node.ReloadFile(imports)
		return errors.Join(err, send(changes))
	}
	handle(mux, "reload/imports", reload)
	handle(mux, "reload", func(ctx context.Context, _ none, send func(supervisor.Changes) error) error {
		return reload(ctx, scenario.ImportPaths{}, send)
	})
	handle(mux, "logs", node.logs)
	handle(mux, "tap", func(ctx context.Context, r gearRequest, send func(Tapped) error) error {
		return node.Tap(ctx, r.Gear, r.Port, func(m proto.Message, missed uint64) error { return send(Tapped{m.ID.String(), m.Body, m.Meta, missed}) })
	})
	handle(mux, "letters/list", func(ctx context.Context, r listRequest, send func(deadletter.Letter) error) error {
		return node.DeadLetters().List(ctx, r.Filter, r.WithPayload, send)
	})
	handle(mux, "letters/delete", func(ctx context.Context, r lettersRequest, _ func(none) error) error {
		return node.DeadLetters().Delete(ctx, r.IDs)
	})
	handle(mux, "letters/replay", func(ctx context.Context, r lettersRequest, send func(supervisor.Replayed) error) error {
		counts, err := node.Replay(ctx, r.IDs, r.PerSecond)
		return errors.Join(err, send(counts))
	})
	server := &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	return server
}

func (n Node) logs(ctx context.Context, r gearRequest, send func([]byte) error) error {
	if r.Gear != "" && !slices.ContainsFunc(n.Status().Gears, func(g supervisor.GearStatus) bool { return g.Name == r.Gear }) {
		return hint.Wrap(fmt.Errorf("%w: %q", supervisor.ErrNoSuchGear, r.Gear), "gearbox status lists them")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(n.Context(), cancel)()
	return n.Log.read(ctx, r.Follow, func(line []byte) error {
		var fields struct{ Gear string }
		if r.Gear != "" && (json.Unmarshal(line, &fields) != nil || fields.Gear != r.Gear) {
			return nil
		}
		return send(line)
	})
}

func handle[Request, Value any](mux *http.ServeMux, name string, answer func(context.Context, Request, func(Value) error) error) {
	// What is watched as it happens goes out at once. A long list is quicker left to the buffer.
	live := name == "logs" || name == "tap"
	mux.HandleFunc("POST /"+name, func(w http.ResponseWriter, r *http.Request) {
		var request Request
		replies := gob.NewEncoder(w)
		// Only a request that has been read to its end is cancelled when its caller goes away.
		body, err := io.ReadAll(r.Body)
		if err = errors.Join(err, gob.NewDecoder(bytes.NewReader(body)).Decode(&request)); err == nil {
			err = answer(r.Context(), request, func(value Value) error {
				if err := replies.Encode(reply[Value]{Value: value}); err != nil || !live {
					return err
				}
				return http.NewResponseController(w).Flush()
			})
		}
		last := reply[Value]{End: true, NoSuchGear: errors.Is(err, supervisor.ErrNoSuchGear)}
		if err != nil {
			last.Err = err.Error()
		}
		_ = replies.Encode(last) // If the caller has gone, there is nobody to tell.
	})
}
