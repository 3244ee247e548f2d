package telemetry

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/resource"
	metricpb "go.opentelemetry.io/proto/slim/otlp/metrics/v1"
	protobuf "google.golang.org/protobuf/proto"

	"github.com/gearbox-project/gearbox/proto"
)

// describe words an OTLP request that has one counter, one timer and one gauge.
func describe(request io.Reader) string {
	var data metricpb.MetricsData
	body, _ := io.ReadAll(request)
	if err := protobuf.Unmarshal(body, &data); err != nil {
		return err.Error()
	}
	metrics := data.ResourceMetrics[0].ScopeMetrics[0].Metrics
	sum, timer, gauge := metrics[0].GetSum(), metrics[1].GetHistogram(), metrics[2].GetGauge()
	text := fmt.Sprint(sum.AggregationTemporality, sum.DataPoints[0].GetAsDouble(), timer.AggregationTemporality,
		timer.DataPoints[0].Count, timer.DataPoints[0].GetSum(), timer.DataPoints[0].BucketCounts[3], gauge.DataPoints[0].GetAsDouble())
	return strings.ToLower(strings.ReplaceAll(text, "AGGREGATION_TEMPORALITY_", ""))
}

// seriesAfter returns the series of a gear that has had some events of 1 ms.
func seriesAfter(events int, since time.Time) []Series {
	var took Histogram
	took.Observe(events, time.Duration(events)*time.Millisecond)
	timer := took.Series()
	timer.Name, timer.Since = "took", since
	return []Series{{Name: "in", Type: proto.Counter, Since: since, Value: float64(events)}, timer, {Name: "level", Type: proto.Gauge, Value: float64(events)}}
}

func TestTemporalityFollowsThePreference(t *testing.T) {
	growth := []string{"delta 3 delta 3 3 3 3", "delta 2 delta 2 2 2 5", "delta 0 delta 0 0 0 5", "delta 7 delta 7 7 7 7"}
	totals := []string{"cumulative 3 cumulative 3 3 3 3", "cumulative 5 cumulative 5 5 5 5", "cumulative 5 cumulative 5 5 5 5", "cumulative 7 cumulative 7 7 7 7"}
	for preference, want := range map[string][]string{"": totals, "cumulative": totals, "delta": growth, "LowMemory": growth} {
		t.Run(preference, func(t *testing.T) {
			received := make(chan string, len(want))
			collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { received <- describe(r.Body) }))
			defer collector.Close()
			t.Setenv("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", collector.URL)
			t.Setenv("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", preference)
			start := time.Now()
			var series []Series
			sender := NewSender(func() []Series { return slices.Clone(series) }, zerolog.Nop())
			for _, events := range []int{3, 5, 5} {
				series = seriesAfter(events, start)
				_ = sender.provider.ForceFlush(t.Context())
			}
			series = seriesAfter(7, start.Add(time.Millisecond)) // The gear was removed and added again.
			sender.Close(time.Minute)
			close(received)
			for _, text := range want {
				if got := <-received; got != text {
					t.Errorf("got %q, want %q", got, text)
				}
			}
		})
	}
}

func TestDeltasWaitForACollectorThatIsDown(t *testing.T) {
	received := make(chan string, 1)
	up := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { received <- describe(r.Body) }))
	defer up.Close()
	down := httptest.NewServer(nil)
	down.Close()
	var route string
	exporter, err := otlpmetrichttp.New(t.Context(), otlpmetrichttp.WithEndpointURL(up.URL), otlpmetrichttp.WithRetry(otlpmetrichttp.RetryConfig{}),
		otlpmetrichttp.WithHTTPClient(&http.Client{Transport: routed{&route}}))
	if err != nil {
		t.Fatal(err)
	}
	events, start := 0, time.Now()
	d := &deltas{Exporter: exporter, source: func() []Series { return seriesAfter(events, start) }}
	for _, step := range []struct{ url, want string }{{up.URL, "delta 1 delta 1 1 1 1"}, {down.URL, ""}, {up.URL, "delta 2 delta 2 2 2 3"}} {
		route = step.url
		events++
		scopes, _ := d.Produce(t.Context())
		got := ""
		if d.Export(t.Context(), &metricdata.ResourceMetrics{Resource: resource.Empty(), ScopeMetrics: scopes}) == nil {
			got = <-received
		}
		if got != step.want {
			t.Errorf("got %q, want %q", got, step.want)
		}
	}
}

// routed sends each request to the URL that is set at the time.
type routed struct{ to *string }

func (r routed) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.URL, _ = url.Parse(*r.to)
	return http.DefaultTransport.RoundTrip(request)
}
