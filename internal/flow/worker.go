package flow

import (
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/proto"
)

// Stage is how far a worker has got, as far as messages go. It only ever rises.
type Stage int

// The stages of a worker.
const (
	// Waiting: it is starting, or on standby, and is sent nothing.
	Waiting Stage = iota
	Serving
	// Retiring: it is given no more than its source needs to end, and finishes once it has answered.
	Retiring
	// Finishing: it has been told to flush and exit.
	Finishing
	Left
)

// sourceState is how far a worker has got with its own input.
type sourceState int

const (
	noSource sourceState = iota
	reading
	// stopping: it has been sent a drain.
	stopping
	// stopped and usedUp: it has ended, after a drain or by itself.
	stopped
	usedUp
)

// Sizing says how a worker's deliveries are cut.
type Sizing struct {
	// A window goes out in FramesPerWindow frames, so that the worker has the next in hand while we read its answers.
	FramesPerWindow, FrameBytes int
	// MaxInFlight, if set, is the largest window.
	MaxInFlight int
	// Memory, if set, is the worker's limit in bytes.
	Memory int64
}

// A Worker is what one process holds, has emitted and may emit.
type Worker struct {
	gear   *Gear
	stage  Stage
	source sourceState
	ready  proto.Ready
	held   holdings
	emits  emits
	idle   idleness
	// retired is set from Retire on, whatever its stage.
	retired bool
	// progressAt starts the hang timer.
	progressAt time.Time
	wait       wait
	// toForget holds the memos that it has yet to be handed back.
	toForget [][]byte
}

// AddWorker counts a process that is about to be started. The gear does not finish until it has left.
func (g *Gear) AddWorker(sizing Sizing) *Worker {
	w := &Worker{gear: g, held: holdings{sizing: sizing}, toForget: g.memos.toForget}
	g.workers, g.memos.toForget = append(g.workers, w), nil
	g.review()
	return w
}

// HasWorkers reports whether any has been added and has not left.
func (g *Gear) HasWorkers() bool { return len(g.workers) > 0 }

// Serve gives traffic to a worker that is ready.
func (w *Worker) Serve(ready proto.Ready) {
	g := w.gear
	w.stage, w.ready, g.owesSettles = Serving, ready, false
	if ready.Source {
		w.source = reading
	} else {
		g.sourceOpen = false
	}
	if ready.Flushes {
		g.net.flushers = append(g.net.flushers, w)
	}
	w.resetWindow()
	g.review()
}

// Retire lets a serving worker answer what it holds, and then tells it to finish.
func (w *Worker) Retire() {
	if w.stage == Serving {
		w.stage, w.retired = Retiring, true
		w.gear.review()
	}
}

// Stage returns the worker's stage.
func (w *Worker) Stage() Stage { return w.stage }

// Reading reports whether the worker is a source that has not ended.
func (w *Worker) Reading() bool { return w.source == reading || w.source == stopping }

// SourceEnded reports whether it is one that has.
func (w *Worker) SourceEnded() bool { return w.source == stopped || w.source == usedUp }

// WasDrained reports whether it has been told to stop reading.
func (w *Worker) WasDrained() bool { return w.source == stopping || w.source == stopped }

// Holds reports whether it keeps messages on purpose, for a batch or a window.
func (w *Worker) Holds() bool { return w.ready.HoldMS > 0 || w.ready.Flushes }

// Hold is how long it may do so without a word. One that flushes says when it does.
func (w *Worker) Hold() time.Duration {
	if w.ready.Flushes {
		return 0
	}
	return time.Duration(w.ready.HoldMS) * time.Millisecond
}

// QuietFor is how long it has owed us progress.
func (w *Worker) QuietFor(now time.Time) time.Duration { return now.Sub(w.progressAt) }

// waitsForDownstream reports whether a late answer is not the worker's fault.
func (w *Worker) waitsForDownstream() bool {
	return w.emits.downstream > 0 || w.gear.Overflows() || (w.emits.next >= w.emits.credit && w.gear.BlockedOn() != "")
}

