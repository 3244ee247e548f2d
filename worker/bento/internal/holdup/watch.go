// Package holdup works out what a worker is waiting for, and so what its alive frames say.
// It is told what happens and when; it has no clock, and does not import the engine.
package holdup

import (
	"cmp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gearbox-project/gearbox/proto"
)

// Facts are what the worker knows at a look, beside what its Output and Limits have been told.
type Facts struct {
	// Hold is how long a batch or a window may keep a message.
	Hold time.Duration
	// Arrivals rises whenever a batch has come through the processors.
	Arrivals uint64
	// Delivered: it holds deliveries, which the supervisor times.
	Delivered bool
	// Emitting: an output to a port waits for the supervisor.
	Emitting bool
	// Flushing: nothing more will come, and it is emptying a buffer.
	Flushing bool
	// Member says what a dynamic output that has work waits for, if anything.
	Member string
	// Connected reports whether all outputs are. It is called only while they have work.
	Connected func() bool
}

// Watch decides what a worker says of its waits. An alive frame restarts the supervisor's hang
// timer, so there is one only for a wait whose cause is known, and one when that is over.
type Watch struct {
	Timeout time.Duration
	Output  Output
	Limits  []*Limit

	// limitedAt is when a rate limit was last seen to hold work up.
	limitedAt atomic.Pointer[time.Time]

	lastLook        time.Time
	taken, arrivals uint64
	// takenAt is the last look at which the output had moved or had no work, and arrivedAt the last with an arrival.
	takenAt, arrivedAt time.Time
	// flushedAt is the last look at which a flush had moved, had cause to wait, or had not begun.
	flushedAt time.Time
	waited    bool
}

// Period is how often Look is to be called.
func (w *Watch) Period() time.Duration {
	return min(500*time.Millisecond, max(time.Millisecond, w.Timeout/4))
}

// Unexcused returns how much of a message's time in the processors, which lasts until now, has come after
// the last wait on a rate limit. Unlike Look, any goroutine may call it.
func (w *Watch) Unexcused(spent time.Duration, now time.Time) time.Duration {
	if at := w.limitedAt.Load(); at != nil {
		return min(spent, now.Sub(*at))
	}
	return spent
}

// Look returns the frame that the worker is to send now, or nil. With hung, its flush has stopped for no known cause.
func (w *Watch) Look(now time.Time, facts Facts) (alive *proto.Alive, hung bool) {
	out := w.Output.state(now)
	first, moved, arrived := w.lastLook.IsZero(), out.taken != w.taken, facts.Arrivals != w.arrivals
	if first || moved || !out.hasWork() {
		w.takenAt = now
	}
	if first || arrived {
		w.arrivedAt = now
	}
	alive = w.wait(now, facts, out, moved)
	if alive != nil {
		alive.Stuck = w.Output.Buffered && alive.WaitingOn != "" && !alive.OnPurpose
	}
	if first || moved || arrived || alive != nil || !facts.Flushing {
		w.flushedAt = now
	}
	waited := w.waited
	w.lastLook, w.taken, w.arrivals, w.waited = now, out.taken, facts.Arrivals, alive != nil && alive.WaitingOn != ""
	if now.Sub(w.flushedAt) > w.Timeout+facts.Hold {
		return nil, true
	}
	if alive == nil && (waited || facts.Flushing) {
		alive = new(proto.Alive)
	}
	return alive, false
}

func (w *Watch) wait(now time.Time, facts Facts, out outputState, moved bool) *proto.Alive {
	ofWork, ofInput := w.limits(now)
	trouble := troubleOf(facts, out)
	// While the output refuses, a wait for leave to try again is part of the outage.
	if trouble == nil && ofWork != nil && out.stands {
		trouble = out.refusal.wait()
	}
	silent := !facts.Emitting && now.Sub(w.takenAt) > facts.Hold+w.Period()
	switch {
	case trouble != nil && (!moved || ofWork == nil):
		if moved {
			trouble.WaitingOn = "" // Some messages are held up, but not the gear.
		}
		return trouble
	case ofWork != nil:
		return ofWork.wait()
	case silent && out.holding:
		return &proto.Alive{WaitingOn: "its output to answer"}
	case silent && !facts.Delivered:
		// Nobody else times these messages, so this hides no hang.
		return &proto.Alive{WaitingOn: "the processors before its output"}
	case ofInput != nil && !facts.Delivered && !out.hasWork():
		return ofInput.wait()
	}
	return nil
}

// limits returns a limit that holds work up, and one that an input waits on. Either may be nil.
func (w *Watch) limits(now time.Time) (ofWork, ofInput *Limit) {
	for _, limit := range w.Limits {
		switch {
		case !limit.waitedOn(w.lastLook, now):
		case limit.holdsWork(w.arrivedAt, now):
			ofWork = limit
			w.limitedAt.Store(&now)
		case !limit.OfWork:
			ofInput = limit
		}
	}
	return ofWork, ofInput
}

// troubleOf returns the wait of an output that has work and is known to be failing, or nil.
func troubleOf(facts Facts, out outputState) *proto.Alive {
	switch {
	case out.retrying:
		return out.refusal.wait()
	case facts.Member != "":
		alive := out.unreachable.wait()
		alive.WaitingOn = proto.Text(facts.Member)
		return alive
	case out.hasWork() && !facts.Connected():
		return cmp.Or(out.unreachable, Refusal{Summary: "its output to connect"}).wait()
	}
	return nil
}

func (r Refusal) wait() *proto.Alive {
	return &proto.Alive{WaitingOn: proto.Text(r.Summary), Refusal: proto.Text(r.Text)}
}

func (l *Limit) wait() *proto.Alive {
	return &proto.Alive{WaitingOn: proto.Text("the rate limit " + strings.Join(l.Labels, " or ")), OnPurpose: true}
}
