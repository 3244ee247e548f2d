package bento

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// checker is one gear's dry run.
type checker struct {
	spec     *scenario.Gear
	root     *yaml.Node
	bloblang *bloblang.Environment
	problems scenario.Problems
}

// checkInChild is check for a process that may die of it. It also runs each generate mapping once:
// one that breaks down would kill every worker, and a dry run may stop the input before its first message.
func checkInChild(request engine.Request) engine.Verdict {
	verdict := check(request)
	if verdict.Problems.Errors() != nil {
		return verdict
	}
	for _, text := range config.GenerateMappings(config.Tidy(request.Gear.Bento)) {
		// One that does not parse here is an engine binary's.
		if mapping, err := bloblang.Parse(text); err == nil {
			_, _ = service.NewMessage(nil).BloblangQuery(mapping) // An error may well pass by the next message.
		}
	}
	return verdict
}

// check finds what is wrong with a bento gear, short of connecting, listening, reading or spawning.
// It runs in a process that has the gear's env and dir.
func check(request engine.Request) engine.Verdict {
	spec := request.Gear
	c := &checker{spec: spec, root: config.Tidy(spec.Bento)}
	c.bloblang = bloblang.NewEnvironment().WithCustomImporter(c.readImport)
	text, err := tree.Render(c.root)
	if err != nil {
		c.report(0, err.Error(), "")
		return engine.Verdict{Problems: c.problems}
	}
	plan := config.New(tree.Clone(c.root), config.Gear{Name: spec.Name, Inputs: spec.Inputs, Outputs: spec.Outputs, Delegates: request.Binary != ""})
	plan.DescribeFiles()
	g := newGear(plan, spec.Supervise.OnError, c.bloblang, newEngineLog(io.Discard, "disabled"))
	if plan.Delegates {
		c.lintWithBinary(g, request.Binary)
	} else {
		c.lint(g, text)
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
		c.dryRun(g)
	}
	plan.Settings = map[string]any{
		settingConfig: text, settingEngine: request.Binary, settingMetrics: metrics, settingOnError: string(spec.Supervise.OnError),
		settingAttempts: spec.Supervise.Attempts, settingStartTimeout: spec.Supervise.StartTimeout.Milliseconds(),
	}
	plan.HTTPAddress, plan.LogLevel = config.HTTPAddress(spec.Bento), config.LogLevel(spec.Bento)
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

func (c *checker) lint(g *gear, text string) {
	env, err := g.environment()
	var lints []service.Lint
	if err == nil {
		lints, err = env.FullConfigSchema("", "").NewStreamConfigLinter().LintYAML([]byte(text))
	}
	if err != nil {
		c.report(0, err.Error(), "")
	}
	located := false
	for _, lint := range lints {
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
	config.EachMapping(c.spec.Bento, func(mapping *yaml.Node) {
		var parseErr *bloblang.ParseError
		if _, err := c.bloblang.Deactivated().Parse(config.SplitStatements(mapping.Value)); mapping.Value == "" || !errors.As(err, &parseErr) {
			return
		}
		line, statement, column := placeIn(mapping, parseErr.Line, parseErr.Column)
		c.report(line, "bad Bloblang: "+parseErr.Error(), c.adviseBloblang(parseErr.Error(), statement, column))
		found = true
	})
	return found
}

// placeIn takes a place in a mapping as the engine saw it, and returns the scenario's line, its text, and the column in that.
func placeIn(mapping *yaml.Node, row, column int) (line int, statement string, _ int) {
	row, column = config.Unsplit(mapping.Value, row, column)
	if line = mapping.Line; mapping.Style&yaml.LiteralStyle != 0 && line > 0 {
		line += row
	}
	return line, strings.Split(mapping.Value, "\n")[row-1], column
}

func (c *checker) reportAll(root *yaml.Node, problems []config.Problem) {
	for _, problem := range problems {
		say := c.report
		if problem.Warning {
			say = c.warn
		}
		say(tree.LineOf(root, problem.Path), problem.Text, problem.Hint)
	}
}

func (c *checker) checkPlan(plan *config.Plan) {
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

// dryRun constructs the stream, which finds bad durations, patterns and resource names, and stops it again.
func (c *checker) dryRun(g *gear) {
	err := g.build()
	if close(g.pipeline.writes); g.stopped != nil {
		err = cmp.Or(err, <-g.stopped)
	}
	if g.input != nil {
		// Nobody will read what a harmless input has already made, so it is refused.
		go func() { _ = g.input.Close(context.Background()) }()
		for {
			_, ack, ended := g.input.ReadBatch(context.Background())
			if ended != nil {
				break
			}
			_ = ack(context.Background(), nil)
		}
	}
	if err != nil {
		c.report(tree.LineOf(c.root, pathIn(err)), explain(err), c.adviseConstructor(err))
	}
}

var (
	pathInError = regexp.MustCompile(`path (root\.[\w.-]*\w)`)
	// preamble is the engine's list of the components that it was inside when it failed.
	preamble = regexp.MustCompile(`^.*(?:failed to init \w+ (?:<no label>|'[^']*')(?: path root[\w.-]*)?|path root[\w.-]*): `)
)

func pathIn(err error) string {
	paths := pathInError.FindAllStringSubmatch(err.Error(), -1)
	if paths == nil {
		return ""
	}
	return config.UserPath(paths[len(paths)-1][1])
}

// explain returns an error from the engine's constructors in the terms of the user's config.
func explain(err error) string {
	text := preamble.ReplaceAllString(err.Error(), "")
	if path := pathIn(err); path != "" {
		return path + ": " + text
	}
	return text
}
