package telemetry

import (
	"flag"
	"maps"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"pgregory.net/rapid"

	"github.com/gearbox-project/gearbox/proto"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // The command line, parsed later, can override it.
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

// texts are made of few parts, so that names often clash.
var texts = rapid.Custom(func(t *rapid.T) proto.Text {
	parts := []string{"a", ".", "_", "_total", "_count", "_sum", "_bucket", "_seconds", "_ms", "_ns", "le", "gear", "9", "\xff", "\n\"", "é"}
	return proto.Text(strings.Join(rapid.SliceOfN(rapid.SampledFrom(parts), 0, 3).Draw(t, "parts"), ""))
})

var samples = rapid.Custom(func(t *rapid.T) proto.Sample {
	return proto.Sample{
		Name:   texts.Draw(t, "name"),
		Type:   rapid.SampledFrom([]proto.SampleType{proto.Counter, proto.Gauge, proto.Timer, "other"}).Draw(t, "type"),
		Labels: rapid.MapOfN(texts, texts, 0, 2).Draw(t, "labels"),
		Value:  rapid.SampledFrom([]float64{0, 1, 2.5, -1, math.MaxFloat64, math.Inf(1), math.NaN()}).Draw(t, "value"),
		Count:  rapid.SampledFrom([]uint64{0, 1, 1 << 63}).Draw(t, "count"),
	}
})

func TestEverySeriesThatIsKeptIsScraped(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var all []Series
		for _, gear := range []string{"left", "right"} {
			totals := NewTotals(gear)
			worker := totals.NewReporter()
			worker.Add(rapid.SliceOfN(samples, 20, 200).Draw(t, "first"))
			before, _ := totals.AppendTo(nil)
			worker.Add(rapid.SliceOfN(samples, 20, 200).Draw(t, "second"))
			after, _ := totals.AppendTo(nil)
			for i, was := range before {
				if was.Type != proto.Gauge && (after[i].Value < was.Value || after[i].Count < was.Count) {
					t.Fatalf("%+v went back to %+v", was, after[i])
				}
			}
			all = append(all, after...)
		}
		source := Source(func() []Series { return append([]Series(nil), all...) })
		page, stats := httptest.NewRecorder(), httptest.NewRecorder()
		source.ServePrometheus(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		parser := expfmt.NewTextParser(model.LegacyValidation)
		families, err := parser.TextToMetricFamilies(page.Body)
		scraped := 0
		for _, family := range families {
			scraped += len(family.Metric)
		}
		source.ServeJSON(stats, nil)
		if listed := strings.Count(stats.Body.String(), `"labels":{`); err != nil || scraped != len(all) || listed != len(all) {
			t.Fatalf("of %d series, %d were scraped and %d listed: %v", len(all), scraped, listed, err)
		}
	})
}

func TestGaugeGoesWithItsLastWorker(t *testing.T) {
	totals := NewTotals("g")
	first, second := totals.NewReporter(), totals.NewReporter()
	report := func(worker *Reporter, value float64) {
		worker.Add([]proto.Sample{{Name: "level", Type: proto.Gauge, Value: value}, {Name: "count", Type: proto.Counter, Value: value}})
	}
	want := func(values map[string]float64) {
		t.Helper()
		got := map[string]float64{}
		series, refused := totals.AppendTo(nil)
		for _, s := range series {
			got[s.Name] = s.Value
		}
		if !maps.Equal(got, values) || refused != 0 {
			t.Errorf("got %v and %d refused, want %v", got, refused, values)
		}
	}
	report(first, 1)
	report(second, 2)
	want(map[string]float64{"level": 2, "count": 3})
	second.Close()
	want(map[string]float64{"level": 1, "count": 3})
	first.Close()
	report(first, 4)
	want(map[string]float64{"count": 7})
	report(totals.NewReporter(), 8)
	want(map[string]float64{"level": 8, "count": 15})
}

func TestNothingIsSentUnasked(t *testing.T) {
	for _, c := range []struct {
		env           string
		sent, warning bool
	}{
		{"", false, false},
		{"EXPORTER_OTLP_ENDPOINT=x", true, false},
		{"EXPORTER_OTLP_TRACES_ENDPOINT=x", true, false},
		{"EXPORTER_OTLP_METRICS_ENDPOINT=x", false, false},
		{"TRACES_EXPORTER=otlp", true, false},
		{"TRACES_EXPORTER=console,otlp", true, true},
		{"TRACES_EXPORTER=none EXPORTER_OTLP_ENDPOINT=x", false, false},
		{"SDK_DISABLED=TRUE EXPORTER_OTLP_ENDPOINT=x", false, false},
		{"EXPORTER_OTLP_PROTOCOL=grpc EXPORTER_OTLP_ENDPOINT=x", false, true},
		{"EXPORTER_OTLP_PROTOCOL=grpc", false, false},
	} {
		t.Run(c.env, func(t *testing.T) {
			for _, inherited := range os.Environ() {
				if name, _, _ := strings.Cut(inherited, "="); strings.HasPrefix(name, "OTEL_") {
					t.Setenv(name, "")
				}
			}
			for setting := range strings.FieldsSeq(c.env) {
				name, value, _ := strings.Cut(setting, "=")
				t.Setenv("OTEL_"+name, value)
			}
			if sent, err := wanted("TRACES"); sent != c.sent || (err != nil) != c.warning {
				t.Errorf("sent: %v, warning: %v", sent, err)
			}
		})
	}
}
