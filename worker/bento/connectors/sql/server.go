package sql

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

const engineCure = "give the gear supervise: {engine: /usr/bin/bento}"

// connectTime bounds a login, unless the data source name does.
const connectTime = 5 * time.Second

// A server is a data source name, with what its driver does in a way of its own.
type server interface {
	dial(ctx context.Context) (session, error)
	// placeholders turns the question marks of a statement into the driver's own.
	placeholders(text string) string
	// pipelines reports whether a session sends a statement before the last is answered.
	pipelines() bool
	// faultOf sorts an error of a session.
	faultOf(err error) fault
}

func serverAt(driver, dsn string) (server, error) {
	switch driver {
	case "postgres":
		return postgresAt(dsn)
	case "mysql":
		return mysqlAt(dsn)
	}
	return nil, hint.New(fmt.Sprintf("the driver %q is not built in: only postgres and mysql are", driver), engineCure)
}

// A session is one connection. The end of a method's context breaks it.
type session interface {
	// run makes calls of one kind in order, with the effect that they have one after another. If it returns an error, none has
	// taken effect as far as is known, and failedAt is the one that met it, or nowhere. Otherwise some may have an err of their own.
	run(ctx context.Context, calls []*call) (failedAt int, err error)
	// allowPauses lets a result wait for its reader for any length of time.
	allowPauses(ctx context.Context) error
	// reset readies it for a new batch, and reports whether it is fit for one as far as is known with no round trip.
	reset() bool
	ping(ctx context.Context) error
	Close() error
}

// nowhere is the place of an error that the server does not tie to one call.
const nowhere = -1

// A call is one message's statement.
type call struct {
	statement
	// args are each nil, or a bool, int64, uint64, float64, string, []byte or time.Time.
	args []any
	// rows, if set, gets the first result that has columns.
	rows receiver
	err  error
}

// size is about what it takes on the wire.
func (c *call) size() int {
	size := len(c.text)
	for _, arg := range c.args {
		size += sizeOf(arg)
	}
	return size
}

// mayTakeArgs reports whether it is worth a round trip to count its placeholders. Most dynamic statements have none, and a script cannot be prepared.
func (c *call) mayTakeArgs(placeholder string) bool {
	return len(c.args) > 0 || (c.kind != solitary && strings.Contains(c.text, placeholder))
}

func sizeOf(value any) int {
	const overhead = 16
	switch v := value.(type) {
	case string:
		return overhead + len(v)
	case []byte:
		return overhead + len(v)
	}
	return overhead
}

// A receiver takes a result row by row.
type receiver interface {
	// begin comes again if the call is made again.
	begin(columns []string)
	// add must not keep the slice.
	add(values []any)
}

// A fault is what an error is due to.
type fault int

const (
	// ofConnection leaves it unknown what the server has done.
	ofConnection fault = iota
	// ofServer is a state that would stop any message and can pass: a missing table or right, a lock, a full disk.
	ofServer
	// ofName is a column or a function that the statement names and the server lacks.
	ofName
	ofSyntax
	ofData
	ofUnknown
)

// passes reports whether it is waited for, whatever the statement.
func (f fault) passes() bool { return f == ofConnection || f == ofServer }

// mark tells the worker what to do about err. A statement that is dynamic was made from the message.
func (f fault) mark(err error, dynamic bool) error {
	switch {
	case f == ofData, dynamic && (f == ofName || f == ofSyntax):
		return connector.Final(err)
	case f.passes(), f == ofName:
		return connector.Outage(err)
	}
	return err
}

// errUnsendable is of a call that the server would refuse in a way that looks like its own fault.
var errUnsendable = errors.New("the statement cannot be sent")

func checkArgCount(c *call, want int) error {
	if len(c.args) == want {
		return nil
	}
	return fmt.Errorf("%w: it has %d placeholders, and args_mapping gave %d values", errUnsendable, want, len(c.args))
}
