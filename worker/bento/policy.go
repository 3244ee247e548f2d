package bento

import (
	"context"
	"errors"
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
)

// processorList is what one of our processors holds of the user's.
type processorList []*service.OwnedProcessor

func (p processorList) execute(ctx context.Context, batch service.MessageBatch) ([]service.MessageBatch, error) {
	return service.ExecuteProcessors(ctx, p, batch)
}

func (p processorList) Close(ctx context.Context) (err error) {
	for _, processor := range p {
		err = errors.Join(err, processor.Close(ctx))
	}
	return err
}

// asBatches returns batch as a processor's result, in which none may be empty.
func asBatches(batch service.MessageBatch) []service.MessageBatch {
	if len(batch) == 0 {
		return nil
	}
	return []service.MessageBatch{batch}
}

// policyProcessors runs the processors of a batch policy as the policy would: all their results make one batch.
type policyProcessors struct{ processorList }

func registerPolicy(env *service.Environment) error {
	spec := service.NewConfigSpec().Field(service.NewProcessorListField(config.Policy))
	return env.RegisterBatchProcessor(config.Policy, spec, func(conf *service.ParsedConfig, _ *service.Resources) (service.BatchProcessor, error) {
		processors, err := conf.FieldProcessorList(config.Policy)
		return policyProcessors{processors}, err
	})
}

func (p policyProcessors) ProcessBatch(ctx context.Context, batch service.MessageBatch) ([]service.MessageBatch, error) {
	results, err := p.execute(ctx, batch)
	return asBatches(slices.Concat(results...)), err
}
