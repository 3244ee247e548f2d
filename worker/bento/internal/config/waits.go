package config

import (
	"cmp"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"
)

// RateLimit is a rate limit resource, and who asks it.
type RateLimit struct {
	Label    string
	Interval time.Duration
	// OfInputs: an input asks it. OfWork: a processor or an output may.
	OfInputs, OfWork bool
}

// RateLimits returns the rate limits on which anything may wait. Call it before Stream.
func (p *Plan) RateLimits() (limits []RateLimit) {
	uses := map[string]int{}
	eachEntry(p.root, func(key string, value *yaml.Node) {
		if key == "rate_limit" {
			uses[cmp.Or(Text(value, "resource"), value.Value)]++
		}
	})
	for _, c := range find(p.root, "", "rate_limit_resources.*") {
		label := Text(c.node, "label")
		inputs := slices.DeleteFunc(slices.Clone(p.all.inputs), func(input component) bool { return Text(input.fields, "rate_limit") != label })
		limit := RateLimit{
			Label: label, Interval: cmp.Or(duration(c.fields, "interval"), time.Second),
			// A member that is posted later may use any.
			OfInputs: len(inputs) > 0, OfWork: uses[label] > len(inputs) || len(p.Dynamics) > 0,
		}
		// A server turns its callers away, and does not wait.
		if limit.OfWork || slices.ContainsFunc(inputs, func(input component) bool { return input.kind != "http_server" }) {
			limits = append(limits, limit)
		}
	}
	return limits
}

// OutputsTakeTurns reports whether a broker gives each batch to just one of several outputs. Call it before Stream.
func (p *Plan) OutputsTakeTurns() bool {
	return slices.ContainsFunc(p.all.outputs, func(c component) bool {
		return c.kind == "broker" && slices.Contains([]string{"round_robin", "greedy"}, Text(c.fields, "pattern")) && len(items(c.fields, "outputs")) > 1
	})
}

// CountsWrites reports whether the engine counts what the leaf output at path has written.
func (p *Plan) CountsWrites(path string) bool {
	return !slices.ContainsFunc(p.all.outputs, func(c component) bool { return c.kind == "inproc" && c.path == path })
}
