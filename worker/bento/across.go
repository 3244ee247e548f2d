package bento

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
	"github.com/gearbox-project/gearbox/worker/bento/internal/purity"
)

// across runs a step that may make a result of several messages. The engine gives
// such a result the context and the error of one message at most, so it would
// pass a failed neighbour off as good, and forget which inputs went into it.
//
// So the step gets the good messages and the failed ones as two batches.
type across struct {
	processorList
	sort   config.StepSort
	failed config.FailedRule
	// staysApart is set where a later step may pick a result by its place, and would lose the good ones or the failed.
	staysApart bool
	// repeatable is set for a mapping that no result can tell has run twice.
	repeatable bool
	// passes is set where failed messages may leave, so that there is nothing to protect.
	passes bool
}

// inBranchKey is set in the context of the processors of a branch, whose results have to keep their places.
type inBranchKey struct{}

func (g *gear) newAcross(conf *service.ParsedConfig, _ *service.Resources) (service.BatchProcessor, error) {
	step, stepErr := conf.FieldProcessorList("processors")
	sort, sortErr := conf.FieldString("sort")
	failed, failedErr := conf.FieldString("failed")
	ofOne, ofOneErr := conf.FieldString("of_one")
	staysApart, err := conf.FieldBool("stays_apart")
	if err := errors.Join(stepErr, sortErr, failedErr, ofOneErr, err); err != nil {
		return nil, err
	}
	a := &across{
		processorList: step, sort: config.StepSort(sort), failed: config.FailedRule(failed),
		staysApart: staysApart, repeatable: ofOne != "" && g.isPure(ofOne), passes: g.onError == scenario.Pass,
	}
	if getsOneMessage(step[0]) {
		a.sort = config.StepSingle
	}
	return a, nil
}

func (g *gear) isPure(mapping string) bool {
	if g.bridge != nil {
		return g.bridge.isPure(mapping)
	}
	return purity.IsPure(mapping, g.bloblang)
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
	if a.passes || (inBranch && a.sort == config.StepArchive) ||
		(a.failed == config.FailedTogether && slices.ContainsFunc(batch, failedHere)) {
		return a.run(ctx, batch)
	}
	isFailed := a.failedAmong(batch)
	good, failed := partition(batch, isFailed)
	runGood := a.run
	if a.repeatable && !inBranch && len(good) > 1 {
		runGood = a.runMapping
	}
	ofGood, err := runGood(ctx, good)
	if len(failed) == 0 {
		return ofGood, err
	}
	ofFailed, failedErr := a.runFailed(ctx, failed)
	if inBranch && len(good) > 0 {
		return placeOrFail(slices.Concat(ofGood...), slices.Concat(ofFailed...), isFailed, failed[0].GetError()), errors.Join(err, failedErr)
	}
	return a.rejoin(ofGood, ofFailed, isFailed), errors.Join(err, failedErr)
}

func (a *across) runFailed(ctx context.Context, failed service.MessageBatch) ([]service.MessageBatch, error) {
	if a.failed == config.FailedSkip {
		return asBatches(failed), nil
	}
	results, err := a.run(ctx, failed.Copy())
	if len(results) == 0 && a.failed != config.FailedFilterable {
		results = asBatches(failed) // It was dropped for its place in a batch that we made.
	}
	return results, err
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

// interleave puts results back in the places of their messages. It returns nil unless there is one for each.
func interleave(good, failed service.MessageBatch, isFailed []bool) (placed service.MessageBatch) {
	if len(good)+len(failed) != len(isFailed) {
		return nil
	}
	for _, wasFailed := range isFailed {
		from := &good
		if wasFailed {
			from = &failed
		}
		if len(*from) == 0 {
			return nil
		}
		placed, *from = append(placed, (*from)[0]), (*from)[1:]
	}
	return placed
}

// rejoin makes one batch again of the results of its two halves, where it can.
func (a *across) rejoin(ofGood, ofFailed []service.MessageBatch, isFailed []bool) []service.MessageBatch {
	if !a.staysApart && len(ofGood) == 1 && len(ofFailed) == 1 {
		if placed := interleave(ofGood[0], ofFailed[0], isFailed); placed != nil {
			return asBatches(placed)
		}
	}
	return append(ofGood, ofFailed...)
}

// placeOrFail is rejoin in a branch, where results that have no places all fail.
func placeOrFail(good, failed service.MessageBatch, isFailed []bool, cause error) []service.MessageBatch {
	if placed := interleave(good, failed, isFailed); placed != nil {
		return asBatches(placed)
	}
	all := slices.Concat(good, failed)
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
	for _, msg := range batch {
		if a.failed == config.FailedSkip && failedHere(msg) {
			results = append(results, service.MessageBatch{msg})
			continue
		}
		made, err := a.run(ctx, service.MessageBatch{msg})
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
	isFailed := make([]bool, len(batch))
	for i, result := range results[0] {
		isFailed[i] = failedHere(result)
		if isFailed[i] {
			failed = append(failed, result.WithContext(batch[i].Context()))
		} else {
			good = append(good, batch[i])
		}
	}
	if len(good) == 0 || len(failed) == 0 {
		return results, nil
	}
	results, err = a.run(ctx, good)
	return a.rejoin(results, asBatches(failed), isFailed), err
}

// run gives the step one batch, and makes each result stand for all of it.
func (a *across) run(ctx context.Context, batch service.MessageBatch) ([]service.MessageBatch, error) {
	if len(batch) == 0 {
		return nil, nil
	}
	first, from := batch[0].Context(), sourcesOf(batch...)
	from.noteFailures(batch)
	results, err := a.execute(ctx, batch)
	// A container may have caught the failure. Where failures pass, a good neighbour stays good.
	marks := a.sort == config.StepArchive || a.sort == config.StepSingle || (a.sort != config.StepContainer && !a.passes)
	count := 0
	for _, made := range results {
		for i, msg := range made {
			if msg.Context() == context.Background() || (ticketOf(msg) == nil && len(from.tickets) > 0) {
				msg = msg.WithContext(first)
			}
			if from.cause != nil && marks && !failedHere(msg) {
				msg.SetError(from.cause)
			}
			if len(batch) > 1 {
				msg = from.attach(msg)
			}
			made[i], count = msg, count+1
		}
	}
	from.combined = from.combined || count < len(batch)
	from.fates = append(from.fates, new(fate))
	return results, err
}
