package bento

import (
	"context"
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
)

// exporter takes the engine's metrics.
type exporter struct{ gear *gear }

func (g *gear) registerExporter(env *service.Environment) error {
	return env.RegisterMetricsExporter(config.Observer, service.NewConfigSpec(),
		func(*service.ParsedConfig, *service.Logger) (service.MetricsExporter, error) { return exporter{g}, nil })
}

// event is a series that is only listened to, if that.
type event func()

func (e event) Incr(int64) {
	if e != nil {
		e()
	}
}
func (event) Timing(int64) {}
func (event) Set(int64)    {}

func (e exporter) NewCounterCtor(name string, keys ...string) service.MetricsExporterCounterCtor {
	return func(values ...string) service.MetricsExporterCounter {
		i := slices.Index(keys, "path")
		if i < 0 || values[i] == "root.input" {
			return event(nil)
		}
		return event(e.gear.connections.listener(name, e.gear.plan.WrittenPath(values[i])))
	}
}

func (exporter) NewTimerCtor(string, ...string) service.MetricsExporterTimerCtor {
	return func(...string) service.MetricsExporterTimer { return event(nil) }
}

func (exporter) NewGaugeCtor(string, ...string) service.MetricsExporterGaugeCtor {
	return func(...string) service.MetricsExporterGauge { return event(nil) }
}

func (exporter) Close(context.Context) error { return nil }
