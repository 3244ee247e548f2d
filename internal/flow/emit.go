package flow

import (
	"errors"
	"fmt"
	"time"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/proto"
)

// emits is what one worker has emitted, and may emit.
type emits struct {
	grant
	// self counts those to proto.PortSelf.
	self grant
	// open counts the unsettled ones, and downstream those of them that left the gear. Only the
	// latter excuse a late answer, or a gear that reads for itself could never be seen to hang.
	open, downstream int
	refused          int
	// meanSize is that of the bodies in its last frame.
	meanSize  int
	resumable bool
	// fates is what it has yet to be told.
	fates         proto.Settle
	toldInherited int
}

// emitFrame is the source of one frame's receipts.
type emitFrame struct {
	worker *Worker
	place  *place
}

// Emit takes an emit frame. An error means that the worker broke the protocol.
func (w *Worker) Emit(frame *proto.Emit, now time.Time) error {
	g, e := w.gear, &w.emits
	if w.stage == Waiting || frame.ID != e.next {
		return fmt.Errorf("it emitted id %d where %d was due, or before ready", frame.ID, e.next)
	}
	count, mayRetry := len(frame.Items), w.mayRetryEmits()
	source := &emitFrame{worker: w, place: g.emitted.accept(frame.Keep, count)}
	e.next += uint64(count)
	e.open += count
	receipts := make([]Receipt, count)
	metaSize, bodies := 0, 0
	inputsWantAck, outputsWantAck := w.wantsAck(), w.outputsWantAck()
	if len(frame.Keep) > 0 { // Its source has a copy, and may delete that when it is acknowledged.
		inputsWantAck, outputsWantAck = false, false
	}
	var sized map[string]string
	for i := range frame.Items {
		item, r := &frame.Items[i], &receipts[i]
		if i == 0 || !proto.SameMeta(item.Meta, sized) {
			item.AdoptID()
			sized, metaSize = item.Meta, item.Message.Size()-len(item.Body)
		}
		if item.ID.IsZero() {
			item.ID = proto.NewUUID(now)
		}
		r.Source, r.ID, r.awaited, r.Returnable = source, frame.ID+uint64(i), w.ready.Awaited, w.ready.Awaited
		r.BlankLine = w.ready.Lines && codec.IsBlank(item.Body)
		r.rereadable = g.policy.Resumes && len(frame.Keep) > 0 && (item.Port == proto.PortSelf || !w.Holds())
		r.origin, r.wantsAck = &g.feeder, outputsWantAck
		if item.Port == proto.PortSelf || item.Failure != nil {
			r.Note, r.joins, r.wantsAck = item.Note, item.Joins, inputsWantAck
		}
		bodies += len(item.Body)
		g.net.open(r)
		w.accept(item, &Parcel{Message: item.Message, Port: proto.PortSelf, Receipt: r, size: len(item.Body) + metaSize + len(r.Note)}, mayRetry, now)
		g.net.release(r)
	}
	if count > 0 {
		e.meanSize, e.resumable = bodies/count, e.resumable || len(frame.Keep) > 0
	}
	if w.source == stopping || !w.ready.Flushes {
		w.idle.unrest = unrestTicks // Nothing will say whether that was all.
	}
	g.health.movedAt = now
	g.wake()
	return nil
}

// mayRetryEmits reports whether the gear's queue has room for more of the worker's own failures. One worker
// bounds those itself, unless it is eager. But each new one is given credit to answer with, so in a crash loop they would pile up.
func (w *Worker) mayRetryEmits() bool {
	g := w.gear
	count, bytes := g.queue.unbuffered()
	if w.ready.Eager {
		bytes += count * itemOverhead
	}
	return (g.emitted.open == w.emits.open && !w.ready.Eager) || bytes <= overflowBytes+proto.EmitBytes
}

func (w *Worker) accept(item *proto.Item, p *Parcel, mayRetry bool, now time.Time) {
	g, r := w.gear, p.Receipt
	toSelf := item.Port == proto.PortSelf
	if toSelf {
		w.emits.self.next++
	}
	if item.Failure != nil && item.Failure.Retry {
		g.health.refusal = Refusal{Time: now, At: string(item.Failure.At), Reason: string(item.Failure.Reason)}
	}
	oversize := p.CheckSize(p.size, g.net.config.MaxMessage)
	r.looped = oversize == nil && (toSelf || (item.Failure != nil && mayRetry && !r.awaited && g.isRetried(item.Failure, r)))
	if r.looped {
		g.queue.put(p)
		return
	}
	w.emits.downstream++
	if oversize != nil {
		g.refuseOversize(p, oversize)
		return
	}
	var failure *Failure
	if item.Failure != nil {
		failure = g.failureFrom(item.Failure)
	}
	if g.watcher != nil {
		p.Message = g.watcher.Emitted(p.Message, failure.kindFor(r))
	}
	if failure != nil {
		g.fail(p, failure, item.Failure)
		return
	}
	g.health.failedInARow = 0
	w.madeProgressAlone()
	g.route(item.Port, p)
}

// Settled implements Source.
func (f *emitFrame) Settled(r *Receipt) {
	w, e := f.worker, &f.worker.emits
	e.open--
	if !r.looped {
		e.downstream--
		w.idle.unrest = unrestTicks
	}
	fates := &e.fates.Done
	if r.refusal != nil {
		e.refused++
		fates = &e.fates.Refused
	}
	if w.stage != Left {
		*fates = proto.AddID(*fates, r.ID)
	}
	w.gear.emitted.settle(f.place, r.refusal != nil, errors.Is(r.refusal, ErrStopped))
	w.gear.wake()
}
