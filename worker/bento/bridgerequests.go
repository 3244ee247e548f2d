package bento

import (
	"runtime"
	"slices"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// A request to the binary costs as much as many messages, so this file has those that wait share one.

// stagesOf returns the stages that are all of a chain, or none.
func (b *bridge) stagesOf(c *chain) (stages []*stage) {
	if b == nil || b.Mixed {
		return nil
	}
	parts := b.PipelineParts
	if c == b.gear.ownChain {
		parts = slices.Concat(b.InputParts, parts)
	}
	for _, index := range parts {
		stages = append(stages, b.stages[index])
	}
	return stages
}

// A request takes at most about requestTime, and a small share of the
// gear's timeout, so that slow processors still answer as they go.
const (
	requestTime   = 250 * time.Millisecond
	requestPasses = 1024
)

func (b *bridge) passesPerRequest() int { return int(max(1, b.pace.Load())) }

// process does for several passes what each would do by itself, with one request for each stage.
func (b *bridge) process(passes []*pass) {
	began := time.Now()
	for rest := passes; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].chain == rest[0].chain {
			n++
		}
		if stages := b.stagesOf(rest[0].chain); stages != nil {
			processTogether(rest[:n], stages)
		}
		rest = rest[n:]
	}
	allowed := min(requestTime, time.Duration(b.gear.session.Config.TimeoutMS)*time.Millisecond/20)
	fits := int(allowed * time.Duration(len(passes)) / max(1, time.Since(began)))
	b.pace.Store(int64(min(fits, 2*b.passesPerRequest(), requestPasses)))
}

func processTogether(passes []*pass, stages []*stage) {
	var batches []service.MessageBatch
	var owners []*pass
	now := new(time.Now())
	for _, p := range passes {
		if len(p.batch) > 0 {
			batches, owners, p.batch = append(batches, p.batch), append(owners, p), nil
			p.enteredAt.Store(now)
			defer p.enteredAt.Store(nil)
		}
	}
	for i := 0; i < len(stages) && len(batches) > 0; i++ {
		results, err := stages[i].run(batches)
		before := owners
		batches, owners = nil, nil
		for j, p := range before {
			if p.err = err; err == nil {
				for _, batch := range results[j] {
					batches, owners = append(batches, batch), append(owners, p)
				}
			}
		}
	}
	for i, p := range owners {
		p.results = append(p.results, batches[i])
	}
}

// gather returns first and the passes that wait behind it, all processed, where that saves requests.
func (b *bridge) gather(first *pass, waiting *queue[*pass]) []*pass {
	passes := []*pass{first}
	if b.stagesOf(first.chain) != nil && b.gear.plan.Threads == 1 {
		passes = append(passes, waiting.take(b.passesPerRequest()-1)...)
		b.process(passes)
	}
	return passes
}

// inlineBridge answers deliveries in order, while the binary works on the next.
type inlineBridge struct {
	*bridge
	// running has room for as many requests as may overlap.
	running  chan struct{}
	requests chan *request
}

type request struct {
	deliver proto.Deliver
	passes  []*pass
	who     []identity
	done    chan struct{}
}

// inline returns nil where the gear's processors are not all the binary's.
func (b *bridge) inline(in *inline) *inlineBridge {
	stages := b.stagesOf(in.gear.ownChain)
	if stages == nil {
		return nil
	}
	overlap := 1
	if !slices.ContainsFunc(stages, func(s *stage) bool { return !s.pure }) {
		overlap = runtime.GOMAXPROCS(0) + 1
	}
	ib := &inlineBridge{bridge: b, running: make(chan struct{}, overlap), requests: make(chan *request, overlap)}
	go func() {
		var memory session.Scratch
		for r := range ib.requests {
			<-r.done
			in.answerWith(&r.deliver, &memory, func(i int, _ tally) proto.Answer {
				p := r.passes[i]
				if p.process(); b.gear.omits(&r.deliver.Items[i]) {
					return proto.Answer{}
				}
				return in.conclude(&r.deliver.Items[i], r.who[i], p.results, p.err, &memory)
			})
		}
	}()
	return ib
}

func (ib *inlineBridge) deliver(batch *proto.Deliver) {
	for id, items := batch.ID, batch.Items; len(items) > 0; {
		ib.running <- struct{}{}
		n := min(len(items), ib.passesPerRequest())
		r := &request{deliver: proto.Deliver{ID: id, Items: items[:n]}, done: make(chan struct{})}
		ib.requests <- r
		go ib.run(r)
		id, items = id+uint64(n), items[n:]
	}
}

func (ib *inlineBridge) run(r *request) {
	for i := range r.deliver.Items {
		item := &r.deliver.Items[i]
		p, who := &pass{chain: ib.gear.chainFor(item.Port)}, identityOf(&item.Message)
		if !ib.gear.omits(item) {
			p.batch = service.MessageBatch{messageOf(item, who)}
		}
		r.passes, r.who = append(r.passes, p), append(r.who, who)
	}
	ib.process(r.passes)
	<-ib.running
	close(r.done)
}
