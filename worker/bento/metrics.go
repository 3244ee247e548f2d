package bento

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// settingMetrics is the key of the gear's metrics section among its settings.
const settingMetrics = "metrics"

// exporter takes the engine's metrics to the supervisor, and to StatsD if the gear asks for that.
type exporter struct {
	gear *gear
	// off leaves only what readiness and health need.
	off      bool
	mapping  *bloblang.Executor
	statsd   *statsdClient
	families sync.Map // [3]string → family
}

func newExporter(g *gear) (*exporter, error) {
	text, _ := g.session.Config.Settings[settingMetrics].(string)
	section, err := config.ParseMetrics(text)
	e := &exporter{gear: g, off: g.session.Config.NoMetrics || section.None}
	if err != nil || e.off {
		return e, err
	}
	if section.Mapping != "" {
		if e.mapping, err = g.bloblang.Parse(section.Mapping); err != nil {
			return e, fmt.Errorf("metrics.mapping: %w", err)
		}
	}
	if section.StatsD != nil {
		e.statsd = newStatsdClient(section.StatsD, g.plan.Name, g.log.out)
	}
	return e, nil
}

// series is one of the engine's counters, timers or gauges. The zero value records nothing.
type series struct {
	instrument *session.Instrument
	statsd     *statsdSeries
	// rises, if set, is called when a counter does.
	rises func(by int64)
}

func (s *series) Incr(count int64) {
	if s.rises != nil {
		s.rises(count)
	}
	if s.instrument != nil {
		s.instrument.Count(count)
		s.statsd.send(proto.Counter, float64(count))
	}
}

func (s *series) IncrFloat64(count float64) {
	if s.rises != nil {
		s.rises(int64(count))
	}
	if s.instrument != nil {
		s.instrument.Add(count, 0)
		s.statsd.send(proto.Counter, count)
	}
}

func (s *series) Timing(nanoseconds int64) {
	if s.instrument != nil {
		s.instrument.Observe(time.Duration(nanoseconds))
		s.statsd.send(proto.Timer, float64(nanoseconds))
	}
}

func (s *series) Set(level int64) { s.SetFloat64(float64(level)) }

func (s *series) SetFloat64(level float64) {
	if s.instrument != nil {
		s.instrument.Set(level)
		s.statsd.send(proto.Gauge, level)
	}
}

func (e *exporter) NewCounterCtor(name string, keys ...string) service.MetricsExporterCounterCtor {
	return func(values ...string) service.MetricsExporterCounter {
		return e.fromEngine(proto.Counter, name, keys, values)
	}
}

func (e *exporter) NewTimerCtor(name string, keys ...string) service.MetricsExporterTimerCtor {
	return func(values ...string) service.MetricsExporterTimer {
		return e.fromEngine(proto.Timer, name, keys, values)
	}
}

func (e *exporter) NewGaugeCtor(name string, keys ...string) service.MetricsExporterGaugeCtor {
	return func(values ...string) service.MetricsExporterGauge {
		return e.fromEngine(proto.Gauge, name, keys, values)
	}
}

func (*exporter) Close(context.Context) error { return nil }

// fromEngine is called once for most series, but for every message by a metric processor with labels.
func (e *exporter) fromEngine(kind proto.SampleType, name string, keys, values []string) *series {
	var at config.Place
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
	if at.Label == config.Scaffolding {
		return new(series)
	}
	known := e.family(name, at)
	s := e.newSeries(kind, known, labels)
	s.rises = e.gear.connections.listener(name, known.path)
	if s.rises == nil {
		s.rises = e.gear.holdups.listener(name, at)
	}
	return s
}

// family is what the series of one metric of one component share.
type family struct {
	// name is empty if the mapping deletes the metric.
	name, path string
	labels     []string
}

func (e *exporter) family(name string, at config.Place) family {
	key := [...]string{name, at.Path, at.Label}
	if known, ok := e.families.Load(key); ok {
		return known.(family)
	}
	f := e.mapped(name, config.Place{Path: e.gear.plan.WrittenPath(at.Path), Label: at.Label})
	e.families.Store(key, f)
	return f
}

// mapped applies metrics.mapping, which has the name for its document and the labels for metadata.
func (e *exporter) mapped(name string, at config.Place) family {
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
		e.gear.log.out.Warn().Err(err).Str("metric", name).Msg("metrics.mapping failed, so the metric stays as it is")
		return f
	}
	if f.name, f.labels = "", nil; result == nil {
		return f
	}
	if value, structured := onlyStructured(result); structured {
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

func (e *exporter) newSeries(kind proto.SampleType, f family, labels []string) *series {
	if e.off || f.name == "" {
		return new(series)
	}
	labels = slices.Concat(f.labels, labels)
	s := &series{instrument: e.gear.session.Instrument(kind, "bento."+f.name, labels...), statsd: e.statsd.series(f.name, labels)}
	if kind == proto.Counter {
		s.instrument.Add(0, 0) // A rate needs the zero before the first event.
	}
	return s
}

// counter stands in for one of the engine's, where the worker does that work itself.
func (e *exporter) counter(name string, at config.Place) *series {
	return e.newSeries(proto.Counter, e.mapped(name, at), nil)
}
