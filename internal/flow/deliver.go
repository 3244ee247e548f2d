package flow

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/gammazero/deque"

	"github.com/gearbox-project/gearbox/internal/pace"
	"github.com/gearbox-project/gearbox/proto"
)

const (
	// windowBytes bounds what one worker holds; one message always fits.
	windowBytes = 4 << 20
	// A worker that batches or windows answers late by design, so time cannot size its window, unless it says what fills a batch.
	holdingWindow = 128 << 10
	holdingBytes  = proto.EmitBytes
	// A worker with Ready.Windows may hold one part in windowShare of its memory limit, or else
	// largeWindowBytes. Each message counts windowOverhead more than its size, which is all that bounds their number.
	windowShare, largeWindowBytes, windowOverhead = 8, 256 << 20, 512
	maxFrameCount                                 = 2048
	// itemOverhead is about what a message takes in a frame besides its size.
	itemOverhead = 128
)

// holdings are the deliveries that one worker has not answered.
type holdings struct {
	// byID has the delivery with id firstID+i at index i, or nil once it is answered.
	byID         deque.Deque[*delivery]
	firstID      uint64
	count, bytes int
	// wantAck counts those whose sources want an early acknowledgement.
	wantAck int
	// probing is set while they are suspects. Nothing joins those.
	probing  bool
	answered bool
	lastSeq  uint64

	// frame is the last delivery. Its memory serves for the next.
	frame proto.Deliver

	sizing Sizing
	window pace.Window
	// busySince starts the time that the worker takes. pacedSince starts the time that sizes its window,
	// which has waits for downstream in it too: a gear reads no further ahead than its slowest follower gets.
	busySince, pacedSince time.Time
	wasBlocked            bool
}

func (h *holdings) nextID() uint64 { return h.firstID + uint64(h.byID.Len()) }

// forgetFrame lets go of the bodies in the last delivery.
func (h *holdings) forgetFrame() {
	clear(h.frame.Items)
	h.frame.Items = h.frame.Items[:0]
	if cap(h.frame.Items) > 2*maxFrameCount {
		h.frame.Items = nil
	}
}

func (h *holdings) isFresh() bool { return h.count == 0 && !h.answered }

func (h *holdings) find(id uint64) (*delivery, error) {
	index := id - h.firstID
	if index >= uint64(h.byID.Len()) || h.byID.At(int(index)) == nil {
		return nil, fmt.Errorf("it named id %d, which it does not hold", id)
	}
	return h.byID.At(int(index)), nil
}

func (h *holdings) take(id uint64) (*delivery, error) {
	d, err := h.find(id)
	if err != nil {
		return nil, err
	}
	h.byID.Set(int(id-h.firstID), nil)
	for h.byID.Len() > 0 && h.byID.Front() == nil {
		h.byID.PopFront()
		h.firstID++
	}
	h.count--
	h.bytes -= d.size
	if d.Receipt.wantsAck {
		h.wantAck--
	}
	h.answered, h.lastSeq, h.probing = true, d.seq, h.probing && h.count > 0
	return d, nil
}

func (h *holdings) takeAll() (all []*delivery) {
	for d := range h.byID.Iter() {
		if d != nil {
			all = append(all, d)
		}
	}
	h.byID.Clear()
	h.count, h.bytes, h.wantAck = 0, 0, 0
	return all
}

// batchCount is how many deliveries fill one of the worker's batches, or 0 if it has not said.
func (w *Worker) batchCount() int {
	if !w.Holds() || w.ready.Windows {
		return 0
	}
	return max(0, min(w.ready.HoldCount, holdingWindow))
}

// window is how many deliveries the worker may hold now. Those behind an emit that is on its way
// keep nobody busy, so they come on top: the next gear may need many batches to fill one of its own.
func (w *Worker) window() int {
	return min(w.held.window.Size()+w.batchCount()*w.emits.downstream, cmp.Or(w.held.sizing.MaxInFlight, w.mostCount()))
}

// mostBytes is how much the worker may hold, and what each message counts besides its size.
func (w *Worker) mostBytes() (bytes, overhead int) {
	switch {
	case w.ready.Windows:
		return cmp.Or(int(w.held.sizing.Memory/windowShare), largeWindowBytes), windowOverhead
	case w.Holds():
		return holdingBytes, 0
	}
	return windowBytes, 0
}

