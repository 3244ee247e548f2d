package telemetry

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"time"

	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/proto"
)

// Tracer makes spans and sends them over OTLP.
type Tracer struct {
	trace.Tracer
	provider *sdktrace.TracerProvider
	log      sendLog
}

// NewTracer returns nil unless the environment asks for one.
func NewTracer(log zerolog.Logger) *Tracer {
	if !isWanted("TRACES", log) {
		return nil
	}
	t := &Tracer{log: newSendLog(log)}
	// By default a collector that is down is tried for a minute, and every exit would wait for that.
	exporter, err := otlptracehttp.New(context.Background(), otlptracehttp.WithRetry(otlptracehttp.RetryConfig{
		Enabled: true, InitialInterval: 50 * time.Millisecond, MaxInterval: 100 * time.Millisecond, MaxElapsedTime: 300 * time.Millisecond,
	}))
	if t.log.note("spans", err); err != nil {
		return nil
	}
	sampler, err := samplerFromEnv()
	if err != nil {
		hint.Log(log.Warn(), err)
	}
	t.provider = sdktrace.NewTracerProvider(sdktrace.WithBatcher(loggedSpans{exporter, t.log}),
		sdktrace.WithSampler(sampler), sdktrace.WithIDGenerator(messageIDs{}), sdktrace.WithResource(service()))
	t.Tracer = t.provider.Tracer(scopeName)
	return t
}

// Close sends the spans that have ended. A nil Tracer may be closed.
func (t *Tracer) Close(within time.Duration) {
	if t != nil {
		t.log.flush("spans", t.provider.Shutdown, within)
	}
}

// Within returns ctx inside the span that a message's metadata names, if it names one.
func Within(ctx context.Context, meta map[string]string) context.Context {
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier(meta))
}

// Enter starts the span of m's stay in a gear, and gives m metadata that names it.
func (t *Tracer) Enter(gear string, m *proto.Message) trace.Span {
	ctx := Within(context.Background(), m.Meta)
	parent := trace.SpanContextFromContext(ctx)
	id, err := trace.TraceIDFromHex(m.Meta[proto.MetaTraceID])
	if err != nil {
		if id = parent.TraceID(); !parent.IsValid() {
			id = trace.TraceID(m.ID)
		}
	}
	var options []trace.SpanStartOption
	if parent.IsValid() && parent.TraceID() != id { // A gear has given it another trace_id.
		options = append(options, trace.WithNewRoot(), trace.WithLinks(trace.Link{SpanContext: parent}))
	}
	ctx, span := t.Start(context.WithValue(ctx, messageIDs{}, id), gear, options...)
	if !span.IsRecording() && !parent.IsValid() {
		return span // Every gear will come to the same decision from the same ID.
	}
	span.SetAttributes(GearKey.String(gear), attribute.Stringer(proto.MetaID, m.ID))
	if *m = m.WithMeta(); id != trace.TraceID(m.ID) && m.Meta[proto.MetaTraceID] == "" {
		m.Meta[proto.MetaTraceID] = id.String()
	}
	propagation.TraceContext{}.Inject(ctx, propagation.MapCarrier(m.Meta))
	return span
}

// End ends a span. A failure is a class of them, never an error's text, and is empty if all went well.
func End(span trace.Span, failure string) {
	if failure != "" {
		span.SetStatus(codes.Error, failure)
	}
	span.End()
}

// messageIDs gives a new trace the ID that is in the context under this key.
type messageIDs struct{}

func (g messageIDs) NewIDs(ctx context.Context) (trace.TraceID, trace.SpanID) {
	id, _ := ctx.Value(g).(trace.TraceID)
	return id, g.NewSpanID(ctx, id)
}

func (messageIDs) NewSpanID(context.Context, trace.TraceID) (id trace.SpanID) {
	binary.BigEndian.PutUint64(id[:], max(1, rand.Uint64()))
	return id
}

// loggedSpans is loggedMetrics for spans.
type loggedSpans struct {
	sdktrace.SpanExporter
	log sendLog
}

func (e loggedSpans) ExportSpans(ctx context.Context, spans []sdktrace.ReadOnlySpan) error {
	e.log.note("spans", e.SpanExporter.ExportSpans(ctx, spans))
	return nil
}
