package flow_test

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/proto"
)

// The ledger books where each message must be. The Net chooses when a delivery begins and ends,
// and says so to its Watcher; what must come of that is worked out here. Whatever leaves a queue
// is compared with the front of the ledger's own, which shows any loss, repeat or change of order.
type ledger struct {
	unsettled int
	failures  flow.Failures
	letters   []letter
	// told is the receipts that the Net has settled since the last check.
	told   []*flow.Receipt
	inTick bool
}

// A receipt is the ledger's account of one message from a source.
type receipt struct {
	// parcels counts what has come of it and is still on its way.
	parcels int
	// tooOld: its source has stored it for longer than any retry_for.
	awaited, returnable, blank, tooOld, again bool
	refused, abandoned                        bool
	wantsAck, buffered                        bool
	// refusedByOutlet is set if that was the first refusal.
	refusedByOutlet bool
	// told is set once its source has been.
	told bool
	// onSettled may be nil.
	onSettled func()
}

type parcel struct {
	body    []byte
	port    string
	receipt *receipt
	note    string
	// follows is the number of the message that it joins, or 0.
	follows int
	// buffered is set while it counts towards a buffer.
	buffered bool
}

type letter struct {
	parcel
	gear *gear
	kind flow.Kind
}

type queue struct {
	flow    *flow.Queue
	name    string
	parcels []parcel
	// bytes leaves out bufferedBytes. unbooked counts the parcels that bookBuffers has not seen.
	bytes, bufferedBytes, unbooked int
	// allowed is its bound in bytes, which grows with each thing that feeds it.
	allowed int
}

type delivery struct {
	parcel
	seq     uint64
	ordered bool
	// holder is nil unless a worker has it, and answer unless it has been answered for good.
	holder *worker
	answer *proto.Answer
	// seen is set once a worker has had it.
	seen      bool
	refusedAt time.Time
	// kills counts the deaths that it caused, and accidents those that it was there for and no poison caused.
	kills, accidents, attempts int
	mayBeSuspect, convicted    bool
}

func (q *queue) put(p parcel) {
	p.receipt.parcels++
	q.parcels = append(q.parcels, p)
	q.bytes += len(p.body)
	q.unbooked++
}

func (q *queue) take() parcel {
	p := q.parcels[0]
	q.parcels = q.parcels[1:]
	if p.buffered {
		q.bufferedBytes -= len(p.body)
	} else {
		q.bytes -= len(p.body)
	}
	p.buffered = false
	return p
}

// expect takes the parcel that the Net has just taken from q.
func (w *world) expect(q *queue, port string, body []byte) parcel {
	if len(q.parcels) == 0 {
		w.failf("%s gave message %d, and should be empty", q.name, numberOf(body))
	}
	p := q.take()
	if !isSameBody(p.body, body) || p.port != port {
		w.failf("%s gave message %d at %s, want %d at %s", q.name, numberOf(body), port, numberOf(p.body), p.port)
	}
	return p
}

// open books a new receipt, and has place put its message somewhere.
func (w *world) open(r *receipt, place func()) {
	w.ledger.unsettled++
	r.parcels++
	place()
	w.release(r)
}

func (w *world) release(r *receipt) {
	w.movedAt = w.now
	r.parcels--
	if r.parcels > 0 {
		return
	}
	w.ledger.unsettled--
	if r.onSettled != nil {
		r.onSettled()
	}
}

// outside is the flow.Source of one message that no worker emitted.
type outside struct {
	world   *world
	receipt *receipt
}

func (o outside) Settled(r *flow.Receipt) { o.world.ledger.told = append(o.world.ledger.told, r) }

// checkTold is for when a source learns the fate of a message.
func (w *world) checkTold(r *receipt, refused bool) {
	switch {
	case r.told:
		w.failf("a receipt was settled twice")
	case r.parcels > 0:
		w.failf("a receipt was settled with %d parcels on their way", r.parcels)
	case refused != r.refused:
		w.failf("a receipt was settled with refused = %t", refused)
	}
	r.told = true
}

func (w *world) checkLedger() {
	l := &w.ledger
	w.bookBuffers()
	for _, told := range l.told {
		r := told.Source.(outside).receipt
		w.checkTold(r, told.Refusal() != nil)
		if errors.Is(told.Refusal(), flow.ErrStopped) != r.abandoned {
			w.failf("a receipt was settled with %v, and abandoned = %t", told.Refusal(), r.abandoned)
		}
	}
	l.told = l.told[:0]
	if w.net.Unsettled() != l.unsettled || w.net.Failures() != l.failures {
		w.failf("%d unsettled and failures %+v, want %d and %+v", w.net.Unsettled(), w.net.Failures(), l.unsettled, l.failures)
	}
	for q := range w.queues {
		if q.flow.Len() != len(q.parcels) {
			w.failf("%s holds %d parcels, want %d", q.name, q.flow.Len(), len(q.parcels))
		}
	}
}

