package check

import (
	"cmp"
	"context"
	"io"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/bridge"
	"github.com/gearbox-project/gearbox/worker/bento/internal/builtin"
	"github.com/gearbox-project/gearbox/worker/bento/internal/linked"
	"github.com/gearbox-project/gearbox/worker/bento/internal/observe"
	"github.com/gearbox-project/gearbox/worker/bento/internal/rewrite"
	"github.com/gearbox-project/gearbox/worker/bento/internal/serve"
	"github.com/gearbox-project/gearbox/worker/bento/internal/steps"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

var silent = observe.NewLog(io.Discard, "disabled")

func (c *checker) environment(plan *analyse.Plan) (*service.Environment, error) {
	return builtin.Environment(builtin.Settings{
		Plan: plan, Bloblang: c.bloblang, MaxMessage: proto.DefaultMaxMessage, Routes: serve.NewRoutes(0), Steps: steps.Env{Log: silent.Out},
	})
}

// disarmed returns the gear's config as a dry run builds it, and the components for that.
func (c *checker) disarmed(gear analyse.Gear) (*rewrite.Config, *service.Environment, error) {
	plan := analyse.New(tree.Clone(c.root), gear)
	env, err := c.environment(plan)
	config := rewrite.ForDryRun(plan)
	if err == nil && plan.Delegates {
		err = bridge.LeaveOut(config, env, c.bloblang)
	}
	return config, env, err
}

// dryRun constructs all of the config, which finds bad durations, patterns and resource names, and closes it again.
func (c *checker) dryRun(gear analyse.Gear) {
	config, env, err := c.disarmed(gear)
	if err == nil {
		err = construct(env, config.Root)
	}
	if err != nil {
		path, text := rewrite.Explain(err)
		text, cure := hint.Cut(text)
		c.report(tree.LineOf(c.root, path), text, cmp.Or(cure, c.adviseConstructor(err)))
	}
}

func construct(env *service.Environment, root *yaml.Node) error {
	input, output, pipeline := tree.Remove(root, "input"), tree.Remove(root, "output"), tree.Remove(root, "pipeline")
	builder, stop, err := benthos.Open(env, root, silent, nil)
	if err != nil {
		return err
	}
	defer func() { _ = stop() }() // Nothing has gone through it.
	builder.Resources().SetGeneric(linked.WorkerKey{}, &linked.Worker{Dry: true, Reading: context.Background(), MaxMessage: proto.DefaultMaxMessage})
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	err = benthos.BuildResources(builder.Resources(), root, "cache_resources", "rate_limit_resources", "processor_resources", "input_resources")
	if err != nil {
		return err
	}
	for _, owner := range []tree.Component{{Node: input, Path: "input"}, {Node: pipeline, Path: "pipeline"}} {
		list := tree.Remove(owner.Node, "processors")
		if list == nil {
			continue
		}
		processors, err := builder.Processors(owner.Path+".processors", list)
		if err != nil {
			return err
		}
		for _, processor := range processors {
			_ = processor.Close(ctx)
		}
	}
	in, err := builder.Input("input", input)
	if err != nil {
		return err
	}
	discard(in)
	out, err := builder.Output("output", output)
	if err != nil {
		return err
	}
	out.Close(ctx, true)
	return benthos.BuildResources(builder.Resources(), root, "output_resources")
}

// discard closes an input. Nobody will read what a harmless one has already made.
func discard(input *service.OwnedInput) {
	go func() { _ = input.Close(context.Background()) }()
	for {
		_, ack, ended := input.ReadBatch(context.Background())
		if ended != nil {
			return
		}
		_ = ack(context.Background(), nil)
	}
}
