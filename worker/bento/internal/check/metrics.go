package check

import "github.com/gearbox-project/gearbox/worker/bento/internal/analyse"

// checkTelemetry reports on the metrics and tracer sections, which the engine never sees. It returns the first as text.
func (c *checker) checkTelemetry() string {
	user := c.spec.Bento
	metrics, problems := analyse.CheckTelemetry(user)
	if _, err := c.bloblang.Parse(metrics.Mapping); metrics.Mapping != "" && err != nil {
		problems = append(problems, analyse.Problem{Path: "metrics.mapping", Text: "bad Bloblang: " + err.Error()})
	}
	text, err := analyse.RenderMetrics(user)
	if err != nil {
		problems = append(problems, analyse.Problem{Path: "metrics", Text: err.Error()})
	}
	c.reportAll(user, problems)
	return text
}
