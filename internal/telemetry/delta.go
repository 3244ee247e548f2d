package telemetry

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/gearbox-project/gearbox/proto"
)

// deltas stands on both sides of a reader, as its producer and its exporter, and
// turns totals into their growth since the last export. The reader calls
// Produce and Export in turn, so there is no lock.
type deltas struct {
	metric.Exporter
	source Source
	// exported is what the collector has been told, and produced what it is about to be.
	exported, produced totalsAt
}

type totalsAt struct {
	at     time.Time
	series map[totalKey]Series
}

// totalKey tells a series from one of the same name that has since started from zero.
type totalKey struct {
	name   string
	kind   proto.SampleType
	labels attribute.Distinct
	since  int64
}

func (d *deltas) Produce(context.Context) ([]metricdata.ScopeMetrics, error) {
	series := d.source()
	d.produced = totalsAt{time.Now(), make(map[totalKey]Series, len(series))}
	for i, s := range series {
		if s.Type == proto.Gauge {
			continue
		}
		key := totalKey{s.Name, s.Type, s.Labels.Equivalent(), s.Since.UnixNano()}
		d.produced.series[key] = s
		if earlier, known := d.exported.series[key]; known {
			series[i] = s.growthOver(earlier, d.exported.at)
		}
	}
	return scopeMetrics(series, d.produced.at, metricdata.DeltaTemporality), nil
}

// Export leaves the growth for the next time only if no connection was made. After
// any other failure the collector may have taken it, and would count it twice.
func (d *deltas) Export(ctx context.Context, metrics *metricdata.ResourceMetrics) error {
	err := d.Exporter.Export(ctx, metrics)
	if failure, ok := errors.AsType[*net.OpError](err); !ok || failure.Op != "dial" {
		d.exported = d.produced
	}
	return err
}

// growthOver returns what the series has gained over its state at an earlier time.
func (s Series) growthOver(earlier Series, at time.Time) Series {
	s.Since, s.Value, s.Count, s.Buckets = at, s.Value-earlier.Value, s.Count-earlier.Count, slices.Clone(s.Buckets)
	for i, count := range earlier.Buckets {
		s.Buckets[i] -= count
	}
	return s
}
