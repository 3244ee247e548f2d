package bento

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/parts"
)

// mergedKey holds a *sources in the context of a message that may have been made of several.
type mergedKey struct{}

// sources is all that a message may hold something of.
type sources struct {
	tickets []*ticket
	parts   []*parts.Part
	// fates are shared with the other results of the merges that it has been through.
	fates []*fate
	// combined is set where fewer messages came out than went in.
	combined bool
	// held is set once its parts have been noted as held.
	held atomic.Bool
	// failed holds the inputs' own failed messages, and cause the error that stands for them all.
	failed map[*ticket]*service.Message
	cause  error
}

// fate holds the first failure among the results of a merge. That fails
// every input, so the other results are made of failed messages too.
type fate = atomic.Pointer[proto.Failure]

func mergedFrom(msg *service.Message) *sources {
	from, _ := msg.Context().Value(mergedKey{}).(*sources)
	return from
}

func (s *sources) attach(msg *service.Message) *service.Message {
	return msg.WithContext(context.WithValue(msg.Context(), mergedKey{}, s))
}

// ticketsOf returns the tickets of all the inputs that msg may hold something of.
func ticketsOf(msg *service.Message) []*ticket {
	if from := mergedFrom(msg); from != nil {
		return from.tickets
	} else if t := ticketOf(msg); t != nil {
		return []*ticket{t}
	}
	return nil
}

// sourcesOf returns all that the messages hold something of.
func sourcesOf(batch ...*service.Message) *sources {
	s, seen := new(sources), map[any]bool{}
	for _, msg := range batch {
		if earlier := mergedFrom(msg); earlier == nil {
			s.tickets = appendNew(s.tickets, seen, ticketOf(msg))
		} else if !seen[earlier] {
			seen[earlier], s.combined = true, s.combined || earlier.combined
			s.tickets = appendNew(s.tickets, seen, earlier.tickets...)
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

// noteFailures remembers which messages of batch have failed, and why.
func (s *sources) noteFailures(batch service.MessageBatch) {
	for _, msg := range slices.Backward(batch) {
		if !failedHere(msg) {
			continue
		}
		if s.failed == nil {
			s.failed = map[*ticket]*service.Message{}
		}
		s.failed[ticketOf(msg)], s.cause = msg.Copy(), msg.GetError()
	}
}

// ownFailure returns why an input had failed before it went into msg, if that is why msg has.
func (s *sources) ownFailure(t *ticket, msg *service.Message) *proto.Failure {
	if s == nil || s.failed[t] == nil || !errors.Is(msg.GetError(), s.cause) {
		return nil
	}
	return failureOf(s.failed[t])
}

// sharedFailure returns the failure of another result of the same merge, or nil.
func (s *sources) sharedFailure() *proto.Failure {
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

func (s *sources) shareFailure(failure *proto.Failure) {
	if s != nil {
		for _, shared := range s.fates {
			shared.CompareAndSwap(nil, failure)
		}
	}
}

// merge returns batch with a first message that stands for all of it, failures included.
func merge(_ context.Context, batch service.MessageBatch) (service.MessageBatch, error) {
	first, from := batch[0].Copy(), sourcesOf(batch...)
	from.noteFailures(batch)
	if from.cause != nil {
		first.SetError(from.cause)
	}
	from.combined = true
	return append(service.MessageBatch{from.attach(first)}, batch[1:]...), nil
}
