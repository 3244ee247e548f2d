package telemetry

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"strconv"
	"strings"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/gearbox-project/gearbox/internal/hint"
)

// samplerFromEnv reads OTEL_TRACES_SAMPLER and its argument. With an error it returns the default.
func samplerFromEnv() (sdktrace.Sampler, error) {
	setting := cmp.Or(strings.ToLower(strings.TrimSpace(os.Getenv("OTEL_TRACES_SAMPLER"))), "parentbased_always_on")
	name, parentBased := strings.CutPrefix(setting, "parentbased_")
	sampler := sdktrace.AlwaysSample()
	switch name {
	case "always_on":
	case "always_off":
		sampler = sdktrace.NeverSample()
	case "traceidratio":
		text := cmp.Or(strings.TrimSpace(os.Getenv("OTEL_TRACES_SAMPLER_ARG")), "1")
		ratio, err := strconv.ParseFloat(text, 64)
		if inRange := ratio >= 0 && ratio <= 1; err != nil || !inRange {
			return sdktrace.ParentBased(sampler), hint.Wrap(fmt.Errorf("OTEL_TRACES_SAMPLER_ARG is %q, so every trace is kept", text), "give a ratio from 0 to 1")
		}
		sampler = hashing{sdktrace.TraceIDRatioBased(ratio)}
	default:
		return sdktrace.ParentBased(sampler), hint.Wrap(fmt.Errorf("OTEL_TRACES_SAMPLER names %q, which is not built in, so every trace is kept", setting),
			"use always_on, always_off or traceidratio, with or without parentbased_ before it")
	}
	if parentBased {
		return sdktrace.ParentBased(sampler), nil
	}
	return sampler, nil
}

// hashing shows a sampler a hash of the trace ID. Ours are UUIDs, which have fixed bits just where a ratio looks.
type hashing struct{ sdktrace.Sampler }

func (h hashing) ShouldSample(p sdktrace.SamplingParameters) sdktrace.SamplingResult {
	sum := sha256.Sum256(p.TraceID[:])
	p.TraceID = trace.TraceID(sum[:len(p.TraceID)])
	return h.Sampler.ShouldSample(p)
}
