package flow_test

import (
	"maps"
	"slices"

	"github.com/gearbox-project/gearbox/internal/flow"
)

func (w *world) startRun(gears map[int]gearScript) {
	r := &run{store: letterStore{world: w}, awake: true}
	w.run = r
	r.net = flow.NewNet(flow.Config{
		MaxMessage: maxMessage, StoresLetters: w.script.StoresLetters, CallerSeesFailures: w.script.CallerSeesFailures,
		Wake: func() { r.awake = true },
	})
	r.net.Letters.Wake = func() { r.store.awake = true }
	w.addOutlet("stdout")
	w.addOutlet("the bus")
	for _, number := range slices.Sorted(maps.Keys(gears)) {
		w.addGear(number, gears[number])
	}
	w.rewire()
	w.tick(0)
}

// halt ends the run where it stands, and begins the next from its checkpoints and, if they are stored, its leftovers.
func (w *world) halt(stores bool) {
	w.stopEverything(stores)
	w.bookBuffers()
	leftovers := w.net.Leftovers()
	w.bookHalt(leftovers, stores)
	lettersAreStored := w.abandonLetters()
	if stores {
		w.net.LeftoversStored()
	} else {
		w.net.Abandon()
		leftovers = nil
	}
	w.check()

	next, checkpoints := map[int]gearScript{}, map[int]flow.Checkpoint{}
	for _, g := range w.gears {
		g.checkCheckpoint()
		if stores && lettersAreStored && !g.hadCallers && !isSameKept(g.flow.Checkpoint().Kept, g.flow.Kept()) {
			w.failf("all that %s emitted is stored, and its checkpoint is behind", g.name)
		}
		if !g.flow.Leaving() {
			next[g.number], checkpoints[g.number] = gearScript{Program: g.program, Wires: g.wires, Inlet: g.unread()}, g.flow.Checkpoint()
		}
	}
	w.startRun(next)
	for _, g := range w.gears {
		g.resume(checkpoints[g.number])
	}
	for i := range leftovers {
		w.restore(&leftovers[i])
	}
}

func (w *world) stopEverything(storesLetters bool) {
	for _, g := range w.gears {
		for _, k := range slices.Clone(g.workers) {
			k.leave(nil)
		}
	}
	for _, out := range w.outlets {
		written := w.random.IntN(len(out.writing) + 1)
		for _, p := range out.writing[:written] {
			w.release(p.receipt)
		}
		out.flow.Wrote(written)
		out.queue.parcels = append(out.writing[written:], out.queue.parcels...)
	}
	for storesLetters && !w.now.Before(w.store.downUntil) && w.store.take() {
		w.store.store()
	}
}

// bookHalt empties every queue. All that no source will send again must be among leftovers, in its order.
func (w *world) bookHalt(leftovers []flow.Leftover, stored bool) {
	end := func(q *queue, p parcel, seen bool) {
		r := p.receipt
		if r.returnable || !stored {
			r.refused, r.abandoned = true, true
		}
		if !r.returnable {
			if len(leftovers) == 0 {
				w.failf("message %d in %s is not among the leftovers", numberOf(p.body), q.name)
			}
			got := leftovers[0]
			if !isSameBody(got.Message.Body, p.body) || got.Queue != q.name || got.Port != p.port || got.BlankLine != r.blank || got.Seen != (seen || r.again) ||
				got.Note != p.note {
				w.failf("a leftover is message %d in %s, want %d in %s", numberOf(got.Message.Body), got.Queue, numberOf(p.body), q.name)
			}
			leftovers = leftovers[1:]
		}
		w.release(r)
	}
	var outputs []letter
	for _, l := range w.ledger.letters {
		if l.kind == flow.KindUnwired {
			outputs = append(outputs, l)
		} else {
			end(l.gear.queue, l.parcel, true)
		}
	}
	w.ledger.letters = outputs
	for q := range w.queues {
		if i := slices.IndexFunc(w.gears, func(g *gear) bool { return g.queue == q }); i >= 0 {
			for _, d := range w.gears[i].deliveries {
				end(q, d.parcel, true)
			}
		}
		for len(q.parcels) > 0 {
			end(q, q.take(), false)
		}
	}
	if len(leftovers) > 0 {
		w.failf("%d leftovers too many", len(leftovers))
	}
}

// abandonLetters refuses the letters of outputs that are not stored, and reports whether there were none.
func (w *world) abandonLetters() bool {
	for _, l := range w.ledger.letters {
		l.receipt.refused, l.receipt.abandoned = true, true
		w.release(l.receipt)
	}
	return len(w.ledger.letters) == 0
}

// unread is what is left of the gear's inlet.
func (g *gear) unread() inletScript {
	for _, in := range g.world.inlets {
		if in.gear == g {
			return in.inletScript
		}
	}
	return inletScript{}
}

func (w *world) restore(leftover *flow.Leftover) {
	r, hasQueue := &receipt{blank: leftover.BlankLine, again: leftover.Seen}, false
	for q := range w.queues {
		if q.name == leftover.Queue {
			hasQueue = true
			q.allowed += len(leftover.Message.Body)
			p, put := parcel{body: leftover.Message.Body, port: leftover.Port, receipt: r, note: leftover.Note}, q.put
			if i := slices.IndexFunc(w.gears, func(g *gear) bool { return g.queue == q }); i >= 0 {
				put = w.gears[i].enter
			}
			w.open(r, func() { put(p) })
		}
	}
	if w.net.Restore(leftover, &flow.Receipt{Source: outside{w, r}}) != hasQueue {
		w.failf("the restore to %s did not report %t", leftover.Queue, hasQueue)
	}
}
