package flow

import (
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/proto"
)

const (
	// A worker that has just been told something may have more to emit, and need not say
	// that it has not. It gets this many ticks before a batch is cut for want of that.
	unrestTicks = 3
	// longestDue keeps a worker's word from overflowing a time.
	longestDue = 100 * 365 * 24 * time.Hour
)

// idleness is a worker's last word on the deliveries that it holds.
type idleness struct {
	proto.Held
	// since is when it was first idle with these deliveries. due is when a batch closes by itself, or zero.
	since, due time.Time
	// heardAt is when it last answered or reported, or was given work while it was not known to be busy.
	heardAt time.Time
	// unrest counts down the ticks in which it may yet act on what it was told.
	unrest int
}

// Held takes a held frame.
func (w *Worker) Held(held *proto.Held, now time.Time) {
	g, idle := w.gear, &w.idle
	if !w.ready.Flushes {
		return
	}
	w.progressAt, idle.heardAt = now, now
	if held.Idle {
		w.wait = wait{}
	}
	if g.retry.open == 0 && w.wait.on == "" { // To take a refused message into yet another batch gets it no further.
		g.health.progressed = true
	}
	if !held.Idle {
		idle.Idle = false
		return
	}
	if held.Delivered != idle.Delivered {
		idle.since = now
	}
	idle.Held, idle.due = *held, time.Time{}
	if held.DueMS > 0 {
		idle.due = now.Add(time.Duration(min(held.DueMS, longestDue.Milliseconds())) * time.Millisecond)
	}
	g.review()
}

// isIdle reports whether the worker holds deliveries, has said that it can do no more for them, and has heard nothing since that would change that.
func (w *Worker) isIdle() bool {
	idle := &w.idle
	waitIsOver := idle.Waits && w.emits.downstream == 0
	return idle.Idle && idle.Delivered == w.held.nextID() && w.held.count > 0 && !waitIsOver
}

// keeps reports whether a flush would move the worker on.
func (w *Worker) keeps() bool { return w.idle.Keeps && w.isIdle() }

// isBusy reports whether outputs may come of what the worker holds, without a flush.
func (w *Worker) isBusy() bool { return w.held.count > 0 && (!w.isIdle() || w.idle.unrest > 0) }

// mayBeStuck reports whether the worker may be unable to answer, or to be seen to hang, until its emits are settled.
func (w *Worker) mayBeStuck() bool {
	g := w.gear
	switch {
	case w.held.count == 0 || w.emits.downstream == 0:
		return false
	case w.isIdle():
		return g.leaving || w.ownCut() != noCut
	}
	return !w.ready.Flushes || g.net.tickedAt.Sub(w.idle.heardAt) >= g.policy.Timeout
}

// rests reports whether the worker is silent because a batch or a window is open, and not yet due.
func (w *Worker) rests(now time.Time) bool {
	return w.keeps() && (w.idle.due.IsZero() || now.Before(w.idle.due))
}

// waitsForBatch reports whether the worker has only emits to wait for, and some of its gear's lie in an open batch.
func (w *Worker) waitsForBatch(now time.Time) bool {
	if w.held.count > 0 || w.emits.open == 0 {
		return false
	}
	keepsThem := func(other *Worker) bool {
		return other.rests(now) && slices.ContainsFunc(other.gear.backlog.shares, func(s share) bool { return s.origin == &w.gear.feeder })
	}
	return slices.ContainsFunc(w.gear.net.flushers, keepsThem)
}
