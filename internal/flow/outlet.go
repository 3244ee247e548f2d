package flow

import (
	"slices"
	"time"
)

// outletBytes is where an outlet closes a batch.
const outletBytes = 1 << 20

// An Outlet takes messages out of the Net, one batch at a time.
type Outlet struct {
	Queue
	net     *Net
	writing []Parcel
	// writingFor is how long the present batch has been out.
	writingFor time.Duration
}

// NewOutlet returns an outlet that nothing leads to yet. wake is called when it has a batch.
func (n *Net) NewOutlet(name string, wake func()) *Outlet {
	out := &Outlet{net: n, Queue: Queue{name: name, wake: wake}}
	out.resize(mostCapacity)
	n.outlets = append(n.outlets, out)
	return out
}

// Remove ends an idle outlet that nothing leads to.
func (out *Outlet) Remove() {
	out.net.outlets = slices.DeleteFunc(out.net.outlets, func(other *Outlet) bool { return other == out })
}

// IsIdle reports whether nothing waits or is being written.
func (out *Outlet) IsIdle() bool { return out.Len() == 0 && !out.IsWriting() }

// IsWriting reports whether a batch is out.
func (out *Outlet) IsWriting() bool { return len(out.writing) > 0 }

// Take returns the next batch, which may be empty. It is valid until Done, which must come before the next Take.
func (out *Outlet) Take() []Parcel {
	for bytes := 0; out.Len() > 0 && bytes < outletBytes; {
		bytes += out.parcels.Front().size
		out.writing = append(out.writing, out.take())
	}
	out.wakeFeeders()
	return out.writing
}

// Done settles the batch, or with an error refuses it.
func (out *Outlet) Done(err error) {
	batch := out.writing
	out.writing, out.writingFor = batch[:0], 0
	for i := range batch {
		if err != nil {
			batch[i].Receipt.Refuse(err)
		}
		out.net.release(batch[i].Receipt)
	}
	clear(batch)
}

// Wrote settles the first n parcels of the batch, before Interrupted.
func (out *Outlet) Wrote(n int) {
	for _, p := range out.writing[:n] {
		out.net.release(p.Receipt)
	}
	out.writing = out.writing[n:]
}

// Interrupted puts the batch back, for a write that a halt has cut short or will not wait for.
// Its writer may still be reading it, and must not call Done.
func (out *Outlet) Interrupted() {
	for _, p := range slices.Backward(out.writing) {
		out.parcels.PushFront(p)
		out.bytes += p.size
	}
	out.writing = nil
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
