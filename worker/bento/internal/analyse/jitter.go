package analyse

import (
	"math"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// longestJitter keeps a period and its jitter within a Duration.
const longestJitter = 365 * 24 * time.Hour

// Jitter returns the most by which a batch policy's period may be drawn out. The engine has no such field, so the worker reads it.
func Jitter(policy *yaml.Node) time.Duration {
	factor, _ := jitterFactor(policy)
	return time.Duration(min(factor*float64(max(0, tree.Duration(policy, "period"))), float64(longestJitter)))
}

func jitterFactor(policy *yaml.Node) (factor float64, valid bool) {
	node := tree.Get(policy, "jitter")
	if node != nil && (node.Decode(&factor) != nil || factor < 0 || math.IsNaN(factor) || math.IsInf(factor, 0)) {
		return 0, false
	}
	return factor, true
}

func (p *Plan) checkJitter(policy *yaml.Node, path string) {
	if _, valid := jitterFactor(policy); !valid {
		p.fail(path+".jitter", "jitter is not a number from 0 up", "write a share of the period, such as 0.1")
	}
}
