package flow_test

import (
	"slices"
	"testing"
	"time"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/proto"
)

// keep has w say that all which it has been given lies in a batch that closes after due, or never.
func (r *rig) keep(w *flow.Worker, due time.Duration) {
	w.Held(&proto.Held{Idle: true, Delivered: w.Load().Delivered, Keeps: true, DueMS: due.Milliseconds(), Endless: due == 0}, r.now)
}

// flush describes the flush that w is sent now.
func (r *rig) flush(w *flow.Worker) string {
	for _, frame := range w.NextFrames(nil, r.now) {
		if flush, ok := frame.(*proto.Flush); ok {
			return map[bool]string{false: "last", true: "full"}[flush.Full]
		}
	}
	return "none"
}

func TestABatchWithNoPeriodWaitsAsLongAsItsSourceCan(t *testing.T) {
	r := newRig(t, flow.Policy{})
	w := r.serve(proto.Ready{Flushes: true})
	r.put(2)
	r.deliver(w)
	r.keep(w, 0)
	r.pass(5 * timeout)
	equal(t, "flush", r.flush(w), "none")
	equal(t, "trouble", r.gear.Trouble(r.now), "")
	equal(t, "quiet", w.QuietFor(r.now), 0)

	r.in.SetPatience(flow.MayWait)
	r.put(1)
	r.deliver(w)
	r.keep(w, 0)
	r.pass(timeout - tickPeriod)
	equal(t, "flush before the timeout", r.flush(w), "none")
	r.pass(tickPeriod)
	equal(t, "flush at the timeout", r.flush(w), "last")
	equal(t, "flush before the next report", r.flush(w), "none")
}

func TestAnIdleWorkerIsLateOnlyOnceItsBatchIsDue(t *testing.T) {
	r := newRig(t, flow.Policy{})
	w := r.serve(proto.Ready{Flushes: true, HoldMS: time.Hour.Milliseconds()})
	r.put(1)
	r.deliver(w)
	r.keep(w, 2*timeout)
	r.pass(3*timeout - 2*tickPeriod)
	equal(t, "late or ill", w.QuietFor(r.now) > timeout+w.Hold() || r.gear.Trouble(r.now) != "", false)
	r.pass(4 * tickPeriod)
	equal(t, "late and ill", w.QuietFor(r.now) > timeout+w.Hold() && r.gear.Trouble(r.now) != "", true)
}

func TestAWindowIsBoundedByMemoryAndReplayedWhole(t *testing.T) {
	const memory, fit = 1 << 30, (1<<27 + 512) / 513
	r := newRig(t, flow.Policy{KeepOrder: true})
	r.put(fit + 1)
	for range 2 {
		w := r.gear.AddWorker(flow.Sizing{FramesPerWindow: 4, FrameBytes: proto.BatchBytes, Memory: memory})
		w.Serve(proto.Ready{Flushes: true, Windows: true})
		for len(w.NextFrames(nil, r.now)) > 0 {
			r.keep(w, time.Hour)
			if w.Load().Held == fit {
				break
			}
		}
		equal(t, "held", w.Load().Held, fit)
		equal(t, "flush", r.flush(w), "full")
		w.Leave(crashed)
	}
}

func TestACycleOfGuaranteedWiresIsFlushedOnceItHasCaughtUp(t *testing.T) {
	r := newRig(t, flow.Policy{})
	w := r.serve(proto.Ready{Flushes: true})
	r.in.Follow(r.out)
	r.put(1)
	r.deliver(w)
	r.keep(w, 0)
	equal(t, "flush", r.flush(w), "none")
	equal(t, "may be dry", r.in.MayBeDry(), true)
	r.in.SetCaughtUp(true)
	equal(t, "flush", r.flush(w), "last")
}

