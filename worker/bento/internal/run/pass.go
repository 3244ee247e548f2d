package run

import (
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
	"github.com/gearbox-project/gearbox/worker/bento/internal/sink"
	"github.com/gearbox-project/gearbox/worker/bento/internal/view"
)

// A pass is one batch's way through a chain.
type pass struct {
	chain *Chain
	batch service.MessageBatch
	done  sink.Done

	// results is what the steps so far have made, unless err is a processor's refusal of the whole batch.
	results []service.MessageBatch
	err     error
	stage   stage
	// amend, if set, has the last word on the results.
	amend func([]service.MessageBatch) []service.MessageBatch
}

type stage uint8

const (
	fresh stage = iota
	// begun: it has been through the chain's pure head.
	begun
	processed
	ready
)

func newPass(chain *Chain, batch service.MessageBatch, done sink.Done) *pass {
	// A processor may reuse the slice that it is given, and this one has yet to say whose a refusal is.
	given := batch
	if len(batch) > 1 {
		given = slices.Clone(batch)
	}
	p := &pass{chain: chain, batch: batch, done: done, results: []service.MessageBatch{given}}
	if chain.Retries != nil {
		chain.Retries.watch(p)
	}
	return p
}

// begin runs the steps that need not wait for their turn.
func (p *pass) begin(scratch *[]byte) {
	if p.stage == fresh && p.chain.Bulk == nil {
		p.results, p.err = p.chain.execute(p.chain.Steps[:p.chain.head], p.results, scratch)
		p.stage = begun
	}
}

// end runs the rest, and readies the results for the sink. It returns their size.
func (p *pass) end(rules *job.Rules, scratch *[]byte) (size int) {
	c := p.chain
	if p.stage == begun && p.err == nil {
		p.results, p.err = c.execute(c.Steps[c.head:], p.results, scratch)
	}
	p.stage = ready
	if p.amend != nil && p.err == nil {
		p.results = p.amend(p.results)
	}
	if c.AsOne && len(p.results) > 1 {
		p.results = []service.MessageBatch{slices.Concat(p.results...)}
	}
	for _, batch := range p.results {
		for _, msg := range batch {
			view.Encode(msg, scratch)
			if c.Parses {
				view.Parse(msg)
			}
			body, _ := msg.AsBytes()
			size += 64 + len(body)
		}
	}
	if c.Splits {
		p.results = job.NumberParts(p.results, c.Path, c.KeepsPartOrder)
	}
	if c.Final {
		rules.ShareFailures(p.results...)
	}
	return size
}

// forward writes the results, and says of each message of the batch what has become of those that came of it.
func (p *pass) forward() {
	if p.err != nil {
		p.done(sink.All(len(p.batch), job.Final(p.err)))
		return
	}
	if len(p.batch) == 1 && len(p.results) == 1 && len(p.results[0]) == 1 {
		p.chain.Next.Write(p.results[0], p.done)
		return
	}
	g := sink.NewGather(len(p.batch), p.done)
	var origins *job.Origins
	for _, batch := range p.results {
		g.Add()
		p.chain.Next.Write(batch, func(refusals []error) {
			for i, refusal := range refusals {
				if refusal == nil {
					continue
				}
				if origins == nil {
					origins = job.OriginsIn(p.batch)
				}
				origins.Refused(batch[i], func(index int) { g.Refuse(index, refusal) })
			}
			g.End()
		})
	}
	g.End()
}
