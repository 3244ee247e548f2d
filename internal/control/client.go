package control

import (
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"

	"github.com/gearbox-project/gearbox/internal/deadletter"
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

// Status returns the state of every gear.
func (c *Client) Status(ctx context.Context) (status supervisor.Status, err error) {
	err = call(ctx, c, "status", none{}, func(s supervisor.Status) error {
		status = s
		return nil
	})
	for i := range status.Gears {
		// gob does not tell an empty list from none, and JSON would print none as null.
		status.Gears[i].PIDs = append([]int{}, status.Gears[i].PIDs...)
	}
	return status, err
}

// List is deadletter.Store.List on the supervisor's store.
func (c *Client) List(ctx context.Context, filter deadletter.Filter, withPayload bool, visit func(deadletter.Letter) error) error {
	return call(ctx, c, "letters/list", listRequest{filter, withPayload}, visit)
}
