package flow

import (
	"cmp"
	"slices"

	"github.com/gammazero/deque"

	"github.com/gearbox-project/gearbox/internal/pace"
)

const (
	// QueueBytes is where a queue is full, whatever its count.
	QueueBytes = 4 << 20
	// A queue holds between these many messages. A gear's is sized by its speed.
	leastCapacity, mostCapacity = 8, 2 * pace.MaxWindow
	// A queue overflows when outputs that needed no credit, such as the many
	// results of one input, pile up past these. Its feeders are then no longer read.
	overflowBytes = 3 * QueueBytes
	overflowCount = 64 << 10
)

// A Queue stands in front of anything that takes messages.
type Queue struct {
	// name is how status tells a feeder what it waits on, and how stored input finds its way back.
	name string
	// gear is nil for an outlet's.
	gear *Gear
	// wake is called when the queue is no longer empty.
	wake     func()
	feeders  []*feeder
	parcels  deque.Deque[Parcel]
	bytes    int
	capacity int
	// The other limits leave out what is in the buffer.
	buffer buffer
}

// A feeder is anything that fills queues.
type feeder struct {
	// wake is called when one of those queues has more room.
	wake func()
	// finished promises that nothing more will come from it.
	finished bool
	// owner is the gear whose outputs it brings. The rest is for an inlet, which has none.
	owner    *Gear
	patience Patience
	follows  *Outlet
	caughtUp bool
}

// Len counts the parcels that wait.
func (q *Queue) Len() int { return q.parcels.Len() }

// HasFeeders reports whether any wire or inlet leads to the queue.
func (q *Queue) HasFeeders() bool { return len(q.feeders) > 0 }

func (q *Queue) put(p *Parcel) {
	if q.buffer.limit > 0 {
		q.pushBuffered(*p)
	} else {
		p.Receipt.claims++
		q.parcels.PushBack(*p)
	}
	q.bytes += p.size
	if q.parcels.Len() == 1 {
		q.wake()
	}
}

// pushBuffered makes no claim on a receipt that the buffer takes over, so that its source need not wait for the gear.
func (q *Queue) pushBuffered(p Parcel) {
	if q.gear.gone == nil {
		p.Receipt = cmp.Or(q.buffer.takeOver(&p), p.Receipt)
	}
	q.buffer.tally(&p, 1)
	p.Receipt.claims++
	q.parcels.PushBack(p)
}

// unbuffered is the count and the size of the parcels that are not in the buffer.
func (q *Queue) unbuffered() (count, bytes int) {
	return q.parcels.Len() - q.buffer.count, q.bytes - q.buffer.bytes
}

// take removes the oldest parcel. Call wakeFeeders after a run of takes.
func (q *Queue) take() Parcel {
	p := q.parcels.PopFront()
	q.bytes -= p.size
	if q.buffer.count > 0 {
		q.buffer.tally(&p, -1)
	}
	return p
}

func (q *Queue) wakeFeeders() {
	for _, f := range q.feeders {
		f.wake()
	}
}

func (q *Queue) room() int { return min(q.unbufferedRoom(), q.buffer.room()) }

func (q *Queue) unbufferedRoom() int {
	count, bytes := q.unbuffered()
	if bytes >= QueueBytes {
		return 0
	}
	return max(0, q.capacity-count)
}

func (q *Queue) overflows() bool {
	count, bytes := q.unbuffered()
	return bytes > overflowBytes || count > overflowCount
}

func (q *Queue) resize(capacity int) {
	capacity = min(max(leastCapacity, capacity), mostCapacity)
	grew := capacity > q.capacity
	q.capacity = capacity
	if grew {
		q.parcels.SetBaseCap(capacity) // A busy queue swings between empty and full, and must not be reallocated each time.
		q.wakeFeeders()
	}
}

// exhausted reports whether the queue is empty for good.
func (q *Queue) exhausted() bool {
	return q.parcels.Len() == 0 && !slices.ContainsFunc(q.feeders, func(f *feeder) bool { return !f.finished })
}

func (q *Queue) addFeeder(f *feeder) {
	if !slices.Contains(q.feeders, f) {
		q.feeders = append(q.feeders, f)
	}
}

func (q *Queue) removeFeeder(f *feeder) {
	q.feeders = slices.DeleteFunc(q.feeders, func(other *feeder) bool { return other == f })
}
