package supervisor

import (
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/gearbox-project/gearbox/internal/telemetry"
	"github.com/gearbox-project/gearbox/proto"
)

// watcher is a flow.Watcher that shows a gear's messages to taps and to the tracer.
type watcher struct {
	gear *gear
	taps []*tap
	// tracer is nil unless spans are exported. spans has those of the deliveries under way.
	tracer *telemetry.Tracer
	spans  map[uint64]trace.Span
}

// watch gives the gear its watcher while anyone looks. Otherwise a message costs no call.
func (g *gear) watch() {
	w := &g.watcher
	w.gear, w.tracer = g, g.sup.exporters.tracer
	if w.spans == nil {
		w.spans = map[uint64]trace.Span{}
	}
	if w.tracer == nil && len(w.taps) == 0 {
		g.flow.Watch(nil)
	} else {
		g.flow.Watch(w)
	}
}

func (w *watcher) Routed(port string, m proto.Message) {
	for _, t := range w.taps {
		t.offer(port, m)
	}
}

// Begun starts a span that lasts through all of a delivery's replays.
func (w *watcher) Begun(seq uint64, port string, m proto.Message) proto.Message {
	w.Routed(port, m)
	if w.tracer != nil {
		if span := w.tracer.Enter(w.gear.plan.Name, &m); span.IsRecording() {
			w.spans[seq] = span
		}
	}
	return m
}

func (w *watcher) Ended(seq uint64, failure Kind) {
	if span := w.spans[seq]; span != nil {
		delete(w.spans, seq)
		telemetry.End(span, string(failure))
	}
}

// Emitted marks the moment that a message left its source, unless its worker has made that span itself.
func (w *watcher) Emitted(m proto.Message, failure Kind) proto.Message {
	if p := w.gear.plan; w.tracer != nil && (!p.Kind.TracesEmits || m.Meta[proto.MetaTraceParent] == "") {
		telemetry.End(w.tracer.Enter(p.Name, &m), string(failure))
	}
	return m
}

// flushTimeout is the longest that a collector can hold up the end of a run.
const flushTimeout = 5 * time.Second

// exporters send what the OTEL_* variables ask for. Each is nil if they do not.
type exporters struct {
	sender *telemetry.Sender
	tracer *telemetry.Tracer
}

func (s *Supervisor) startExporters() {
	s.exporters.tracer = telemetry.NewTracer(s.options.Log)
	if !s.options.NoMetrics {
		s.exporters.sender = telemetry.NewSender(s.Metrics, s.options.Log)
	}
	for _, g := range s.gears {
		g.watch()
	}
}

// closeExporters is called without the lock, once the workers are gone.
func (s *Supervisor) closeExporters() {
	s.host.Lock()
	last := s.exporters
	s.exporters = exporters{}
	for _, g := range s.gears {
		for seq := range g.watcher.spans {
			g.watcher.Ended(seq, "stopped")
		}
	}
	s.host.Unlock()
	var flushing sync.WaitGroup
	flushing.Go(func() { last.tracer.Close(flushTimeout) })
	last.sender.Close(flushTimeout)
	flushing.Wait()
}
