package flow

import (
	"slices"
	"time"
)

const (
	// outletBytes is where an outlet closes a batch.
	outletBytes = 1 << 20
	// A batch is what the outlet writes in about batchTime, and twice that may wait. It is long beside
	// a gear's window, since a write can have a high fixed cost, such as a sync.
	batchTime = 500 * time.Millisecond
	// A write that takes less than measurable says nothing of the rate, since time comes in ticks.
	measurable = 100 * time.Millisecond
	// Into a buffer, batches start at firstBatch, and are at most one part in bufferedShare of all that has been written.
	firstBatch, bufferedShare = 64, 16
)

// An Outlet takes messages out of the Net, one batch at a time.
type Outlet struct {
	Queue
	net     *Net
	writing []Parcel
	// writingFor is how long the present batch has been out.
	writingFor time.Duration
	// batchSize is the most that a batch may have now, and ceiling the most that it may grow to.
	batchSize, ceiling int
	// unshared counts what has been written and has not yet raised the ceiling.
	unshared int
}

// NewOutlet returns an outlet that nothing leads to yet. wake is called when it has a batch.
func (n *Net) NewOutlet(name string, wake func()) *Outlet {
	out := &Outlet{net: n, Queue: Queue{name: name, wake: wake}, batchSize: mostCapacity, ceiling: mostCapacity}
	out.resize(mostCapacity)
	n.outlets = append(n.outlets, out)
	return out
}

// FillsBuffer says that the outlet's first writes will be quick however slow its reader is, as into a pipe.
func (out *Outlet) FillsBuffer() {
	out.batchSize, out.ceiling = firstBatch, firstBatch
	out.resize(2 * firstBatch)
}

// Remove ends an idle outlet that nothing leads to.
func (out *Outlet) Remove() {
	out.net.outlets = slices.DeleteFunc(out.net.outlets, func(other *Outlet) bool { return other == out })
}

// IsIdle reports whether nothing waits or is being written.
func (out *Outlet) IsIdle() bool { return out.Len() == 0 && !out.IsWriting() }

// IsWriting reports whether a batch is out.
func (out *Outlet) IsWriting() bool { return len(out.writing) > 0 }

// Take returns the next batch, which may be empty. It is valid until Wrote, which must come before the next Take.
func (out *Outlet) Take() []Parcel {
	for bytes := 0; out.Len() > 0 && bytes < outletBytes && len(out.writing) < out.batchSize; {
		bytes += out.parcels.Front().size
		out.writing = append(out.writing, out.take())
	}
	out.wakeFeeders()
	return out.writing
}

// Wrote settles the first n parcels of the batch, and puts the rest back. To refuse one, call Refuse on its receipt first.
func (out *Outlet) Wrote(n int) {
	batch := out.writing
	out.putBack(batch[n:])
	out.fit(n)
	out.writing, out.writingFor = batch[:0], 0
	for i := range n {
		out.net.release(batch[i].Receipt)
	}
	clear(batch)
}

// Interrupted puts the batch back, for a write that a halt will not wait for.
// Its writer may still be reading it, and must not call Wrote.
func (out *Outlet) Interrupted() {
	out.putBack(out.writing)
	out.writing = nil
}

func (out *Outlet) putBack(parcels []Parcel) {
	for _, p := range slices.Backward(parcels) {
		out.parcels.PushFront(p)
		out.bytes += p.size
	}
}

// fit keeps the batches and the queue in step with the outlet's speed, so that a slow reader leaves little to drain.
func (out *Outlet) fit(written int) {
	out.unshared += written
	out.ceiling, out.unshared = min(mostCapacity, out.ceiling+out.unshared/bufferedShare), out.unshared%bufferedShare
	size := out.batchSize
	if out.writingFor >= measurable {
		size = min(2*size, int(time.Duration(written)*batchTime/out.writingFor))
	} else if written >= size {
		size *= 2
	}
	out.batchSize = max(leastCapacity, min(size, out.ceiling))
	out.resize(2 * out.batchSize)
}

// Mark queues a parcel with no message, by which the writer knows that it has had all that is queued now.
func (out *Outlet) Mark(source Source) {
	r := &Receipt{Source: source, Returnable: true}
	out.net.open(r)
	out.put(&Parcel{Receipt: r})
	out.net.release(r)
}

func (out *Outlet) tick(elapsed time.Duration) {
	if out.IsWriting() {
		out.writingFor += elapsed
	}
}
