// Package holdup works out what a worker is waiting for, and so what its alive frames say.
// It is told what happens, and never calls the engine.
package holdup

import (
	"strings"
	"time"

	"github.com/gearbox-project/gearbox/proto"
)

// Facts are what the worker knows at a look, beside what its Output and Limits have been told.
type Facts struct {
	// Processed rises whenever a batch has come through processors.
	Processed uint64
	// Busy: it has messages in hand. Stuck is for how long some processors have had work and finished none.
	Busy  bool
	Stuck time.Duration
	// Serving: some of those messages are callers', which the supervisor does not time.
	Serving bool
	// Inside is Stuck for the processors that run inside an input, which it does not time either.
	Inside time.Duration
	// Member says what a dynamic output that has work waits for, if anything.
	Member string
}

// Watch decides what a worker says of its waits. An alive frame restarts the supervisor's hang
// timer, so there is one only for a wait whose cause is known, and one when that is over.
type Watch struct {
	Timeout time.Duration
	Output  Output
	Limits  []*Limit
	Outages Outages

	lastLook         time.Time
	taken, processed uint64
	// takenAt is the last look at which the output had moved or had no work, and processedAt the last with a batch processed.
	takenAt, processedAt time.Time
	// limitedAt is the last look at which a rate limit or an outage held work up.
	limitedAt time.Time
	waited    bool
}

// Period is how often Look is to be called.
func (w *Watch) Period() time.Duration {
	return min(500*time.Millisecond, max(time.Millisecond, w.Timeout/4))
}

// Look returns the frame that the worker is to send now, or nil. With hung, a message that the supervisor does not time is stuck for no known cause.
func (w *Watch) Look(now time.Time, facts Facts) (alive *proto.Alive, hung bool) {
	out := w.Output.state()
	first, moved := w.lastLook.IsZero(), out.taken != w.taken
	if first || moved || !out.writing {
		w.takenAt = now
	}
	if first || facts.Processed != w.processed {
		w.processedAt = now
	}
	alive = w.wait(now, facts, out, moved)
	waited := w.waited
	w.lastLook, w.taken, w.processed, w.waited = now, out.taken, facts.Processed, alive != nil && alive.WaitingOn != ""
	if alive == nil && waited {
		alive = new(proto.Alive)
	}
	stuck := facts.Inside
	if facts.Serving {
		stuck = max(stuck, facts.Stuck)
	}
	return alive, min(stuck, now.Sub(w.limitedAt)) > w.Timeout
}

func (w *Watch) wait(now time.Time, facts Facts, out outputState, moved bool) *proto.Alive {
	ofWork, ofInput := w.limits(now)
	trouble := out.trouble.wait()
	stepDown, inputDown := w.Outages.waits()
	switch {
	case stepDown != nil:
		w.limitedAt = now
		return stepDown.wait()
	case facts.Member != "" && trouble != nil:
		trouble.WaitingOn = proto.Text(facts.Member)
	case facts.Member != "":
		trouble = &proto.Alive{WaitingOn: proto.Text(facts.Member)}
	case trouble == nil && ofWork != nil:
		trouble = out.standing.wait() // While the output refuses, a wait for leave to try again is part of the outage.
	}
	switch {
	case trouble != nil && (!moved || ofWork == nil):
		if moved {
			trouble.WaitingOn = "" // Some messages are held up, but not the gear.
		}
		return trouble
	case ofWork != nil:
		return ofWork.wait()
	case now.Sub(w.takenAt) > w.Period():
		return &proto.Alive{WaitingOn: "its output to answer"}
	case inputDown != nil && !facts.Busy:
		return inputDown.wait()
	case ofInput != nil && !facts.Busy:
		return ofInput.wait()
	}
	return nil
}

// limits returns a limit that holds work up, and one that an input waits on. Either may be nil.
func (w *Watch) limits(now time.Time) (ofWork, ofInput *Limit) {
	for _, limit := range w.Limits {
		switch {
		case !limit.waitedOn(w.lastLook, now):
		case limit.holdsWork(w.processedAt, now):
			ofWork, w.limitedAt = limit, now
		case !limit.OfWork:
			ofInput = limit
		}
	}
	return ofWork, ofInput
}

func (r *Refusal) wait() *proto.Alive {
	if r == nil {
		return nil
	}
	return &proto.Alive{WaitingOn: proto.Text(r.Summary), Refusal: proto.Text(r.Text)}
}

func (l *Limit) wait() *proto.Alive {
	return &proto.Alive{WaitingOn: proto.Text("the rate limit " + strings.Join(l.Labels, " or ")), OnPurpose: true}
}
