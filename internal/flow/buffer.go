package flow

import "errors"

// bufferOverhead is about what a message in a buffer costs besides its size.
const bufferOverhead = 256

// A buffer is the part of a gear's queue whose sources were acknowledged as it entered.
// It is the source of those messages from then on.
type buffer struct {
	net *Net
	// limit is 0 where the gear has no buffer.
	limit int
	// count and bytes are of the parcels that are still in the queue.
	count, bytes int
	// largest is the largest size since it was last empty.
	largest int
	nextID  uint64
	// lastSource and lastID are of the receipt that it took over last.
	lastSource Source
	lastID     uint64
}

func (b *buffer) used() int { return b.bytes + b.count*bufferOverhead }

// room is about how many more messages fit. One always does.
func (b *buffer) room() int {
	if b.count == 0 {
		return mostCapacity
	}
	each := b.largest + bufferOverhead
	return max(0, b.limit-b.used()+each-1) / each
}

// takeOver returns a receipt with no claims for p to go on under, or nil if p is to keep its own.
//
// Credit may have been granted before the buffer was full, so it takes a little more than its limit.
// Past that a source has to wait for its acknowledgements, or nothing would bound it.
func (b *buffer) takeOver(p *Parcel) *Receipt {
	old := p.Receipt
	joins := old.joins && p.trail == 0 && old.ID == b.lastID+1 && old.Source == b.lastSource
	if !old.wantsAck || (b.used()-b.limit >= QueueBytes && !joins) {
		return nil
	}
	b.lastSource, b.lastID = old.Source, old.ID
	b.nextID++
	b.net.unsettled++
	return &Receipt{Source: b, ID: b.nextID, Note: p.Note(), BlankLine: old.BlankLine, Again: old.Again, joins: joins}
}

// tally adds p to the counts if it is the buffer's, or with a change of -1 takes it out.
func (b *buffer) tally(p *Parcel, change int) {
	if source, _ := p.Receipt.Source.(*buffer); source == b {
		if b.count == 0 {
			b.largest = 0
		}
		b.largest = max(b.largest, p.size)
		b.count += change
		b.bytes += change * p.size
	}
}

// Settled implements Source. Nobody is left to hear that an outlet has refused the message, so it is lost.
func (b *buffer) Settled(r *Receipt) {
	_, counted := errors.AsType[*Failure](r.refusal)
	if r.refusal != nil && !counted && !errors.Is(r.refusal, ErrStopped) {
		b.net.CountLost(1)
	}
}

// isBuffered reports whether the message's source has been acknowledged already, so that no refusal can reach it.
func (r *Receipt) isBuffered() bool {
	_, buffered := r.Source.(*buffer)
	return buffered
}

// wantsAck reports whether the worker's own source waits for acknowledgements, and has no checkpoint that an early one would move.
func (w *Worker) wantsAck() bool { return !w.ready.Eager && !w.gear.policy.Resumes }

// outputsWantAck is the same for its emits that leave the gear. Each may stand for any delivery that it holds.
func (w *Worker) outputsWantAck() bool {
	if w.held.count == 0 {
		return w.wantsAck()
	}
	return w.held.wantAck == w.held.count && !w.gear.policy.Resumes
}

// fillsBuffer reports whether what the worker reads goes into its own gear's buffer.
func (w *Worker) fillsBuffer() bool { return w.gear.queue.buffer.limit > 0 && w.wantsAck() }
