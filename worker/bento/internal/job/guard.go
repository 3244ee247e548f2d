package job

import (
	"cmp"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/parts"
	"github.com/gearbox-project/gearbox/worker/bento/internal/view"
)

// The engine writes a failed message like any other, so a masking step that
// fails would pass the card number on. Every output asks here first.

// Stops returns why msg may not leave by an ordinary way, or nil if it may.
func (r *Rules) Stops(msg *service.Message) *proto.Failure {
	if r.Passes {
		return nil
	}
	if failure := r.Failure(msg); failure != nil {
		return failure
	}
	return mergedFrom(msg).sharedFailure()
}

// ShareFailures has each failed message of batches stop the other results of its merge.
func (r *Rules) ShareFailures(batches ...service.MessageBatch) {
	for _, batch := range batches {
		for _, msg := range batch {
			if view.FailedHere(msg) && mergedFrom(msg) != nil {
				mergedFrom(msg).shareFailure(r.Stops(msg))
			}
		}
	}
}

// Divert fails the inputs that msg came of, and reports whether it has any.
func (r *Rules) Divert(msg *service.Message, failure *proto.Failure) bool {
	partOf(msg).Note(parts.Failed)
	from := mergedFrom(msg)
	if from == nil {
		j := Of(msg)
		if j != nil {
			j.Fail(failure)
		}
		return j != nil
	}
	// The many results of one merge fail its many inputs only once.
	if from.diverted.CompareAndSwap(false, true) {
		from.shareFailure(failure)
		from.note(parts.Failed)
		for _, j := range from.jobs {
			j.Fail(cmp.Or(r.ownFailure(from, j, msg), failure))
		}
	}
	return len(from.jobs) > 0
}

// Arrive notes that an output has been given batch.
func Arrive(batch service.MessageBatch) {
	for _, msg := range batch {
		partOf(msg).Note(parts.Arrived)
		if from := mergedFrom(msg); from != nil && from.arrived.CompareAndSwap(false, true) {
			from.note(parts.Arrived)
		}
	}
}
