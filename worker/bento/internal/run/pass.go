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
	phase   phase
	// first is the memory of results before any step.
	first [1]service.MessageBatch
	// amend, if set, has the last word on the results.
	amend func([]service.MessageBatch) []service.MessageBatch
}

type phase uint8

const (
	fresh phase = iota
	// begun: it has been through the chain's pure head.
	begun
	processed
	ready
)

func newPass(chain *Chain, batch service.MessageBatch, done sink.Done) *pass {
	p := new(pass)
	p.start(chain, batch, done)
	return p
}

func (p *pass) start(chain *Chain, batch service.MessageBatch, done sink.Done) {
	// A processor may reuse the slice that it is given, and this one has yet to say whose a refusal is.
	given := batch
	if len(batch) > 1 {
		given = slices.Clone(batch)
	}
	p.chain, p.batch, p.done, p.first[0], p.results = chain, batch, done, given, p.first[:]
	if chain.Retries != nil {
		chain.Retries.watch(p)
	}
}

// begin runs the steps that need not wait for their turn, and reports whether the rest need not either.
func (p *pass) begin(v *view.View, w *workspace) bool {
	if c := p.chain; p.phase == fresh && c.Bulk == nil {
		p.results, p.err = c.execute(v, c.Steps[:c.head], p.results, w)
		p.phase = begun
		if !c.pure {
			p.readyForRest(v, w)
		}
	}
	return p.chain.pure
}

// readyForRest parses ahead of its turn what the first impure step will read, and weighs what has been made.
func (p *pass) readyForRest(v *view.View, w *workspace) {
	c := p.chain
	parses := c.Steps[c.head].ReadsDocument && !c.alters
	for _, batch := range p.results {
		for _, msg := range batch {
			parsed := parses && v.Parse(msg)
			if parsed || c.head > 0 {
				w.weight += view.Weight(msg)
			}
		}
	}
}

// end runs the rest.
func (p *pass) end(v *view.View, w *workspace) {
	if c := p.chain; p.phase == begun && p.err == nil {
		p.results, p.err = c.execute(v, c.Steps[c.head:], p.results, w)
	}
	p.phase = ready
	if p.amend != nil && p.err == nil {
		p.results = p.amend(p.results)
	}
}

// prepare does for the sink what need not be done in a turn of the loop, and returns the size of the results.
func (p *pass) prepare(rules *job.Rules, scratch *[]byte) (size int) {
	c := p.chain
	if c.AsOne && len(p.results) > 1 {
		p.results = []service.MessageBatch{slices.Concat(p.results...)}
	}
	for _, batch := range p.results {
		for _, msg := range batch {
			view.Encode(msg, scratch)
			if c.Parses {
				rules.View.Parse(msg)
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
				origins.Refused(batch[i], refusal, func(index int) { g.Refuse(index, refusal) })
			}
			g.End()
		})
	}
	g.End()
}

// A series is passes in their order. passAt returns nil where a run of them ends.
type series interface {
	size() int
	begin(w *workspace, index int)
	passAt(index int) *pass
}

// end takes the index-th pass through the rest of its chain, and reports whether that was still to do.
func (e *Env) end(w *workspace, s series, index int) bool {
	p := s.passAt(index)
	if p.phase == ready {
		return false
	}
	if p.phase == fresh && p.chain.Bulk != nil {
		runInBulk(s, index)
	} else if p.phase == begun && p.chain.shares && p.err == nil {
		e.runTogether(w, s, index)
	}
	p.end(e.Rules.View, w)
	return true
}

// runInBulk processes the index-th pass, and with it as many of those that follow as make a request.
func runInBulk(s series, index int) {
	chain := s.passAt(index).chain
	var group []*pass
	var batches []service.MessageBatch
	for size := chain.Bulk.Size(); len(group) < size; index++ {
		p := s.passAt(index)
		if p == nil || p.chain != chain || p.phase != fresh {
			break
		}
		group, batches = append(group, p), append(batches, p.results[0])
	}
	results, err := chain.Bulk.Run(batches)
	for i, p := range group {
		p.results, p.err, p.phase = nil, err, processed
		if err == nil {
			p.results = results[i]
		}
	}
}
