package bento

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
	"github.com/gearbox-project/gearbox/worker/bento/internal/parts"
)

// The engine writes a failed message like any other, so a masking step that
// fails would pass the card number on. The guards in this file stand before
// every output, and take such messages out.

// processorFunc is a processor with nothing to close.
type processorFunc func(ctx context.Context, batch service.MessageBatch) (service.MessageBatch, error)

func (processorFunc) Close(context.Context) error { return nil }

func (f processorFunc) ProcessBatch(ctx context.Context, batch service.MessageBatch) ([]service.MessageBatch, error) {
	batch, err := f(ctx, batch)
	return asBatches(batch), err
}

func (g *gear) registerGuards(env *service.Environment) error {
	spec := service.NewConfigSpec
	text, processors := service.NewStringField, service.NewProcessorListField("processors")
	return errors.Join(
		env.RegisterBatchProcessor(config.Guard, spec().Fields(text("mode"), text("path"), service.NewStringListField("interpolated")), g.newGuard),
		env.RegisterBatchProcessor(config.Respond, spec(), func(*service.ParsedConfig, *service.Resources) (service.BatchProcessor, error) {
			return processorFunc(g.respond), nil
		}),
		env.RegisterBatchProcessor(config.Across, spec().Fields(text("sort"), text("failed"), text("of_one"), service.NewBoolField("stays_apart"), processors), g.newAcross),
		env.RegisterBatchProcessor(config.Steps, spec().Fields(text("path"), processors), g.newNumberedSteps),
	)
}

func (g *gear) newGuard(conf *service.ParsedConfig, _ *service.Resources) (service.BatchProcessor, error) {
	mode, modeErr := conf.FieldString("mode")
	path, pathErr := conf.FieldString("path")
	interpolated, err := conf.FieldStringList("interpolated")
	unwritable := failsToFill(interpolated)
	return processorFunc(func(ctx context.Context, batch service.MessageBatch) (service.MessageBatch, error) {
		batch = g.guard(ctx, batch, config.GuardMode(mode), path)
		if unwritable != nil {
			suspect(batch, unwritable)
		}
		return batch, nil
	}), errors.Join(modeErr, pathErr, err)
}

// stops returns why msg may not leave by an ordinary way, or nil if it may.
func (g *gear) stops(msg *service.Message) *proto.Failure {
	if g.onError == scenario.Pass {
		return nil
	}
	failure := failureOf(msg)
	if failure == nil {
		return mergedFrom(msg).sharedFailure()
	}
	failure.At = proto.Text(g.plan.WrittenPath(string(failure.At)))
	return failure
}

// shareFailures has each failed message of batches stop the other results of its merge.
func (g *gear) shareFailures(batches ...service.MessageBatch) {
	for _, batch := range batches {
		for _, msg := range batch {
			if failedHere(msg) && mergedFrom(msg) != nil {
				mergedFrom(msg).shareFailure(g.stops(msg))
			}
		}
	}
}

// guard returns the messages of batch that may go on.
func (g *gear) guard(ctx context.Context, batch service.MessageBatch, mode config.GuardMode, path string) service.MessageBatch {
	g.pipeline.moves.Add(1)
	switch mode {
	case config.GuardExempt:
		noteArrival(batch, false)
		g.holdups.offer(path, len(batch), false)
		return batch
	case config.GuardReject:
		noteArrival(batch, true)
		return batch
	case config.GuardRejectErrored:
		noteArrival(slices.DeleteFunc(slices.Clone(batch), func(msg *service.Message) bool { return msg.GetError() == nil }), true)
		return batch
	}
	g.shareFailures(batch)
	passed := make(service.MessageBatch, 0, len(batch))
	var stopped service.MessageBatch
	var failures []*proto.Failure
	for _, msg := range batch {
		failure := g.stops(msg)
		if mode == config.GuardUnmatched {
			failure = cmp.Or(failure, failureOf(msg),
				&proto.Failure{At: proto.Text(path), Reason: proto.Text(hint.Join("it matched no case of the switch", "add a last case with no check"))})
		}
		if failure == nil {
			passed = append(passed, msg)
		} else {
			stopped, failures = append(stopped, msg), append(failures, failure)
		}
	}
	if mode == config.GuardLeaf {
		noteArrival(passed, false)
		g.holdups.offer(path, len(passed), true)
	}
	for _, alike := range bySources(stopped) {
		sourcesOf(alike...).note(parts.Failed)
		g.divert(ctx, alike[0], failures[0])
		failures = failures[len(alike):]
	}
	return passed
}

// noteArrival notes that batch has reached an output, which may be one that rejects it.
func noteArrival(batch service.MessageBatch, rejected bool) {
	var last *sources
	for _, msg := range batch {
		if !rejected {
			partOf(msg).Note(parts.Arrived)
		}
		from := mergedFrom(msg)
		if from != nil && from == last {
			continue
		}
		if last = from; from != nil && !rejected {
			from.note(parts.Arrived)
		}
		for _, t := range ticketsOf(msg) {
			t.job.note(true, rejected)
		}
	}
}

// divert fails the inputs that msg came of.
func (g *gear) divert(ctx context.Context, msg *service.Message, failure *proto.Failure) {
	var items []proto.Item
	tickets, from := ticketsOf(msg), mergedFrom(msg)
	from.shareFailure(failure)
	sourcesOf(msg).note(parts.Failed)
	for _, t := range tickets {
		failure := cmp.Or(from.ownFailure(t, msg), failure)
		// A memory buffer has answered for the input already, so it is handed over by itself.
		if !t.fail(failure) || g.plan.Buffer != "memory" {
			continue
		}
		if g.plan.HasOneWayOut() { // On a second way, a part that has arrived may yet fail.
			failure = t.withProgress(failure, true)
		}
		items = append(items, g.failedItem(t.asReceived(), failure))
	}
	if tickets == nil {
		input := g.standalone(msg, nil)
		delete(input.Meta, proto.MetaError)
		items = append(items, g.failedItem(input, failure))
	}
	_ = g.emitStandalone(ctx, items) // If the supervisor refuses them, it says so itself.
}

// respond is the sync_response processor, for messages that have not failed.
func (g *gear) respond(ctx context.Context, batch service.MessageBatch) (service.MessageBatch, error) {
	if i := slices.IndexFunc(batch, func(msg *service.Message) bool { return g.stops(msg) != nil }); i >= 0 {
		g.divert(ctx, batch[i], g.stops(batch[i]))
	} else {
		_ = batch.AddSyncResponse() // Where nobody awaits one, the engine's own does nothing too.
	}
	return batch, nil
}
