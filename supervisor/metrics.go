package supervisor

import (
	"context"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/meter"
	"github.com/gearbox-project/gearbox/internal/telemetry"
	"github.com/gearbox-project/gearbox/proto"
)

// Series is one metric with one set of labels, at one moment.
type Series = telemetry.Series

// meters is what a gear keeps for its status and metrics alone, so that they go when it does.
type meters struct {
	since      time.Time
	processing telemetry.Histogram
	// reported has a lock of its own.
	reported *telemetry.Totals
	in, out  meter.Rate
	// cpuTime is that of all its workers, past and present.
	cpuTime time.Duration
}

func newMeters(gear string) meters {
	return meters{since: time.Now(), reported: telemetry.NewTotals(gear)}
}

// record takes a worker's samples. It is called without the host's lock, which a large frame would hold for long.
func (w *worker) record(frame proto.Frame) {
	g := w.gear
	if metrics, ok := frame.(*proto.Metrics); ok && !g.sup.options.NoMetrics && w.reporter.Add(metrics.Samples) {
		hint.Log(g.log.Warn(), hint.New(fmt.Sprintf("some of the gear's metrics are left out: they are malformed, or past the limit of %d series", proto.MaxSeries),
			"keep ids and other values without end out of labels"))
	}
}

// noteCPU takes a reading of the time that the worker has used. The caller holds the host's lock.
func (w *worker) noteCPU(used time.Duration) {
	if used > w.meters.cpuTime {
		w.gear.meters.cpuTime += used - w.meters.cpuTime
		w.meters.cpuTime = used
	}
}

// Metrics returns the supervisor's metrics and its workers' own. With Options.NoMetrics there are none.
func (s *Supervisor) Metrics() (series []Series) {
	if s.options.NoMetrics {
		return nil
	}
	measured := s.measure()
	stored, err := s.countLetters(context.Background())
	counted := stored != nil && err == nil
	s.host.Lock()
	now := time.Now()
	gears, gearMeters := make([]GearStatus, len(s.gears)), make([]meters, len(s.gears))
	for i, g := range s.gears {
		gears[i], gearMeters[i] = g.status(now), g.meters
	}
	var wires []WireStatus
	if s.lane != nil {
		wires = s.lane.Status(s.options.Rack)
	}
	s.host.Unlock()

	for i, gear := range gears {
		for _, pid := range gear.PIDs {
			gear.MemoryBytes += measured[pid].usage.Memory()
		}
		gear.StoredLetters = stored[gear.Name]
		series = gearMeters[i].appendSeries(series, gear, counted)
	}
	for _, wire := range wires {
		series = append(series, Series{
			Name: "gearbox.wire.backlog", Help: "Messages stored on a guaranteed wire and not yet settled.", Type: proto.Gauge, Value: float64(wire.Backlog),
			Labels: attribute.NewSet(attribute.String("from", wire.From), attribute.String("to", wire.To), attribute.String("subject", wire.Subject)),
		})
	}
	return series
}

func (m *meters) appendSeries(series []Series, gear GearStatus, lettersCounted bool) []Series {
	series, refused := m.reported.AppendTo(series)
	labels := attribute.NewSet(telemetry.GearKey.String(gear.Name))
	add := func(name string, s Series, help string) {
		s.Name, s.Help, s.Labels, s.Since = name, help, labels, m.since
		series = append(series, s)
	}
	counter := func(total uint64) Series { return Series{Type: proto.Counter, Value: float64(total)} }
	gauge := func(level float64, unit string) Series { return Series{Type: proto.Gauge, Value: level, Unit: unit} }
	flag := map[bool]Series{false: gauge(0, ""), true: gauge(1, "")}

	add("flux.gear.messages_in", counter(gear.In), "Messages that the gear has taken in, each once however often it was replayed.")
	add("flux.gear.messages_out", counter(gear.Out), "Messages that the gear has put out.")
	add("flux.gear.processing_time_ms", m.processing.Series(), "Time that a worker spent on a message, averaged over each batch of answers.")
	add("gearbox.gear.failed", counter(gear.Failed), "Messages that the gear has failed.")
	add("gearbox.gear.dead_letters", counter(gear.DeadLetters), "Dead letters stored for the gear in this run.")
	add("gearbox.gear.restarts", counter(gear.Restarts), "Workers started in the place of earlier ones.")
	add("gearbox.gear.refused_samples", counter(refused), "Samples from the gear's workers that were malformed or past the limit.")
	add("gearbox.gear.in_flight", gauge(float64(gear.InFlight), ""), "Messages that the gear's workers hold, or have emitted and are not yet settled.")
	add("gearbox.gear.queued", gauge(float64(gear.Queued), ""), "Messages that wait for a worker.")
	add("gearbox.gear.oldest_message", gauge(gear.OldestSeconds, "s"), "Age of the oldest message in flight.")
	add("gearbox.gear.memory", gauge(float64(gear.MemoryBytes), "By"), "Resident memory of the gear's workers and their children, with shared pages divided among their users.")
	add("gearbox.gear.cpu", Series{Type: proto.Counter, Value: m.cpuTime.Seconds(), Unit: "s"}, "Processor time used by the gear's workers and their children.")
	if lettersCounted {
		add("gearbox.gear.stored_letters", gauge(float64(gear.StoredLetters), ""), "Dead letters of the gear that are in the store, from any run.")
	}
	add("gearbox.gear.ready", flag[gear.Ready], "1 while the gear's inputs and outputs are connected, or it has finished.")
	add("gearbox.gear.healthy", flag[gear.Healthy], "1 while the gear is healthy.")
	for _, state := range states {
		add("gearbox.gear.state", flag[gear.State == state], "1 for the state that the gear is in, and 0 for the others.")
		series[len(series)-1].Labels = attribute.NewSet(telemetry.GearKey.String(gear.Name), attribute.String("state", string(state)))
	}
	return series
}

// Produce is Metrics for an OpenTelemetry reader: pass the supervisor to metric.WithProducer.
func (s *Supervisor) Produce(ctx context.Context) ([]metricdata.ScopeMetrics, error) {
	return telemetry.Source(s.Metrics).Produce(ctx)
}

// Metrics is [Supervisor.Metrics] for the one gear.
func (g *Gear) Metrics() []Series { return g.sup.Metrics() }

// Produce is [Supervisor.Produce] for the one gear.
func (g *Gear) Produce(ctx context.Context) ([]metricdata.ScopeMetrics, error) {
	return g.sup.Produce(ctx)
}
