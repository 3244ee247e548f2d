package analyse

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

// RateLimits returns the rate limits on which anything may wait.
func (p *Plan) RateLimits() (limits []RateLimit) {
	uses := map[string]int{}
	tree.EachEntry(p.Root, func(key string, value *yaml.Node) {
		if key == "rate_limit" {
			uses[cmp.Or(tree.Text(value, "resource"), value.Value)]++
		}
	})
	for _, c := range tree.Find(p.Root, "", "rate_limit_resources.*") {
		label := tree.Text(c.Node, "label")
		inputs := slices.DeleteFunc(slices.Clone(p.All.Inputs), func(input tree.Component) bool { return tree.Text(input.Fields, "rate_limit") != label })
		limit := RateLimit{
			Label: label, Interval: cmp.Or(tree.Duration(c.Fields, "interval"), time.Second),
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
