package telemetry

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/otlptranslator"
	otelprom "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/gearbox-project/gearbox/proto"
)

// ServePrometheus answers a scrape.
func (source Source) ServePrometheus(w http.ResponseWriter, r *http.Request) {
	// An exporter remembers every name and its type for good, so each scrape has its own.
	registry := prometheus.NewRegistry()
	exporter, err := otelprom.New(otelprom.WithRegisterer(registry), otelprom.WithProducer(Source(source.forPrometheus)),
		otelprom.WithTranslationStrategy(otlptranslator.NoTranslation), otelprom.WithoutScopeInfo(), otelprom.WithoutTargetInfo())
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	provider := metric.NewMeterProvider(metric.WithReader(exporter))
	defer func() { _ = provider.Shutdown(context.Background()) }()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}).ServeHTTP(w, r)
}

// forPrometheus returns the series under Prometheus's names, with times in seconds.
func (source Source) forPrometheus() []Series {
	series, timers := source(), map[string]bool{}
	for i := range series {
		s := &series[i]
		if s.Name = s.prometheusName(); s.Type == proto.Timer {
			timers[s.Name], s.Value, s.Bounds = true, s.Value/perSecond[s.Unit], slices.Clone(s.Bounds)
			for j := range s.Bounds {
				s.Bounds[j] /= perSecond[s.Unit]
			}
		}
		s.Unit = ""
	}
	for i := range series {
		if s := &series[i]; s.Type == proto.Gauge && timers[s.Name] {
			s.Name += "_value"
		}
	}
	return series
}

// ServeJSON answers with every series under its own name.
func (source Source) ServeJSON(w http.ResponseWriter, _ *http.Request) {
	type entry struct {
		Name   string            `json:"name"`
		Type   proto.SampleType  `json:"type"`
		Unit   string            `json:"unit,omitempty"`
		Labels map[string]string `json:"labels"`
		Value  float64           `json:"value"`
		Count  *uint64           `json:"count,omitempty"`
	}
	entries := []entry{}
	for _, s := range source() {
		e := entry{Name: s.Name, Type: s.Type, Unit: s.Unit, Labels: map[string]string{}, Value: s.Value}
		for _, label := range s.Labels.ToSlice() {
			e.Labels[string(label.Key)] = label.Value.AsString()
		}
		if s.Type == proto.Timer {
			e.Count = &s.Count
		}
		entries = append(entries, e)
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(map[string][]entry{"metrics": entries}) // It fails only if the caller has gone.
}
