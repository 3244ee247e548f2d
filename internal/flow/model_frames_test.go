package flow_test

import (
	"slices"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/proto"
)

func (k *worker) checkFrame(frame proto.Frame) {
	g, w := k.gear, k.gear.world
	switch frame := frame.(type) {
	case *proto.Deliver:
		w.logf("%s is given %d from id %d, seq %d", k.name, len(frame.Items), frame.ID, seqOf(&frame.Items[0].Message))
		k.checkDeliver(frame)
	case *proto.Settle:
		w.logf("%s is told %v", k.name, frame)
		k.checkSettle(frame)
	case *proto.Flush:
		w.logf("%s is told to flush, full = %t", k.name, frame.Full)
		k.checkFlush(frame)
	case *proto.Drain:
		if k.drained || !k.reading || (!k.retired && !g.flow.Draining()) {
			w.failf("%s is told to drain for no reason", k.name)
		}
		k.drained = true
	case *proto.Finish:
		hasWork := len(g.deliveries)+len(g.queue.parcels) > 0 || w.mayStillFeed(g)
		if k.finished || k.reading || len(k.held) > 0 || (hasWork && !k.retired) {
			w.failf("%s is told to finish too soon", k.name)
		}
		k.finished = true
	}
}

// mayStillFeed reports whether an open inlet, or a gear that is at work, leads to g.
func (w *world) mayStillFeed(g *gear) bool {
	leadsThere := func(r route) bool { return r.queue == g.queue }
	isAtWork := func(from *gear) bool {
		return len(from.workers)+len(from.deliveries)+len(from.queue.parcels) > 0 && slices.ContainsFunc(from.routes, leadsThere)
	}
	isOpen := func(in *inlet) bool { return in.gear == g && !in.flow.Closed() }
	return slices.ContainsFunc(w.gears, isAtWork) || slices.ContainsFunc(w.inlets, isOpen)
}

func (k *worker) checkDeliver(deliver *proto.Deliver) {
	g, w := k.gear, k.gear.world
	if (k.retired && !k.reading) || k.finished || deliver.ID != k.delivered || w.now.Before(g.retryAt) || g.downstreamIsFull() {
		w.failf("%s is given id %d, and should be given nothing", k.name, deliver.ID)
	}
	for i, item := range deliver.Items {
		d := g.delivery(seqOf(&item.Message))
		if oldest := slices.IndexFunc(g.deliveries, (*delivery).needsWorker); oldest < 0 || g.deliveries[oldest] != d {
			w.failf("%s is given delivery %d, which is not the oldest that needs a worker", k.name, d.seq)
		}
		if !isSameBody(item.Body, d.body) || item.Port != d.port || item.Again != (d.seen || d.receipt.again) {
			w.failf("%s is given delivery %d as message %d at %s, again = %t", k.name, d.seq, numberOf(item.Body), item.Port, item.Again)
		}
		joinsRightly := i > 0 && numberOf(deliver.Items[i-1].Body) == d.follows
		if item.Note != d.note || (item.Joins && !joinsRightly) || (!item.Joins && !d.seen && d.follows != 0) {
			w.failf("%s is given delivery %d with note %q and joins = %t", k.name, d.seq, item.Note, item.Joins)
		}
		d.holder, d.seen, k.givenAt = k, true, w.now
		k.held[k.delivered] = d
		k.heldBytes += len(d.body)
		k.delivered++
	}
	k.checkWindow(deliver)
	g.checkWorksOnTheNextAlone(deliver)
}

func (d *delivery) needsWorker() bool { return d.holder == nil && d.answer == nil && !d.convicted }

func (d *delivery) isBeingRetried() bool {
	return !d.refusedAt.IsZero() && d.answer == nil && !d.convicted
}

func (g *gear) checkMayBegin() {
	if g.starved {
		g.world.failf("%s begins a delivery after a batch was cut for want of one", g.name)
	}
	if slices.ContainsFunc(g.deliveries, (*delivery).isBeingRetried) {
		g.world.failf("%s begins a delivery during a retry", g.name)
	}
}

func (k *worker) checkSettle(settle *proto.Settle) {
	g, w := k.gear, k.gear.world
	switch {
	case settle.Credit < k.told.Credit || settle.SelfCredit < k.told.SelfCredit:
		w.failf("the credit of %s fell from %+v to %+v", k.name, k.told, settle)
	case settle.Credit > max(k.told.Credit, uint64(len(k.emits))) && g.downstreamIsFull() && !k.drained && !k.fillsBuffer():
		w.failf("%s is granted credit while downstream is full", k.name)
	case settle.Credit > max(k.told.Credit, uint64(len(k.emits))) && k.readsAheadOfRetry() && !k.fillsBuffer():
		w.failf("%s is granted credit during a retry, and has nothing to answer", k.name)
	case settle.SelfCredit > max(k.told.SelfCredit, k.process.selfEmits) && g.queue.isFull():
		w.failf("%s is granted self credit while its queue is full", k.name)
	}
	eachFate(settle, func(id uint64, refused bool) {
		if id >= uint64(len(k.emits)) {
			w.failf("%s is told of id %d, which it has not emitted", k.name, id)
		}
		w.checkTold(k.emits[id], refused)
		k.untold--
		if refused {
			k.refused++
		}
	})
	if settle.Inherited != k.inherited() || settle.RefusedEarlier != (g.places.refusals > k.refused) {
		w.failf("%s is told %+v, with %d inherited", k.name, settle, k.inherited())
	}
	k.told = *settle
}

func (k *worker) readsAheadOfRetry() bool {
	isLeaving := k.retired || k.drained || k.flow.Stage() == flow.Finishing
	return len(k.held) == 0 && !isLeaving && slices.ContainsFunc(k.gear.deliveries, (*delivery).isBeingRetried)
}

// inherited counts the unsettled emits of the gear's other workers.
func (k *worker) inherited() int {
	others := k.gear.places.unsettled
	for _, r := range k.emits {
		if r.parcels > 0 {
			others--
		}
	}
	return others
}

// checkIsUpToDate is for when the Net has no frame for the worker.
func (k *worker) checkIsUpToDate() {
	if k.untold > 0 || (k.told.Inherited > 0 && k.inherited() == 0) {
		k.gear.world.failf("%s has not been told of settled emits", k.name)
	}
}