// NextFrames appends what there is to tell the worker now. A delivery is valid until the next call.
func (w *Worker) NextFrames(frames []proto.Frame, now time.Time) []proto.Frame {
	g := w.gear
	w.held.forgetFrame()
	if w.stage == Waiting || w.stage == Left {
		return frames
	}
	for forget := w.nextForget(); forget != nil; forget = w.nextForget() {
		frames = append(frames, forget)
	}
	// A source that waits for settles can end only once its own emits have been delivered.
	if w.stage == Serving || (w.stage == Retiring && w.awaitsOwnEmits()) {
		if deliver := w.nextDeliver(now); deliver != nil {
			frames = append(frames, deliver)
		}
	}
	if w.source == reading && (w.stage == Retiring || g.Draining()) {
		w.source, w.idle.unrest = stopping, unrestTicks
		frames = append(frames, &proto.Drain{})
	}
	if flush := w.nextFlush(); flush != nil {
		frames = append(frames, flush)
	}
	finishes := w.stage != Finishing && w.held.count == 0 && !w.Reading() && (w.stage == Retiring || g.Exhausted())
	if finishes {
		w.stage, w.progressAt = Finishing, now
	}
	if settle := w.nextSettle(); settle != nil {
		frames = append(frames, settle)
	}
	if finishes {
		frames = append(frames, &proto.Finish{})
	}
	return frames
}

func (w *Worker) awaitsOwnEmits() bool {
	return w.Reading() && !w.ready.Eager && w.emits.open > w.emits.downstream
}

// AwaitsSettles reports whether its source may have ended ahead of settles that it will act on, as by deleting files.
func (w *Worker) AwaitsSettles() bool { return w.ready.Eager && w.gear.emitted.open > 0 }

// Died is to be called before Leave, unless the worker's end was planned.
func (w *Worker) Died() {
	w.gear.owesSettles = w.gear.owesSettles || (w.AwaitsSettles() && !w.gear.Draining())
}

// End takes a worker's word that it has read all there is. It reports whether the source is to be started again.
func (w *Worker) End() (again bool) {
	if !w.Reading() {
		return false
	}
	g, wasStopped := w.gear, w.source == stopping
	w.source = usedUp
	if wasStopped {
		w.source = stopped
	}
	switch {
	case wasStopped && !g.Draining():
		// It is not used up: the next worker goes on from here.
	case g.policy.RepeatsSource && !g.Draining():
		g.emitted.startOver()
		again = true
	default:
		g.sourceOpen = false
	}
	g.review()
	g.net.config.Wake()
	return again
}

// HoldLonger widens the window of a worker that has been given a batch policy.
func (w *Worker) HoldLonger(hold *proto.Hold) {
	g, beginsToFlush := w.gear, hold.Flushes && !w.ready.Flushes
	// A policy with no period may still need more than the count that it gave.
	if w.stage == Waiting || (hold.HoldMS <= w.ready.HoldMS && !beginsToFlush && (!hold.Flushes || w.ready.HoldCount == 0)) {
		return
	}
	if beginsToFlush {
		w.ready.Flushes, g.net.flushers = true, append(g.net.flushers, w)
	}
	w.ready.HoldMS, w.ready.HoldCount = max(w.ready.HoldMS, hold.HoldMS), 0
	w.resetWindow()
	g.wake()
}

// Leave ends a worker whose process is gone. What it held is replayed, and if
// there is a Death to account for, blamed.
func (w *Worker) Leave(death *Death) Blame {
	g, unanswered := w.gear, w.held.takeAll()
	w.stage = Left
	g.workers = slices.DeleteFunc(g.workers, func(other *Worker) bool { return other == w })
	g.net.flushers = slices.DeleteFunc(g.net.flushers, func(other *Worker) bool { return other == w })
	g.forget(w.toForget...)
	for _, d := range unanswered {
		d.troubled()
	}
	blame := Nobody
	if death != nil && len(unanswered) > 0 {
		blame = w.blame(unanswered, death)
	}
	if blame != Convicted {
		g.backlog.requeue(unanswered)
	}
	g.releaseAnswered()
	return blame
}

// Load is what a worker has in hand.
type Load struct {
	// Held counts its unanswered deliveries, and Downstream its emits that are on their way.
	Held, Downstream int
	// These count from its start. The second of each pair leaves out what follows an open one, or is itself open.
	Delivered, Answered   uint64
	Emitted, SettledEmits uint64
	// HasAnswered is set once it has answered anything, and Resumable once it has emitted with a note of its place.
	HasAnswered, Resumable bool
	// LastSeq is the place in the gear's input of the last message that it answered.
	LastSeq uint64
}

// Load returns the worker's figures.
func (w *Worker) Load() Load {
	h, e := &w.held, &w.emits
	return Load{
		Held: h.count, Downstream: e.downstream, Delivered: h.nextID(), Answered: h.firstID,
		Emitted: e.next, SettledEmits: e.next - uint64(e.open), HasAnswered: h.answered, Resumable: e.resumable, LastSeq: h.lastSeq,
	}
}
