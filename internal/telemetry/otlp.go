package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/resource"

	"github.com/gearbox-project/gearbox/internal/hint"
)

// wanted reports whether the environment asks for a signal, "METRICS" or "TRACES", to be sent over OTLP.
// OpenTelemetry's own default, to send to localhost unasked, does not hold.
func wanted(signal string) (bool, error) {
	exporterVariable := "OTEL_" + signal + "_EXPORTER"
	setting := func(name string) string {
		return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_"+signal+"_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
	}
	exporters := strings.ToLower(strings.TrimSpace(os.Getenv(exporterVariable)))
	asked := exporters == "" && setting("ENDPOINT") != ""
	var err error
	for exporter := range strings.SplitSeq(exporters, ",") {
		switch exporter = strings.TrimSpace(exporter); {
		case exporter == "otlp":
			asked = true
		case exporter != "" && exporter != "none" && (exporter != "prometheus" || signal != "METRICS"):
			err = hint.Wrap(fmt.Errorf("%s names %q, which is not built in", exporterVariable, exporter), "use otlp or none")
		}
	}
	if strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") {
		return false, nil
	}
	if asked && setting("PROTOCOL") == "grpc" {
		return false, hint.Wrap(fmt.Errorf("no %s are sent: OTLP over gRPC is not built in", strings.ToLower(signal)),
			"set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf, and use the collector's HTTP port")
	}
	return asked, err
}

func isWanted(signal string, log zerolog.Logger) bool {
	asked, err := wanted(signal)
	if err != nil {
		hint.Log(log.Warn(), err)
	}
	return asked
}

func service() *resource.Resource {
	// A bad variable gives an error beside a resource with all the rest.
	described, _ := resource.New(context.Background(),
		resource.WithAttributes(attribute.String("service.name", "gearbox")), resource.WithTelemetrySDK(), resource.WithFromEnv())
	return described
}

// sendLog tells of failures to send, which come in runs, once a minute.
type sendLog struct{ log zerolog.Logger }

func newSendLog(log zerolog.Logger) sendLog {
	return sendLog{log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute})}
}

func (l sendLog) note(what string, err error) {
	if err != nil {
		l.log.Warn().Err(err).Msg("cannot send " + what + " over OTLP")
	}
}

// flush gives a provider's Shutdown a deadline, so that a collector that is down holds no exit up.
func (l sendLog) flush(what string, shutDown func(context.Context) error, within time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), within)
	defer cancel()
	l.note(what, shutDown(ctx))
}

// Sender sends metrics over OTLP at intervals.
type Sender struct {
	provider *metric.MeterProvider
	log      sendLog
}

// NewSender returns nil unless the environment asks for one.
func NewSender(source Source, log zerolog.Logger) *Sender {
	if !isWanted("METRICS", log) {
		return nil
	}
	s := &Sender{log: newSendLog(log)}
	// The next interval makes up for a collector that is down, so there is no need to try again.
	exporter, err := otlpmetrichttp.New(context.Background(), otlpmetrichttp.WithRetry(otlpmetrichttp.RetryConfig{}))
	if s.log.note("metrics", err); err != nil {
		return nil
	}
	// The exporter reads the preferred temporality, but the reader applies it only to instruments of its own.
	logged, producer := loggedMetrics{exporter, s.log}, metric.Producer(source)
	if exporter.Temporality(metric.InstrumentKindCounter) == metricdata.DeltaTemporality {
		growth := &deltas{Exporter: exporter, source: source}
		logged.Exporter, producer = growth, growth
	}
	reader := metric.NewPeriodicReader(logged, metric.WithProducer(producer))
	s.provider = metric.NewMeterProvider(metric.WithReader(reader), metric.WithResource(service()))
	return s
}

// Close sends the metrics one last time. A nil Sender may be closed.
func (s *Sender) Close(within time.Duration) {
	if s != nil {
		s.log.flush("metrics", s.provider.Shutdown, within)
	}
}

// loggedMetrics keeps errors from OpenTelemetry's global handler, which prints them raw.
type loggedMetrics struct {
	metric.Exporter
	log sendLog
}

func (e loggedMetrics) Export(ctx context.Context, metrics *metricdata.ResourceMetrics) error {
	e.log.note("metrics", e.Exporter.Export(ctx, metrics))
	return nil
}
