package bento

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
)

// host is the input plugin that holds the gear's real input and processors.
type host struct{ gear *gear }

func (g *gear) registerHost(env *service.Environment) error {
	spec := service.NewConfigSpec().Fields(
		service.NewInputField("input").Optional(),
		service.NewObjectField("file", fileFields()...).Optional(),
		service.NewProcessorListField("processors").Default([]any{}),
		service.NewObjectField("pipeline", service.NewProcessorListField("processors").Default([]any{})),
	)
	return env.RegisterBatchInput(config.Host, spec, func(conf *service.ParsedConfig, resources *service.Resources) (service.BatchInput, error) {
		return host{g}, g.construct(conf, resources)
	})
}

func (g *gear) construct(conf *service.ParsedConfig, resources *service.Resources) error {
	g.resources, g.dynamics.host = resources, conf
	sections := []string{"cache_resources", "rate_limit_resources", "processor_resources"}
	if g.session == nil {
		sections = append(sections, "input_resources") // A real one would begin to read, perhaps for nobody.
	}
	if err := g.buildResources(sections...); err != nil {
		return err
	}
	inputProcessors, err := conf.FieldProcessorList("processors")
	if err != nil {
		return err
	}
	pipelineProcessors, err := conf.FieldProcessorList("pipeline", "processors")
	if err != nil {
		return err
	}
	g.portChain = newChain(pipelineProcessors, g.plan.PipelineProcessors, g.bloblang)
	g.ownChain = newChain(inputProcessors, g.plan.InputProcessors, g.bloblang).then(g.portChain)
	switch {
	case g.plan.File:
		g.files, err = g.newFileReader(conf.Namespace("file"), g.plan.FileFields, resources)
	case g.plan.EngineInput && (!g.sourceEnded() || len(g.plan.EnginePorts) > 0):
		g.input, err = conf.FieldInput("input")
	}
	return err
}

// buildResources constructs each resource of the given sections now. Left to their first
// use, a bad one would fail every message, and two threads could each build their own.
func (g *gear) buildResources(sections ...string) error {
	for _, section := range sections {
		for i, label := range g.plan.Labels(section) {
			if err := buildResource(g.resources, section, label); err != nil {
				// The engine's own path into a resource leaves out its index.
				at := fmt.Sprintf("path root.%s.%d", section, i)
				return fmt.Errorf("%s: %s", at, strings.ReplaceAll(err.Error(), "path root."+section, at))
			}
		}
	}
	return nil
}

func buildResource(resources *service.Resources, section, label string) error {
	ctx := context.Background()
	switch section {
	case "cache_resources":
		return resources.AccessCache(ctx, label, func(service.Cache) {})
	case "rate_limit_resources":
		return resources.AccessRateLimit(ctx, label, func(service.RateLimit) {})
	case "input_resources":
		return resources.AccessInput(ctx, label, func(*service.ResourceInput) {})
	case "output_resources":
		return resources.AccessOutput(ctx, label, func(*service.ResourceOutput) {})
	}
	return buildProcessorResource(ctx, resources, label)
}

func (host) Connect(context.Context) error { return nil }

func (h host) ReadBatch(ctx context.Context) (service.MessageBatch, service.AckFunc, error) {
	select {
	case next, open := <-h.gear.pipeline.writes:
		if !open {
			return nil, nil, service.ErrEndOfInput
		}
		return next.batch, next.ack, nil
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
}

func (h host) Close(ctx context.Context) (err error) {
	for _, processor := range h.gear.ownChain.processors {
		err = errors.Join(err, processor.Close(ctx))
	}
	return err
}
