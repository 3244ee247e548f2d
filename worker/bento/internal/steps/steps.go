// Package steps has the processors that the worker puts among the user's, or in their place.
package steps

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
	"github.com/gearbox-project/gearbox/worker/bento/internal/rewrite"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// Env is what they need of the worker. A check sets only Log, since it builds none of them but crash.
type Env struct {
	Session *session.Session
	Rules   *job.Rules
	Log     zerolog.Logger
	// Attempts and StartTimeout are the gear's, which hold for its subprocesses too.
	Attempts     int
	StartTimeout time.Duration
	// IsPure judges a mapping by the engine that is to run it.
	IsPure func(mapping string) bool
}

// Register adds them to env.
func (e Env) Register(env *service.Environment) error {
	spec, text := service.NewConfigSpec, service.NewStringField
	plain := func(name string, f Func) error {
		return env.RegisterBatchProcessor(name, spec(), func(*service.ParsedConfig, *service.Resources) (service.BatchProcessor, error) { return f, nil })
	}
	acrossSpec := spec().Fields(text("sort"), text("failed"), text("of_one"), service.NewBoolField("stays_apart"), service.NewProcessorListField("processors"))
	return errors.Join(
		plain(rewrite.Respond, e.respond),
		plain(rewrite.Inert, func(service.MessageBatch) service.MessageBatch { return nil }),
		env.RegisterBatchProcessor(rewrite.Across, acrossSpec, e.newAcross),
		env.RegisterBatchProcessor("crash", spec().Field(service.NewInterpolatedStringField("")), e.newCrash),
		e.registerSubprocess(env),
	)
}

// Func is a processor with no errors, and nothing to close.
type Func func(batch service.MessageBatch) service.MessageBatch

// Close implements service.BatchProcessor.
func (Func) Close(context.Context) error { return nil }

// ProcessBatch implements service.BatchProcessor.
func (f Func) ProcessBatch(_ context.Context, batch service.MessageBatch) ([]service.MessageBatch, error) {
	return asBatches(f(batch)), nil
}

// asBatches returns batch as a processor's result, in which none may be empty.
func asBatches(batch service.MessageBatch) []service.MessageBatch {
	if len(batch) == 0 {
		return nil
	}
	return []service.MessageBatch{batch}
}

// respond is the sync_response processor, for messages that have not failed.
func (e Env) respond(batch service.MessageBatch) service.MessageBatch {
	for _, msg := range batch {
		if failure := e.Rules.Stops(msg); failure != nil {
			e.Rules.Divert(msg, failure)
		}
	}
	good := slices.DeleteFunc(slices.Clone(batch), func(msg *service.Message) bool {
		j := job.Of(msg)
		return e.Rules.Stops(msg) != nil || (j != nil && j.Failed())
	})
	job.Respond(good, func(index int, why error) {
		// Where nobody awaits one, the engine's own does nothing too.
		if errors.Is(why, job.ErrSharedResponse) && benthos.TakesResponse(good[index]) {
			e.Rules.Divert(good[index], &proto.Failure{Reason: proto.Text(why.Error()), At: "sync_response"})
		}
	})
	return batch
}

// newCrash replaces the crash processor, whose last words could not be told from an error that quotes a payload.
func (e Env) newCrash(conf *service.ParsedConfig, _ *service.Resources) (service.BatchProcessor, error) {
	words, err := conf.FieldInterpolatedString()
	return Func(func(batch service.MessageBatch) service.MessageBatch {
		text, _ := batch.TryInterpolatedString(0, words)
		e.Log.Error().Msg(cmp.Or(text, "a crash processor was reached"))
		os.Exit(1)
		return nil
	}), err
}