func (w *Worker) mostCount() int {
	if bytes, overhead := w.mostBytes(); overhead > 0 {
		return 1 + bytes/overhead
	}
	return holdingWindow
}

func (w *Worker) resetWindow() {
	sizing := w.held.sizing
	least, most := sizing.FramesPerWindow/2*max(1, min(w.ready.Concurrency, pace.MaxWindow)), pace.MaxWindow
	switch {
	case w.batchCount() > 0: // One batch for each write under way, and one that fills.
		least = min((1+max(1, min(w.ready.Concurrency, pace.MaxWindow)))*w.batchCount(), holdingWindow)
		most = max(least, most)
	case w.Holds() || w.ready.Windows:
		least, most = w.mostCount(), w.mostCount()
	}
	if sizing.MaxInFlight > 0 {
		most = sizing.MaxInFlight
	}
	w.held.window = pace.NewWindow(least, most)
	w.gear.health.hold, w.gear.backlog.windowBytes = w.Hold(), 0
	if w.ready.Windows {
		w.gear.backlog.windowBytes, _ = w.mostBytes()
	}
	w.gear.fitQueue()
}

// widen makes room in a window that is full while no batch is, and reports whether it could.
// The worker's count was too low then, as when its processors merge messages.
func (w *Worker) widen() bool {
	most := min(holdingWindow, cmp.Or(w.held.sizing.MaxInFlight, holdingWindow))
	if w.batchCount() == 0 || w.held.count < w.window() || w.held.count >= most || w.byteRoom() <= 0 {
		return false
	}
	for w.window() <= w.held.count {
		w.ready.HoldCount *= 2
		w.resetWindow()
	}
	w.gear.wake()
	return true
}

// byteRoom is how much more the worker may hold.
func (w *Worker) byteRoom() int {
	bytes, overhead := w.mostBytes()
	return bytes - w.held.bytes - w.held.count*overhead
}

// A budget is what one frame may still take. A message fits while any of each is left.
type budget struct{ count, frameBytes, heldBytes, overhead int }

func (w *Worker) budget(count, frameBytes int) budget {
	_, overhead := w.mostBytes()
	return budget{count: count, frameBytes: frameBytes, heldBytes: w.byteRoom(), overhead: overhead}
}

func (b *budget) isLeft() bool { return b.count > 0 && b.frameBytes > 0 && b.heldBytes > 0 }

func (b *budget) spend(size int) {
	b.count--
	b.frameBytes -= size
	b.heldBytes -= size + b.overhead
}

// isFull reports whether the worker's limits, or the gear's parked answers, keep from it the next message that waits.
func (w *Worker) isFull() bool {
	b := &w.gear.backlog
	switch {
	case w.held.count >= w.window() || w.byteRoom() <= 0:
		return true
	case len(b.replay) > 0:
		return b.parkingRoom() < 0 && !b.isNext(b.replay[0])
	}
	return w.answersPileUp()
}

// answersPileUp reports whether one slow message has too many of its followers' answers waiting for it.
func (w *Worker) answersPileUp() bool {
	g := w.gear
	mostOpen := 2*g.windows() + pace.MaxWindow
	if w.Holds() {
		mostOpen += 2 * holdingWindow // That one may wait for a whole period, in a batch that fills slowly.
	}
	return g.backlog.parkingRoom() < 0 || g.backlog.inOrder.Len() > mostOpen
}

// nextDeliver takes from the backlog or the queue what the worker should get now.
func (w *Worker) nextDeliver(now time.Time) *proto.Deliver {
	g, h := w.gear, &w.held
	if g.Waiting() == 0 || h.probing || now.Before(g.retry.due) {
		return nil
	}
	if g.BlockedOn() != "" {
		h.wasBlocked = true
		return nil
	}
	window := w.window()
	frame := min(max(1, window/h.sizing.FramesPerWindow), maxFrameCount)
	count := min(window-h.count, frame)
	if count < min(frame, g.Waiting()) && count < frame/2 && !w.isIdle() {
		return nil // An answer is on its way, and will make room for a frame worth sending.
	}
	if len(g.backlog.replay) > 0 {
		return w.deliverReplays(w.budget(count, h.sizing.FrameBytes), now)
	}
	return w.deliverFresh(w.budget(count, h.sizing.FrameBytes), now)
}

