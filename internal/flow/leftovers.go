package flow

import "github.com/gearbox-project/gearbox/proto"

// This file is the end of a run that has halted: all workers have left, and no outlet is writing.

// A Leftover is an unsettled message that no source will send again, and where it stands.
type Leftover struct {
	// Queue is the name of a gear's queue or an outlet's. Gear is set for the former.
	Queue, Gear, Port string
	Message           proto.Message
	Note              string
	BlankLine         bool
	// Seen is set if a worker may have had it.
	Seen bool
}

// eachUnsettled visits the parcels of every queue, oldest first in each.
func (n *Net) eachUnsettled(visit func(q *Queue, p *Parcel, begun bool)) {
	visitQueue := func(q *Queue) {
		for p := range q.parcels.Iter() {
			visit(q, &p, false)
		}
	}
	for letter := range n.Letters.queue.Iter() {
		if !letter.Output { // An input whose letter could not be stored can fail again in the next run.
			visit(&letter.gear.queue, &letter.Parcel, true)
		}
	}
	for _, g := range n.gears {
		for _, d := range g.backlog.unreleased() {
			visit(&g.queue, &d.Parcel, true)
		}
		visitQueue(&g.queue)
		for _, siding := range g.sidings {
			visitQueue(siding)
		}
	}
	for _, out := range n.outlets {
		visitQueue(&out.Queue)
	}
}

// Leftovers returns what Abandon would lose.
func (n *Net) Leftovers() (leftovers []Leftover) {
	n.eachUnsettled(func(q *Queue, p *Parcel, begun bool) {
		if p.Receipt.Returnable {
			return
		}
		leftover := Leftover{Queue: q.name, Port: p.Port, Message: p.Message, Note: p.Note(), BlankLine: p.Receipt.BlankLine, Seen: begun || p.Receipt.Again}
		if q.gear != nil {
			leftover.Gear = q.gear.name
		}
		leftovers = append(leftovers, leftover)
	})
	return leftovers
}

// LeftoversStored settles the leftovers, so that checkpoints move past them, and abandons the rest.
func (n *Net) LeftoversStored() { n.empty(true) }

// Abandon refuses all that is unsettled with ErrStopped.
func (n *Net) Abandon() { n.empty(false) }

func (n *Net) empty(leftoversAreStored bool) {
	var claims []*Receipt
	n.eachUnsettled(func(_ *Queue, p *Parcel, _ bool) {
		if p.Receipt.Returnable || !leftoversAreStored {
			p.Receipt.refusal = ErrStopped
		}
		claims = append(claims, p.Receipt)
	})
	for n.Letters.queue.Len() > 0 {
		letter := n.Letters.pop()
		if letter.Output {
			letter.Receipt.refusal = ErrStopped
			claims = append(claims, letter.Receipt)
		}
	}
	for _, g := range n.gears {
		g.backlog, g.retry = backlog{}, retry{}
		g.queue.clear()
		for _, siding := range g.sidings {
			siding.clear()
		}
	}
	for _, out := range n.outlets {
		out.clear()
	}
	for _, r := range claims {
		n.release(r)
	}
}

func (q *Queue) clear() {
	q.parcels.Clear()
	q.bytes, q.buffer.count, q.buffer.bytes = 0, 0, 0
}

// Restore puts an earlier run's leftover back where it stood, under a new receipt.
// It reports false, and leaves the receipt alone, if there is no such queue.
func (n *Net) Restore(leftover *Leftover, r *Receipt) bool {
	q := n.queueNamed(leftover.Queue)
	if q == nil {
		return false
	}
	r.BlankLine, r.Again, r.Note = leftover.BlankLine, leftover.Seen, leftover.Note
	n.open(r)
	p := Parcel{Message: leftover.Message, Port: leftover.Port, Receipt: r, size: leftover.Message.Size() + len(r.Note)}
	if err := p.CheckSize(p.size, n.config.MaxMessage); err != nil && q.gear != nil {
		q.gear.refuseOversize(&p, err)
	} else {
		q.put(&p)
	}
	n.release(r)
	if q.gear != nil {
		q.gear.review()
	}
	return true
}

func (n *Net) queueNamed(name string) *Queue {
	for _, g := range n.gears {
		if g.queue.name == name {
			return &g.queue
		}
	}
	for _, out := range n.outlets {
		if out.name == name {
			return &out.Queue
		}
	}
	return nil
}
