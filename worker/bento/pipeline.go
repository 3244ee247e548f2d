package bento

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
)

// A pass is one batch's way through the processors and the output.
type pass struct {
	chain *chain
	batch service.MessageBatch
	// done is called once, with the output's refusal if there was one.
	done func(nack error)
	// keep holds the tickets that are given their results before the output can change them.
	keep []*ticket

	results   []service.MessageBatch
	err       error
	processed chan struct{}
	// enteredAt is set while it is in the processors.
	enteredAt atomic.Pointer[time.Time]
}

// inProcessors returns how long the pass has been there, or 0 if it is elsewhere.
func (p *pass) inProcessors() time.Duration {
	if entered := p.enteredAt.Load(); entered != nil {
		return time.Since(*entered)
	}
	return 0
}

// processingError is a processor's refusal of a whole batch.
type processingError struct{ error }

// pipeline runs passes through the processors, Threads at a time, and hands
// their results to the output in the order that they came in.
type pipeline struct {
	gear    *gear
	waiting *queue[*pass]
	// writes is read by the host input, for the engine's output.
	writes chan write
	// moves counts the batches that have got as far as an output.
	moves atomic.Uint64
	// stopsFailed is set where a message that has failed in the processors has failed for good.
	stopsFailed bool
	// refusesInPart is the plan's RefusesInPart.
	refusesInPart bool
	// lacksTimestamp is set where the results go into a window.
	lacksTimestamp func(*service.Message) bool
}

type write struct {
	batch service.MessageBatch
	ack   service.AckFunc
}

func newPipeline(g *gear) *pipeline {
	return &pipeline{gear: g, waiting: newQueue[*pass](), writes: make(chan write)}
}

func (p *pipeline) submit(next *pass) { p.waiting.push(next) }

// close ends the stream once all passes are done.
func (p *pipeline) close() { p.waiting.close() }

func (p *pipeline) start() {
	plan := p.gear.plan
	p.stopsFailed, p.refusesInPart = plan.Merges && !plan.OutputTakesFailures(), plan.RefusesInPart()
	p.lacksTimestamp = p.gear.lacksTimestamp()
	threads := plan.Threads
	if threads == 1 {
		go func() {
			defer close(p.writes)
			p.each(func(next *pass) {
				next.process()
				p.output(next)
			})
		}()
		return
	}
	// The slack beyond threads lets quick passes go on behind a slow one.
	inOrder, running := make(chan *pass, 2*threads), make(chan struct{}, threads)
	go func() {
		defer close(inOrder)
		p.each(func(next *pass) {
			next.processed = make(chan struct{})
			inOrder <- next
			running <- struct{}{}
			go func() {
				next.process()
				<-running
				close(next.processed)
			}()
		})
	}()
	go func() {
		defer close(p.writes)
		for next := range inOrder {
			<-next.processed
			p.output(next)
		}
	}()
}

func (p *pipeline) each(handle func(*pass)) {
	for {
		next, err := p.waiting.pop(context.Background())
		if err != nil {
			return
		}
		for _, next := range p.gear.bridge.gather(next, p.waiting) {
			handle(next)
		}
	}
}

func (p *pass) process() {
	if p.batch != nil {
		p.enteredAt.Store(new(time.Now()))
		p.results, p.err = p.chain.run(p.batch)
		p.enteredAt.Store(nil)
	}
	if p.keep != nil && p.err == nil {
		keepResults(p.keep, p.results)
	}
}

func (p *pipeline) output(next *pass) {
	g := p.gear
	if next.err != nil {
		next.done(processingError{next.err})
		return
	}
	if g.plan.SplitsBeforeOutput() {
		next.results = g.numberParts(next.results, "")
	}
	if p.stopsFailed {
		g.shareFailures(next.results...)
	}
	if port := g.plan.DirectPort; port != "" {
		mode := config.GuardLeaf
		if port == proto.PortError {
			mode = config.GuardExempt
		}
		var err error
		for _, batch := range next.results {
			batch = g.guard(context.Background(), batch, mode, "")
			err = errors.Join(err, g.writePort(context.Background(), batch, port))
			g.standIns.sent.Incr(int64(len(batch)))
		}
		next.done(err)
		return
	}
	acks := &ackGroup{open: 1, done: next.done}
	for _, batch := range next.results {
		if len(batch) == 0 {
			continue // The engine would answer an empty batch with a back-off.
		}
		acks.add()
		g.holdups.Output.Begin()
		if p.lacksTimestamp != nil {
			suspect(batch, p.lacksTimestamp)
		}
		noteRefusal := p.watchRefusal(batch)
		p.writes <- write{batch: batch, ack: func(_ context.Context, nack error) error {
			hidden := g.holdups.Output.End(nack)
			if nack != nil {
				noteRefusal(nack)
			}
			acks.ack(nack)
			if hidden != "" {
				g.session.Post(&proto.Alive{Refusal: proto.Text(hidden)})
			}
			return nil
		}}
	}
	acks.ack(nil)
}

// ackGroup calls done after the last of several acknowledgements, with the first refusal.
type ackGroup struct {
	mu   sync.Mutex
	open int
	nack error
	done func(error)
}

func (a *ackGroup) add() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.open++
}

func (a *ackGroup) ack(nack error) {
	a.mu.Lock()
	if a.open--; a.nack == nil {
		a.nack = nack
	}
	last := a.open == 0
	a.mu.Unlock()
	if last {
		a.done(a.nack)
	}
}
