package config

import (
	"cmp"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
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
	tree.EachEntry(p.root, func(key string, value *yaml.Node) {
		if key == "rate_limit" {
			uses[cmp.Or(tree.Text(value, "resource"), value.Value)]++
		}
	})
	for _, c := range tree.Find(p.root, "", "rate_limit_resources.*") {
		label := tree.Text(c.Node, "label")
		inputs := slices.DeleteFunc(slices.Clone(p.all.inputs), func(input tree.Component) bool { return tree.Text(input.Fields, "rate_limit") != label })
		limit := RateLimit{
			Label: label, Interval: cmp.Or(duration(c.Fields, "interval"), time.Second),
			// A member that is posted later may use any.
			OfInputs: len(inputs) > 0, OfWork: uses[label] > len(inputs) || len(p.Dynamics) > 0,
		}
		// A server turns its callers away, and does not wait.
		if limit.OfWork || slices.ContainsFunc(inputs, func(input tree.Component) bool { return input.Kind != "http_server" }) {
			limits = append(limits, limit)
		}
	}
	return limits
}

// OutputsTakeTurns reports whether a broker gives each batch to just one of several outputs. Call it before Stream.
func (p *Plan) OutputsTakeTurns() bool {
	return slices.ContainsFunc(p.all.outputs, func(c tree.Component) bool {
		return c.Kind == "broker" && slices.Contains([]string{"round_robin", "greedy"}, tree.Text(c.Fields, "pattern")) && len(tree.Items(c.Fields, "outputs")) > 1
	})
}

// CountsWrites reports whether the engine counts what the leaf output at path has written.
func (p *Plan) CountsWrites(path string) bool {
	return !slices.ContainsFunc(p.all.outputs, func(c tree.Component) bool { return c.Kind == "inproc" && c.Path == path })
}
