package supervisor

import (
	"sync"

	"github.com/gammazero/deque"

	"github.com/gearbox-project/gearbox/proto"
)

// ledger is the one lock over a supervisor's state, and its count of unsettled
// messages. The lock is taken once per batch and no message is read or written under it.
type ledger struct {
	mu sync.Mutex
	// afterUnlock holds users' callbacks, which must not run under the lock.
	afterUnlock []func()
	unsettled   int
	// overall is signalled when the run may have ended, or a gear's state changed.
	overall *sync.Cond
}

func (l *ledger) Lock() { l.mu.Lock() }

func (l *ledger) Unlock() {
	callbacks := l.afterUnlock
	l.afterUnlock = nil
	l.mu.Unlock()
	for _, call := range callbacks {
		call()
	}
}

// A receipt stands for one message that a source handed over. It is settled
// when the last parcel that came of that message is.
type receipt struct {
	origin origin
	// id is the origin's own name for the message.
	id      uint64
	refusal error
	parcels int32
	// blankLine: dropped, not failed, where it cannot be processed.
	blankLine bool
	// awaited: a caller waits for its fate, so by default a failure is refused rather than stored.
	awaited bool
	// again: some gear may have seen it before, in this run or an earlier one.
	again bool
}

// origin is told, under the lock, when one of its receipts is settled.
type origin interface {
	settled(r *receipt)
}

// open starts r with one claim on it, which the caller releases once it has routed the message.
func (l *ledger) open(r *receipt) {
	r.parcels = 1
	l.unsettled++
}

// release gives up one claim on r.
func (l *ledger) release(r *receipt) {
	if r.parcels--; r.parcels > 0 {
		return
	}
	r.origin.settled(r)
	if l.unsettled--; l.unsettled == 0 {
		l.overall.Broadcast()
	}
}

func (r *receipt) refuse(err error) {
	if r.refusal == nil {
		r.refusal = err
	}
}

// A parcel is a message on its way to a port, with a claim on its receipt.
type parcel struct {
	proto.Message
	port    string
	receipt *receipt
	size    int
	// trail stands for the way that it came from its receipt, and is the same if it comes that way again.
	trail uint64
}

const (
	// inboxBytes is where an inbox stops granting credit.
	inboxBytes = 4 << 20
	// An inbox overflows when outputs that needed no credit, such as the many
	// results of one input, pile up past these. Its feeders are then no longer read.
	overflowBytes = 3 * inboxBytes
	overflowCount = 64 << 10
)

// inbox is the queue in front of anything that takes messages.
type inbox struct {
	parcels  deque.Deque[parcel]
	bytes    int
	capacity int
	// name is how status tells a feeder what it is waiting on.
	name    string
	arrived *sync.Cond
	feeders []*feeder
}

// feeder is anything that fills inboxes.
type feeder struct {
	// room is signalled when one of those inboxes has shrunk.
	room *sync.Cond
	// finished promises that nothing more will come from it.
	finished bool
}

func (in *inbox) put(p parcel) {
	p.receipt.parcels++
	in.parcels.PushBack(p)
	in.bytes += p.size
	in.arrived.Broadcast()
}

// take removes the oldest parcel. Call shrunk after a run of takes.
func (in *inbox) take() parcel {
	p := in.parcels.PopFront()
	in.bytes -= p.size
	return p
}

func (in *inbox) shrunk() {
	for _, f := range in.feeders {
		f.room.Broadcast()
	}
}

func (in *inbox) room() int {
	if in.bytes >= inboxBytes {
		return 0
	}
	return max(0, in.capacity-in.parcels.Len())
}

func (in *inbox) overflows() bool {
	return in.bytes > overflowBytes || in.parcels.Len() > overflowCount
}

// exhausted reports whether the inbox is empty for good.
func (in *inbox) exhausted() bool {
	if in.parcels.Len() > 0 {
		return false
	}
	for _, f := range in.feeders {
		if !f.finished {
			return false
		}
	}
	return true
}

// abandon refuses everything in the inbox.
func (in *inbox) abandon(l *ledger, err error) {
	for in.parcels.Len() > 0 {
		p := in.take()
		p.receipt.refuse(err)
		l.release(p.receipt)
	}
}
