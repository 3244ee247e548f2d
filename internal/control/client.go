package control

import (
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"

	"github.com/gearbox-project/gearbox/internal/deadletter"
	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/internal/state"
	"github.com/gearbox-project/gearbox/supervisor"
)

// ErrNotRunning is returned, wrapped, when no supervisor answers.
var ErrNotRunning = errors.New("no supervisor is running")

// Client calls the supervisor of one state directory.
type Client struct {
	dir  string
	http *http.Client
}

// NewClient connects to nothing yet.
func NewClient(stateDir string) *Client {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		conn, err := state.Dial(ctx, stateDir, state.ControlSocket)
		if err != nil && !errors.Is(err, os.ErrPermission) {
			return nil, ErrNotRunning
		}
		return conn, err
	}
	return &Client{dir: stateDir, http: &http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}}
}

// remoteError is an error that the supervisor returned.
type remoteError struct {
	text       string
	noSuchGear bool
}

func (e remoteError) Error() string        { return e.text }
func (e remoteError) Is(target error) bool { return e.noSuchGear && target == supervisor.ErrNoSuchGear }

func call[Value any](ctx context.Context, c *Client, name string, request any, receive func(Value) error) error {
	var body bytes.Buffer
	if err := gob.NewEncoder(&body).Encode(request); err != nil {
		return err
	}
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://supervisor/"+name, &body)
	if err != nil {
		return err
	}
	response, err := c.http.Do(post)
	if errors.Is(err, ErrNotRunning) {
		return fmt.Errorf("%w on %s", ErrNotRunning, c.dir)
	} else if errors.Is(err, io.EOF) {
		return fmt.Errorf("%w on %s any more", ErrNotRunning, c.dir)
	} else if err != nil {
		return fmt.Errorf("cannot reach the supervisor on %s: %w", c.dir, errors.Unwrap(err))
	}
	defer response.Body.Close()
	for replies := gob.NewDecoder(response.Body); ; {
		var next reply[Value]
		switch err := replies.Decode(&next); {
		case err != nil:
			return cmp.Or(ctx.Err(), fmt.Errorf("%w on %s any more", ErrNotRunning, c.dir))
		case next.Err != "":
			return remoteError{next.Err, next.NoSuchGear}
		case next.End:
			return nil
		}
		if err := receive(next.Value); err != nil {
			return err
		}
	}
}

// ask is call for an answer of at most one value.
func ask[Value any](ctx context.Context, c *Client, name string, request any) (answer Value, err error) {
	err = call(ctx, c, name, request, func(value Value) error {
		answer = value
		return nil
	})
	return answer, err
}

// Status is supervisor.Supervisor.Status.
func (c *Client) Status(ctx context.Context) (supervisor.Status, error) {
	return c.status(ctx, statusRequest{})
}

// Inspect is supervisor.Supervisor.Inspect.
func (c *Client) Inspect(ctx context.Context) (supervisor.Status, error) {
	return c.status(ctx, statusRequest{Inspect: true})
}

func (c *Client) status(ctx context.Context, request statusRequest) (supervisor.Status, error) {
	status, err := ask[supervisor.Status](ctx, c, "status", request)
	for i := range status.Gears {
		// gob does not tell an empty list from none, and JSON would print none as null.
		status.Gears[i].PIDs = append([]int{}, status.Gears[i].PIDs...)
	}
	return status, err
}

// LastRefusal is supervisor.Supervisor.LastRefusal, with nil for none.
func (c *Client) LastRefusal(ctx context.Context, gear string) (*supervisor.Refusal, error) {
	return ask[*supervisor.Refusal](ctx, c, "refusal", gearRequest{Gear: gear})
}

// List is deadletter.Store.List on the supervisor's store.
func (c *Client) List(ctx context.Context, filter deadletter.Filter, withPayload bool, visit func(deadletter.Letter) error) error {
	return call(ctx, c, "letters/list", listRequest{filter, withPayload}, visit)
}

// Delete is deadletter.Store.Delete on the supervisor's store.
func (c *Client) Delete(ctx context.Context, ids []string) error {
	_, err := ask[none](ctx, c, "letters/delete", lettersRequest{IDs: ids})
	return err
}

// Replay is supervisor.Supervisor.Replay.
func (c *Client) Replay(ctx context.Context, ids []string, perSecond float64) (supervisor.Replayed, error) {
	return ask[supervisor.Replayed](ctx, c, "letters/replay", lettersRequest{ids, perSecond})
}

// Command starts, stops or restarts a gear, and returns when that is done.
func (c *Client) Command(ctx context.Context, verb Verb, gear string) error {
	_, err := ask[none](ctx, c, "command", gearRequest{Verb: verb, Gear: gear})
	return err
}

// Reload has the supervisor read its scenario again.
func (c *Client) Reload(ctx context.Context) (supervisor.Changes, error) {
	return ask[supervisor.Changes](ctx, c, "reload", none{})
}

// ReloadWith is Reload with any imports in the place of the run's.
func (c *Client) ReloadWith(ctx context.Context, imports scenario.ImportPaths) (supervisor.Changes, error) {
	if len(imports.Resources)+len(imports.Templates) == 0 {
		return c.Reload(ctx)
	}
	// A call of its own, which a supervisor of an earlier release cannot take for a plain reload.
	return ask[supervisor.Changes](ctx, c, "reload/imports", imports)
}

// Logs calls see with each JSON line of the log, or of one gear's.
func (c *Client) Logs(ctx context.Context, gear string, follow bool, see func(line []byte) error) error {
	return call(ctx, c, "logs", gearRequest{Gear: gear, Follow: follow}, see)
}

// Tap calls see with each message that passes a port.
func (c *Client) Tap(ctx context.Context, gear, port string, see func(Tapped) error) error {
	return call(ctx, c, "tap", gearRequest{Gear: gear, Port: port}, see)
}
