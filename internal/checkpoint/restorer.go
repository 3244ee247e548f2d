package checkpoint

import (
	"errors"
	"math"

	"github.com/gearbox-project/gearbox/internal/flow"
)

// restorer is the source of the stored input that a run takes over. A message stays on disk until it is settled.
type restorer struct {
	inputs []input
	// waiting is what has been read, and not yet put back.
	waiting []*restored
}

// restored is one message of stored input.
type restored struct {
	leftover *flow.Leftover
	receipt  flow.Receipt
	stored   flow.Stored
	queue    string
	input    input
	index    int
}

// A Stray is a stored message whose queue the scenario no longer has.
type Stray struct {
	flow.Leftover
	// Stored is to be called, with the lock of the net, once the message is safe elsewhere.
	Stored func()
}

func (r *restorer) read(from *store, inputs []input) error {
	r.inputs = stillNeeded(inputs)
	for i, in := range r.inputs {
		r.inputs[i].Begun = true
		err := from.readInput(&in, func(index int, leftover flow.Leftover) {
			leftover.Seen = leftover.Seen || in.Begun
			r.waiting = append(r.waiting, &restored{leftover: &leftover, queue: leftover.Queue, input: in, index: index})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *restorer) restore(net *flow.Net) (strays []Stray) {
	for _, m := range r.waiting {
		leftover := m.leftover
		// The message has no source that a refusal could leave it with, so it counts as stored for too long to be refused.
		m.stored = flow.Stored{Place: m, ID: leftover.Message.ID, Age: math.MaxInt64}
		m.leftover, m.receipt = nil, flow.Receipt{Source: m, Stored: &m.stored}
		if !net.Restore(leftover, &m.receipt) {
			strays = append(strays, Stray{Leftover: *leftover, Stored: m.settle})
		}
	}
	r.waiting = nil
	return strays
}

// Key names the message in the same way in every run, so that one which fails again after a kill is one dead letter.
func (m *restored) Key() string { return "stored." + m.stored.ID.String() + "." + m.queue }

// Settled implements flow.Source.
func (m *restored) Settled(r *flow.Receipt) {
	if !errors.Is(r.Refusal(), flow.ErrStopped) {
		m.settle()
	}
}

func (m *restored) settle() { m.input.settle(m.index) }

func (r *restorer) nextNumber() int {
	number := 1
	for _, in := range r.inputs {
		number = max(number, in.Number+1)
	}
	return number
}
