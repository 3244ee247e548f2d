package analyse

import (
	"fmt"
	"net"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// Metrics is a user's metrics section.
type Metrics struct {
	// None turns the engine's metrics off.
	None    bool
	Mapping string
	StatsD  *StatsD
}

// StatsD says where and how a gear sends its metrics.
type StatsD struct {
	Address     string            `yaml:"address"`
	FlushPeriod time.Duration     `yaml:"flush_period"`
	TagFormat   string            `yaml:"tag_format"`
	Tags        map[string]string `yaml:"tags"`
}

// RenderMetrics returns a user's metrics section, for ParseMetrics.
func RenderMetrics(user *yaml.Node) (string, error) {
	if section := tree.Get(user, "metrics"); section != nil {
		return tree.Render(section)
	}
	return "", nil
}

// ParseMetrics reads a section that CheckTelemetry has passed.
func ParseMetrics(text string) (Metrics, error) {
	section, err := tree.Parse(text)
	metrics, _ := readMetrics(section)
	return metrics, err
}

// CheckTelemetry returns a user's metrics section, and what is wrong with it and with the tracer section.
func CheckTelemetry(user *yaml.Node) (Metrics, []Problem) {
	metrics, problems := readMetrics(tree.Get(user, "metrics"))
	if kind := tree.At(tree.Get(user, "tracer"), "").Kind; kind != "" && kind != "none" {
		problems = append(problems, Problem{Path: "tracer", Warning: true, Text: fmt.Sprintf("the tracer %q is not used", kind),
			Hint: "set OTEL_EXPORTER_OTLP_ENDPOINT to trace the whole scenario"})
	}
	return metrics, problems
}

func readMetrics(section *yaml.Node) (metrics Metrics, problems []Problem) {
	if section == nil {
		return metrics, nil
	} else if section.Kind != yaml.MappingNode {
		return metrics, []Problem{{Path: "metrics", Text: "metrics must be a mapping", Hint: "write it as in metrics: {none: {}}"}}
	}
	metrics.Mapping = blobl.Lower(blobl.SplitStatements(tree.Text(section, "mapping")))
	section = tree.Clone(section)
	tree.Remove(section, "mapping")
	switch exporter := tree.At(section, "metrics"); exporter.Kind {
	case "", "prometheus", "json_api":
	case "none":
		metrics.None = true
	case "statsd":
		metrics.StatsD, problems = readStatsD(exporter.Fields)
	default:
		problems = []Problem{{Path: "metrics", Warning: true, Text: fmt.Sprintf("the metrics exporter %q is not built in", exporter.Kind),
			Hint: "scrape /metrics, set OTEL_EXPORTER_OTLP_ENDPOINT, or use statsd"}}
	}
	return metrics, problems
}

func readStatsD(fields *yaml.Node) (*StatsD, []Problem) {
	settings := &StatsD{FlushPeriod: 100 * time.Millisecond, TagFormat: "none"}
	refuse := func(key, text, hint string) (*StatsD, []Problem) {
		return nil, []Problem{{Path: "metrics.statsd." + key, Text: text, Hint: hint}}
	}
	if _, _, err := net.SplitHostPort(tree.Text(fields, "address")); err != nil {
		return refuse("address", "statsd needs an address with a port", "give one as in address: localhost:8125")
	}
	forms := map[string]string{"address": "", "flush_period": "a duration such as 100ms", "tag_format": "none, datadog or influxdb", "tags": "a mapping of names to text"}
	for pair := range slices.Chunk(fields.Content, 2) {
		key := pair[0].Value
		form, known := forms[key]
		if !known {
			return refuse(key, fmt.Sprintf("statsd has no field %q", key), "its fields are address, flush_period, tag_format and tags")
		}
		err := tree.Object(key, pair[1]).Decode(settings)
		if err != nil || settings.FlushPeriod <= 0 || !slices.Contains([]string{"none", "datadog", "influxdb"}, settings.TagFormat) {
			return refuse(key, fmt.Sprintf("statsd's %s is not valid", key), "use "+form)
		}
	}
	return settings, nil
}
