package bento

import (
	"context"

	"github.com/redpanda-data/benthos/v4/public/service"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/embedded"
	"go.opentelemetry.io/otel/trace/noop"
)

// registerUntraced replaces the tracer of a gear that sends no spans. The engine's
// own still gives a message a new context at each processor.
func registerUntraced() error {
	return service.RegisterOtelTracerProvider("none", service.NewConfigSpec(),
		func(*service.ParsedConfig) (trace.TracerProvider, error) { return untracedProvider{}, nil })
}

type untracedProvider struct{ embedded.TracerProvider }

func (untracedProvider) Tracer(string, ...trace.TracerOption) trace.Tracer { return untraced }

var untraced trace.Tracer = untracedTracer{}

type untracedTracer struct{ embedded.Tracer }

func (untracedTracer) Start(ctx context.Context, name string, _ ...trace.SpanStartOption) (context.Context, trace.Span) {
	span := trace.SpanFromContext(ctx)
	if span.IsRecording() {
		return noop.Tracer{}.Start(ctx, name) // A plugin's own span is not the engine's to end.
	}
	return ctx, span
}
