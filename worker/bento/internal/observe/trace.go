package observe

import (
	"context"
	"strings"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/embedded"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/gearbox-project/gearbox/internal/telemetry"
	"github.com/gearbox-project/gearbox/proto"
)

// Tracer makes a gear's spans, and is the engine's tracer provider. It has no Shutdown, which the engine would call too early.
type Tracer struct {
	embedded.TracerProvider
	gear   string
	tracer *telemetry.Tracer
}

// NewTracer starts exporting.
func NewTracer(gear string, log zerolog.Logger) *Tracer {
	otel.SetTextMapPropagator(propagation.TraceContext{}) // Bloblang's tracing_span() reads through this.
	return &Tracer{gear: gear, tracer: telemetry.NewTracer(log)}
}

// Stop sends what is left, for no longer than patience.
func (t *Tracer) Stop(patience time.Duration) { t.tracer.Close(patience) }

// Sampled implements run.Tracer.
func (*Tracer) Sampled(meta map[string]string) bool {
	return trace.SpanContextFromContext(telemetry.Within(context.Background(), meta)).IsSampled()
}

// Within implements run.Tracer.
func (*Tracer) Within(msg *service.Message, meta map[string]string) *service.Message {
	outside := trace.ContextWithSpan(msg.Context(), noop.Span{})
	return msg.WithContext(telemetry.Within(outside, meta))
}

// Begin implements run.Tracer.
func (t *Tracer) Begin(msg *service.Message, input *proto.Message) (end func(*proto.Failure)) {
	for _, key := range []string{proto.MetaTraceParent, "tracestate"} {
		if value, ok := msg.MetaGet(key); ok {
			*input = input.WithMeta(key, value)
		}
	}
	span := t.tracer.Enter(t.gear, input)
	for key, value := range input.Meta {
		msg.MetaSetMut(key, value)
	}
	return func(failure *proto.Failure) {
		switch {
		case failure == nil:
			telemetry.End(span, "")
		case failure.Retry:
			telemetry.End(span, "refused")
		default:
			telemetry.End(span, "failed")
		}
	}
}

// Tracer implements trace.TracerProvider.
func (t *Tracer) Tracer(string, ...trace.TracerOption) trace.Tracer { return engineTracer{of: t} }

// engineTracer puts the engine's spans beneath the gear's. It leaves out those
// of inputs, which begin before a message has its ID, and of our own plugins.
type engineTracer struct {
	embedded.Tracer
	of *Tracer
}

func (t engineTracer) Start(ctx context.Context, name string, _ ...trace.SpanStartOption) (context.Context, trace.Span) {
	if !trace.SpanContextFromContext(ctx).IsSampled() || strings.HasPrefix(name, "input_") || strings.HasPrefix(name, "gearbox_") {
		return ctx, noop.Span{}
	}
	ctx, span := t.of.tracer.Start(ctx, name, trace.WithAttributes(telemetry.GearKey.String(t.of.gear)))
	discreet := discreetSpan{span: span}
	return trace.ContextWithSpan(ctx, discreet), discreet
}

// discreetSpan takes no text from the engine, whose errors and tags quote payloads. It notes only that there was an error.
type discreetSpan struct {
	noop.Span
	span trace.Span
}

func (s discreetSpan) SpanContext() trace.SpanContext { return s.span.SpanContext() }
func (s discreetSpan) IsRecording() bool              { return s.span.IsRecording() }
func (s discreetSpan) End(...trace.SpanEndOption)     { s.span.End() }

func (s discreetSpan) SetAttributes(tags ...attribute.KeyValue) {
	for _, tag := range tags {
		if tag.Key == "error" {
			s.span.SetStatus(codes.Error, "failed")
		}
	}
}
