package observe

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// Place is where a component stands in the user's config.
type Place struct{ Path, Label string }

// Metrics takes the engine's to the supervisor, and to StatsD if the gear asks for that.
type Metrics struct {
	Session     *session.Session
	Log         zerolog.Logger
	Connections *Connections
	// UserPath turns the engine's path of a component into the user's.
	UserPath func(string) string
	// Listener returns what is to be called when a counter of the component with that label rises, or nil.
	Listener func(counter, label string) func(by int64)
	// Off, which Start sets, leaves only what readiness and health need.
	Off bool

	mapping  *bloblang.Executor
	statsd   *statsdClient
	families sync.Map // [3]string → family
}

// Start takes the text of the gear's metrics section.
func (e *Metrics) Start(text string) error {
	section, err := analyse.ParseMetrics(text)
	e.Off = e.Session.Config.NoMetrics || section.None
	if err != nil || e.Off {
		return err
	}
	if section.Mapping != "" {
		if e.mapping, err = bloblang.GlobalEnvironment().WithCustomImporter(blobl.Lowered(os.ReadFile)).Parse(section.Mapping); err != nil {
			return fmt.Errorf("metrics.mapping: %w", err)
		}
	}
	if section.StatsD != nil {
		e.statsd = newStatsdClient(section.StatsD, e.Session.Config.Gear, e.Log)
	}
	return nil
}

// Stop sends what is left.
func (e *Metrics) Stop() { e.statsd.close() }

// Counter stands in for one of the engine's, where the worker does that work itself.
func (e *Metrics) Counter(name string, at Place, labels ...string) *Series {
	return e.newSeries(proto.Counter, e.mapped(name, at), labels)
}

// Series is one of the engine's counters, timers or gauges. The zero value records nothing.
type Series struct {
	instrument *session.Instrument
	statsd     *statsdSeries
	// rises, if set, is called when a counter does.
	rises func(by int64)
}

// Incr implements the engine's interface.
func (s *Series) Incr(count int64) {
	if s.rises != nil {
		s.rises(count)
	}
	if s.instrument != nil {
		s.instrument.Count(count)
		s.statsd.send(proto.Counter, float64(count))
	}
}

// IncrFloat64 implements the engine's interface.
func (s *Series) IncrFloat64(count float64) {
	if s.rises != nil {
		s.rises(int64(count))
	}
	if s.instrument != nil {
		s.instrument.Add(count, 0)
		s.statsd.send(proto.Counter, count)
	}
}

// Timing implements the engine's interface.
func (s *Series) Timing(nanoseconds int64) {
	if s.instrument != nil {
		s.instrument.Observe(time.Duration(nanoseconds))
		s.statsd.send(proto.Timer, float64(nanoseconds))
	}
}

// Set implements the engine's interface.
func (s *Series) Set(level int64) { s.SetFloat64(float64(level)) }

// SetFloat64 implements the engine's interface.
func (s *Series) SetFloat64(level float64) {
	if s.instrument != nil {
		s.instrument.Set(level)
		s.statsd.send(proto.Gauge, level)
	}
}

// NewCounterCtor implements service.MetricsExporter.
func (e *Metrics) NewCounterCtor(name string, keys ...string) service.MetricsExporterCounterCtor {
	return func(values ...string) service.MetricsExporterCounter {
		return e.FromEngine(proto.Counter, name, keys, values)
	}
}

// NewTimerCtor implements service.MetricsExporter.
func (e *Metrics) NewTimerCtor(name string, keys ...string) service.MetricsExporterTimerCtor {
	return func(values ...string) service.MetricsExporterTimer {
		return e.FromEngine(proto.Timer, name, keys, values)
	}
}

// NewGaugeCtor implements service.MetricsExporter.
func (e *Metrics) NewGaugeCtor(name string, keys ...string) service.MetricsExporterGaugeCtor {
	return func(values ...string) service.MetricsExporterGauge {
		return e.FromEngine(proto.Gauge, name, keys, values)
	}
}

// Close implements service.MetricsExporter.
func (*Metrics) Close(context.Context) error { return nil }

// FromEngine is called once for most series, but for every message by a metric processor with labels.
func (e *Metrics) FromEngine(kind proto.SampleType, name string, keys, values []string) *Series {
	var at Place
	var labels []string
	for i, key := range keys[:min(len(keys), len(values))] {
		// The engine's own two come first; a metric processor may use their names again.
		switch first := slices.Index(keys, key) == i; {
		case first && key == "path":
			at.Path = values[i]
		case first && key == "label":
			at.Label = values[i]
		default:
			labels = append(labels, key, values[i])
		}
	}
	if at.Label == benthos.Scaffolding {
		return new(Series)
	}
	known := e.family(name, at)
	s := e.newSeries(kind, known, labels)
	s.rises = e.Connections.listener(name, known.path)
	if s.rises == nil {
		s.rises = e.Listener(name, at.Label)
	}
	return s
}

// family is what the series of one metric of one component share.
type family struct {
	// name is empty if the mapping deletes the metric.
	name, path string
	labels     []string
}

func (e *Metrics) family(name string, at Place) family {
	key := [...]string{name, at.Path, at.Label}
	if known, ok := e.families.Load(key); ok {
		return known.(family)
	}
	f := e.mapped(name, Place{Path: e.UserPath(at.Path), Label: at.Label})
	e.families.Store(key, f)
	return f
}

// mapped applies metrics.mapping, which has the name for its document and the labels for metadata.
func (e *Metrics) mapped(name string, at Place) family {
	f := family{name: name, path: at.Path, labels: []string{"label", at.Label, "path", "root." + at.Path}}
	if e.mapping == nil {
		return f
	}
	msg := service.NewMessage(nil)
	msg.SetStructuredMut(name)
	for pair := range slices.Chunk(f.labels, 2) {
		msg.MetaSetMut(pair[0], pair[1])
	}
	result, err := msg.BloblangQuery(e.mapping)
	if err != nil {
		e.Log.Warn().Err(err).Str("metric", name).Msg("metrics.mapping failed, so the metric stays as it is")
		return f
	}
	if f.name, f.labels = "", nil; result == nil {
		return f
	}
	if value, structured := benthos.OnlyStructured(result); structured {
		f.name = fmt.Sprint(value)
	} else {
		body, _ := result.AsBytes()
		f.name = string(body)
	}
	_ = result.MetaWalk(func(key, value string) error {
		f.labels = append(f.labels, key, value)
		return nil
	})
	return f
}

func (e *Metrics) newSeries(kind proto.SampleType, f family, labels []string) *Series {
	if e.Off || f.name == "" {
		return new(Series)
	}
	labels = slices.Concat(f.labels, labels)
	s := &Series{instrument: e.Session.Instrument(kind, "bento."+f.name, labels...), statsd: e.statsd.series(f.name, labels)}
	if kind == proto.Counter {
		s.instrument.Add(0, 0) // A rate needs the zero before the first event.
	}
	return s
}
