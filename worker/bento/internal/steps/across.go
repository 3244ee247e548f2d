package steps

import (
	"context"
	"errors"
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
	"github.com/gearbox-project/gearbox/worker/bento/internal/rewrite"
	"github.com/gearbox-project/gearbox/worker/bento/internal/view"
)

// across runs a step that may make a result of several messages. The engine gives
// such a result the context and the error of one message at most, so it would
// pass a failed neighbour off as good, and forget which inputs went into it.
//
// So the step gets the good messages and the failed ones as two batches.
type across struct {
	step   []*service.OwnedProcessor
	sort   rewrite.StepSort
	failed rewrite.FailedRule
	// staysApart is set where a later step may pick a result by its place, and would lose the good ones or the failed.
	staysApart bool
	// repeatable is set for a mapping that no result can tell has run twice.
	repeatable bool
	// passes is set where failed messages may leave, so that there is nothing to protect.
	passes bool
}

// inBranchKey is set in the context of the processors of a branch, whose results have to keep their places.
type inBranchKey struct{}

func (e Env) newAcross(conf *service.ParsedConfig, _ *service.Resources) (service.BatchProcessor, error) {
	step, stepErr := conf.FieldProcessorList("processors")
	sort, sortErr := conf.FieldString("sort")
	failed, failedErr := conf.FieldString("failed")
	ofOne, ofOneErr := conf.FieldString("of_one")
	staysApart, err := conf.FieldBool("stays_apart")
	if err := errors.Join(stepErr, sortErr, failedErr, ofOneErr, err); err != nil {
		return nil, err
	}
	a := &across{
		step: step, sort: rewrite.StepSort(sort), failed: rewrite.FailedRule(failed),
		staysApart: staysApart, repeatable: ofOne != "" && e.IsPure(ofOne), passes: e.Rules.Passes,
	}
	if benthos.GetsOneMessage(step[0]) {
		a.sort = rewrite.StepSingle
	}
	return a, nil
}

func (a *across) ProcessBatch(ctx context.Context, batch service.MessageBatch) ([]service.MessageBatch, error) {
	if a.sort == rewrite.StepSingle {
		return a.runSingly(ctx, batch)
	}
	inBranch := ctx.Value(inBranchKey{}) != nil
	if a.sort == rewrite.StepUnknown {
		ctx = context.WithValue(ctx, inBranchKey{}, true) // Of those, only a branch holds further steps.
	}
	if a.passes || (inBranch && a.sort == rewrite.StepArchive) ||
		(a.failed == rewrite.FailedTogether && slices.ContainsFunc(batch, view.FailedHere)) {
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
	if a.failed == rewrite.FailedSkip {
		return asBatches(failed), nil
	}
	results, err := a.run(ctx, failed.Copy())
	if len(results) == 0 && a.failed != rewrite.FailedFilterable {
		results = asBatches(failed) // It was dropped for its place in a batch that we made.
	}
	return results, err
}

// failedAmong says of each message whether it counts as failed. An archive
// of only some parts of one input would pass for the whole, so there all do.
func (a *across) failedAmong(batch service.MessageBatch) []bool {
	isFailed, inputs := make([]bool, len(batch)), map[*job.Job]bool{}
	for i, msg := range batch {
		if isFailed[i] = view.FailedHere(msg); isFailed[i] && a.sort == rewrite.StepArchive {
			inputs[job.Of(msg)] = true
		}
	}
	for i := 0; i < len(batch) && len(inputs) > 0; i++ {
		isFailed[i] = inputs[job.Of(batch[i])]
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
		if !view.FailedHere(msg) {
			msg.SetError(cause)
		}
	}
	return asBatches(all)
}

func (a *across) runSingly(ctx context.Context, batch service.MessageBatch) ([]service.MessageBatch, error) {
	if len(batch) > 1 && !slices.ContainsFunc(batch, view.FailedHere) {
		return a.execute(ctx, batch)
	}
	var results []service.MessageBatch
	for _, msg := range batch {
		if a.failed == rewrite.FailedSkip && view.FailedHere(msg) {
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
		isFailed[i] = view.FailedHere(result)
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
	first, from := batch[0].Context(), job.SourcesOf(batch...)
	from.NoteFailures(batch)
	results, err := a.execute(ctx, batch)
	// A container may have caught the failure. Where failures pass, a good neighbour stays good.
	marks := a.sort == rewrite.StepArchive || a.sort == rewrite.StepSingle || (a.sort != rewrite.StepContainer && !a.passes)
	count := 0
	for _, made := range results {
		for i, msg := range made {
			msg = from.Adopt(first, msg)
			if from.Cause != nil && marks && !view.FailedHere(msg) {
				msg.SetError(from.Cause)
			}
			if len(batch) > 1 {
				msg = from.Attach(msg)
			}
			made[i], count = msg, count+1
		}
	}
	from.Combined = from.Combined || count < len(batch)
	from.ShareFate()
	return results, err
}

func (a *across) execute(ctx context.Context, batch service.MessageBatch) ([]service.MessageBatch, error) {
	return service.ExecuteProcessors(ctx, a.step, batch)
}

func (a *across) Close(ctx context.Context) error { return a.step[0].Close(ctx) }
