package bento

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gearbox-project/gearbox/proto"
)

// connections follows whether the gear's own inputs and outputs are connected.
//
// The engine can be asked about its outputs, but not about the inputs beneath
// the host. Those are followed by their connection counters.
type connections struct {
	gear *gear
	// changed wakes the goroutine that reports.
	changed chan struct{}
	anyDown atomic.Bool

	mu sync.Mutex
	// seen counts the inputs that have begun to connect, and down holds the paths of those that are not connected.
	seen int
	down map[string]bool
}

func newConnections(g *gear) *connections {
	return &connections{gear: g, changed: make(chan struct{}, 1), down: map[string]bool{}}
}

// listener returns what is to be called when the given counter rises, or nil if it is no connection's.
// An input creates its counters just before it first connects.
func (c *connections) listener(counter, path string) func(by int64) {
	switch counter {
	case "input_connection_up":
		c.mark(path, true, 1)
		return func(int64) { c.mark(path, false, 0) }
	case "input_connection_failed", "input_connection_lost":
		return func(int64) { c.mark(path, true, 0) }
	case "output_connection_up", "output_connection_failed", "output_connection_lost":
		return func(int64) { c.wake() }
	}
	return nil
}

func (c *connections) mark(input string, down bool, seen int) {
	c.mu.Lock()
	if c.seen += seen; down {
		c.down[input] = true
	} else {
		delete(c.down, input)
	}
	c.anyDown.Store(len(c.down) > 0)
	c.mu.Unlock()
	c.wake()
}

func (c *connections) wake() {
	select {
	case c.changed <- struct{}{}:
	default:
	}
}

// unconnected names an input or output that is not connected, if there is one.
func (c *connections) unconnected() string {
	g := c.gear
	c.mu.Lock()
	down := slices.Sorted(maps.Keys(c.down))
	if g.input != nil && !g.sourceEnded() && c.seen < g.plan.FirstInputs {
		down = append(down, "input")
	}
	c.mu.Unlock()
	if g.plan.DirectPort == "" && g.plan.DirectFile == "" {
		_, outputs := g.routes.outputs()
		for _, path := range outputs {
			down = append(down, g.plan.WrittenPath(path))
		}
	}
	down = append(down, g.dynamics.down()...)
	if down = append(down, g.bridge.unconnected("")...); len(down) == 0 {
		return ""
	}
	return down[0] + " is not connected"
}

// report tells the supervisor how things stand now, and then of every change.
func (c *connections) report() {
	told := ""
	tell := func() {
		if now := c.unconnected(); now != told {
			told = now
			c.gear.session.Post(&proto.Connection{Down: proto.Text(now)})
		}
	}
	tell()
	go func() {
		const soon, seldom = time.Millisecond, 500 * time.Millisecond
		for delay := soon; ; tell() {
			// An output is counted as up before it says so, and may be removed in silence.
			var again <-chan time.Time
			if told != "" {
				again = time.After(delay)
			}
			select {
			case <-c.changed:
				delay = soon
			case <-again:
				delay = min(2*delay, seldom)
			}
		}
	}()
}

// inputEnded is the one sign that the engine gives of an input that has ended or been removed.
const inputEnded = "Waiting for pending acks to resolve before shutting down."

// endWatcher is the engine's log, overheard so that an input that has ended does not pass for one that is down.
type endWatcher struct {
	slog.Handler
	connections *connections
	path        string
	// custom is set for the logger of a log processor, whose lines and fields come of messages.
	custom bool
}

func (w endWatcher) Enabled(ctx context.Context, level slog.Level) bool {
	return w.connections.anyDown.Load() || w.Handler.Enabled(ctx, level)
}

func (w endWatcher) WithAttrs(attrs []slog.Attr) slog.Handler {
	for _, attr := range attrs {
		w.custom = w.custom || attr.Key == customLogKey
		if attr.Key == "path" {
			w.path = attr.Value.String()
		}
	}
	w.Handler = w.Handler.WithAttrs(attrs)
	return w
}

func (w endWatcher) Handle(ctx context.Context, record slog.Record) error {
	if record.Message == inputEnded && record.Level == slog.LevelDebug && !w.custom {
		w.connections.mark(w.connections.gear.plan.WrittenPath(w.path), false, 0)
	}
	if !w.Handler.Enabled(ctx, record.Level) {
		return nil
	}
	return w.Handler.Handle(ctx, record)
}
