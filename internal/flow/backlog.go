package flow

import (
	"cmp"
	"slices"
	"time"

	"github.com/gammazero/deque"

	"github.com/gearbox-project/gearbox/proto"
)

const (
	// Answers that wait for an earlier one are parked. Past parkedBytes, a gear
	// works on that one alone; with parkedSlack more, it discards those that have grown.
	parkedBytes = 4 << 20
	parkedSlack = 3 * parkedBytes
	// outputOverhead is about what an output costs besides its body.
	outputOverhead = 64
)

// A delivery is a parcel that a gear has begun on and not yet released.
type delivery struct {
	Parcel
	// seq is its place in the gear's input.
	seq      uint64
	answer   proto.Answer
	answered bool
	// oneOutput is room for the usual answer, while it is parked.
	oneOutput [1]proto.Output
	// ordered is set if it stands in the backlog's inOrder.
	ordered bool
	history *history
	// progress is what a worker last said of it.
	progress []byte
}

// history is what has happened to a delivery that did not go through at once.
type history struct {
	suspicion
	// refusedAt is when a worker first asked for it to be retried.
	refusedAt time.Time
	// verdict replaces the answer where the gear itself gave up.
	verdict *Failure
}

// troubled returns the delivery's history, which it has from now on.
func (d *delivery) troubled() *history {
	if d.history == nil {
		d.history = new(history)
	}
	return d.history
}

func outputsSize(answer *proto.Answer) (size int) {
	for i := range answer.Outputs {
		out := &answer.Outputs[i]
		size += outputOverhead + (&proto.Message{Body: out.Body, Meta: out.Meta}).Size()
	}
	return size
}

// backlog is a gear's deliveries. Each is with a worker, in replay, or parked.
type backlog struct {
	nextSeq uint64
	open    int
	// replay is those that need a worker again, oldest first.
	replay []*delivery
	// inOrder is all of them, oldest first, where outputs must keep their order.
	inOrder deque.Deque[*delivery]
	// parked is the size of the answered ones in inOrder.
	parked int
	// windowBytes, if larger, replaces parkedBytes: the oldest message of a window is answered last.
	windowBytes int
	// shares says where they came from. A parked one waits for an open batch as much as one that lies in it.
	shares []share
	// spare ones are used again, which saves most of what a message would allocate.
	spare []*delivery
}

func (b *backlog) begin(ordered bool) *delivery {
	var d *delivery
	if last := len(b.spare) - 1; last >= 0 {
		d, b.spare = b.spare[last], b.spare[:last]
	} else {
		d = new(delivery)
	}
	d.seq, d.ordered = b.nextSeq, ordered
	b.nextSeq++
	b.open++
	if ordered {
		b.inOrder.PushBack(d)
	}
	return d
}

// A share counts the deliveries whose receipts one gear or inlet has opened.
type share struct {
	origin *feeder
	count  int
}

// tally adds a delivery to its share, or with a change of -1 takes it out.
func (b *backlog) tally(origin *feeder, change int) {
	for i := range b.shares {
		if s := &b.shares[i]; s.origin == origin {
			s.count += change
			if s.count == 0 {
				b.shares = slices.Delete(b.shares, i, i+1)
			}
			return
		}
	}
	b.shares = append(b.shares, share{origin: origin, count: change})
}

func (b *backlog) end(d *delivery) {
	b.tally(d.Receipt.origin, -1)
	b.open--
	*d = delivery{}
	if len(b.spare) < mostCapacity {
		b.spare = append(b.spare, d)
	}
}

// isNext reports whether nothing has to leave before d.
func (b *backlog) isNext(d *delivery) bool { return !d.ordered || b.inOrder.Front() == d }

// parkingRoom is how much more may be parked before the gear works on the next delivery alone. It is negative past that.
func (b *backlog) parkingRoom() int { return max(parkedBytes, b.windowBytes) - b.parked }

// outgrows reports whether there is no room to park d's answer. Its input is held anyway, so a smaller answer always fits.
func (b *backlog) outgrows(d *delivery, answer *proto.Answer) bool {
	return b.parkingRoom() < -parkedSlack && !b.isNext(d) && outputsSize(answer) > d.size+outputOverhead
}

func (b *backlog) requeue(deliveries []*delivery) {
	from := max(0, len(b.replay)-1)
	b.replay = append(b.replay, deliveries...)
	// A window that is refused comes back in many frames, mostly in order.
	if !slices.IsSortedFunc(b.replay[from:], bySeq) {
		slices.SortFunc(b.replay, bySeq)
	}
}

func bySeq(a, b *delivery) int { return cmp.Compare(a.seq, b.seq) }

// dropReplays forgets the first n of replay, which a worker has been given.
func (b *backlog) dropReplays(n int) {
	clear(b.replay[:n])
	b.replay = b.replay[n:]
}

func (b *backlog) takeAllReplays() []*delivery {
	all := b.replay
	b.replay = nil
	return all
}

// unreleased returns all deliveries, oldest first, of a gear that has no workers.
func (b *backlog) unreleased() []*delivery {
	all := slices.DeleteFunc(slices.Clone(b.replay), func(d *delivery) bool { return d.ordered })
	all = b.inOrder.AppendToSlice(all)
	slices.SortFunc(all, bySeq)
	return all
}
