package bento

import (
	"errors"
	"slices"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"
)

// This file decides whether a refused write is worth retrying. The text of a
// refusal can hold a peer's reply, so it has no say: the worker goes by what
// the message has passed, and tries for itself what the engine may have failed at.

// isFinal reports whether no retry would change a refusal of the job's messages. The caller holds j.mu.
func (j *job) isFinal(nack error) bool {
	return j.rejected || errors.Is(nack, errRefused) || errors.As(nack, new(processingError)) ||
		slices.ContainsFunc(j.unwritable, func(is func() bool) bool { return is() })
}

// isFinal is the same for a batch.
func isFinal(batch service.MessageBatch, nack error) bool {
	return errors.Is(nack, errRefused) || slices.ContainsFunc(sourcesOf(batch...).tickets, func(t *ticket) bool {
		t.job.mu.Lock()
		defer t.job.mu.Unlock()
		return t.job.isFinal(nack)
	})
}

// suspect has the jobs of batch ask, should they be refused, whether one of their messages is unwritable.
func suspect(batch service.MessageBatch, unwritable func(*service.Message) bool) {
	for _, alike := range bySources(batch) {
		copies := alike.Copy() // An output may change its messages.
		for _, t := range ticketsOf(alike[0]) {
			t.job.mu.Lock()
			t.job.unwritable = append(t.job.unwritable, func() bool { return slices.ContainsFunc(copies.Copy(), unwritable) })
			t.job.mu.Unlock()
		}
	}
}

// bySources cuts batch into runs of messages that came of one merge of inputs, and single others.
func bySources(batch service.MessageBatch) (runs []service.MessageBatch) {
	for len(batch) > 0 {
		n, from := 1, mergedFrom(batch[0])
		for from != nil && from.tickets != nil && n < len(batch) && mergedFrom(batch[n]) == from {
			n++
		}
		runs, batch = append(runs, batch[:n]), batch[n:]
	}
	return runs
}

// failsToFill returns a test of whether one of an output's interpolated fields fails on a message, or nil if it has none.
func failsToFill(texts []string) func(*service.Message) bool {
	var fields []*service.InterpolatedString
	for _, text := range texts {
		// An engine binary may have Bloblang that the worker has not.
		if field, err := service.NewInterpolatedString(text); err == nil {
			fields = append(fields, field)
		}
	}
	if fields == nil {
		return nil
	}
	return func(msg *service.Message) bool {
		return slices.ContainsFunc(fields, func(field *service.InterpolatedString) bool {
			_, err := field.TryBytes(msg)
			return err != nil
		})
	}
}

// lacksTimestamp returns a test of whether the gear's window can place a message, or nil if it can place any.
func (g *gear) lacksTimestamp() func(*service.Message) bool {
	text := g.plan.TimestampMapping()
	if text == "" {
		return nil
	}
	mapping, err := g.bloblang.Parse(text)
	if err != nil {
		return nil
	}
	return func(msg *service.Message) bool {
		stamp, err := msg.BloblangQuery(mapping)
		if err != nil || stamp == nil {
			return true
		}
		value, err := stamp.AsStructured()
		if err != nil {
			value, _ = stamp.AsBytes()
		}
		_, err = bloblang.ValueAsTimestamp(value)
		return err != nil
	}
}
