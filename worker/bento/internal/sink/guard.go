package sink

import (
	"errors"
	"fmt"
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
)

// Guard stands before next, and takes out the messages that have failed.
func (e *Env) Guard(next Sink) Sink {
	stopped := func(msg *service.Message) bool { return e.Rules.Stops(msg) != nil }
	return Func(func(batch service.MessageBatch, done Done) {
		e.Rules.ShareFailures(batch)
		if !slices.ContainsFunc(batch, stopped) {
			next.Write(batch, done)
			return
		}
		var passed share
		for i, msg := range batch {
			if failure := e.Rules.Stops(msg); failure != nil {
				e.Emitter.Divert(msg, failure)
			} else {
				passed.add(i, msg)
			}
		}
		g := NewGather(len(batch), done)
		g.write(next, passed)
		g.End()
	})
}

// rejectErrored refuses the messages that have an error, be it this gear's or an earlier one's.
func rejectErrored(next Sink) Sink {
	return Func(func(batch service.MessageBatch, done Done) {
		var passed share
		g := NewGather(len(batch), done)
		for i, msg := range batch {
			if err := msg.GetError(); err != nil {
				g.Refuse(i, job.Final(fmt.Errorf("rejecting due to failed processing: %w", err)))
			} else {
				passed.add(i, msg)
			}
		}
		g.write(next, passed)
		g.End()
	})
}

// reject refuses each batch, in words that it makes of the first message.
func reject(words *service.InterpolatedString) Sink {
	return Func(func(batch service.MessageBatch, done Done) {
		text, err := batch.TryInterpolatedString(0, words)
		if err != nil {
			text = "the reject output cannot make its text: " + err.Error()
		}
		done(All(len(batch), job.Final(errors.New(text))))
	})
}
