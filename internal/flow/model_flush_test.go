package flow_test

import (
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/proto"
)

// reporter is the part of a process that says how things stand with what it holds.
type reporter struct {
	received uint64
	// said is its last held frame, less the time that is left.
	said   proto.Held
	saidAt time.Time
	// toldToFlush lasts until the open batch is closed.
	toldToFlush bool
}

func (p *process) report() bool {
	now := p.world.now
	if !p.program.Flushes || p.exited {
		return false
	}
	canAnswer := slices.ContainsFunc(p.flushed, func(b *batch) bool { return b.unsettled == 0 })
	held := proto.Held{Idle: true, Delivered: p.received, Keeps: len(p.open) > 0, Waits: len(p.flushed) > 0}
	held.Endless = held.Keeps && p.program.Hold == 0
	switch {
	case len(p.todo) > 0 && now.Before(p.busyUntil) && now.Sub(p.saidAt) >= alivePeriod:
		held = proto.Held{}
	case len(p.todo) > 0 || p.shouldFlush() || canAnswer || (!held.Keeps && !held.Waits) || held == p.said:
		return false
	}
	p.said, p.saidAt = held, now
	if held.Keeps && !held.Endless {
		held.DueMS = 1 + p.openedAt.Add(p.program.Hold).Sub(now).Milliseconds()
	}
	p.stdout = append(p.stdout, &held)
	return true
}

func (k *worker) keeps() bool { return k.said.Idle && k.said.Keeps && k.said.Delivered == k.delivered }

// checkFlush holds that a batch is cut only for a reason. Where that is the end of its input, nothing may follow.
func (k *worker) checkFlush(flush *proto.Flush) {
	g, w := k.gear, k.gear.world
	if !k.keeps() {
		w.failf("%s is told to flush, and has not said that it keeps anything", k.name)
	}
	k.said.Idle = false
	upToHere := func(holds func(*gear) bool) bool {
		return slices.ContainsFunc(w.gears, func(from *gear) bool { return from.number <= g.number && holds(from) })
	}
	switch {
	case flush.Full && !upToHere((*gear).isStuck):
		w.failf("%s is told to flush for lack of room, and nobody lacks any", k.name)
	case flush.Full || upToHere((*gear).holdsTrafficBack):
	case k.said.Endless && w.now.Sub(k.givenAt) >= timeout && upToHere((*gear).mayWaitForSettles):
	default:
		g.starved = true
	}
}

func (g *gear) isStuck() bool {
	isFull := func(k *worker) bool {
		p := &k.process.program
		return (p.MaxInFlight > 0 && len(k.held) >= p.MaxInFlight) || k.heldBytes+1024*len(k.held) >= p.mostHeld()
	}
	return g.flow.Waiting() > 0 && (slices.ContainsFunc(g.workers, isFull) || g.answerBytes+g.answeredInputBytes > pauseParked/2)
}

// holdsTrafficBack reports whether messages may be waiting, or yet to be read, until some batch is closed.
func (g *gear) holdsTrafficBack() bool {
	isLeaving := func(k *worker) bool { return k.retired || (k.drained && k.reading) }
	isHeldUp := func(d *delivery) bool {
		return d.isBeingRetried() || d.mayBeSuspect || d.answer != nil || d.convicted
	}
	emitsUnannounced := g.program.holds() && !g.program.Flushes
	return emitsUnannounced || g.flow.Leaving() || slices.ContainsFunc(g.workers, isLeaving) || slices.ContainsFunc(g.deliveries, isHeldUp)
}

func (g *gear) mayWaitForSettles() bool {
	mayWait := func(k *worker) bool {
		p := k.process
		isSilent := !p.program.Flushes || !k.said.Idle || k.said.Delivered != k.delivered
		return (k.isSource() && !p.program.Source.Eager) || (len(k.held) > 0 && k.downstream > 0 && isSilent)
	}
	hasCaller := func(in *inlet) bool { return in.gear == g && in.Caller }
	return g.isStuck() || slices.ContainsFunc(g.workers, mayWait) || slices.ContainsFunc(g.world.inlets, hasCaller)
}

// stir is for anything that may bring messages to a gear that had rightly been found starved.
func (w *world) stir() {
	for _, g := range w.gears {
		g.starved = false
	}
}
