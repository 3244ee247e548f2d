// Package rewrite changes a config, tree to tree, into the one that a worker builds.
package rewrite

import (
	"cmp"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// The plugins that a rewritten config names, and that a worker must register.
const (
	// Guard is the processor that takes failed messages out of an input, before a join would drop their mark.
	Guard = "gearbox_guard"
	// Inside is the processor that stands round those which run inside an input. It has them in its field "processors".
	Inside = "gearbox_inside"
	// Respond is a sync_response processor that refuses failed messages.
	Respond = "gearbox_respond"
	// Observer is the metrics exporter and the tracer.
	Observer = "gearbox_observer"
	// Forward is the output that stands in the stream for an output resource, which the worker runs. Its value is the label.
	Forward = "gearbox_forward"
)

// Convicted begins the error of a message that has skipped the processors inside an input.
const Convicted = "a message just like it has crashed or hung a worker"

// A Config is a plan's, as it is rewritten.
type Config struct {
	*analyse.Plan
	// wrapped maps the paths of the processors that stand in another to the user's, outer ones first.
	wrapped [][2]string
	// dry is set for a dry run's, which may be linted.
	dry bool
}

// Options say what a config is rewritten for.
type Options struct {
	// PassesFailures: failed messages leave as others do.
	PassesFailures bool
	// FirstServer is the index for the ServerPrefix of the first of the plan's servers.
	FirstServer int
}

// ForWorker rewrites the plan's config in place.
func ForWorker(plan *analyse.Plan, options Options) *Config {
	cfg := &Config{Plan: plan}
	hidePaths(plan.Root)
	cfg.takeOverServers(options.FirstServer)
	for _, step := range plan.All.Processors {
		if step.Kind == "sync_response" && !step.IsBeneath("catch") {
			replace(step, Respond)
		} else if step.Kind == "cached" {
			cacheNoFailures(step)
		}
	}
	for _, input := range plan.All.Inputs {
		if input.Kind == "read_until" && slices.ContainsFunc(plan.All.Processors, func(c tree.Component) bool { return c.IsWithin(input.Path + ".read_until") }) {
			endAtNoConvict(input)
		}
		if children, _ := input.Children(tree.Inputs); analyse.IsJoin(input) {
			join := tree.Get(input.Fields, "sharded_join")
			iterations := tree.Literal(strconv.Itoa(tree.Int(join, "iterations")))
			for _, child := range children {
				appendProcessor(child.Node, Scaffold(Guard, tree.Object("input", child.Path, "id_path", tree.Text(join, "id_path"), "iterations", iterations)))
			}
		}
	}
	cfg.wrapMerges(options)
	plan.Lower(plan.Root) // Some mappings have taken in the text of a file.
	return cfg
}

// Stream returns the config of the engine's stream, which only holds resources. opened names the input resources that the worker reads itself.
func (cfg *Config) Stream(opened []string, traced bool) *yaml.Node {
	root := tree.Object("metrics", tree.Object(Observer, tree.Object()))
	if traced {
		tree.Set(root, "tracer", tree.Object(Observer, tree.Object()))
	}
	for _, section := range []string{"cache_resources", "rate_limit_resources", "processor_resources"} {
		tree.Set(root, section, tree.List(tree.Items(cfg.Root, section)...))
	}
	inputs := slices.DeleteFunc(slices.Clone(tree.Items(cfg.Root, "input_resources")), func(resource *yaml.Node) bool {
		return slices.Contains(opened, tree.Text(resource, "label"))
	})
	var outputs []*yaml.Node
	for label := range cfg.OutputResources {
		outputs = append(outputs, tree.Object("label", label, Forward, label))
	}
	tree.Set(root, "input_resources", tree.List(inputs...))
	tree.Set(root, "output_resources", tree.List(outputs...))
	return root
}

// Scaffold returns a processor that the user's config has not, and that is to have no metrics.
func Scaffold(kind string, fields *yaml.Node) *yaml.Node {
	return tree.Object(kind, fields, "label", benthos.Scaffolding)
}

func replace(c tree.Component, kind string) {
	tree.Remove(c.Node, "type")
	tree.Remove(c.Node, c.Kind)
	tree.Set(c.Node, kind, tree.Object())
}

func appendProcessor(node, processor *yaml.Node) {
	if len(tree.Items(node, "processors")) == 0 {
		tree.Set(node, "processors", tree.List())
	}
	list := tree.Get(node, "processors") // The plan knows a list by its node.
	list.Content = append(list.Content, processor)
}

// cacheNoFailures keeps a cached processor from storing a failed message, which it would give back as a good one.
func cacheNoFailures(c tree.Component) {
	own := blobl.AsStatements(cmp.Or(tree.Text(c.Fields, "skip_on"), "false"), blobl.ReadFile)
	// The engine asks only the first message of a result.
	tree.Set(c.EditFields(), "skip_on", tree.Scalar(own+"\nroot = if errored().from_all().contains(true) { true }"))
}

// endAtNoConvict keeps a read_until from judging a message that has not been through its child's processors.
func endAtNoConvict(c tree.Component) {
	if check := tree.Text(c.Fields, "check"); check != "" {
		never := "\nroot = if error().or(\"\").contains(" + strconv.Quote(Convicted) + ") { false }"
		tree.Set(c.Fields, "check", tree.Scalar(blobl.AsStatements(check, blobl.ReadFile)+never))
	}
}
