package bento

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
)

// across runs a step that may make a result of several messages. The engine gives
// such a result the context and the error of one message at most, so it would
// pass a failed neighbour off as good, and forget which inputs went into it.
//
// The step gets the good messages and the failed ones as two batches. Their
// results stay apart, so that a later step that picks one by its place loses neither.
type across struct {
	processorList
	sort config.StepSort
	// seesErrors is set where the step may filter failed messages on purpose.
	seesErrors bool
}

// inBranchKey is set in the context of the processors of a branch, whose results have to keep their places.
type inBranchKey struct{}

func newAcross(conf *service.ParsedConfig, _ *service.Resources) (service.BatchProcessor, error) {
	step, stepErr := conf.FieldProcessorList("processors")
	sort, sortErr := conf.FieldString("sort")
	seesErrors, err := conf.FieldBool("sees_errors")
	if err := errors.Join(stepErr, sortErr, err); err != nil {
		return nil, err
	}
	a := &across{processorList: step, sort: config.StepSort(sort), seesErrors: seesErrors}
	if getsOneMessage(step[0]) {
		a.sort = config.StepSingle
	}
	return a, nil
}

// getsOneMessage reports whether a plugin was registered as one that is never given a batch.
// Only the engine's own type for it says so. Should that be renamed, no plugin is trusted.
func getsOneMessage(step *service.OwnedProcessor) bool {
	unwrap := reflect.ValueOf(step.XUnwrapper()).MethodByName("Unwrap")
	return unwrap.IsValid() && unwrap.Call(nil)[0].Elem().Type().String() == "*processor.v2ToV1Processor"
}

func (a *across) ProcessBatch(ctx context.Context, batch service.MessageBatch) ([]service.MessageBatch, error) {
	if a.sort == config.StepSingle {
		return a.runSingly(ctx, batch)
	}
	inBranch := ctx.Value(inBranchKey{}) != nil
	if a.sort == config.StepUnknown {
		ctx = context.WithValue(ctx, inBranchKey{}, true) // Of those, only a branch holds further steps.
	}
	if inBranch && a.sort == config.StepArchive {
		return a.run(ctx, batch)
	}
	isFailed := a.failedAmong(batch)
	good, failed := partition(batch, isFailed)
	runGood := a.run
	if a.sort == config.StepMapping && !inBranch && len(good) > 1 {
		runGood = a.runMapping
	}
	ofGood, goodErr := runGood(ctx, good)
	if len(failed) == 0 {
		return ofGood, goodErr
	}
	ofFailed, failedErr := a.run(ctx, failed.Copy())
	if len(ofFailed) == 0 && !a.seesErrors {
		ofFailed = []service.MessageBatch{failed} // It was dropped for its place in a batch that we made.
	}
	if inBranch && len(good) > 0 {
		return interleave(slices.Concat(ofGood...), slices.Concat(ofFailed...), isFailed, failed[0].GetError()), errors.Join(goodErr, failedErr)
	}
	return append(ofGood, ofFailed...), errors.Join(goodErr, failedErr)
}

// failedAmong says of each message whether it counts as failed. An archive
// of only some parts of one input would pass for the whole, so there all do.
func (a *across) failedAmong(batch service.MessageBatch) []bool {
	isFailed, inputs := make([]bool, len(batch)), map[*ticket]bool{}
	for i, msg := range batch {
		if isFailed[i] = failedHere(msg); isFailed[i] && a.sort == config.StepArchive {
			inputs[ticketOf(msg)] = true
		}
	}
	for i := 0; i < len(batch) && len(inputs) > 0; i++ {
		isFailed[i] = inputs[ticketOf(batch[i])]
	}
	return isFailed
}

func partition(batch service.MessageBatch, isFailed []bool) (good, failed service.MessageBatch) {
	for i, msg := range batch {
		if isFailed[i] {
			failed = append(failed, msg)
		} else {
			good = append(good, msg)
		}
	}
	return good, failed
}

// interleave puts results back in the places of their messages. Where there is not one for each, it fails them all.
func interleave(good, failed service.MessageBatch, isFailed []bool, cause error) []service.MessageBatch {
	all := slices.Concat(good, failed)
	var placed service.MessageBatch
	for _, wasFailed := range isFailed {
		from := &good
		if wasFailed {
			from = &failed
		}
		if len(*from) > 0 {
			placed, *from = append(placed, (*from)[0]), (*from)[1:]
		}
	}
	if len(placed) == len(isFailed) && len(placed) == len(all) {
		return []service.MessageBatch{placed}
	}
	for _, msg := range all {
		if !failedHere(msg) {
			msg.SetError(cause)
		}
	}
	return asBatches(all)
}

func (a *across) runSingly(ctx context.Context, batch service.MessageBatch) ([]service.MessageBatch, error) {
	if len(batch) > 1 && !slices.ContainsFunc(batch, failedHere) {
		return a.execute(ctx, batch)
	}
	var results []service.MessageBatch
	for i := range batch {
		made, err := a.run(ctx, batch[i:i+1])
		if err != nil {
			return nil, err
		}
		results = append(results, made...)
	}
	return asBatches(slices.Concat(results...)), nil
}

// runMapping runs a mapping a second time without the messages that it has failed on, which the others may have read.
func (a *across) runMapping(ctx context.Context, batch service.MessageBatch) ([]service.MessageBatch, error) {
	results, err := a.run(ctx, batch.Copy())
	if err != nil || len(results) != 1 || len(results[0]) != len(batch) {
		return results, err
	}
	var good, failed service.MessageBatch
	for i, result := range results[0] {
		if failedHere(result) {
			failed = append(failed, result.WithContext(batch[i].Context()))
		} else {
			good = append(good, batch[i])
		}
	}
	if len(good) == 0 || len(failed) == 0 {
		return results, nil
	}
	results, err = a.run(ctx, good)
	return append(results, failed), err
}

// run gives the step one batch, and makes each result stand for all of it.
func (a *across) run(ctx context.Context, batch service.MessageBatch) ([]service.MessageBatch, error) {
	if len(batch) == 0 {
		return nil, nil
	}
	first, from := batch[0].Context(), sourcesOf(batch...)
	from.noteFailures(batch)
	results, err := a.execute(ctx, batch)
	count, anyFailed := 0, false
	for _, made := range results {
		for i, msg := range made {
			if msg.Context() == context.Background() || (ticketOf(msg) == nil && len(from.tickets) > 0) {
				msg = msg.WithContext(first)
			}
			if from.cause != nil && a.sort != config.StepContainer && !failedHere(msg) {
				msg.SetError(from.cause)
			}
			if len(batch) > 1 {
				msg = from.attach(msg)
			}
			made[i], count, anyFailed = msg, count+1, anyFailed || failedHere(msg)
		}
	}
	from.combined = from.combined || count < len(batch)
	// The parts of one input fail one by one, unless this very step may have mixed a failed one into the rest.
	if len(from.tickets) > 1 || anyFailed {
		from.fates = append(from.fates, new(fate))
	}
	return results, err
}
