package worker

import (
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// Counter is a metric that only rises. The supervisor keeps its total across restarts.
type Counter struct{ instrument *session.Instrument }

// Gauge is a metric that has a level.
type Gauge struct{ instrument *session.Instrument }

// Timer is a metric that counts events and adds up how long they took.
type Timer struct{ instrument *session.Instrument }

// Counter returns the counter with the given name and labels, which are keys and values in turn.
func (g *Gear) Counter(name string, labels ...string) Counter {
	return Counter{g.session.Instrument(proto.Counter, name, labels...)}
}

// Gauge is like Counter.
func (g *Gear) Gauge(name string, labels ...string) Gauge {
	return Gauge{g.session.Instrument(proto.Gauge, name, labels...)}
}

// Timer is like Counter.
func (g *Gear) Timer(name string, labels ...string) Timer {
	return Timer{g.session.Instrument(proto.Timer, name, labels...)}
}

// Add raises the counter by n.
func (c Counter) Add(n float64) { c.instrument.Add(n, 1) }

// Set changes the level.
func (g Gauge) Set(level float64) { g.instrument.Set(level) }

// Observe records one event.
func (t Timer) Observe(took time.Duration) { t.instrument.Add(took.Seconds(), 1) }

// newLogger writes the JSON lines that the supervisor relays with their level and fields.
func newLogger(levelName string) *slog.Logger {
	var level slog.Level
	if level.UnmarshalText([]byte(levelName)) != nil {
		level = slog.LevelDebug // The supervisor filters by the levels that slog lacks.
	}
	return slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{
		Level: level,
		ReplaceAttr: func(groups []string, attr slog.Attr) slog.Attr {
			if len(groups) == 0 && attr.Key == slog.MessageKey {
				attr.Key = "message"
			} else if len(groups) == 0 && attr.Key == slog.LevelKey {
				attr.Value = slog.StringValue(strings.ToLower(attr.Value.String()))
			}
			return attr
		},
	}))
}
