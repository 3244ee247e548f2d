package bento

import (
	"context"
	"errors"
	"fmt"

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
	if err := g.buildResources(resources); err != nil {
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
	switch ended := g.session != nil && g.session.Config.SourceEnded; {
	case g.plan.File:
		g.files, err = g.newFileReader(conf.Namespace("file"), g.plan.FileFields, resources)
	case g.plan.EngineInput && (!ended || len(g.plan.EnginePorts) > 0):
		g.input, err = conf.FieldInput("input")
	}
	return err
}

// buildResources constructs each resource now. Left to their first use, a bad
// one would fail every message, and two threads could each build their own.
func (g *gear) buildResources(resources *service.Resources) error {
	ctx := context.Background()
	for section, build := range map[string]func(label string) error{
		"cache_resources":      func(label string) error { return resources.AccessCache(ctx, label, func(service.Cache) {}) },
		"rate_limit_resources": func(label string) error { return resources.AccessRateLimit(ctx, label, func(service.RateLimit) {}) },
		"processor_resources":  func(label string) error { return buildProcessorResource(ctx, resources, label) },
	} {
		for i, label := range g.plan.Labels(section) {
			if err := build(label); err != nil {
				return fmt.Errorf("path root.%s.%d: %w", section, i, err)
			}
		}
	}
	return nil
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
