package benthos_test

import (
	"context"
	"log/slog"
	"sync"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
)

// exporter holds whether each counter that has been made has risen.
type exporter struct{ risen sync.Map }

type instrument struct {
	*exporter
	name string
}

func (i instrument) Incr(int64) { i.risen.Store(i.name, true) }
func (instrument) Timing(int64) {}
func (instrument) Set(int64)    {}

func (*exporter) Close(context.Context) error { return nil }

func (e *exporter) NewCounterCtor(name string, _ ...string) service.MetricsExporterCounterCtor {
	e.risen.LoadOrStore(name, false)
	return func(...string) service.MetricsExporterCounter { return instrument{e, name} }
}

func (*exporter) NewTimerCtor(string, ...string) service.MetricsExporterTimerCtor {
	return func(...string) service.MetricsExporterTimer { return instrument{} }
}

func (*exporter) NewGaugeCtor(string, ...string) service.MetricsExporterGaugeCtor {
	return func(...string) service.MetricsExporterGauge { return instrument{} }
}

func TestTheCountersHaveTheirNames(t *testing.T) {
	env, e := service.NewEnvironment(), new(exporter)
	must(0, env.RegisterMetricsExporter("spy", service.NewConfigSpec(),
		func(*service.ParsedConfig, *service.Logger) (service.MetricsExporter, error) { return e, nil }))
	b := openIn(t, env, `{metrics: {spy: {}}, rate_limit_resources: [{label: r, local: {count: 1, interval: 1h}}]}`, slog.DiscardHandler)
	for range 2 {
		must(0, b.Resources().AccessRateLimit(t.Context(), "r", func(limit service.RateLimit) { must(limit.Access(t.Context())) }))
	}
	for name, rises := range map[string]bool{
		benthos.InputUp: true, benthos.OutputUp: true, benthos.LimitAsked: true, benthos.LimitDenied: true,
		benthos.InputFailed: false, benthos.InputLost: false, benthos.OutputFailed: false, benthos.OutputLost: false,
	} {
		eventually(t, name, func() bool {
			risen, _ := e.risen.Load(name)
			return risen == rises
		})
	}
}