// queues yields the queues in the order of Net.Leftovers.
func (w *world) queues(yield func(*queue) bool) {
	for _, g := range w.gears {
		if !yield(g.queue) || (g.siding != nil && !yield(g.siding)) {
			return
		}
	}
	for _, out := range w.outlets {
		if !yield(out.queue) {
			return
		}
	}
}

func (w *world) checkAllIsSettled() {
	w.check()
	for _, in := range w.inlets {
		if !in.flow.Closed() || slices.ContainsFunc(in.receipts, func(r *receipt) bool { return !r.told }) {
			w.failf("the run is over, and an inlet is open or has not been told of all its messages")
		}
	}
	for _, g := range w.gears {
		g.checkCheckpoint()
		g.checkSourceWasRead()
		if len(g.workers) > 0 || w.ledger.unsettled > 0 {
			w.failf("the run is over, with workers or unsettled messages")
		}
	}
}

// Begun implements flow.Watcher. It puts seq in the message's ID, by which a frame's item leads back to its delivery.
func (g *gear) Begun(seq uint64, port string, m proto.Message) proto.Message {
	g.checkMayBegin()
	d := &delivery{parcel: g.world.expect(g.queue, port, m.Body), seq: seq, ordered: g.program.KeepOrder}
	g.deliveries = append(g.deliveries, d)
	g.begunBytes += len(d.body)
	binary.BigEndian.PutUint64(m.ID[8:], seq)
	return m
}

func seqOf(m *proto.Message) uint64 { return binary.BigEndian.Uint64(m.ID[8:]) }

func (g *gear) indexOf(seq uint64) int {
	i, found := slices.BinarySearchFunc(g.deliveries, seq, func(d *delivery, seq uint64) int { return cmp.Compare(d.seq, seq) })
	if !found {
		g.world.failf("%s has no open delivery %d", g.name, seq)
	}
	return i
}

func (g *gear) delivery(seq uint64) *delivery { return g.deliveries[g.indexOf(seq)] }

// isNext reports whether nothing has to leave before d. A reload may have left a mix of ordered deliveries and others.
func (g *gear) isNext(d *delivery) bool {
	return !d.ordered || !slices.ContainsFunc(g.deliveries[:g.indexOf(d.seq)], func(earlier *delivery) bool { return earlier.ordered })
}

// Ended implements flow.Watcher.
func (g *gear) Ended(seq uint64, got flow.Kind) {
	w, i := g.world, g.indexOf(seq)
	w.bookTurnedAway()
	d := g.deliveries[i]
	if !g.isNext(d) {
		w.failf("%s released delivery %d out of order", g.name, seq)
	}
	kind := g.outcome(d)
	if got != kind && !d.receipt.blank {
		w.failf("%s ended delivery %d as %q, want %q", g.name, seq, got, kind)
	}
	if kind == "" || (kind == flow.KindFailed && g.onError(d.receipt) != flow.Reject) {
		for _, out := range d.answer.Outputs {
			g.route(out.Port, parcel{body: bodyOf(&out, d.body), receipt: d.receipt})
		}
	}
	if kind == flow.KindGearGone {
		g.allowDownstream(len(d.body))
	}
	if kind != "" {
		g.fail(d.parcel, kind)
	}
	g.setAnswer(d, nil)
	g.deliveries = slices.Delete(g.deliveries, i, i+1)
	g.begunBytes -= len(d.body)
	w.release(d.receipt)
}

// Emitted implements flow.Watcher.
func (g *gear) Emitted(m proto.Message, _ flow.Kind) proto.Message { return m }

// Routed implements flow.Watcher.
func (g *gear) Routed(string, proto.Message) {}

func bodyOf(out *proto.Output, input []byte) []byte {
	if out.Unchanged {
		return input
	}
	return out.Body
}

// outcome is the kind of failure that d has to end with, if any.
func (g *gear) outcome(d *delivery) flow.Kind {
	switch {
	case d.holder != nil:
		g.world.failf("%s ended delivery %d, which a worker holds", g.name, d.seq)
	case d.convicted:
		return flow.KindCrashed
	case d.answer == nil && g.flow.Gone():
		return flow.KindGearGone
	case d.answer == nil:
		g.world.failf("%s ended delivery %d, which has no answer or is to be retried", g.name, d.seq)
	case slices.ContainsFunc(d.answer.Outputs, func(out proto.Output) bool { return len(out.Body) > maxMessage }):
		return flow.KindTooLarge
	}
	return kindOf(d.answer.Failure)
}

func kindOf(failure *proto.Failure) flow.Kind {
	switch {
	case failure == nil:
		return ""
	case failure.Retry:
		return flow.KindRefused
	}
	return flow.KindFailed
}

// bookTurnedAway catches up with the gears that are gone, which fail what is queued with no word to a Watcher.
func (w *world) bookTurnedAway() {
	for _, g := range w.gears {
		for w.ledger.inTick && g.flow.Gone() && len(g.queue.parcels) > g.queue.flow.Len() {
			p := g.queue.take()
			g.fail(p, flow.KindGearGone)
			w.release(p.receipt)
		}
	}
}
