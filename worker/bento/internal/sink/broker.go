package sink

import (
	"github.com/redpanda-data/benthos/v4/public/service"
)

// fanOut writes each batch to all outputs at once.
func fanOut(outputs []Sink) Sink {
	return Func(func(batch service.MessageBatch, done Done) {
		g := NewGather(len(batch), done)
		end := func(refusals []error) {
			for i, refusal := range refusals {
				g.Refuse(i, refusal)
			}
			g.End()
		}
		for _, to := range outputs {
			g.Add()
			to.Write(batch.Copy(), end)
		}
		g.End()
	})
}

// inTurn writes each batch to one output after another, and takes no further what one refuses.
func inTurn(outputs []Sink) Sink {
	if len(outputs) == 1 {
		return outputs[0]
	}
	rest := inTurn(outputs[1:])
	return Func(func(batch service.MessageBatch, done Done) {
		outputs[0].Write(batch.Copy(), func(refusals []error) {
			if refusals == nil {
				rest.Write(batch, done)
				return
			}
			g := NewGather(len(batch), done)
			var written share
			for i, refusal := range refusals {
				if g.Refuse(i, refusal); refusal == nil {
					written.add(i, batch[i])
				}
			}
			g.write(rest, written)
			g.End()
		})
	})
}

// roundRobin gives each batch to the next output.
func roundRobin(outputs []Sink) Sink {
	next := 0
	return Func(func(batch service.MessageBatch, done Done) {
		to := outputs[next]
		next = (next + 1) % len(outputs)
		to.Write(batch, done)
	})
}

// greedy gives each batch to the output that has the fewest in hand.
func greedy(outputs []Sink) Sink {
	inHand, last := make([]int, len(outputs)), -1
	return Func(func(batch service.MessageBatch, done Done) {
		best := (last + 1) % len(outputs)
		for i := range outputs {
			if other := (last + 1 + i) % len(outputs); inHand[other] < inHand[best] {
				best = other
			}
		}
		last = best
		inHand[best]++
		outputs[best].Write(batch, func(refusals []error) {
			inHand[best]--
			done(refusals)
		})
	})
}

// fallback gives each output what the one before it has refused, with the reason in the metadata.
func fallback(outputs []Sink) Sink {
	if len(outputs) == 1 {
		return outputs[0]
	}
	rest := fallback(outputs[1:])
	return Func(func(batch service.MessageBatch, done Done) {
		outputs[0].Write(batch.Copy(), func(refusals []error) {
			if refusals == nil {
				done(nil)
				return
			}
			refused := refusedOf(batch, refusals)
			for i, msg := range refused.batch {
				msg.MetaSetMut("fallback_error", refusals[refused.indexes[i]].Error())
			}
			g := NewGather(len(batch), done)
			g.write(rest, refused)
			g.End()
		})
	})
}
