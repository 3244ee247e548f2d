package bento

import (
	"context"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"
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

func (g *gear) startTracer() {
	if g.session.Config.Traced {
		g.tracer = telemetry.NewTracer(g.log.out)
		otel.SetTextMapPropagator(propagation.TraceContext{}) // Bloblang's tracing_span() reads through this.
	}
}

// isSampled reports whether the engine's spans are wanted for a delivery.
func (g *gear) isSampled(item *proto.Item) bool {
	return g.tracer != nil && trace.SpanContextFromContext(telemetry.Within(context.Background(), item.Meta)).IsSampled()
}

// inSpan returns msg inside the gear's span, which meta names.
func (g *gear) inSpan(msg *service.Message, meta map[string]string) *service.Message {
	if g.tracer == nil {
		return msg
	}
	outside := trace.ContextWithSpan(msg.Context(), noop.Span{})
	return msg.WithContext(telemetry.Within(outside, meta))
}

// beginSpan starts the gear's span for a message of its own input, which the supervisor has not seen.
func (g *gear) beginSpan(t *ticket) {
	contextKeys := map[string]string{proto.MetaTraceParent: "Traceparent", "tracestate": "Tracestate"}
	for key, header := range contextKeys {
		for _, spelling := range []string{key, header} {
			if value, ok := t.original.MetaGet(spelling); ok {
				t.input = t.input.WithMeta(key, value)
			}
		}
	}
	t.span = g.tracer.Enter(g.plan.Name, &t.input)
	copyMeta(t.original, t.input.Meta, false)
}

// endSpans ends those of a job of the gear's own. The caller holds j.mu.
func (j *job) endSpans() {
	for _, t := range j.tickets {
		switch {
		case t.failure == nil:
			telemetry.End(t.span, "")
		case t.failure.Retry:
			telemetry.End(t.span, "refused")
		default:
			telemetry.End(t.span, "failed")
		}
	}
}

// engineTracing is the engine's tracer provider. It has no Shutdown, which the engine would call too early.
type engineTracing struct {
	embedded.TracerProvider
	gear *gear
}

func (p engineTracing) Tracer(string, ...trace.TracerOption) trace.Tracer {
	return engineTracer{gear: p.gear}
}

// engineTracer puts the engine's spans beneath the gear's. It leaves out those
// of inputs, which begin before a message has its ID, and of our own plugins.
type engineTracer struct {
	embedded.Tracer
	gear *gear
}

func (t engineTracer) Start(ctx context.Context, name string, _ ...trace.SpanStartOption) (context.Context, trace.Span) {
	if !trace.SpanContextFromContext(ctx).IsSampled() || strings.HasPrefix(name, "input_") || strings.HasPrefix(name, "gearbox_") {
		return ctx, noop.Span{}
	}
	ctx, span := t.gear.tracer.Start(ctx, name, trace.WithAttributes(telemetry.GearKey.String(t.gear.plan.Name)))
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
