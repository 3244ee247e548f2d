package supervisor

import (
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/gearbox-project/gearbox/internal/telemetry"
	"github.com/gearbox-project/gearbox/proto"
)

// flushTimeout is the longest that a collector can hold up the end of a run.
const flushTimeout = 5 * time.Second

// exporters send what the OTEL_* variables ask for. Each is nil if they do not.
type exporters struct {
	sender *telemetry.Sender
	tracer *telemetry.Tracer
	// spans has those of the tasks under way. A task has no field for one, as most runs have no tracer.
	spans map[*task]trace.Span
}

func (s *Supervisor) startExporters() {
	s.tracer, s.spans = telemetry.NewTracer(s.options.Log), map[*task]trace.Span{}
	if !s.options.NoMetrics {
		s.sender = telemetry.NewSender(s.Metrics, s.options.Log)
	}
}

// closeExporters is called without the lock, once the workers are gone.
func (s *Supervisor) closeExporters() {
	s.Lock()
	last := s.exporters
	s.exporters = exporters{}
	s.Unlock()
	for _, span := range last.spans {
		telemetry.End(span, "stopped")
	}
	var flushing sync.WaitGroup
	flushing.Go(func() { last.tracer.Close(flushTimeout) })
	last.sender.Close(flushTimeout)
	flushing.Wait()
}

// beginSpans starts a span for each task, which lasts through all of its replays.
func (g *gear) beginSpans(tasks []*task) {
	for _, t := range tasks {
		if span := g.sup.tracer.Enter(g.name, &t.Message); span.IsRecording() {
			g.sup.spans[t] = span
		}
	}
}

func (g *gear) endSpan(t *task, failure *Failure) {
	if span := g.sup.spans[t]; span != nil {
		delete(g.sup.spans, t)
		kind := Kind("")
		if failure != nil && !t.receipt.blankLine {
			kind = failure.Kind
		}
		telemetry.End(span, string(kind))
	}
}

// traceEmit marks the moment that a message left its source. A bento worker that
// ran the message through its processors has made that span itself.
func (w *worker) traceEmit(item *proto.Item, p *parcel) {
	if w.plan.Kind.TracesEmits && p.Meta[proto.MetaTraceParent] != "" {
		return
	}
	kind := Kind("")
	if item.Failure != nil {
		kind = w.gear.failureFrom(item.Failure).Kind
	}
	telemetry.End(w.gear.sup.tracer.Enter(w.gear.name, &p.Message), string(kind))
}