func (w *Worker) deliverReplays(room budget, now time.Time) *proto.Deliver {
	b := &w.gear.backlog
	first := b.replay[0]
	probing := first.isSuspect()
	if probing {
		if !w.mayProbe(first) {
			return nil
		}
		room = w.budget(min(first.history.group, w.window(), holdingWindow), holdingBytes) // Suspects go in one frame.
	}
	if b.parkingRoom() < 0 {
		if !b.isNext(first) {
			return nil
		}
		room.count = min(room.count, 1)
	}
	n := 0
	for ; n < len(b.replay) && room.isLeft() && b.replay[n].isSuspect() == probing; n++ {
		room.spend(b.replay[n].size)
	}
	if n == 0 {
		return nil
	}
	if !probing && b.parkingRoom() >= 0 {
		n = w.gear.endOfBatch(n, len(b.replay), func(i int) (Parcel, bool) { return b.replay[i].Parcel, !b.replay[i].isSuspect() })
	}
	deliver := w.beginDeliver(n, now)
	for i, d := range b.replay[:n] {
		w.hand(d, &deliver.Items[i])
		deliver.Items[i].Joins = i > 0 && !probing && d.joins(&b.replay[i-1].Parcel)
	}
	b.dropReplays(n)
	w.held.probing = probing
	w.gear.wake() // What stood behind these may suit another worker.
	return deliver
}

func (w *Worker) deliverFresh(room budget, now time.Time) *proto.Deliver {
	g, b := w.gear, &w.gear.backlog
	if w.answersPileUp() || g.retry.open > 0 {
		return nil
	}
	n := 0
	for ; n < g.queue.Len() && room.isLeft(); n++ {
		room.spend(g.queue.parcels.At(n).size)
	}
	if n == 0 {
		return nil
	}
	n = g.endOfBatch(n, g.queue.Len(), func(i int) (Parcel, bool) { return g.queue.parcels.At(i), true })
	deliver := w.beginDeliver(n, now)
	var before *delivery
	for i := range deliver.Items {
		d := b.begin(g.policy.KeepOrder)
		d.Parcel = g.queue.take()
		b.tally(d.Receipt.origin, 1)
		if g.watcher != nil {
			d.Message = g.watcher.Begun(d.seq, d.Port, d.Message)
		}
		w.hand(d, &deliver.Items[i])
		deliver.Items[i].Joins, before = i > 0 && d.joins(&before.Parcel), d
	}
	g.counts.In += uint64(n)
	g.queue.wakeFeeders()
	return deliver
}

// endOfBatch extends a frame of the first n parcels that wait, until it cuts no joined batch or could grow
// too large to be read. at also says whether a parcel may be in the frame.
func (g *Gear) endOfBatch(n, waiting int, at func(int) (Parcel, bool)) int {
	room := proto.MaxFrame(g.net.config.MaxMessage) / 2
	for last, _ := at(n - 1); n < waiting; n++ {
		next, allowed := at(n)
		room -= next.size + itemOverhead
		if !allowed || !next.joins(&last) || room < 0 {
			break
		}
		last = next
	}
	return n
}

func (w *Worker) beginDeliver(n int, now time.Time) *proto.Deliver {
	h := &w.held
	if h.count == 0 || w.isIdle() || !w.ready.Flushes {
		w.idle.heardAt = now
	}
	if h.count == 0 {
		w.progressAt, h.busySince = now, now
		if !h.wasBlocked || h.pacedSince.IsZero() {
			h.pacedSince = now
		}
	}
	h.wasBlocked = false
	if w.source != stopping && w.ready.Flushes {
		w.idle.unrest = 0 // It will say when it is idle again.
	}
	h.frame = proto.Deliver{ID: h.nextID(), Items: slices.Grow(h.frame.Items, n)[:n]}
	return &h.frame
}

func (w *Worker) hand(d *delivery, item *proto.Item) {
	item.Message, item.Port, item.Again = d.Message, d.Port, d.history != nil || d.Receipt.Again
	item.Note = d.Note()
	item.Progress = d.progress
	if d.progress == nil && d.Receipt.Stored != nil {
		item.Progress = d.Progress()
	}
	w.held.frame.Refusable = w.held.frame.Refusable || w.gear.net.isRefusable(d.Receipt)
	w.held.byID.PushBack(d)
	w.held.count++
	w.held.bytes += d.size
	if d.Receipt.wantsAck {
		w.held.wantAck++
	}
}
