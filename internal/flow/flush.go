package flow

import (
	"slices"

	"github.com/gearbox-project/gearbox/proto"
)

// This file decides when an open batch or window is closed early: never while more could fill
// it, and always where all would otherwise wait for ever. docs/protocol.md has the rules.

// A cut is a reason to flush.
type cut int

const (
	noCut cut = iota
	// nothingMore: no message can come before the batch is closed.
	nothingMore
	// noRoom: more is waiting, and cannot be held.
	noRoom
)

// nextFlush returns the flush that the worker is due, if any.
func (w *Worker) nextFlush() *proto.Flush {
	why := w.dueCut()
	if why == noCut || (why == noRoom && w.widen()) {
		return nil
	}
	w.idle.Idle = false
	return &proto.Flush{Full: why == noRoom}
}

// offerFlushes acts on a change anywhere in the Net, since the reason for a flush may lie far upstream.
func (n *Net) offerFlushes() {
	for _, w := range n.flushers {
		if w.dueCut() != noCut {
			w.gear.wake()
		}
	}
}

func (w *Worker) dueCut() cut {
	if !w.keeps() {
		return noCut
	}
	g, own := w.gear, w.ownCut()
	switch {
	case own == nothingMore || g.isStarved():
		return nothingMore
	case own == noRoom && !w.idle.Waits:
		return noRoom
	case g.Waiting() > 0:
		return noCut
	}
	if !w.idle.Waits { // Otherwise its emits are settled first, which may be all that it takes.
		if why := g.cutForUpstream(&[]*Gear{g}); why != noCut {
			return why
		}
	}
	if w.idle.Endless && g.net.tickedAt.Sub(w.idle.since) >= g.policy.Timeout && g.mayHoldUpASource(new([]*Gear)) {
		return nothingMore
	}
	return noCut
}

// ownCut says why an idle worker is given nothing until it has answered, if that is so.
func (w *Worker) ownCut() cut {
	g, replay := w.gear, w.gear.backlog.replay
	switch {
	case w.retired || w.held.probing || w.waitsToEnd():
		return nothingMore
	case !g.retry.due.IsZero():
		return noCut
	case len(replay) == 0 && g.retry.open > 0, len(replay) > 0 && replay[0].isSuspect():
		return nothingMore
	case g.Waiting() > 0 && w.isFull():
		return noRoom
	}
	return noCut
}

// waitsToEnd reports whether the worker has been told to drain, and seems to want its emits settled first.
func (w *Worker) waitsToEnd() bool {
	return w.source == stopping && !w.ready.Eager && w.idle.unrest == 0 && w.gear.Waiting() == 0
}

// cutForUpstream says why someone whose messages the gear has begun on cannot go on until they are settled.
// asked has the gears that have been looked at already.
func (g *Gear) cutForUpstream(asked *[]*Gear) (why cut) {
	for _, s := range g.backlog.shares {
		if needs := s.origin.neededCut(asked); needs > why && !g.expectsMoreFrom(s.origin) {
			why = needs
		}
	}
	return why
}

func (f *feeder) neededCut(asked *[]*Gear) (why cut) {
	switch {
	case f == nil:
	case f.patience == Urgent:
		return nothingMore
	case f.owner != nil && isNew(f.owner, asked):
		for _, w := range f.owner.workers {
			why = max(why, w.neededCut(asked))
		}
	}
	return why
}

// neededCut says why the batches that keep the worker's emits must be closed, if they must.
func (w *Worker) neededCut(asked *[]*Gear) cut {
	g := w.gear
	leaves := w.retired || (g.leaving && g.Waiting() == 0 && !w.Reading()) || w.waitsToEnd()
	switch {
	case w.idle.unrest > 0 || w.stage == Waiting:
		return noCut
	case w.held.count == 0:
		return nothingMoreIf(leaves && !w.ready.Eager && (w.source != noSource || w.emits.downstream > 0))
	case !w.ready.Flushes:
		isPastItsPeriod := w.Holds() && g.net.tickedAt.Sub(w.idle.heardAt) > w.Hold()
		return nothingMoreIf(isPastItsPeriod && w.emits.downstream > 0 && (leaves || g.isStarved()))
	case !w.isIdle():
		return noCut
	}
	own := w.ownCut()
	switch {
	case own == nothingMore || leaves:
		return nothingMoreIf(!w.idle.Keeps) // Its own flush comes first.
	case !w.idle.Waits:
		return noCut
	case own == noRoom:
		return noRoom
	}
	return g.cutForUpstream(asked)
}

func nothingMoreIf(holds bool) cut {
	if holds {
		return nothingMore
	}
	return noCut
}

// mayHoldUpASource reports whether anyone may be waiting for the gear's deliveries to be settled.
func (g *Gear) mayHoldUpASource(asked *[]*Gear) bool {
	mayWait := func(w *Worker) bool { return (w.source != noSource && !w.ready.Eager) || w.mayBeStuck() }
	return slices.ContainsFunc(g.backlog.shares, func(s share) bool {
		switch f := s.origin; {
		case f == nil:
			return false
		case f.owner == nil:
			return f.patience != Patient
		default:
			return isNew(f.owner, asked) && (slices.ContainsFunc(f.owner.workers, mayWait) || f.owner.mayHoldUpASource(asked))
		}
	})
}

// isNew adds g to seen, unless it is there.
func isNew(g *Gear, seen *[]*Gear) bool {
	if slices.Contains(*seen, g) {
		return false
	}
	*seen = append(*seen, g)
	return true
}
