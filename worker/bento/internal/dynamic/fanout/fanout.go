// Package fanout is a dynamic output: a sink that gives each batch to all of its members, which come and go.
package fanout

import (
	"slices"
	"sync/atomic"

	"github.com/gammazero/deque"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
	"github.com/gearbox-project/gearbox/worker/bento/internal/loop"
	"github.com/gearbox-project/gearbox/worker/bento/internal/sink"
)

// Sink is one. Its methods run in the loop's turns, unless they say otherwise.
type Sink struct {
	loop    *loop.Loop
	outlets []*Outlet
	// unplaced holds the batches that wait for there to be a member, and starved is set while it has any.
	unplaced []*parcel
	starved  atomic.Bool
}

// A parcel is a batch on its way to the members.
type parcel struct {
	batch service.MessageBatch
	write *sink.Gather
	// owed counts the members that have yet to answer, and answered is set once one has.
	owed     int
	answered bool
}

// An Outlet is one member's place.
type Outlet struct {
	of *Sink
	id string
	// to is nil while no more is to be sent.
	to sink.Sink
	// shares holds what is unanswered, oldest first, and a few that are over.
	shares deque.Deque[*share]
	// sent counts the shares that the member has in hand, and open those that are not over.
	sent, open atomic.Int64
	// gone is set once the member is no longer heard.
	gone bool
}

// A share is what one member has yet to write of a parcel.
type share struct {
	*parcel
	// left has the places of those messages, and is nil once it is over.
	left []int
	// waits is set while no member has it in hand.
	waits bool
}

// New returns one with no members.
func New(l *loop.Loop) *Sink { return &Sink{loop: l} }

// Write implements sink.Sink.
func (s *Sink) Write(batch service.MessageBatch, done sink.Done) {
	s.place(&parcel{batch: batch, write: sink.NewGather(len(batch), done)})
}

// Starved reports whether a batch waits for there to be a member. Any goroutine may call it.
func (s *Sink) Starved() bool { return s.starved.Load() }

func (s *Sink) place(p *parcel) {
	p.owed = len(s.outlets)
	if p.owed == 0 {
		s.unplaced = append(s.unplaced, p)
		s.starved.Store(true)
		s.loop.UnderWay(1)
		return
	}
	all := make([]int, len(p.batch))
	for i := range all {
		all[i] = i
	}
	for _, o := range s.outlets {
		o.add(&share{parcel: p, left: all})
	}
}

// Attach adds a member, which gets all that the last one with its id has left. to refuses only what is
// past hope, until it is closed. It is nil for a member that cannot write, for which batches then wait.
func (s *Sink) Attach(id string, to sink.Sink) *Outlet {
	o := &Outlet{of: s, id: id, to: to}
	left := s.remove(id)
	s.outlets = append(s.outlets, o)
	for _, sh := range left {
		job.TryAgain(sh.batch)
		o.add(&share{parcel: sh.parcel, left: sh.left})
	}
	unplaced := s.unplaced
	s.unplaced = nil
	s.starved.Store(false)
	s.loop.UnderWay(-len(unplaced))
	for _, p := range unplaced {
		s.place(p)
	}
	return o
}

// Detach removes a member. A batch that no other has written waits for the next.
func (s *Sink) Detach(id string) {
	for _, sh := range s.remove(id) {
		s.release(sh.parcel)
	}
}

func (s *Sink) remove(id string) (left []*share) {
	i := slices.IndexFunc(s.outlets, func(o *Outlet) bool { return o.id == id })
	if i < 0 {
		return nil
	}
	o := s.outlets[i]
	s.outlets, o.gone = slices.Delete(s.outlets, i, i+1), true
	for sh := range o.shares.Iter() {
		if sh.left != nil {
			left = append(left, sh)
		}
		if sh.waits {
			s.loop.UnderWay(-1)
		}
	}
	return left
}

func (s *Sink) release(p *parcel) {
	p.owed--
	switch {
	case p.owed > 0:
	case p.answered:
		p.write.End()
	default:
		job.TryAgain(p.batch)
		s.place(p)
	}
}

// Pause keeps what comes from now on for the member's successor.
func (o *Outlet) Pause() { o.to = nil }

// InHand reports whether the member has yet to answer a write. Any goroutine may call it.
func (o *Outlet) InHand() bool { return o.sent.Load() > 0 }

// Owes reports whether any batch waits for the member. Any goroutine may call it.
func (o *Outlet) Owes() bool { return o.open.Load() > 0 }

func (o *Outlet) add(sh *share) {
	o.shares.PushBack(sh)
	o.open.Add(1)
	if o.to == nil {
		o.keep(sh)
		return
	}
	batch := make(service.MessageBatch, len(sh.left))
	for i, index := range sh.left {
		batch[i] = sh.batch[index].Copy()
	}
	o.sent.Add(1)
	o.to.Write(batch, func(refusals []error) { o.ended(sh, refusals) })
}

// keep counts a share as under way, so that no flush is asked for on its account.
func (o *Outlet) keep(sh *share) {
	sh.waits = true
	o.of.loop.UnderWay(1)
}

func (o *Outlet) ended(sh *share, refusals []error) {
	o.sent.Add(-1)
	if o.gone {
		return
	}
	var left []int
	for i, refusal := range refusals {
		if job.IsFinal(refusal) {
			sh.write.Refuse(sh.left[i], refusal)
		} else if refusal != nil {
			left = append(left, sh.left[i])
		}
	}
	sh.left = left
	if left != nil {
		o.keep(sh)
		return
	}
	o.open.Add(-1)
	for o.shares.Len() > 0 && o.shares.Front().left == nil {
		o.shares.PopFront()
	}
	sh.answered = true
	o.of.release(sh.parcel)
}
