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
		env.RegisterBatchProcessor(config.Merge, service.NewConfigSpec(), func(*service.ParsedConfig, *service.Resources) (service.BatchProcessor, error) {
			return processorFunc(merge), nil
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
	g.pipeline.moves.Add(1)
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
		for _, t := range ticketsOf(msg) {
			t.job.note(true, mode == config.GuardReject)
		}
		if failure == nil {
			passed = append(passed, msg)
		} else {
			g.divert(ctx, msg, failure)
		}
	}
	if mode == config.GuardLeaf && g.plan.IsOwnOutput(path) {
		g.session.Count(0, len(passed))
	}
	return passed
}

// divert fails the inputs that msg came of.
func (g *gear) divert(ctx context.Context, msg *service.Message, failure *proto.Failure) {
	var items []proto.Item
	tickets := ticketsOf(msg)
	for _, t := range tickets {
		// A memory buffer has answered for the input already, so it is handed over by itself.
		if t.fail(failure) && g.plan.Buffer == "memory" {
			items = append(items, g.failedItem(t.asReceived(), failure))
		}
	}
	if tickets == nil {
		input := g.standalone(msg, nil)
		delete(input.Meta, proto.MetaError)
		items = append(items, g.failedItem(input, failure))
	}
	_ = g.emitStandalone(ctx, items) // If the supervisor refuses them, it says so itself.
}

// merge readies a batch for an archive, which keeps the context and the error
// of the first message only, and so would pass a later one's failure off as good.
func merge(_ context.Context, batch service.MessageBatch) (service.MessageBatch, error) {
	if len(batch) < 2 {
		return batch, nil
	}
	var tickets []*ticket
	seen := map[*ticket]bool{}
	for _, msg := range batch {
		for _, t := range ticketsOf(msg) {
			if !seen[t] {
				seen[t], tickets = true, append(tickets, t)
			}
		}
	}
	first := batch[0].Copy()
	if i := slices.IndexFunc(batch, failedHere); i > 0 {
		first.SetError(batch[i].GetError())
	}
	first = first.WithContext(context.WithValue(first.Context(), mergedKey{}, tickets))
	return append(service.MessageBatch{first}, batch[1:]...), nil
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