func TestAPartialRetryJoinsNoStrangers(t *testing.T) {
	r := newRig(t, flow.Policy{RetryFor: time.Minute})
	w := r.serve(proto.Ready{Source: true})
	batch := slices.Repeat([]proto.Item{{Port: proto.PortSelf, Note: "n", Joins: true}}, 4)
	equal(t, "emit", w.Emit(&proto.Emit{Items: batch}, r.now), nil)
	equal(t, "delivered past the window", len(r.deliver(w)), 4)
	refused := proto.Answer{Failure: &proto.Failure{Retry: true}}
	r.answer(w, 0, refused, unchanged, refused, refused)
	r.pass(time.Second)
	var joins []bool
	for _, item := range r.deliver(w) {
		equal(t, "note", item.Note, "n")
		joins = append(joins, item.Joins)
	}
	equal(t, "joins", slices.Equal(joins, []bool{false, false, true}), true)
	equal(t, "the note of an output", r.out.Take()[0].Note(), "")
}

func TestABufferFillsWhileItsGearRetries(t *testing.T) {
	r := newRig(t, flow.Policy{BufferBytes: 200 * 256, RetryFor: time.Minute})
	r.out.FillsBuffer()
	w := r.serve(proto.Ready{Source: true, Awaited: true})
	var told proto.Settle
	emit := func() {
		equal(t, "emit", w.Emit(&proto.Emit{ID: w.Load().Emitted, Items: []proto.Item{{Port: proto.PortSelf}}}, r.now), nil)
	}
	hasCredit := func() bool {
		for _, frame := range w.NextFrames(nil, r.now) {
			if settle, ok := frame.(*proto.Settle); ok {
				told = *settle
			}
		}
		return w.Load().Emitted < min(told.Credit, told.SelfCredit)
	}
	emit()
	hasCredit()
	r.answer(w, 0, proto.Answer{Failure: &proto.Failure{Retry: true}})
	r.gear.HoldBack("a full queue")
	for hasCredit() {
		emit()
	}
	equal(t, "buffered", r.gear.Queue().Len(), 200)
	equal(t, "acknowledged", w.Load().SettledEmits, 201)
	w.Leave(nil)
	equal(t, "leftovers", len(r.net.Leftovers()), 201)
}

func TestABufferLeavesAloneWhatCanBeReadAgain(t *testing.T) {
	for name, c := range map[string]struct {
		resumes, eager bool
	}{"a checkpoint": {resumes: true}, "an eager source": {eager: true}} {
		r := newRig(t, flow.Policy{BufferBytes: 1, Resumes: c.resumes})
		w := r.serve(proto.Ready{Source: true, Eager: c.eager})
		equal(t, "emit", w.Emit(&proto.Emit{Items: []proto.Item{{Port: proto.PortSelf}}}, r.now), nil)
		r.put(1)
		equal(t, "settled with "+name, int(w.Load().SettledEmits)+r.settled, 0)
	}
}

func TestAStuckGearHasTheBatchThatKeepsItsEmitsFlushed(t *testing.T) {
	r, sizing := newRig(t, flow.Policy{}), flow.Sizing{FramesPerWindow: 4, FrameBytes: proto.BatchBytes, MaxInFlight: 1}
	next := r.net.AddGear("next", flow.Policy{Timeout: timeout}, r, func() {})
	r.gear.Disconnect()
	r.gear.Connect(proto.PortOut, next.Queue(), proto.PortIn)
	first, second := r.gear.AddWorker(sizing), next.AddWorker(flow.Sizing{FramesPerWindow: 4, FrameBytes: proto.BatchBytes})
	first.Serve(proto.Ready{Flushes: true})
	second.Serve(proto.Ready{Flushes: true})
	r.put(1)
	r.deliver(first)
	equal(t, "emit", first.Emit(&proto.Emit{Items: []proto.Item{{Port: proto.PortOut}}}, r.now), nil)
	first.Held(&proto.Held{Idle: true, Delivered: 1, Waits: true}, r.now)
	r.deliver(second)
	r.keep(second, time.Hour)
	r.pass(2 * timeout)
	equal(t, "flush while nothing waits", r.flush(second), "none")
	equal(t, "trouble", r.gear.Trouble(r.now)+next.Trouble(r.now), "")
	r.put(1)
	equal(t, "the flush of the first", r.flush(first), "none")
	equal(t, "the flush of the second", r.flush(second), "full")
}
