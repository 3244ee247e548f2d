package flow

import (
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/proto"
)

// An Inlet brings messages to a gear from outside the Net. The gear does not finish while one is open.
type Inlet struct {
	feeder
	gear *Gear
	// WantsAck says that those who put messages wait to hear of them, so that a buffer should answer at once.
	WantsAck bool
}

// Patience says how an inlet takes it if its messages stay in a batch that does not fill.
type Patience int

// The degrees of patience.
const (
	// Patient: it goes on, and ends, all the same.
	Patient Patience = iota
	// MayWait: it may be waiting for them, so a batch with no period is closed after its gear's timeout.
	MayWait
	// Urgent: it is waiting for them, so the batch is closed at once.
	Urgent
)

// SetPatience holds for the messages that have been put already, too.
func (in *Inlet) SetPatience(patience Patience) {
	if in.patience != patience {
		in.patience = patience
		in.gear.net.offerFlushes()
	}
}

// Follow says that the inlet brings only what has left by out, as a guaranteed wire does. With nil, it may bring anything.
func (in *Inlet) Follow(out *Outlet) { in.follows = out }

// MayBeDry reports whether a batch may be waiting for no more than the word that the inlet has caught up.
func (in *Inlet) MayBeDry() bool {
	if in.follows == nil || in.finished || in.caughtUp || !in.follows.IsIdle() {
		return false
	}
	return slices.ContainsFunc(in.gear.net.flushers, (*Worker).keeps) && !slices.ContainsFunc(in.gear.upstream(), (*Gear).takesFromOutside)
}

// SetCaughtUp says whether all that the outlet which it follows has written has been put, settled or not.
func (in *Inlet) SetCaughtUp(caughtUp bool) {
	in.caughtUp = caughtUp
	if caughtUp {
		in.gear.net.offerFlushes()
	}
}

// NewInlet returns an open inlet. wake is called when it may have more room.
func (g *Gear) NewInlet(wake func()) *Inlet {
	in := &Inlet{gear: g, feeder: feeder{wake: wake}}
	g.queue.addFeeder(&in.feeder)
	g.review()
	return in
}

// Gear returns the gear that the inlet leads to.
func (in *Inlet) Gear() *Gear { return in.gear }

// Room is how many more messages the gear wants now.
func (in *Inlet) Room() int { return in.gear.queue.room() }

// WantsBatch reports whether there is room enough to be worth a read or a request.
func (in *Inlet) WantsBatch() bool {
	q := &in.gear.queue
	return q.unbufferedRoom() > q.capacity/2 && q.buffer.room() > 0
}

// Put queues a message at an input port, whether or not the gear has room.
func (in *Inlet) Put(port string, message *proto.Message, r *Receipt, now time.Time) {
	g := in.gear
	p := Parcel{Message: *message, Port: port, Receipt: r, size: message.Size() + len(r.Note)}
	if p.ID.IsZero() {
		p.ID = proto.NewUUID(now)
	}
	r.origin, r.wantsAck = &in.feeder, in.WantsAck
	g.net.open(r)
	if err := p.CheckSize(p.size, g.net.config.MaxMessage); err != nil {
		g.refuseOversize(&p, err)
	} else {
		g.queue.put(&p)
	}
	g.net.release(r)
	if g.finished {
		g.review()
	}
}

// PutOutput sends a message on from an output port, as if the gear had made it.
func (in *Inlet) PutOutput(port string, message *proto.Message, r *Receipt) {
	g := in.gear
	r.origin = &in.feeder
	g.net.open(r)
	g.route(port, &Parcel{Message: *message, Receipt: r, size: message.Size()})
	g.net.release(r)
}

// PutFailed hands over input that is no whole message. It is stored or refused, and never delivered.
func (in *Inlet) PutFailed(port string, body []byte, reason string, r *Receipt, now time.Time) {
	g := in.gear
	g.net.open(r)
	g.counts.Failed++
	p := Parcel{Message: proto.Message{ID: proto.NewUUID(now), Body: body}, Port: port, Receipt: r, size: len(body)}
	g.deadLetter(Letter{Parcel: p, Failure: &Failure{Gear: g.name, Kind: KindFailed, Reason: reason}})
	g.net.release(r)
}

// Close says that nothing more will be put.
func (in *Inlet) Close() { in.setClosed(true) }

// Reopen takes that back. A gear that had finished, and all that it feeds, has work again.
func (in *Inlet) Reopen() { in.setClosed(false) }

// Closed reports whether the inlet is.
func (in *Inlet) Closed() bool { return in.finished }

// Remove is Close for an inlet that the run outlives.
func (in *Inlet) Remove() {
	in.gear.queue.removeFeeder(&in.feeder)
	in.finished = true
	in.gear.review()
}

func (in *Inlet) setClosed(closed bool) {
	if in.finished != closed {
		in.finished = closed
		in.gear.review()
	}
}
