package flow_test

import "github.com/gearbox-project/gearbox/internal/flow"

// bookBuffers catches up with the parcels that have entered gears' queues. The Net chooses where just past
// its limit a buffer ends. It must take all that wants an acknowledgement until there, and nothing else.
func (w *world) bookBuffers() {
	for _, g := range w.gears {
		q, limit := g.queue, g.program.BufferBytes
		first := max(0, len(q.parcels)-q.unbooked)
		for i := first; i < min(len(q.parcels), q.flow.Len()); i++ {
			p, buffered := &q.parcels[i], q.flow.IsBuffered(i)
			may := limit > 0 && p.receipt.wantsAck && !g.flow.Gone()
			switch {
			case buffered && (!may || q.bufferedBytes > limit+flow.QueueBytes+mostFrame):
				w.failf("%s buffers message %d, with %d bytes in its buffer", g.name, numberOf(p.body), q.bufferedBytes)
			case !buffered && may && q.bufferedBytes < limit:
				w.failf("%s has room in its buffer, and has not put message %d there", g.name, numberOf(p.body))
			case buffered:
				w.takeOver(q, p)
			}
		}
		q.unbooked = 0
	}
}

func (w *world) takeOver(q *queue, p *parcel) {
	old, l := p.receipt, &w.ledger
	r := &receipt{parcels: 1, buffered: true, blank: old.blank, again: old.again}
	r.onSettled = func() {
		if r.refusedByOutlet && !r.abandoned {
			l.failures.All++
			l.failures.Unstored++
		}
	}
	p.receipt, p.buffered = r, true
	q.bytes -= len(p.body)
	q.bufferedBytes += len(p.body)
	l.unsettled++
	w.release(old)
}

// wantsAck reports whether an emit stands only for messages whose sources wait to hear of them.
func (k *worker) wantsAck(isInput bool) bool {
	if isInput || len(k.held) == 0 {
		return !k.process.program.Source.Eager
	}
	for _, d := range k.held {
		if !d.receipt.wantsAck {
			return false
		}
	}
	return true
}

func (k *worker) fillsBuffer() bool {
	return k.gear.program.BufferBytes > 0 && k.reading && !k.process.program.Source.Eager
}
