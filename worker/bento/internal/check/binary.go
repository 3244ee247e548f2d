package check

import (
	"fmt"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
	"github.com/gearbox-project/gearbox/worker/bento/internal/rewrite"
	"github.com/gearbox-project/gearbox/worker/bento/internal/stock"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

const workersShare = "the worker runs this part itself, on the built-in engine; see docs/engines.md"

// lintWithBinary has the gear's engine binary lint the whole config.
func (c *checker) lintWithBinary(plan *analyse.Plan, path string) {
	linted := rewrite.ForLinter(plan.Gear, c.root)
	text, err := rewrite.Spaced(linted)
	var lints []benthos.BinaryLint
	if err == nil {
		lints, err = stock.RunLinter(path, text, c.spec.Supervise.StartTimeout)
	}
	if err != nil {
		c.problems = append(c.problems, c.spec.Problem("supervise.engine",
			fmt.Sprintf("%s did not lint the config: %v", path, err), "name a bento or benthos binary, or a program that calls gearbox.Main"))
	}
	builtIn, _ := c.environment(plan) // It is only asked for names to suggest.
	for _, lint := range lints {
		if lint.Deprecation {
			continue // The config runs, and the built-in engine does not tell of those either.
		}
		scalar, inside := rewrite.ScalarAt(linted, text, lint.Line)
		what, hint := c.advise(builtIn, service.Lint{What: lint.Text, Line: lint.Line}, text)
		line := scalar.Line
		analyse.EachMapping(c.spec.Bento, func(mapping *yaml.Node) {
			if line > 0 && mapping.Line == scalar.Line && mapping.Column == scalar.Column && inside <= 1+strings.Count(scalar.Value, "\n") {
				var statement string
				line, statement, _ = placeIn(mapping, blobl.PlaceOfError, inside, 1)
				what, hint = "bad Bloblang: "+lint.Text, "look at: "+strings.TrimSpace(statement)
			}
		})
		c.report(line, what, hint)
	}
}

// lintSkeleton lints what the worker keeps of a config that the binary has passed.
func (c *checker) lintSkeleton(of *analyse.Plan) {
	config, env, err := c.disarmed(of.Gear)
	if err != nil {
		return // The dry run will say why.
	}
	root := config.Root
	text, _ := tree.Render(root)
	lints, _ := env.FullConfigSchema("", "").NewStreamConfigLinter().LintYAML([]byte(text))
	for _, lint := range withoutOwnFields(lints, text) {
		line := tree.SourceLine(root, text, lint.Line)
		if match := benthos.UnknownField.FindStringSubmatch(lint.What); match != nil {
			c.warn(line, fmt.Sprintf("the field %s has no effect", match[1]), workersShare)
		} else {
			c.report(line, lint.What, workersShare)
		}
	}
}
