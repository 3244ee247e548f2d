package job

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/parts"
	"github.com/gearbox-project/gearbox/worker/bento/internal/view"
)

// mergedKey holds a *Sources in the context of a message that may have been made of several.
type mergedKey struct{}

// Sources is all that a message may hold something of.
type Sources struct {
	// Combined is set where fewer messages came out than went in.
	Combined bool
	// Cause, once NoteFailures has found one, is the error that stands for all that had failed.
	Cause error

	jobs  []*Job
	parts []*parts.Part
	// fates are shared with the other results of the merges that it has been through.
	fates []*fate
	// failed holds the inputs' own failed messages.
	failed map[*Job]*service.Message
	// These are set once its jobs and parts have been told.
	held, arrived, diverted atomic.Bool
}

// fate holds the first failure among the results of a merge. That fails
// every input, so the other results are made of failed messages too.
type fate = atomic.Pointer[proto.Failure]

func mergedFrom(msg *service.Message) *Sources {
	from, _ := msg.Context().Value(mergedKey{}).(*Sources)
	return from
}

// IsOfSeveral reports whether msg may hold something of more than one input.
func IsOfSeveral(msg *service.Message) bool {
	from := mergedFrom(msg)
	return from != nil && len(from.jobs) > 1
}

// Attach returns msg as one that stands for all of s.
func (s *Sources) Attach(msg *service.Message) *service.Message {
	return msg.WithContext(context.WithValue(msg.Context(), mergedKey{}, s))
}

// Jobs returns those of the inputs.
func (s *Sources) Jobs() []*Job { return s.jobs }

// ShareFate makes a failure of one message that s is attached to stop them all.
func (s *Sources) ShareFate() { s.fates = append(s.fates, new(fate)) }

// SourcesOf returns all that the messages hold something of.
func SourcesOf(batch ...*service.Message) *Sources {
	s, seen := new(Sources), map[any]bool{}
	for _, msg := range batch {
		if earlier := mergedFrom(msg); earlier == nil {
			s.jobs = appendNew(s.jobs, seen, Of(msg))
		} else if !seen[earlier] {
			seen[earlier], s.Combined = true, s.Combined || earlier.Combined
			s.jobs = appendNew(s.jobs, seen, earlier.jobs...)
			s.parts = appendNew(s.parts, seen, earlier.parts...)
			s.fates = appendNew(s.fates, seen, earlier.fates...)
		}
		s.parts = appendNew(s.parts, seen, partOf(msg))
	}
	return s
}

func appendNew[T any](list []*T, seen map[any]bool, elements ...*T) []*T {
	for _, element := range elements {
		if element != nil && !seen[element] {
			seen[element], list = true, append(list, element)
		}
	}
	return list
}

// NoteFailures remembers which messages of batch have failed, and why.
func (s *Sources) NoteFailures(batch service.MessageBatch) {
	for _, msg := range slices.Backward(batch) {
		if !view.FailedHere(msg) {
			continue
		}
		if s.failed == nil {
			s.failed = map[*Job]*service.Message{}
		}
		s.failed[Of(msg)], s.Cause = msg.Copy(), msg.GetError()
	}
}

// ownFailure returns why an input had failed before it went into msg, if that is why msg has.
func (r *Rules) ownFailure(s *Sources, j *Job, msg *service.Message) *proto.Failure {
	if s.failed[j] == nil || !errors.Is(msg.GetError(), s.Cause) {
		return nil
	}
	return r.Failure(s.failed[j])
}

// sharedFailure returns the failure of another result of the same merge, or nil.
func (s *Sources) sharedFailure() *proto.Failure {
	if s == nil {
		return nil
	}
	for _, shared := range s.fates {
		if failure := shared.Load(); failure != nil {
			return failure
		}
	}
	return nil
}

func (s *Sources) shareFailure(failure *proto.Failure) {
	for _, shared := range s.fates {
		shared.CompareAndSwap(nil, failure)
	}
}

func (s *Sources) note(event parts.Event) {
	for _, part := range s.parts {
		part.Note(event)
	}
}

// Merged returns a message that stands for all of batch, failures included.
func Merged(batch service.MessageBatch) *service.Message {
	first, from := batch[0].Copy(), SourcesOf(batch...)
	from.NoteFailures(batch)
	if from.Cause != nil {
		first.SetError(from.Cause)
	}
	from.Combined = true
	return from.Attach(first)
}
