package sink

import (
	"context"
	"errors"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
	"github.com/gearbox-project/gearbox/worker/bento/internal/loop"
	"github.com/gearbox-project/gearbox/worker/bento/internal/view"
)

// ErrRefused is all that a worker learns of why the supervisor has refused an emit.
var ErrRefused = job.Final(errors.New("the message failed"))

// An Emitter sends the supervisor what is part of no answer, in order.
type Emitter struct {
	loop  *loop.Loop
	rules *job.Rules
	queue *loop.Queue[emit]
	// send waits for credit.
	send func(ctx context.Context, items []proto.Item, settled func(refused bool)) error
}

type emit struct {
	items   []proto.Item
	settled func(refused bool)
}

// NewEmitter starts one.
func NewEmitter(l *loop.Loop, rules *job.Rules, send func(context.Context, []proto.Item, func(refused bool)) error) *Emitter {
	e := &Emitter{loop: l, rules: rules, queue: loop.NewQueue[emit](), send: send}
	go e.run()
	return e
}

// Emit calls done, in a later turn, once the items are settled.
func (e *Emitter) Emit(items []proto.Item, done func(refusal error)) {
	e.loop.UnderWay(1)
	e.loop.Waits(1)
	e.queue.Push(emit{items: items, settled: func(refused bool) {
		e.loop.Post(func() {
			e.loop.Waits(-1)
			if refused {
				done(ErrRefused)
			} else {
				done(nil)
			}
		})
	}})
}

func (e *Emitter) run() {
	const atOnce = 256
	for emits := []emit{}; ; clear(emits) {
		emits = e.queue.Take(emits[:0], atOnce)
		for _, next := range emits {
			_ = e.send(context.Background(), next.items, next.settled) // Only its context can make it fail.
		}
		sent := len(emits)
		e.loop.Post(func() { e.loop.UnderWay(-sent) })
	}
}

// Divert fails the inputs that msg came of. A message that came of none is handed over by itself.
func (e *Emitter) Divert(msg *service.Message, failure *proto.Failure) {
	if !e.rules.Divert(msg, failure) {
		e.Emit([]proto.Item{Orphan(msg, failure)}, func(error) {}) // If the supervisor refuses it, it says so itself.
	}
}

// Orphan returns the emit that hands over a failed message for which there is no delivery.
func Orphan(msg *service.Message, failure *proto.Failure) proto.Item {
	m := unattached(msg)
	delete(m.Meta, proto.MetaError)
	// What not even the dead-letter store would take is cut to just past that size, which is enough to be refused.
	m.Body = m.Body[:min(len(m.Body), proto.LargestMaxMessage+1)]
	return proto.Item{Message: m, Port: proto.PortError, Failure: failure}
}

func unattached(msg *service.Message) proto.Message {
	body, _ := msg.AsBytes()
	return proto.Message{Body: body, Meta: view.MetaOf(msg, new(proto.Message))}
}
