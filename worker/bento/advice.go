package bento

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/redpanda-data/benthos/v4/public/service"
)

var unknownType = regexp.MustCompile(`unable to infer (\w+) type(?: from candidates: \[(\S+?)[ \]])?`)

// advise words a lint, and gives its cure.
func (c *checker) advise(env *service.Environment, lint service.Lint, _ int) (text, hint string) {
	match := unknownType.FindStringSubmatch(lint.What)
	if match == nil || match[2] == "" {
		if lint.Type == service.LintUnknown {
			return lint.What, "check its spelling and its indentation"
		}
		return lint.What, "correct it; the engine's documentation lists what each field takes"
	}
	sort, name := match[1], match[2]
	text = fmt.Sprintf("there is no %s called %q", strings.ReplaceAll(sort, "_", " "), name)
	walk := map[string]func(func(string, *service.ConfigView)){
		"input": env.WalkInputs, "output": env.WalkOutputs, "processor": env.WalkProcessors, "cache": env.WalkCaches,
		"buffer": env.WalkBuffers, "rate_limit": env.WalkRateLimits, "scanner": env.WalkScanners,
	}[sort]
	var known []string
	if walk != nil {
		walk(func(candidate string, _ *service.ConfigView) {
			if !strings.HasPrefix(candidate, "gearbox_") {
				known = append(known, candidate)
			}
		})
	}
	for _, candidate := range known {
		isOurPort := strings.HasPrefix(name, "flux_") && strings.HasPrefix(candidate, "flux_")
		if isOurPort || levenshtein.ComputeDistance(name, candidate) <= min(2, len(name)/3) {
			return text, fmt.Sprintf("did you mean %q?", candidate)
		}
	}
	return text, "the built-in engine has " + strings.Join(known, ", ")
}

func adviseBloblang(_, statement string, column int) string {
	return fmt.Sprintf("look at column %d of: %s", column, strings.TrimSpace(statement))
}
