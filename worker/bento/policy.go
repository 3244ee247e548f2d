package bento

import (
	"context"
	"errors"
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
)

// policyProcessors runs the processors of a batch policy as the policy would: all their results make one batch.
type policyProcessors []*service.OwnedProcessor

func registerPolicy(env *service.Environment) error {
	spec := service.NewConfigSpec().Field(service.NewProcessorListField(config.Policy))
	return env.RegisterBatchProcessor(config.Policy, spec, func(conf *service.ParsedConfig, _ *service.Resources) (service.BatchProcessor, error) {
		processors, err := conf.FieldProcessorList(config.Policy)
		return policyProcessors(processors), err
	})
}

func (p policyProcessors) ProcessBatch(ctx context.Context, batch service.MessageBatch) ([]service.MessageBatch, error) {
	results, err := service.ExecuteProcessors(ctx, p, batch)
	if len(results) == 0 {
		return nil, err
	}
	return []service.MessageBatch{slices.Concat(results...)}, err
}

func (p policyProcessors) Close(ctx context.Context) (err error) {
	for _, processor := range p {
		err = errors.Join(err, processor.Close(ctx))
	}
	return err
}
