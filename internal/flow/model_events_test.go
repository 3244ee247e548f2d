package flow_test

import (
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/internal/flow"
)

// An event is a fault or a command. Each fault passes, so in the end the world is healthy.
type event struct {
	Kind eventKind
	// After counts the busy rounds since the last event.
	After int
	// Target chooses a gear or an outlet.
	Target int
	Lasts  time.Duration
	// Gear is for the kinds that need a new program or new wires.
	Gear gearScript
}

type eventKind string

const (
	crash          eventKind = "crash"
	freeze         eventKind = "freeze"
	outputDown     eventKind = "output down"
	waitForOutside eventKind = "wait for a database"
	waitOnPurpose  eventKind = "wait on purpose"
	outletStuck    eventKind = "outlet stuck"
	outletFails    eventKind = "outlet fails"
	storeDown      eventKind = "store down"
	suspend        eventKind = "suspend"
	stop           eventKind = "stop"
	restart        eventKind = "restart"
	reload         eventKind = "reload"
	rewire         eventKind = "rewire"
	divert         eventKind = "divert to a siding"
	addGear        eventKind = "add gear"
	removeGear     eventKind = "remove gear"
	giveUp         eventKind = "give up"
	reopen         eventKind = "reopen an inlet"
	drain          eventKind = "drain"
	halt           eventKind = "halt and store"
	abandon        eventKind = "halt and abandon"
)

// They come in families, since a draw favours the start of a long list.
var eventKinds = [][]eventKind{
	{crash, outputDown, crash, freeze},
	{outletStuck, storeDown, waitOnPurpose, waitForOutside, outletFails, suspend},
	{reload, stop, restart, reopen},
	{rewire, divert, addGear, removeGear},
	{halt, drain, abandon, giveUp},
}

func (w *world) apply(e event) {
	w.logf("event: %s, target %d, for %v", e.Kind, e.Target, e.Lasts)
	w.stir()
	until, out := w.now.Add(e.Lasts), w.outlets[e.Target%len(w.outlets)]
	switch e.Kind {
	case outletStuck:
		out.stuckUntil = until
	case outletFails:
		out.failsUntil = until
	case storeDown:
		w.store.downUntil = until
	case suspend:
		w.now = w.now.Add(3 * timeout) // As after SIGSTOP.
		w.tick(0)
	case drain:
		w.net.Drain()
	case halt, abandon:
		w.halt(e.Kind == halt)
	case reopen:
		w.reopenInlet(e.Target)
	default:
		if len(w.gears) > 0 {
			w.gears[e.Target%len(w.gears)].apply(e, until)
		}
	}
}

func (g *gear) apply(e event, until time.Time) {
	switch e.Kind {
	case crash, freeze, waitForOutside, waitOnPurpose:
		if len(g.workers) > 0 {
			g.workers[g.world.random.IntN(len(g.workers))].apply(e.Kind, until)
		}
	case outputDown:
		g.downUntil = until
	case giveUp:
		g.giveUp()
	default:
		if !g.flow.Draining() {
			g.command(e, until)
		}
	}
}

func (k *worker) apply(kind eventKind, until time.Time) {
	switch p := k.process; {
	case p.exited:
	case kind == crash:
		p.exited, k.crashed = true, true
	case k.flow.Stage() == flow.Waiting:
	case kind == freeze:
		p.frozenUntil = until
	default:
		p.wait = pause{until: until, onPurpose: kind == waitOnPurpose}
	}
}

func (g *gear) command(e event, until time.Time) {
	w := g.world
	switch e.Kind {
	case stop:
		g.stop(until)
	case restart:
		g.beginSwap(nil)
	case reload:
		g.beginSwap(&e.Gear.Program)
	case rewire:
		g.wires = e.Gear.Wires
		w.rewire()
	case divert:
		g.openSiding(until)
		w.rewire()
	case addGear:
		w.addGear(w.gears[len(w.gears)-1].number+1, e.Gear)
		w.rewire()
	case removeGear:
		g.cancelSwap()
		g.giveUpAt = until
		g.flow.Leave()
		w.rewire()
		w.awake = true // It may have finished already.
	}
}

func (w *world) reopenInlet(target int) {
	if len(w.inlets) == 0 {
		return
	}
	in := w.inlets[target%len(w.inlets)]
	if slices.Contains(w.gears, in.gear) && !in.gear.flow.Draining() {
		in.Messages += 10
		in.awake = true
		in.flow.Reopen()
	}
}
