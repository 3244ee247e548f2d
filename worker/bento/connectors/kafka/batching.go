package kafka

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
)

// A batching is an input's batch policy. Each partition fills a batch of its own, and all share the processors.
type batching struct {
	resources *service.Resources
	// triggers says when a batch is full.
	triggers   service.BatchPolicy
	period     time.Duration
	processors *service.Batcher
}

// newBatching returns nil for a policy that does nothing.
func newBatching(policy service.BatchPolicy, resources *service.Resources) (_ *batching, err error) {
	if policy.IsNoop() {
		return nil, nil
	}
	b := &batching{resources: resources, triggers: service.BatchPolicy{Count: policy.Count, ByteSize: policy.ByteSize, Check: policy.Check}}
	if b.period, err = time.ParseDuration(cmp.Or(policy.Period, "0s")); err != nil {
		return nil, err
	}
	switch {
	case policy.Count > 0:
	case policy.ByteSize > 0 || policy.Check != "" || b.period > 0:
		b.triggers.Count = math.MaxInt
	default:
		b.triggers.Count = 1
	}
	if _, err := b.triggers.NewBatcher(resources); err != nil {
		return nil, err
	}
	policy.Count, policy.ByteSize, policy.Check, policy.Period = math.MaxInt, 0, "", ""
	b.processors, err = policy.NewBatcher(resources)
	return b, err
}

// An openBatch is one that a partition is filling.
type openBatch struct {
	// batcher outlives the batch. It has no processors, and so nothing to close.
	batcher *service.Batcher
	span    *span
	size    int
	began   time.Time
}

func (b *batching) newBatcher() *service.Batcher {
	batcher, _ := b.triggers.NewBatcher(b.resources) // newBatching has tried it.
	return batcher
}

// process returns what the policy's processors make of a batch, which may be nothing.
func (b *batching) process(ctx context.Context, batch service.MessageBatch) (service.MessageBatch, error) {
	for _, msg := range batch {
		b.processors.Add(msg)
	}
	batch, err := b.processors.Flush(ctx)
	return batch, cmp.Or(err, ctx.Err()) // The engine drops a batch whose processors were cut short, as if they had filtered it.
}
