// Package sink has all that a message can be written to: the outputs, the wrappers round them,
// batch policies and windows. All of it runs in turns of one loop, and none of it waits for a write.
package sink

import (
	"errors"
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
)

// A Sink takes batches. It may change their messages.
type Sink interface {
	// Write calls done once, in this turn or a later one. A batch is never empty.
	Write(batch service.MessageBatch, done Done)
}

// Done takes an error for each message of a batch, which is nil for one that was dealt with. If all were, it takes nil.
type Done func(refusals []error)

// Func is a Sink with no state.
type Func func(batch service.MessageBatch, done Done)

// Write implements Sink.
func (f Func) Write(batch service.MessageBatch, done Done) { f(batch, done) }

// All returns the refusal of count messages for one reason, or nil if there is none.
func All(count int, refusal error) []error {
	if refusal == nil {
		return nil
	}
	refusals := make([]error, count)
	for i := range refusals {
		refusals[i] = refusal
	}
	return refusals
}

// A Gather ends a write once all the writes that came of it have ended.
type Gather struct {
	count, open int
	refusals    []error
	done        Done
}

// NewGather returns one for a write of count messages, which stays open until End.
func NewGather(count int, done Done) *Gather { return &Gather{count: count, open: 1, done: done} }

// Refuse refuses one message.
func (g *Gather) Refuse(index int, refusal error) {
	if refusal == nil {
		return
	}
	if g.refusals == nil {
		g.refusals = make([]error, g.count)
	}
	if rank(refusal) > rank(g.refusals[index]) {
		g.refusals[index] = refusal
	}
}

// rank orders refusals by which is to stand: one that is worth a retry does, since the retry will find any other again.
func rank(refusal error) int {
	switch {
	case refusal == nil:
		return 0
	case job.IsFinal(refusal):
		return 1
	case errors.Is(refusal, job.ErrUntried):
		return 2
	}
	return 3
}

// Add makes it wait for one more End.
func (g *Gather) Add() { g.open++ }

// End takes one Add back, or NewGather.
func (g *Gather) End() {
	g.open--
	if g.open == 0 {
		g.done(g.refusals)
	}
}

// A share is some messages of a batch, with their places in it.
type share struct {
	batch   service.MessageBatch
	indexes []int
}

func (s *share) add(index int, msg *service.Message) {
	s.batch, s.indexes = append(s.batch, msg), append(s.indexes, index)
}

func whole(batch service.MessageBatch) (s share) {
	for i, msg := range batch {
		s.add(i, msg)
	}
	return s
}

// write writes a share, unless it is empty.
func (g *Gather) write(to Sink, s share) {
	if len(s.batch) == 0 {
		return
	}
	g.Add()
	to.Write(s.batch, func(refusals []error) {
		for i, refusal := range refusals {
			g.Refuse(s.indexes[i], refusal)
		}
		g.End()
	})
}

// refusedOf returns the messages of batch that were refused, ready for another try.
func refusedOf(batch service.MessageBatch, refusals []error) (refused share) {
	for i, refusal := range refusals {
		if refusal != nil {
			refused.add(i, batch[i])
		}
	}
	job.TryAgain(refused.batch)
	return refused
}

func worstOf(refusals []error) error {
	return slices.MaxFunc(refusals, func(a, b error) int { return rank(a) - rank(b) })
}
