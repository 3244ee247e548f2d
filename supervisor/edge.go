package supervisor

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/gearbox-project/gearbox/internal/pace"
	"github.com/gearbox-project/gearbox/proto"
)

// An inlet brings messages to a gear from outside the scenario.
type inlet struct {
	feeder
	sup  *Supervisor
	gear *gear
}

func (s *Supervisor) newInlet(g *gear) *inlet {
	in := &inlet{sup: s, gear: g, feeder: feeder{room: sync.NewCond(&s.ledger)}}
	g.inbox.addFeeder(&in.feeder)
	s.waiters = append(s.waiters, in.room)
	return in
}

// admit queues messages at a port as the gear makes room for them, with one of
// receipts for each. It returns how many it queued. The caller holds the lock.
func (in *inlet) admit(ctx context.Context, port string, messages []proto.Message, receipts []receipt) (int, error) {
	s, g, now := in.sup, in.gear, time.Now()
	for i := range messages {
		if g.inbox.room() == 0 {
			if err := s.await(ctx, in.room, func() bool { return !s.halted && g.inbox.room() > 0 }); err != nil {
				return i, err
			}
			now = time.Now()
		}
		in.put(port, &messages[i], &receipts[i], now)
	}
	return len(messages), nil
}

// put queues one message, whether or not the gear has room. The caller holds the lock.
func (in *inlet) put(port string, message *proto.Message, r *receipt, now time.Time) {
	s, g := in.sup, in.gear
	p := parcel{Message: *message, port: port, receipt: r, size: message.Size()}
	if p.ID.IsZero() {
		p.ID = proto.NewUUID(now)
	}
	s.open(r)
	if err := p.CheckSize(p.size, s.options.MaxMessage); err != nil {
		g.refuseOversize(p, err)
	} else {
		g.inbox.put(p)
	}
	if s.release(r); g.finished {
		g.review()
	}
}

// remove is close for an inlet that the run outlives. The caller holds the lock.
func (in *inlet) remove() {
	in.gear.inbox.removeFeeder(&in.feeder)
	in.sup.removeWaiter(in.room)
	in.close()
}

// close says that nothing more will be admitted. The caller holds the lock.
func (in *inlet) close() {
	in.finished = true
	in.gear.review()
}

// await waits on cond until ready holds, ctx ends or the supervisor halts. The caller holds the lock.
func (s *Supervisor) await(ctx context.Context, cond *sync.Cond, ready func() bool) error {
	if ctx.Done() != nil {
		defer context.AfterFunc(ctx, func() {
			s.Lock()
			defer s.Unlock()
			cond.Broadcast()
		})()
	}
	for !ready() {
		if s.halted {
			return ErrStopped
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		cond.Wait()
	}
	return nil
}

// outletBytes is where an outlet closes a batch.
const outletBytes = 1 << 20

// An outlet takes messages out of the scenario.
type outlet struct {
	inbox
	// write settles the parcels, or refuses those that it calls refuse on. An error refuses all.
	write   func(parcels []parcel) error
	writing []parcel
	removed bool
}

func (out *outlet) isIdle() bool { return out.parcels.Len() == 0 && len(out.writing) == 0 }

func (s *Supervisor) newOutlet(name string, write func([]parcel) error) *outlet {
	out := &outlet{write: write}
	out.inbox = inbox{name: name, capacity: 2 * pace.MaxWindow, arrived: sync.NewCond(&s.ledger)}
	s.outlets = append(s.outlets, out)
	s.waiters = append(s.waiters, out.arrived)
	if s.started {
		go s.pour(out)
	}
	return out
}

// removeOutlet ends an idle outlet that nothing leads to. The caller holds the lock.
func (s *Supervisor) removeOutlet(out *outlet) {
	out.removed = true
	out.arrived.Broadcast()
	s.outlets = slices.DeleteFunc(s.outlets, func(other *outlet) bool { return other == out })
	s.removeWaiter(out.arrived)
}

func (s *Supervisor) removeWaiter(cond *sync.Cond) {
	s.waiters = slices.DeleteFunc(s.waiters, func(waiter *sync.Cond) bool { return waiter == cond })
}

// pour runs an outlet. Nobody waits for it to return: a write to stdout cannot be interrupted.
func (s *Supervisor) pour(out *outlet) {
	s.Lock()
	defer s.Unlock()
	var batch []parcel
	for !s.halted && !out.removed {
		if out.parcels.Len() == 0 {
			out.arrived.Wait()
			continue
		}
		batch = batch[:0]
		for bytes := 0; out.parcels.Len() > 0 && bytes < outletBytes; bytes += batch[len(batch)-1].size {
			batch = append(batch, out.take())
		}
		out.shrunk()
		out.writing = batch
		s.Unlock()
		err := out.write(batch)
		s.Lock()
		out.finishWrite(&s.ledger, err)
		clear(batch)
	}
}

func (out *outlet) finishWrite(l *ledger, err error) {
	for i := range out.writing {
		r := out.writing[i].receipt
		if err != nil {
			r.refuse(err)
		}
		l.release(r)
	}
	out.writing = nil
}
