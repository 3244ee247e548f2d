// Package check finds what is wrong with a bento gear before it runs, and says where, and what to do about it.
package check

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
	"github.com/gearbox-project/gearbox/worker/bento/internal/bloblextra"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// checker is one gear's dry run.
type checker struct {
	spec     *scenario.Gear
	root     *yaml.Node
	bloblang *bloblang.Environment
	problems scenario.Problems
}

// InChild is Gear for a process that may die of it. It also runs each generate mapping once:
// one that breaks down would kill every worker, and a dry run may stop the input before its first message.
func InChild(request engine.Request) engine.Verdict {
	verdict := Gear(request)
	if verdict.Problems.Errors() != nil {
		return verdict
	}
	for _, text := range analyse.GenerateMappings(analyse.Tidy(request.Gear.Bento)) {
		// One that does not parse here is an engine binary's.
		if mapping, err := bloblang.Parse(blobl.Lower(text)); err == nil {
			_, _ = service.NewMessage(nil).BloblangQuery(mapping) // An error may well pass by the next message.
		}
	}
	return verdict
}

// Gear finds what is wrong with a bento gear, short of connecting, listening, reading or spawning.
// It runs in a process that has the gear's env and dir.
func Gear(request engine.Request) engine.Verdict {
	spec := request.Gear
	c := &checker{spec: spec, root: analyse.Tidy(spec.Bento)}
	c.bloblang = bloblang.NewEnvironment().WithCustomImporter(c.readImport)
	if request.Binary == "" {
		c.bloblang = bloblextra.ForGear(c.bloblang, c.readImport, new(bloblextra.Caches))
	}
	text, err := tree.Render(c.root)
	if err != nil {
		c.report(0, err.Error(), "")
		return engine.Verdict{Problems: c.problems}
	}
	plan := analyse.New(tree.Clone(c.root), analyse.Gear{Name: spec.Name, Inputs: spec.Inputs, Outputs: spec.Outputs, Delegates: request.Binary != ""})
	plan.DescribeFiles()
	if plan.Delegates {
		c.lintWithBinary(plan, request.Binary)
	} else {
		c.lint(plan)
	}
	if len(c.problems) > 0 {
		return engine.Verdict{Problems: c.problems}
	}
	c.checkPlan(plan)
	metrics := c.checkTelemetry()
	if plan.Delegates {
		c.lintSkeleton(plan)
	}
	if len(c.problems.Errors()) == 0 {
		c.dryRun(plan.Gear)
	}
	patience := spec.Supervise.RetryFor
	if spec.Supervise.Outwaits {
		patience = 0
	}
	plan.Settings = Settings{
		Config: text, Engine: request.Binary, Metrics: metrics, OnError: spec.Supervise.OnError,
		Attempts: spec.Supervise.Attempts, StartTimeout: spec.Supervise.StartTimeout, Patience: patience,
	}.encode()
	// A pipe or a device has no place to go on from.
	plan.Resumes = plan.ReadsOnlyFiles && source.Survey(plan.Root, plan.InputPlugin(), plan.Stdin == engine.StdinLines).Resumes()
	plan.HTTPAddress, plan.LogLevel = analyse.HTTPAddress(spec.Bento), analyse.LogLevel(spec.Bento)
	return engine.Verdict{Traits: plan.Traits, Problems: c.problems}
}

// readImport names a file that it cannot read by its path from where the user stands.
func (c *checker) readImport(name string) ([]byte, error) {
	text, err := os.ReadFile(name)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok && !filepath.IsAbs(name) {
		pathErr.Path = filepath.Join(c.spec.Supervise.Dir, name)
	}
	return text, err
}

func (c *checker) report(line int, text, cure string) {
	c.problems = append(c.problems, scenario.Problem{
		File: c.spec.File, Line: cmp.Or(line, c.spec.Line), Gear: c.spec.Name, Text: text, Hint: cure,
	})
}

func (c *checker) warn(line int, text, cure string) {
	c.report(line, text, cure)
	c.problems[len(c.problems)-1].Warning = true
}

func (c *checker) lint(plan *analyse.Plan) {
	lowered := tree.Clone(c.root)
	plan.Lower(lowered)
	text, _ := tree.Render(lowered) // It has been rendered before.
	env, err := c.environment(plan)
	var lints []service.Lint
	if err == nil {
		lints, err = env.FullConfigSchema("", "").NewStreamConfigLinter().LintYAML([]byte(text))
	}
	if err != nil {
		c.report(0, err.Error(), "")
	}
	located := false
	for _, lint := range withoutOwnFields(lints, text) {
		// The engine's line is no guide to the place inside a mapping.
		if lint.Type == service.LintBadBloblang && (located || c.lintMappings()) {
			located = true
			continue
		}
		line := tree.SourceLine(c.root, text, lint.Line)
		what, cure := c.advise(env, lint, text)
		c.report(line, what, cure)
	}
}

// lintMappings reports each mapping that does not parse, and whether there was one.
func (c *checker) lintMappings() (found bool) {
	analyse.EachMapping(c.spec.Bento, func(mapping *yaml.Node) {
		var parseErr *bloblang.ParseError
		if _, err := c.bloblang.Deactivated().Parse(blobl.Lower(blobl.SplitStatements(mapping.Value))); mapping.Value == "" || !errors.As(err, &parseErr) {
			return
		}
		line, statement, column := placeIn(mapping, blobl.PlaceOfLoweredError, parseErr.Line, parseErr.Column)
		c.report(line, "bad Bloblang: "+parseErr.Error(), c.adviseBloblang(parseErr.Error(), statement, column))
		found = true
	})
	return found
}

// placeIn takes a place in a mapping as the engine saw it, and returns the scenario's line, its text, and the column in that.
func placeIn(mapping *yaml.Node, asWritten func(string, int, int) (int, int), row, column int) (line int, statement string, _ int) {
	row, column = asWritten(mapping.Value, row, column)
	if line = mapping.Line; mapping.Style&yaml.LiteralStyle != 0 && line > 0 {
		line += row
	}
	return line, strings.Split(mapping.Value, "\n")[row-1], column
}

func (c *checker) reportAll(root *yaml.Node, problems []analyse.Problem) {
	for _, problem := range problems {
		say := c.report
		if problem.Warning {
			say = c.warn
		}
		say(tree.LineOf(root, problem.Path), problem.Text, problem.Hint)
	}
}

func (c *checker) checkPlan(plan *analyse.Plan) {
	c.reportAll(c.root, plan.Problems)
	if c.spec.Supervise.Replicas > 1 && plan.InMemory != "" {
		c.problems = append(c.problems, c.spec.Problem("supervise.replicas",
			fmt.Sprintf("the gear has %s, which replicas would not share", plan.InMemory), "use pipeline.threads instead"))
	}
	for path, name := range plan.Commands() {
		if _, err := proc.Find(name, ""); err != nil && !strings.Contains(name, "${!") {
			text, cure := hint.Split(err)
			c.report(tree.LineOf(c.root, path), text, cure)
		}
	}
	for path, patterns := range plan.Files("file", "csv") {
		for _, pattern := range patterns {
			if _, err := os.Stat(pattern); err != nil && !strings.ContainsAny(pattern, "*?[") {
				c.warn(tree.LineOf(c.root, path), fmt.Sprintf("there is no file %q", pattern),
					"relative paths start at the working directory")
			}
		}
	}
}
