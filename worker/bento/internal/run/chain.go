// Package run takes messages through processors, on as many threads as no result can tell, and hands them to a sink in order.
package run

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
	"github.com/gearbox-project/gearbox/worker/bento/internal/sink"
	"github.com/gearbox-project/gearbox/worker/bento/internal/view"
)

// Step is one processor of a list.
type Step struct {
	analyse.Step
	Processor *service.OwnedProcessor
	// Pure: it keeps no state and has no effects, so it may run ahead of its turn.
	Pure bool
	// Executor is set for a pure mapping, which may even be tried twice. Received and Sent then count what the engine does not see.
	Executor       *bloblang.Executor
	Received, Sent []sink.Counter
}

// Bulk runs all of a chain elsewhere, where a request costs as much as many messages.
type Bulk interface {
	// Size is how many batches are to go in the next request.
	Size() int
	// Run returns the batches that come of each of batches.
	Run(batches []service.MessageBatch) ([][]service.MessageBatch, error)
	Pure() bool
}

// A Chain is processors, one after another, and the sink that gets their results.
type Chain struct {
	Steps []Step
	Bulk  Bulk
	Next  sink.Sink

	// Path names the chain in the account of a split message's parts, if it Splits.
	Path   string
	Splits bool
	// KeepsPartOrder: a payload's parts have the same places each time. Reorders: the messages of a batch may not.
	KeepsPartOrder, Reorders bool
	// AsOne makes one batch of all that comes of a batch.
	AsOne bool
	// Final is set where a message that has failed by its end has failed for good.
	Final bool
	// Parses is set where the sink will read the documents.
	Parses bool
	// Retries is set where it may take a second try of a message for a duplicate of the first.
	Retries *Retries

	// head counts the pure steps at its start.
	head int
	pure bool
	// facts are those of its mappings, if it has no other steps.
	facts       blobl.Facts
	allMappings bool
	// alters is set if any step does.
	alters bool
	// shares is set if its passes go through the step after the head together, and together is how many messages do.
	shares   bool
	together atomic.Int64
}

func (c *Chain) survey() {
	c.head, c.facts, c.allMappings = 0, blobl.Facts{}, c.Bulk == nil
	for i, step := range c.Steps {
		if step.Pure && c.head == i {
			c.head++
		}
		c.alters = c.alters || step.Alters
		c.facts, c.allMappings = c.facts.With(step.Facts), c.allMappings && step.Executor != nil
	}
	c.pure = c.head == len(c.Steps)
	c.shares = c.Bulk == nil && c.coalesces()
	if c.Bulk != nil {
		c.pure = c.Bulk.Pure()
	}
}

// execute has the engine run some of the chain's steps, and does its JSON for it.
func (c *Chain) execute(v *view.View, steps []Step, batches []service.MessageBatch, w *workspace) ([]service.MessageBatch, error) {
	for i := range steps {
		var results []service.MessageBatch
		for _, batch := range batches {
			made, err := c.executeStep(v, &steps[i], batch, w)
			if err != nil {
				return nil, err
			}
			if results == nil {
				results = made
			} else {
				results = append(results, made...)
			}
		}
		batches = slices.DeleteFunc(results, func(batch service.MessageBatch) bool { return len(batch) == 0 })
	}
	return batches, nil
}

func (c *Chain) executeStep(v *view.View, step *Step, batch service.MessageBatch, w *workspace) ([]service.MessageBatch, error) {
	// In the engine, a mapping's result that keeps its bytes does not keep the document that the mapping parsed, and may have altered.
	parses, parsed := step.ReadsDocument && (!c.alters || (step.Mapping != "" && len(batch) == 1)), false
	for _, msg := range batch {
		parsed = parses && v.ParseWith(msg, w.lending)
		if step.ReadsBytes {
			view.Encode(msg, &w.scratch)
		}
	}
	made, err := step.Processor.ProcessBatch(context.Background(), batch)
	if c.alters && parsed && len(made) == 1 && len(made[0]) == 1 {
		view.Forget(made[0][0])
	}
	return made, err
}
