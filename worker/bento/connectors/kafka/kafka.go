// Package kafka has the inputs and outputs kafka and kafka_franz. The two names differ in their fields, their
// defaults and their partitioners, and share one reader and one writer.
package kafka

import (
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// Register adds the Kafka components to the engine.
func Register() {
	tokens := []string{"access_token", "token", "token_cache", "token_key", "oauth2", "extensions", "aws"}
	input := connector.Traits{Lacks: append([]string{"extract_tracing_map", "new_root_span_with_link", "rate_limit"}, tokens...)}
	output := connector.Traits{Coalesces: true, Lacks: append([]string{"inject_tracing_map"}, tokens...)}
	connector.RegisterInput("kafka", classicInputSpec(), input, readerOf(classicInput))
	connector.RegisterInput("kafka_franz", franzInputSpec(), input, readerOf(franzInput))
	connector.RegisterOutput("kafka", classicOutputSpec(), output, writerOf(classicOutput))
	connector.RegisterOutput("kafka_franz", franzOutputSpec(), output, writerOf(franzOutput))
}

func readerOf(read func(*connector.Fields) inputConfig) func(*service.ParsedConfig, *connector.Host) (connector.Reader, error) {
	return func(conf *service.ParsedConfig, host *connector.Host) (connector.Reader, error) {
		f := &connector.Fields{ParsedConfig: conf}
		config := read(f)
		if f.Err != nil {
			return nil, f.Err
		}
		return newReader(config, host)
	}
}

func writerOf(read func(*connector.Fields) outputConfig) func(*service.ParsedConfig, *connector.Host) (connector.Writer, error) {
	return func(conf *service.ParsedConfig, _ *connector.Host) (connector.Writer, error) {
		f := &connector.Fields{ParsedConfig: conf}
		config := read(f)
		if f.Err != nil {
			return nil, f.Err
		}
		return newWriter(config)
	}
}
