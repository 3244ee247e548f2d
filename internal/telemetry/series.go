// Package telemetry keeps metrics and makes spans, and hands both to
// OpenTelemetry: for Prometheus, as JSON, and over OTLP.
package telemetry

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/instrumentation"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/gearbox-project/gearbox/proto"
)

const (
	scopeName = "github.com/gearbox-project/gearbox"
	// GearKey is the attribute that names the gear, on metrics and spans.
	GearKey attribute.Key = "gear"
)

// Series is one metric with one set of labels, at one moment.
type Series struct {
	Name, Help string
	Type       proto.SampleType
	// Unit is "s", "ms" or "ns" for a timer. Others have "s", "By" or none.
	Unit   string
	Labels attribute.Set
	// Since is when a counter or a timer stood at zero.
	Since time.Time
	// Value is a counter's total, a gauge's level, or the time that a timer's Count events took.
	Value float64
	Count uint64
	// Buckets, where a timer has them, count the events up to each of Bounds, and then those beyond.
	Bounds  []float64
	Buckets []uint64
}

// perSecond is how many of a timer's units make a second.
var perSecond = map[string]float64{"s": 1, "ms": 1e3, "ns": 1e9}

// Source returns every series as it stands.
type Source func() []Series

// Produce implements OpenTelemetry's metric.Producer.
func (source Source) Produce(context.Context) ([]metricdata.ScopeMetrics, error) {
	series := source()
	return scopeMetrics(series, time.Now(), metricdata.CumulativeTemporality), nil
}

func scopeMetrics(series []Series, now time.Time, temporality metricdata.Temporality) []metricdata.ScopeMetrics {
	type family struct {
		name string
		kind proto.SampleType
	}
	var metrics []metricdata.Metrics
	index := map[family]int{}
	for _, s := range series {
		i, known := index[family{s.Name, s.Type}]
		if !known {
			i = len(metrics)
			index[family{s.Name, s.Type}] = i
			metrics = append(metrics, metricdata.Metrics{Name: s.Name, Description: s.Help, Unit: s.Unit})
		}
		metrics[i].Data = s.appendTo(metrics[i].Data, now, temporality)
	}
	return []metricdata.ScopeMetrics{{Scope: instrumentation.Scope{Name: scopeName}, Metrics: metrics}}
}

func (s Series) appendTo(data metricdata.Aggregation, now time.Time, temporality metricdata.Temporality) metricdata.Aggregation {
	point := metricdata.DataPoint[float64]{Attributes: s.Labels, StartTime: s.Since, Time: now, Value: s.Value}
	switch s.Type {
	case proto.Counter:
		sum, _ := data.(metricdata.Sum[float64])
		return metricdata.Sum[float64]{DataPoints: append(sum.DataPoints, point), Temporality: temporality, IsMonotonic: true}
	case proto.Gauge:
		gauge, _ := data.(metricdata.Gauge[float64])
		return metricdata.Gauge[float64]{DataPoints: append(gauge.DataPoints, point)}
	}
	if s.Buckets == nil {
		s.Buckets = []uint64{s.Count}
	}
	histogram, _ := data.(metricdata.Histogram[float64])
	return metricdata.Histogram[float64]{
		Temporality: temporality,
		DataPoints: append(histogram.DataPoints, metricdata.HistogramDataPoint[float64]{
			Attributes: s.Labels, StartTime: s.Since, Time: now, Sum: s.Value, Count: s.Count, Bounds: s.Bounds, BucketCounts: s.Buckets,
		}),
	}
}
