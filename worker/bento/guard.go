package bento

import (
	"context"
	"errors"
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
)

// The engine writes a failed message like any other, so a masking step that
// fails would pass the card number on. The guards in this file stand before
// every output, and take such messages out.

// processorFunc is a processor with nothing to close.
type processorFunc func(ctx context.Context, batch service.MessageBatch) (service.MessageBatch, error)

func (processorFunc) Close(context.Context) error { return nil }

func (f processorFunc) ProcessBatch(ctx context.Context, batch service.MessageBatch) ([]service.MessageBatch, error) {
	batch, err := f(ctx, batch)
	if len(batch) == 0 {
		return nil, err
	}
	return []service.MessageBatch{batch}, err
}

func (g *gear) registerGuards(env *service.Environment) error {
	guardSpec := service.NewConfigSpec().Fields(service.NewStringField("mode"), service.NewStringField("path"))
	return errors.Join(
		env.RegisterBatchProcessor(config.Guard, guardSpec, func(conf *service.ParsedConfig, _ *service.Resources) (service.BatchProcessor, error) {
			mode, modeErr := conf.FieldString("mode")
			path, pathErr := conf.FieldString("path")
			return processorFunc(func(ctx context.Context, batch service.MessageBatch) (service.MessageBatch, error) {
				return g.guard(ctx, batch, config.GuardMode(mode), path), nil
			}), errors.Join(modeErr, pathErr)
		}),
		env.RegisterBatchProcessor(config.Respond, service.NewConfigSpec(), func(*service.ParsedConfig, *service.Resources) (service.BatchProcessor, error) {
			return processorFunc(g.respond), nil
		}),
	)
}

// stops returns why msg may not leave by an ordinary way, or nil if it may.
func (g *gear) stops(msg *service.Message) *proto.Failure {
	if g.onError == scenario.Pass {
		return nil
	}
	return failureOf(msg)
}

// guard returns the messages of batch that may go on.
func (g *gear) guard(ctx context.Context, batch service.MessageBatch, mode config.GuardMode, path string) service.MessageBatch {
	passed := make(service.MessageBatch, 0, len(batch))
	for _, msg := range batch {
		var failure *proto.Failure
		switch mode {
		case config.GuardExempt, config.GuardReject:
		case config.GuardUnmatched:
			if failure = failureOf(msg); failure == nil {
				failure = &proto.Failure{At: proto.Text(path), Reason: "it matched no case of the switch\nhint: add a last case with no check"}
			}
		default:
			failure = g.stops(msg)
		}
		t := ticketOf(msg)
		if t != nil {
			t.job.note(true, mode == config.GuardReject)
		}
		if failure == nil {
			passed = append(passed, msg)
		} else {
			g.divert(ctx, msg, t, failure, mode == config.GuardMerged)
		}
	}
	if mode == config.GuardLeaf && g.plan.IsOwnOutput(path) {
		g.session.Count(0, len(passed))
	}
	return passed
}

// divert hands a failed message to the supervisor: with its job where it has
// one input that is still open, and otherwise by itself, as it now is.
func (g *gear) divert(ctx context.Context, msg *service.Message, t *ticket, failure *proto.Failure, merged bool) {
	merged = merged || t == nil || (g.plan.Standalone && g.plan.Merges)
	if !merged && g.plan.Buffer == "" {
		t.fail(failure)
		return
	}
	var input proto.Message
	if merged {
		input = g.standalone(msg, t)
		delete(input.Meta, proto.MetaError)
	} else {
		input = t.asReceived()
	}
	if err := g.emitStandalone(ctx, []proto.Item{g.failedItem(input, failure)}); err != nil && t != nil {
		t.fail(failure)
	}
}

// respond is the sync_response processor, for messages that have not failed.
func (g *gear) respond(ctx context.Context, batch service.MessageBatch) (service.MessageBatch, error) {
	if i := slices.IndexFunc(batch, func(msg *service.Message) bool { return g.stops(msg) != nil }); i >= 0 {
		g.divert(ctx, batch[i], ticketOf(batch[i]), g.stops(batch[i]), false)
	} else {
		_ = batch.AddSyncResponse() // Where nobody awaits one, the engine's own does nothing too.
	}
	return batch, nil
}
