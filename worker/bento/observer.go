package bento

import (
	"errors"

	"github.com/redpanda-data/benthos/v4/public/service"
	"go.opentelemetry.io/otel/trace"

	"github.com/gearbox-project/gearbox/internal/link"
	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
)

// startObserving readies the gear's metrics and spans. A dry run has neither.
func (g *gear) startObserving() (err error) {
	g.startTracer()
	g.metrics, err = newExporter(g)
	return err
}

// stopObserving sends what is left, well before the supervisor would kill a worker that is slow to exit.
func (g *gear) stopObserving() {
	g.metrics.statsd.close()
	g.tracer.Close(link.Grace * 3 / 4)
}

func (g *gear) registerObserver(env *service.Environment) error {
	return errors.Join(
		env.RegisterMetricsExporter(config.Observer, service.NewConfigSpec(),
			func(*service.ParsedConfig, *service.Logger) (service.MetricsExporter, error) { return g.metrics, nil }),
		env.RegisterOtelTracerProvider(config.Observer, service.NewConfigSpec(),
			func(*service.ParsedConfig) (trace.TracerProvider, error) { return engineTracing{gear: g}, nil }),
	)
}
